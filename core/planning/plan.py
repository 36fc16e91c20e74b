"""From a patient to a verified plan."""

from steadybeam.core.contracts.config import check_solver
from steadybeam.core.contracts.job import Job
from steadybeam.core.errors import require
from steadybeam.core.evaluation.notes import about_amendments, about_evaluation, about_inputs, about_solver
from steadybeam.core.evaluation.outcomes import PlanResult
from steadybeam.core.evaluation.verify import histograms_in_box
from steadybeam.core.patient.scene import labelled, prepare
from steadybeam.core.planning.amendments import amendments
from steadybeam.core.prediction.anatomy import on_predictor_grid
from steadybeam.core.prediction.examples import example_of, prepared
from steadybeam.core.values.anatomy import Example
from steadybeam.core.values.case import Case
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Dvhs, Prediction
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import Scene


def plan_case(job: Job, case: Case, prediction: Prediction | None = None) -> PlanResult:
    """A given `prediction` takes the place of the networks'."""
    job.clock.switch("start")
    check_solver(job.registry, job.config)
    from steadybeam.core.planning.optimise import Optimiser  # loads torch, which the other jobs do without
    from steadybeam.core.prediction.predict import predict

    job.clock.switch("read")
    scene = prepare(job, case)
    _check_settings(job, scene, prediction)

    job.clock.switch("predict")
    prediction = prediction or (predict(job, scene) if job.config.mimic else None)
    predicted_dvhs = _predicted_histograms(job, scene, prediction) if prediction else None

    job.clock.switch("optimise")
    optimiser = Optimiser.of(job, scene, prediction)
    plan, evaluation = optimiser.evaluated()

    runs, amended = tuple(optimiser.runs), amendments(job, scene, plan)
    notes = [*about_evaluation(job, evaluation, optimiser.limited), *about_solver(runs)]
    notes += [*about_inputs(job, scene, job.config.goals), *optimiser.notes, *about_amendments(amended)]
    notes += prediction.notes if prediction else ()
    return PlanResult(job, scene, plan, evaluation, runs, prediction, predicted_dvhs, tuple(notes), amended)


def _check_settings(job: Job, scene: Scene, prediction: Prediction | None) -> None:
    """A mistyped ROI is found before the long work starts."""
    config = job.config
    labelled(scene, config.mimic)
    require(
        config.mimic or not prediction, f"Preset '{config.preset}' mimics nothing, so it cannot use reference doses."
    )


def _predicted_histograms(job: Job, scene: Scene, prediction: Prediction) -> Dvhs:
    """For the structures that are mimicked, but the body."""
    labels = {label for label, _ in labelled(scene, job.config.mimic)} - {"external"}
    return histograms_in_box(prediction.doses, scene, [label for label in scene.structures if label in labels])


def make_example(job: Job, case: Case, plan: Plan | None, scenarios: tuple[Scenario, ...]) -> Example:
    """A training example from a patient's plan or, with none, from one that the job makes."""
    from steadybeam.core.planning.optimise import make_plan  # loads torch
    from steadybeam.core.prediction.predict import predict

    job = on_predictor_grid(job)
    scene, plan = prepared(job, case, plan)
    plan = plan or make_plan(job, scene, predict(job, scene) if job.config.mimic else None)
    return example_of(job, scene, plan, scenarios)
