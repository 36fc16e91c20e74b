"""From a patient to a verified plan."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from attrs import evolve

from steadybeam.core.compute import meanwhile, torch_threads
from steadybeam.core.contracts.config import check_solver
from steadybeam.core.errors import require
from steadybeam.core.evaluation.dvh import dvh, statistic
from steadybeam.core.evaluation.job import Job
from steadybeam.core.evaluation.notes import about_amendments, about_coverage, about_evaluation, about_inputs
from steadybeam.core.evaluation.outcomes import PlanResult
from steadybeam.core.evaluation.plan_checks import check_plan
from steadybeam.core.patient.levels import check_fractions
from steadybeam.core.planning.amendments import amendments
from steadybeam.core.planning.directions import chosen_beams
from steadybeam.core.planning.spots import place_spots
from steadybeam.core.planning.warm_start import beams_of, carried_mu
from steadybeam.core.prediction.examples import example_of, prepared, sees_all
from steadybeam.core.prediction.predict import predict, predicted_histograms
from steadybeam.core.values.anatomy import Example
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose, DoseRequest
from steadybeam.core.values.grid import Array, Volume
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Prediction, Status
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import Scene

if TYPE_CHECKING:
    from steadybeam.core.planning.optimise import Optimiser

ON_TOP = "Every figure and the prescription are of the sum with the dose given before. RD.dcm is this plan's own."


def plan_case(
    job: Job, case: Case, prediction: Prediction | None = None, earlier: Plan | None = None, given: Dose | None = None
) -> PlanResult:
    """Makes a robust plan, and verifies it.

    A `prediction` takes the place of the networks'. The plan may go on from an `earlier` one, and may come on top of a
    dose that was `given` before.
    """
    config, machine = job.config, job.machine
    check_solver(job.registry, config)
    require(config.mimic or not prediction, f"Preset '{config.preset}' mimics nothing, so it takes no reference doses.")

    job.clock.switch("read")
    meanwhile(lambda: import_module("torch"))
    if earlier:
        job = job.changed(beams=beams_of(earlier, case, config.given_beams))
    job, scene = set_up(job, case, boost=bool(given))
    config, background = job.config, given and _on_dose_grid(given, scene)

    with job.clock.on("start"):
        import_module("torch")
    job.clock.switch("predict")
    prediction = prediction or _to_mimic(job, scene)
    predicted_dvhs = predicted_histograms(prediction, scene, config) if prediction else None

    job.clock.switch("optimise")
    spots = place_spots(scene, job.beams(scene), machine, job.scenarios, config)
    crossed = check_plan(scene, spots, machine)
    require(not (given and config.every_let), "A given dose has no LET. Leave out the variable RBE.")
    if background:  # the plan's own share
        given_gy = statistic(dvh(background.gy, scene.target), config.prescription.normalise, np.nan)
        spots = evolve(spots, prescription_gy=round(config.prescription.dose_gy - given_gy, 1), levels_gy=())
    start_mu = carried_mu(earlier, spots, machine) if earlier else None
    optimiser = optimiser_for(job, scene, spots, prediction, start_mu, background)
    plan, evaluation = optimiser.evaluated(job.verifier(scene))

    runs, amended = tuple(optimiser.runs), amendments(scene, plan, machine)
    notes = about_evaluation(evaluation, config.accuracy, optimiser.limited)
    notes += [f"The solver {runs[-1].status.value}."] * (runs[-1].status in (Status.STALLED, Status.INFEASIBLE))
    notes += about_coverage(scene, evaluation, config.prescription.dose_gy)
    notes += [*about_inputs(scene, machine, config.goals), *crossed, *about_amendments(amended)]
    notes += prediction.notes if prediction else ()
    notes += [ON_TOP] if background else ()
    result = PlanResult(job, scene, plan, evaluation, runs, prediction, predicted_dvhs, tuple(notes), amended)
    return evolve(result, background=background)


def _to_mimic(job: Job, scene: Scene) -> Prediction | None:
    """A whole region's scenarios are slow to predict, so that is done only if a term follows them."""
    nominal_only = sees_all(job) and not any(term.robust for term in job.config.mimic)
    return predict(job, scene, nominal_only=nominal_only) if job.config.mimic else None


def _on_dose_grid(given: Dose, scene: Scene) -> Dose:
    require(given.course and given.effective, "The dose that was given must be in Gy(RBE) for the course.")
    within = Volume(given.grid, np.ones(given.grid.shape, np.float32)).on(scene.grid).values > 0
    require(within.any(), "The dose that was given lies beside the patient. Export it on this CT.")
    gy = given.volume.interpolated(scene.grid).values * (within & scene.inside.values)
    return Dose(scene.grid, gy, course=True, effective=True)


def set_up(job: Job, case: Case, boost: bool = False) -> tuple[Job, Scene]:
    """The scene, and the job with all that depends on the case: its dose levels and any beams that are to be chosen."""
    job, scene = job.staged(case)
    if not boost:  # whose fractions give only a part of the prescription
        check_fractions(job.config)
    return _with_beams(job, scene), scene


def _with_beams(job: Job, scene: Scene) -> Job:
    return job.changed(beams=job.config.given_beams or chosen_beams(scene, job.machine, job.scenarios, job.config))


def optimiser_for(
    job: Job,
    scene: Scene,
    spots: Plan,
    prediction: Prediction | None = None,
    start_mu: Array | None = None,
    background: Dose | None = None,
) -> Optimiser:
    """The optimiser of some spots' weights: from `start_mu` or a first guess, and on top of any `background` dose."""
    from steadybeam.core.planning.optimise import Optimiser
    from steadybeam.core.planning.problem import PlanningProblem

    request = DoseRequest(scene.spr, job.machine, spots, scene.grid, job.scenarios)
    with torch_threads(1), job.device.in_force():
        problem = PlanningProblem.of(scene, request, job.config, job.registry, prediction, background)
    solver, mu = job.create("solver", job.config.solver), problem.start_mu if start_mu is None else start_mu
    calculator, warm = job.calculator(scene), start_mu is not None
    return Optimiser(problem, solver, calculator, mu, background, job.progress, job.checkpoint, warm)


def unverified_plan(job: Job, scene: Scene) -> Plan:
    """A plan as it would be exported, for a caller that calculates its doses in its own way."""
    spots = place_spots(scene, job.beams(scene), job.machine, job.scenarios, job.config)
    check_plan(scene, spots, job.machine)
    return optimiser_for(job, scene, spots, _to_mimic(job, scene)).plan()


def make_example(job: Job, case: Case, plan: Plan | None, scenarios: tuple[Scenario, ...]) -> Example:
    """A training example from a patient's plan or, with none, from one that the job makes."""
    job, scene, plan = prepared(job, case, plan)
    plan = plan or unverified_plan(_with_beams(job, scene), scene)
    return example_of(job.calculator(scene), plan, scenarios, sees_all(job))
