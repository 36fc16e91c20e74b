"""The results of `plan`, `evaluate` and `dose`, each with all that its report and summary need."""

from importlib.metadata import version

from attrs import frozen

from steadybeam.core.contracts.options import Choice
from steadybeam.core.evaluation.job import Job
from steadybeam.core.values.case import Roi
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Dvhs, Evaluation, Prediction, Solution
from steadybeam.core.values.scene import Scene

LIBRARIES = ("steadybeam", "numpy", "scipy", "numba", "torch")


@frozen(eq=False)
class DoseResult:
    job: Job
    scene: Scene
    plan: Plan
    dose: Dose
    dvhs: Dvhs
    beam_doses: tuple[Dose, ...] = ()  # on request, one for each of the plan's beams
    notes: tuple[str, ...] = ()


@frozen(eq=False)
class PlanResult:
    """A plan with its verified doses. One that was only evaluated has no solver runs and no prediction."""

    job: Job
    scene: Scene
    plan: Plan
    evaluation: Evaluation
    runs: tuple[Solution, ...] = ()
    prediction: Prediction | None = None
    predicted_dvhs: Dvhs | None = None
    notes: tuple[str, ...] = ()  # all that a reader must be told, such as that the machine is generic
    amended: tuple[Roi, ...] = ()  # what the plan relies on that the structure set lacks, or states otherwise

    @property
    def goals_met(self) -> bool:
        """Whether there are goals, and all are met."""
        return bool(self.evaluation.verdicts) and all(verdict.met for verdict in self.evaluation.verdicts)


def plugins_used(result: PlanResult | DoseResult) -> list[dict[str, str]]:
    """The plugins that took part."""
    config = result.job.config
    used: list[tuple[str, Choice]] = [("engine", config.engine)]
    if isinstance(result, PlanResult) and result.runs:
        used += [("engine", config.optimiser_engine), ("cost", config.cost), ("solver", config.solver)]
        used += [("loss", term.loss) for term in config.mimic] + [("constraint", choice) for choice in config.linear]
        used += [
            ("loss", config.mean_dose_loss if g.metric.kind == "mean" else config.dose_volume_loss)
            for g in config.objectives
        ]
        source = result.prediction.source if result.prediction else ""
        used += [("predictor", c) for c in (config.nominal_predictor, config.scenario_predictor) if c.name in source]
    found = dict.fromkeys(result.job.registry.find(family, choice.name) for family, choice in used)
    return [{"family": c.family, "name": c.name, "package": c.package, "version": c.version} for c in found]


def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
