"""Every setting of a run. A preset gives the starting values; files and `--set` are laid over it in turn."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

from attrs import Factory, evolve, field, frozen

from steadybeam.core.contracts.options import Choice, option, structure
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.values.goals import Goal, Metric
from steadybeam.core.values.grid import Vector
from steadybeam.core.values.scenarios import ScenarioSettings
from steadybeam.core.values.scene import BODY, TARGET

CONFIG_VERSION = 1
COUCHES = ("auto", "model", "ct", "both")
GOAL_LISTS = ("objectives", "constraints", "checks")
Settings = Mapping[str, Any]
LISTS: Settings = dict.fromkeys(("mimic", *GOAL_LISTS, "linear"), ())  # can take `extra_`


def required(doc: str) -> Any:
    """A setting that has no default of its own."""
    return field(metadata={"doc": doc})


@frozen(kw_only=True)
class Prescription:
    dose_gy: float = option(77.0, "Gy(RBE) for the course. Set it together with `fractions`.", low=0.01, high=300)
    fractions: int = option(35, "Number of fractions.", low=1, high=200)
    rbe: float = option(1.1, "Constant relative biological effectiveness.", low=0.5, high=3)
    normalise: Metric = option(Metric("D", 50, "%"), "The nominal CTV statistic that is scaled to the dose.")

    def __attrs_post_init__(self) -> None:
        require(self.normalise.kind in ("D", "mean"), "'normalise' takes a dose statistic such as D50, D95 or mean.")

    @property
    def percent_per_gy(self) -> float:
        """The per cent of it that a physical gray in each fraction makes."""
        return 100 * self.fractions * self.rbe / self.dose_gy


@frozen(kw_only=True)
class BeamSettings:
    gantry_deg: float = required("IEC 61217 gantry angle.")
    couch_deg: float = option(0.0, "IEC 61217 couch angle.")
    isocentre_mm: Vector | None = option(
        None,
        "In patient coordinates. By default the CTV's centre, or all targets' if they only fit the field from there.",
    )
    range_shifter: str = option("auto", "An ID, `none`, or `auto` to add one for a target that is too shallow.")


@frozen(kw_only=True)
class SpotSettings:
    spacing_mm: float | None = option(None, "Between spots; by default 1.1 sigmas at the Bragg peak.", low=1, high=30)
    layer_spacing_mm: float | None = option(
        None, "Between layers; by default follows the peak's width.", low=1, high=30
    )
    margin_mm: float = option(6.0, "Spots reach this far beyond the target of every scenario.", low=0, high=30)
    air_gap_mm: float = option(
        50.0, "From the snout or range shifter to the nearest matter in the field.", low=10, high=400
    )
    avoid: tuple[str, ...] = option((), "ROIs that no spot's ray may cross or stop in.")


@frozen(kw_only=True)
class Override:
    spr: float | None = option(None, "Stopping-power ratio inside the ROI.", low=0, high=12)
    density_g_cc: float | None = option(None, "Or its mass density.", low=0, high=23)
    off: bool = option(False, "Or switch off the material that was imported with it, and use the CT.")

    def __attrs_post_init__(self) -> None:
        given = (self.spr is not None) + (self.density_g_cc is not None) + self.off
        require(given == 1, "an override takes one of spr, density_g_cc and off.")


@frozen(kw_only=True)
class Naming:
    """How a site's ROIs are recognised. Patterns are regular expressions on a name's words, in lower case."""

    roles: dict[str, tuple[str, ...]] = option(
        Factory(dict), "For a role, patterns of a whole name. A role that ends in `_left` or `_right` needs its side."
    )
    subtracted: tuple[str, ...] = option((), "A name with a minus sign before one of these is a difference of ROIs.")

    def __attrs_post_init__(self) -> None:
        for pattern in (*self.subtracted, *(each for patterns in self.roles.values() for each in patterns)):
            try:
                re.compile(f"({pattern})")
            except re.error as error:
                raise SteadybeamError(f"'{pattern}' is no regular expression ({error}). Correct it.") from None

    @property
    def keys(self) -> tuple[str, ...]:
        """Every role, from the target to the body."""
        return TARGET, *(role for role in self.roles if role not in (TARGET, BODY)), BODY


@frozen(kw_only=True)
class MimicTerm:
    roi: str = required("A role or an ROI's name. A term on a role that the case lacks is left out.")
    loss: Choice = required("The loss term that compares the dose with the prediction.")
    weight: float = option(1.0, "Its weight.", low=0)
    robust: bool = option(True, "In every scenario, or in the nominal one alone.")
    isodose_boost: float = option(0.0, "A voxel counts 1 + this times its share of the prescription.", low=0)


@frozen(kw_only=True)
class AccuracySettings:
    percent: float = option(0.5, "Statistical uncertainty of a CTV voxel, nominally and in the worst cases.", low=0.05)
    other_percent: float = option(1.0, "The same in scenarios that are not the worst for anything.", low=0.05)
    correction_percent: float = option(1.2, "The same for the last correction; earlier ones take twice this.", low=0.05)
    protons: int | None = option(None, "Primaries in each scenario, in place of the uncertainties.", low=1, high=1e11)


@frozen(kw_only=True)
class Config:
    version: int = option(CONFIG_VERSION, "The version of the config format.")
    preset: str = option("", "Where the starting values come from.")
    seed: int = option(0, "Seeds everything random.", low=0)
    threads: int | None = option(None, "By default all cores.", low=1, high=1024)
    grid_mm: float | str = option(2.5, "Size of a dose voxel, or `ct` for the CT's own.")
    rois: dict[str, tuple[str, ...]] = option(Factory(dict), "For a role, an ROI's name or a list to unite.")
    naming: Naming = option(Naming(), "The site's roles, and the names by which ROIs are found for them.")
    overrides: dict[str, Override] = option(Factory(dict), "For an ROI, the material that replaces the CT's.")
    ignored_wet_mm: float | None = option(
        None, "If set, what the CT shows outside the External is air, and a beam may cross this much of it.", low=0
    )
    couch: str = option("auto", "With a couch model, which is there at treatment: `model`, `ct` or `both`.")
    prescription: Prescription = option(Prescription(), "The dose to give.")
    beams: tuple[BeamSettings, ...] = required("The beams.")
    spots: SpotSettings = option(SpotSettings(), "Spot placement.")
    scenarios: ScenarioSettings = option(ScenarioSettings(), "The set-up and range errors to plan for.")
    engine: Choice = required("The dose engine that corrects and verifies.")
    optimiser_engine: Choice = required("The dose engine that the optimiser iterates with.")
    accuracy: AccuracySettings = option(AccuracySettings(), "When a Monte Carlo engine stops.")
    nominal_predictor: Choice = required("Predicts the nominal dose.")
    scenario_predictor: Choice = required("Predicts each scenario's dose from the nominal one.")
    mimic: tuple[MimicTerm, ...] = option((), "Terms against the predicted doses; with none, nothing is predicted.")
    objectives: tuple[Goal, ...] = option((), "Goals that the optimiser trades off.")
    constraints: tuple[Goal, ...] = option((), "Goals that the optimiser must meet.")
    margin_percent: float = option(0.5, "The optimiser aims this far inside each constraint.", low=0.05, high=3)
    checks: tuple[Goal, ...] = option((), "Goals that the verified plan is judged by, besides the constraints.")
    linear: tuple[Choice, ...] = option((), "Linear constraints on the spot weights.")
    dose_volume_loss: Choice = required("The loss term for an objective on D, V, max or min.")
    mean_dose_loss: Choice = required("The loss term for an objective on the mean.")
    cost: Choice = required("Turns the scenarios' losses into one.")
    solver: Choice = required("Finds the spot weights.")
    iterations: tuple[int, ...] = option((60, 60, 8), "For each solver run, with a correction between runs.")
    retries: int = option(3, "Further runs, at most, while the evaluated plan narrowly misses a constraint.", low=0)

    def __attrs_post_init__(self) -> None:
        grid_is_usable = self.grid_mm == "ct" if isinstance(self.grid_mm, str) else 0.1 <= self.grid_mm <= 20
        require(grid_is_usable, f"grid_mm is a size from 0.1 to 20 mm, or 'ct', not {self.grid_mm!r}.")
        if self.couch not in COUCHES:
            raise unknown("couch", self.couch, COUCHES)
        require(0 < len(self.beams) <= 24, "Give from 1 to 24 beams.")
        require(min(self.iterations, default=0) > 0, "iterations is a list of positive numbers, one for each run.")

    @property
    def goals(self) -> tuple[Goal, ...]:
        return *self.objectives, *self.constraints, *self.checks


def configure(registry: Registry, *layers: Settings, default: str) -> Config:
    """A preset's settings with each layer laid over them. Every component is made once, as a check.

    The `default` preset is used if the layers name none, and lends its roles to a preset that has none of its own.
    """
    own: dict[str, Any] = {"preset": default}
    for layer in layers:
        version = layer.get("version", CONFIG_VERSION)
        require(version == CONFIG_VERSION, f"Config version {version!r} is not {CONFIG_VERSION}. Upgrade steadybeam.")
        own = merge(own, layer)
    stated = own.get("prescription")
    require(
        not isinstance(stated, Mapping) or ("dose_gy" in stated) == ("fractions" in stated),
        "The dose and the number of fractions are set together: give both --prescription and --fractions.",
    )
    preset = merge(LISTS, registry.create("preset", str(own["preset"]))())
    if "naming" not in preset:
        preset["naming"] = registry.create("preset", default)().get("naming", {})
    for key in GOAL_LISTS:
        preset[key] = [evolve(goal, optional=True) for goal in structure(preset[key], tuple[Goal, ...], "the preset")]
    config = structure(merge(preset, own), Config, "the config")
    chosen = {
        "engine": [config.engine, config.optimiser_engine],
        "predictor": [config.nominal_predictor, config.scenario_predictor] if config.mimic else [],
        "loss": [term.loss for term in config.mimic],
        "constraint": list(config.linear),
        "cost": [config.cost],
        "solver": [config.solver],
    }
    for family, choices in chosen.items():
        for choice in choices:
            registry.create(family, choice)
    return config


def merge(base: Settings, layer: Settings) -> dict[str, Any]:
    """Tables merge, and all else is replaced. `extra_KEY` adds to a list. Another component drops the old options."""
    merged = dict(base)
    for key, new in sorted(layer.items(), key=lambda item: item[0].startswith("extra_")):
        old = merged.get(key)
        merged.pop(f"extra_{key}", None)
        if key.startswith("extra_"):
            key = key.removeprefix("extra_") if key.removeprefix("extra_") in merged else key
            new = [*merged.get(key, []), *(new if isinstance(new, list | tuple) else [new])]
        elif isinstance(new, Mapping):
            old = {"name": old} if isinstance(old, str) else old
            if isinstance(old, Mapping) and new.get("name", old.get("name")) == old.get("name"):
                new = merge(old, new)
        merged[key] = new
    return merged


def parse_toml(text: str, where: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SteadybeamError(f"{where} is not valid TOML: {error}.") from error


def parse_assignment(text: str) -> dict[str, Any]:
    """`KEY=VALUE` as settings. The value is read as TOML, or else as text."""
    key, equals, value = text.partition("=")
    require(equals, f"--set takes KEY=VALUE, not '{text}'.")
    nested: Any = parse_toml(f"{key} = 0", f"The key of --set {text}")
    leaf = nested
    while isinstance(child := next(iter(leaf.values()), None), dict):
        leaf = child
    require(leaf, f"--set takes KEY=VALUE, not '{text}'.")
    try:
        leaf[next(iter(leaf))] = parse_toml(f"value = {value}", f"The value of --set {text}")["value"]
    except SteadybeamError:
        if value.lstrip().startswith(("[", "{")):
            raise
        leaf[next(iter(leaf))] = value.strip()
    return dict(nested)


def check_solver(registry: Registry, config: Config) -> None:
    """Stops work that will solve if the solver's `check_installed()` finds its library missing."""
    solver = registry.create("solver", config.solver)
    if hasattr(solver, "check_installed"):
        solver.check_installed()
