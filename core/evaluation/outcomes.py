"""The results of `plan`, `evaluate` and `dose`, each with all that its report and summary need."""

from attrs import frozen

from steadybeam.core.evaluation.job import Job
from steadybeam.core.values.case import Roi
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Dvhs, Evaluation, Prediction, Solution
from steadybeam.core.values.scene import Scene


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
    """A plan that was only evaluated has no solver runs and no prediction."""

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
        """False if there are none."""
        return bool(self.evaluation.verdicts) and all(verdict.met for verdict in self.evaluation.verdicts)
