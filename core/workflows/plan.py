"""The three jobs on a patient: make a plan, evaluate one, and recompute one's dose."""

from attrs import evolve

from steadybeam.core.errors import require
from steadybeam.core.optimisation.solver import check_solver
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Dvhs, Prediction
from steadybeam.core.values.scene import Scene
from steadybeam.core.workflows.amendments import amendments
from steadybeam.core.workflows.doses import course_doses
from steadybeam.core.workflows.hazards import check_plan, prepare_for
from steadybeam.core.workflows.job import Job
from steadybeam.core.workflows.notes import about_amendments, about_evaluation, about_inputs, about_solver
from steadybeam.core.workflows.outcomes import DoseResult, PlanResult
from steadybeam.core.workflows.prescribed import prescribed_gy
from steadybeam.core.workflows.scene import labelled, prepare
from steadybeam.core.workflows.verify import histograms, histograms_in_box, verify


def plan_case(job: Job, case: Case, prediction: Prediction | None = None) -> PlanResult:
    """A given `prediction` takes the place of the networks'."""
    job.clock.switch("start")
    check_solver(job.registry, job.config)
    from steadybeam.core.workflows.optimise import Optimiser  # loads torch, which the other jobs do without
    from steadybeam.core.workflows.predict import predict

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


def evaluate_plan(job: Job, case: Case, plan: Plan, prescription_given: bool) -> PlanResult:
    """Goals in per cent refer to the given prescription, or else the plan's for the CTV, or else its median dose."""
    scene, plan, notes = _prepare_for(job, case, plan, needs_target=True)
    prescription = job.config.prescription
    if prescription_given:
        require(
            prescription.fractions == plan.fractions,
            f"The plan has {plan.fractions} fractions, not {prescription.fractions}. Give its own, or neither option.",
        )
    else:
        dose_gy, remarks = prescribed_gy(job, scene, plan)
        prescription, notes = evolve(prescription, dose_gy=dose_gy, fractions=plan.fractions), notes + remarks
        job = evolve(job, config=evolve(job.config, prescription=prescription))
    evaluation = verify(job, scene, plan)
    return PlanResult(job, scene, plan, evaluation, notes=(*about_evaluation(job, evaluation), *notes))


def recompute(job: Job, case: Case, plan: Plan, per_beam: bool = False) -> DoseResult:
    scene, plan, notes = _prepare_for(job, case, plan, needs_target=False)
    job.progress("Calculating dose", 0, 1 + per_beam * len(plan.beams))
    (dose,) = course_doses(job, scene, plan, let=True)
    beam_doses: list[Dose] = []
    for number, beam in enumerate(plan.beams if per_beam else (), 1):
        job.progress("Calculating dose", number, 1 + len(plan.beams))
        accuracy = evolve(job.config.accuracy, protons=max(dose.protons * beam.spots // plan.spots, 1))
        alone = evolve(job, config=evolve(job.config, accuracy=accuracy))
        beam_doses += course_doses(alone, scene, evolve(plan, beams=(beam,)), stream=number)
    return DoseResult(job, scene, plan, dose, histograms([dose.gy], scene.structures), tuple(beam_doses), tuple(notes))


def _prepare_for(job: Job, case: Case, plan: Plan, needs_target: bool) -> tuple[Scene, Plan, list[str]]:
    job.clock.switch("read")
    scene, plan = prepare_for(job, case, plan, needs_target)
    notes = about_inputs(job, scene, job.config.goals if needs_target else ()) + check_plan(job, scene, plan)
    job.clock.switch("monte_carlo")
    return scene, plan, notes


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
