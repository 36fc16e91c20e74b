"""Every setting of a run. A preset gives the starting values; files and `--set` are laid over it in turn."""

import tomllib
from collections.abc import Mapping
from typing import Any

from attrs import Factory, evolve, frozen

from steadybeam.core.contracts import sections
from steadybeam.core.contracts.options import Choice, option, structure
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.contracts.sections import BeamSettings, Prescription, TargetSettings, required
from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.scenarios import ScenarioSettings

CONFIG_VERSION = 1
COUCHES = ("auto", "model", "ct", "both")
GOAL_LISTS = ("objectives", "constraints", "checks")
Settings = Mapping[str, Any]
LISTS: Settings = dict.fromkeys(("mimic", *GOAL_LISTS, "priorities", "linear"), ())  # can take `extra_`


@frozen(kw_only=True)
class Config:
    version: int = option(CONFIG_VERSION, "The version of the config format.")
    preset: str = option("", "Where the starting values come from.")
    seed: int = option(0, "Seeds everything random.", low=0)
    threads: int | None = option(None, "By default all cores.", low=1, high=1024)
    device: str = option("auto", "Of the Monte Carlo: `cpu`, `cuda`, or `auto` for a GPU that passes a self-test.")
    grid_mm: float | str = option(2.5, "Size of a dose voxel, or `ct` for the CT's own.")
    rois: dict[str, tuple[str, ...]] = option(Factory(dict), "For a role, an ROI's name or a list to unite.")
    naming: sections.Naming = option(
        sections.Naming(), "The site's roles, and the names by which ROIs are found for them."
    )
    derived: dict[str, sections.Derived] = option(Factory(dict), "For a new ROI's name, how it is made from others.")
    overrides: dict[str, sections.Override] = option(Factory(dict), "For an ROI, the material that replaces the CT's.")
    ignored_wet_mm: float | None = option(
        None, "If set, what the CT shows outside the External is air, and a beam may cross this much of it.", low=0
    )
    couch: str = option("auto", "With a couch model, which is there at treatment: `model`, `ct` or `both`.")
    prescription: Prescription = option(Prescription(), "The dose to give.")
    rbe_model: Choice | None = option(None, "Gives a variable-RBE dose too. The prescription's RBE stays constant.")
    alpha_beta_gy: dict[str, float] = option(Factory(dict), "For an ROI. By default 10 in the targets, and 2 outside.")
    targets: dict[str, float | TargetSettings] = option(
        Factory(dict), "For an ROI, its own dose. The highest is the prescription, and plays `ctv`."
    )
    levels_from_names: bool = option(False, "With no `targets` and no dose given, reads them from the CTVs' names.")
    lone_target_gy: float | None = option(None, "Then, the dose of an only CTV whose name holds none.", low=1, high=300)
    beams: tuple[BeamSettings, ...] | str = required("The beams, or `auto` to choose them.")
    auto_beams: sections.AutoBeamSettings = option(sections.AutoBeamSettings(), "What `auto` chooses from.")
    spots: sections.SpotSettings = option(sections.SpotSettings(), "Spot placement.")
    scenarios: ScenarioSettings = option(ScenarioSettings(), "The set-up and range errors to plan for.")
    engine: Choice = required("The dose engine that corrects and verifies.")
    optimiser_engine: Choice = required("The dose engine that the optimiser iterates with.")
    accuracy: sections.AccuracySettings = option(sections.AccuracySettings(), "When a Monte Carlo engine stops.")
    tolerances: sections.Tolerances = option(sections.Tolerances(), "What `check` judges by.")
    nominal_predictor: Choice = required("Predicts the nominal dose.")
    scenario_predictor: Choice = required("Predicts each scenario's dose from the nominal one.")
    mimic: tuple[sections.MimicTerm, ...] = option(
        (), "Terms against the predicted doses; with none, nothing is predicted."
    )
    quality_check: bool = option(False, "`evaluate` sets each organ's dose beside the predicted one.")
    objectives: tuple[Goal, ...] = option((), "Goals that the optimiser trades off.")
    constraints: tuple[Goal, ...] = option((), "Goals that the optimiser must meet.")
    priorities: tuple[tuple[Goal, ...], ...] = option((), "Goals in order; those in an inner list are of equal rank.")
    falloff_mm: float = option(10.0, "Beyond a target's set-up margin, its dose should halve in this.", low=2, high=30)
    falloff_weight: float = option(0.0, "Of the term that pushes the dose outside the targets down to that.", low=0)
    uniform_fields: bool = option(False, "Each beam gives its targets an even dose by itself (SFUD).")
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
        require(self.device in ("auto", "cpu", "cuda"), f"device is auto, cpu or cuda (a GPU), not '{self.device}'.")
        require(self.beams == "auto" or 0 < len(self.given_beams) <= 24, "Give from 1 to 24 beams, or 'auto'.")
        require(all(0.5 <= gy <= 50 for gy in self.alpha_beta_gy.values()), "An alpha/beta is from 0.5 to 50 Gy.")
        for goal in self.goals:
            require(self.rbe_model or not goal.variable_rbe, f"The goal '{goal}' needs an rbe_model. Set one.")
        require(min(self.iterations, default=0) > 0, "iterations is a list of positive numbers, one for each run.")

    @property
    def goals(self) -> tuple[Goal, ...]:
        return *self.objectives, *self.constraints, *self.wishes, *self.checks

    @property
    def wishes(self) -> tuple[Goal, ...]:
        """The goals of the priorities, each with its rank."""
        return tuple(evolve(goal, rank=rank) for rank, goals in enumerate(self.priorities, 1) for goal in goals)

    @property
    def every_let(self) -> bool:
        """Whether each scenario's LET is needed."""
        return bool(self.rbe_model) or any(goal.needs_let for goal in self.goals)

    def loss_for(self, goal: Goal) -> Choice:
        usual = self.mean_dose_loss if goal.metric.kind in ("mean", "gEUD") else self.dose_volume_loss
        return Choice(goal.loss) if goal.loss else usual

    @property
    def given_beams(self) -> tuple[BeamSettings, ...]:
        """None while they are still to be chosen."""
        return () if isinstance(self.beams, str) else self.beams

    @property
    def levels(self) -> dict[str, TargetSettings]:
        """The `targets`, from the highest dose down."""
        whole = {k: t if isinstance(t, TargetSettings) else TargetSettings(dose_gy=t) for k, t in self.targets.items()}
        return dict(sorted(whole.items(), key=lambda item: -item[1].dose_gy))


def configure(registry: Registry, *layers: Settings, default: str) -> Config:
    """A preset's settings with each layer laid over them. Every component is made once, as a check.

    The `default` preset is used if the layers name none, and lends its roles to a preset that has none of its own.
    """
    own: dict[str, Any] = {"preset": default}
    for layer in layers:
        version = layer.get("version", CONFIG_VERSION)
        require(version == CONFIG_VERSION, f"Config version {version!r} is not {CONFIG_VERSION}. Upgrade steadybeam.")
        own = merge(own, layer)
    preset = merge(LISTS, registry.create("preset", str(own["preset"]))())
    if "naming" not in preset:
        preset["naming"] = registry.create("preset", default)().get("naming", {})

    def optional(goals: Any) -> list[Goal]:
        return [evolve(goal, optional=True) for goal in structure(goals, tuple[Goal, ...], "the preset")]

    preset |= {key: optional(preset[key]) for key in GOAL_LISTS}
    preset["priorities"] = [*map(optional, preset["priorities"])]
    config = _with_course(structure(merge(preset, own), Config, "the config"), own.get("prescription", {}))
    chosen = {
        "engine": [config.engine, config.optimiser_engine],
        "predictor": [config.nominal_predictor, config.scenario_predictor] if config.mimic else [],
        "loss": [term.loss for term in config.mimic] + [Choice(goal.loss) for goal in config.goals if goal.loss],
        "constraint": list(config.linear),
        "rbe": [config.rbe_model] if config.rbe_model else [],
        "cost": [config.cost],
        "solver": [config.solver],
    }
    for family, choices in chosen.items():
        for choice in choices:
            registry.create(family, choice)
    return config


def _with_course(config: Config, stated: Settings) -> Config:
    """With the highest target's dose as the prescription. `stated` is what the user said of that."""
    if config.targets:
        highest_gy = next(iter(config.levels.values())).dose_gy
        require(
            stated.get("dose_gy", highest_gy) == highest_gy,
            f"The prescription is not the highest target's dose, {highest_gy:g} Gy. Leave out --prescription.",
        )
        require(0 < highest_gy <= 300, f"A target's dose of {highest_gy:g} Gy is not plausible. Give it in Gy(RBE).")
        return evolve(config, prescription=evolve(config.prescription, dose_gy=highest_gy))
    require(
        ("dose_gy" in stated) == ("fractions" in stated) or (config.levels_from_names and "fractions" in stated),
        "The dose and the number of fractions are set together: give both --prescription and --fractions.",
    )
    return evolve(config, levels_from_names=False) if "dose_gy" in stated else config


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


def with_optional_goals(settings: Settings) -> dict[str, Any]:
    """Plain settings in which every goal is left out, as a preset's is, where no ROI plays its role."""

    def optional(goals: Any) -> Any:
        return list(map(optional, goals)) if isinstance(goals, list | tuple) else f"{goals} optional"

    return {key: optional(value) if key in (*GOAL_LISTS, "priorities") else value for key, value in settings.items()}
