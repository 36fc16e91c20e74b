"""Finds plugins by entry point, and makes their components by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any, Self

import attrs
import pluggy
from attrs import evolve, frozen

from steadybeam.core.contracts import hooks
from steadybeam.core.contracts.options import Choice, structure
from steadybeam.core.errors import SteadybeamError, require, unknown

FAMILIES = {
    "engine": "steadybeam_engines",
    "predictor": "steadybeam_predictors",
    "loss": "steadybeam_losses",
    "cost": "steadybeam_costs",
    "solver": "steadybeam_solvers",
    "rbe": "steadybeam_rbe_models",
    "constraint": "steadybeam_constraints",
    "preset": "steadybeam_presets",
    "simulator": "steadybeam_simulators",
}


@frozen
class Component:
    name: str
    family: str
    factory: type
    package: str
    version: str

    def __attrs_post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise unknown("family", self.family, FAMILIES)
        require(
            isinstance(self.name, str) and isinstance(self.factory, type) and attrs.has(self.factory),
            f"The {self.family} {self.name!r} must be a class, decorated with attrs.frozen, under a name in quotes.",
        )

    @property
    def options(self) -> list[attrs.Attribute[Any]]:
        return [field for field in attrs.fields(self.factory) if field.init and not field.name.startswith("_")]


@frozen
class BrokenPlugin:
    """A plugin that could not be loaded."""

    name: str
    package: str
    version: str
    error: str


@frozen
class Registry:
    components: tuple[Component, ...]
    failures: tuple[BrokenPlugin, ...] = ()

    @classmethod
    def discover(cls) -> Self:
        """Every installed plugin or its error, so that a broken one leaves the rest usable."""
        components: list[Component] = []
        failures = []
        for point in entry_points(group="steadybeam"):
            package, version = (point.dist.name, point.dist.version) if point.dist else (point.module, "")
            try:
                components += list(_components(point.load(), package, version))
            except (Exception, SystemExit) as error:
                failures.append(BrokenPlugin(point.name, package, version, f"{type(error).__name__}: {error}"))
        components.sort(key=lambda c: (list(FAMILIES).index(c.family), c.name, c.package))
        return cls(tuple(components), tuple(failures))

    def adding(self, family: str, name: str, factory: type) -> Self:
        """A registry with one more component, from a script rather than an installed package."""
        return evolve(self, components=(*self.components, Component(name, family, factory, factory.__module__, "")))

    def clash(self, component: Component) -> str | None:
        """The error, if another component of its family has its name. Load order never picks between them."""
        family, name = component.family, component.name
        alike = [c for c in self.components if (c.family, c.name) == (family, name)]
        if len(alike) < 2:
            return None
        sources = " and ".join(f"{c.package} {c.version} ({c.factory.__module__})" for c in alike)
        return f"Two plugins offer the {family} '{name}': {sources}. Uninstall or rename one."

    def named(self, name: str, family: str | None = None) -> list[Component]:
        """At least one component, and at most one in each family."""
        if family is not None and family not in FAMILIES:
            raise unknown("family", family, FAMILIES)
        among = [c for c in self.components if family in (None, c.family)]
        found = [c for c in among if c.name == name]
        if clash := next(filter(None, map(self.clash, found)), None):
            raise SteadybeamError(clash)
        if not found:
            error = unknown(family or "component", name, (c.name for c in among))
            broken = "".join(f" Plugin '{f.name}' of {f.package} failed to load: {f.error}." for f in self.failures)
            raise SteadybeamError(f"{error}{broken}")
        return found

    def has(self, family: str, name: str) -> bool:
        return any((each.family, each.name) == (family, name) for each in self.components)

    def find(self, family: str, name: str) -> Component:
        return self.named(name, family)[0]

    def create(self, family: str, choice: Choice | str) -> Any:
        choice = Choice(choice) if isinstance(choice, str) else choice
        return structure(choice.options, self.find(family, choice.name).factory, f"{family} '{choice.name}'")


def _components(plugin: Any, package: str, version: str) -> Iterator[Component]:
    written_for = getattr(plugin, "STEADYBEAM_API", 1)
    if written_for != hooks.API_VERSION:
        raise ImportError(f"written for plugin API {written_for}, and this is {hooks.API_VERSION}")
    manager = pluggy.PluginManager("steadybeam")  # one for each plugin, so that a failing hook is pinned on its owner
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    manager.check_pending()
    if not manager.get_hookcallers(plugin):
        raise ImportError("it implements no hook. Mark a function such as steadybeam_engines with @hookimpl")
    for family, hook in FAMILIES.items():
        for factories in getattr(manager.hook, hook)():
            if not isinstance(factories, Mapping):
                raise TypeError(f"{hook} must return a dict of classes by name")
            yield from (Component(name, family, factory, package, version) for name, factory in factories.items())
