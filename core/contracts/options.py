"""Settings as typed values: unknown keys and values of the wrong kind are refused."""

from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, get_args, get_origin

import attrs
import cattrs
from attrs import field, frozen

from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.values.goals import Goal, Metric


@frozen
class Choice:
    """A component by name: `solver = "ipopt"`, or a table with `name` and the component's options."""

    name: str
    options: Mapping[str, Any] = field(factory=dict)


def option(default: Any, doc: str, *, low: float | None = None, high: float | None = None) -> Any:
    """An attrs field with the sentence that the manual and `steadybeam plugins` show, and perhaps bounds."""

    def check(_: object, attribute: Any, value: Any) -> None:
        if value is not None:
            require(low is None or value >= low, f"'{attribute.name}' must be at least {low}, not {value}.")
            require(high is None or value <= high, f"'{attribute.name}' must be at most {high}, not {value}.")

    return field(default=default, validator=check, metadata={"doc": doc})


def structure[T](settings: Any, kind: type[T], where: str) -> T:
    try:
        return _converter.structure(settings, kind)
    except (SteadybeamError, ValueError, TypeError) as error:
        raise SteadybeamError(f"In {where}: {error}") from error


def unstructure(value: object) -> Any:
    """Plain data that `structure` reads back."""
    return _converter.unstructure(value)


def _scalar(value: Any, kind: type) -> Any:
    if kind in (int, float) and type(value) in (int, float) and abs(value) < 1e300 and kind(value) == value:
        return kind(value)
    expected = {int: "a whole number", float: "a number", bool: "true or false", str: "text in quotes"}[kind]
    require(kind in (bool, str) and isinstance(value, kind), f"expected {expected}, not {value!r}.")
    return value


def _tuple(value: Any, kind: Any) -> tuple[Any, ...]:
    """A single item stands for a list of one."""
    items, kinds = value if isinstance(value, list | tuple) else [value], get_args(kind)
    kinds = kinds[:1] * len(items) if ... in kinds else kinds
    require(len(items) == len(kinds), f"expected {len(kinds)} values, not {value!r}.")
    return tuple(map(_converter.structure, items, kinds, strict=True))


def _union(value: Any, kind: Any) -> Any:
    """A list takes the tuple member, a table the class, and all else the member of its own type, or else the first."""
    members = get_args(kind)
    wanted = tuple if isinstance(value, list | tuple) else type(value)
    wanted = next(filter(attrs.has, members), wanted) if isinstance(value, Mapping) else wanted
    member = next((m for m in members if (get_origin(m) or m) is wanted), members[0])
    return None if member is type(None) else _converter.structure(value, member)


def _table(value: Any, kind: Any) -> Any:
    if isinstance(value, kind):
        return value
    require(isinstance(value, Mapping), f"expected a table of settings, not {value!r}.")
    fields = {f.alias: f for f in attrs.fields(kind) if f.init and not f.name.startswith("_")}
    given = {}
    for key, item in value.items():
        if key not in fields:
            raise unknown("setting", str(key), fields)
        if isinstance(fields[key].type, str):
            attrs.resolve_types(kind)
        given[key] = structure(item, fields[key].type or Any, f"'{key}'")
    missing = [name for name, f in fields.items() if f.default is attrs.NOTHING and name not in given]
    require(not missing, f"missing {', '.join(missing)}.")
    return kind(**given)


def _mapping(value: Any, kind: Any) -> dict[str, Any]:
    require(isinstance(value, Mapping), f"expected a table, not {value!r}.")
    return {key: structure(item, get_args(kind)[1], f"'{key}'") for key, item in value.items()}


def _choice(value: Any, _: type) -> Choice:
    if isinstance(value, Choice):
        return value
    options = dict(value) if isinstance(value, Mapping) else {"name": value}
    require("name" in options, "missing the component's name.")
    return Choice(_scalar(options.pop("name"), str), options)


def _text(parse: Callable[[str], Any]) -> Callable[[Any, type], Any]:
    return lambda value, kind: value if isinstance(value, kind) else parse(_scalar(value, str))


def _made_of(*origins: object) -> Callable[[Any], bool]:
    return lambda kind: get_origin(kind) in origins


_converter = cattrs.Converter(detailed_validation=False)
_converter.register_structure_hook_func(attrs.has, _table)
_converter.register_structure_hook_func(_made_of(tuple), _tuple)
_converter.register_structure_hook_func(_made_of(dict, Mapping), _mapping)
_converter.register_structure_hook_func(lambda kind: isinstance(kind, UnionType), _union)
for _kind in (int, float, bool, str):
    _converter.register_structure_hook(_kind, _scalar)
for _written in (Goal, Metric):
    _converter.register_structure_hook(_written, _text(_written.parse))
    _converter.register_unstructure_hook(_written, str)
_converter.register_structure_hook(Choice, _choice)
_converter.register_unstructure_hook(Choice, lambda choice: {"name": choice.name, **choice.options})
