"""`plugins`, `plugins check` and `plugins new` on values in memory. Nothing here prints or writes."""

from __future__ import annotations

from collections.abc import Mapping
from inspect import cleandoc
from typing import TYPE_CHECKING, Any

from attrs import NOTHING, Attribute, Factory

from steadybeam.core.compute import threads
from steadybeam.core.contracts.hooks import API_VERSION
from steadybeam.core.contracts.options import unstructure
from steadybeam.core.contracts.registry import FAMILIES, Registry
from steadybeam.core.errors import SteadybeamError, require, unknown

if TYPE_CHECKING:
    from steadybeam.core.contracts.conformance import Outcome


def list_plugins(*, registry: Registry | None = None) -> list[dict[str, Any]]:
    """Each component, then each plugin that failed to load, which has no family. `error` is None for a usable one."""
    registry = registry or Registry.discover()
    components = [
        {
            "name": c.name,
            "family": c.family,
            "package": c.package,
            "version": c.version,
            "api_version": API_VERSION,
            "description": " ".join(cleandoc(c.factory.__doc__ or "").split("\n\n")[0].split()),
            "options": [_option(field) for field in c.options],
            "error": registry.clash(c),
        }
        for c in registry.components
    ]
    blank: dict[str, Any] = {"family": None, "api_version": None, "description": ""}
    return components + [
        {"name": f.name, "package": f.package, "version": f.version, **blank, "options": [], "error": f.error}
        for f in registry.failures
    ]


def _option(field: Attribute[Any]) -> dict[str, Any]:
    """A default that is computed is not shown, as that would run a plugin's code."""
    fixed = field.default is not NOTHING and not isinstance(field.default, Factory)  # type: ignore[arg-type]
    return {
        "name": field.alias,
        "required": field.default is NOTHING,
        "default": unstructure(field.default) if fixed else None,
        "description": field.metadata.get("doc", ""),
    }


def check_plugin(
    name: str, settings: Mapping[str, Any] | None = None, *, family: str | None = None, registry: Registry | None = None
) -> list[Outcome]:
    """Every conformance check of the components of that name, with `settings` as their options."""
    from steadybeam.core.contracts.conformance import checks

    found = checks(name, settings, family=family, registry=registry)
    for subject in {check.subject: None for check in found}:
        try:
            subject.changed()
        except SteadybeamError:  # a mistyped option or a missing library is the user's to put right
            raise
        except Exception:  # and anything else is a fault, which the checks report
            continue
    with threads():
        return [check.outcome() for check in found]


def new_plugin(name: str, family: str = "engine", *, registry: Registry | None = None) -> dict[str, str]:
    """The files of an installable package with one working component and its test, by relative path."""
    from steadybeam.adapters.files.scaffold import package_files

    if family not in FAMILIES:
        raise unknown("family", family, FAMILIES)
    for other in (registry or Registry.discover()).components:
        is_free = (other.family, other.name) != (family, name)
        require(is_free, f"{other.package} already offers the {family} '{name}'. Choose another name.")
    return package_files(name, family)


def preset_text(name: str, *, registry: Registry | None = None) -> str:
    """A preset whole, as a config file to copy and edit."""
    import tomli_w

    from steadybeam.core.contracts.config import CONFIG_VERSION, with_optional_goals

    component = (registry or Registry.discover()).find("preset", name)
    settings = {"version": CONFIG_VERSION, "preset": name, **unstructure(dict(component.factory()()))}
    return f"# {' '.join((component.factory.__doc__ or name).split())}\n{tomli_w.dumps(with_optional_goals(settings))}"
