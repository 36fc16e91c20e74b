"""The two jobs on a plan that was made elsewhere: evaluate it, and recompute its dose."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve

from steadybeam.core.errors import require
from steadybeam.core.evaluation.doses import Calculator
from steadybeam.core.evaluation.dvh import dvh, statistic
from steadybeam.core.evaluation.job import Job
from steadybeam.core.evaluation.notes import about_coverage, about_evaluation, about_inputs
from steadybeam.core.evaluation.outcomes import DoseResult, PlanResult
from steadybeam.core.evaluation.plan_checks import check_plan, matched
from steadybeam.core.evaluation.verify import histograms
from steadybeam.core.patient.levels import doses_in
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.goals import Goal, Metric
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scene import TARGET, Scene

SAME_LEVEL = 0.03  # a target whose dose is this near a level was planned for it
OFF_LEVEL = 0.12  # and one that is up to this far may be that of a poor plan, which must then fail


def evaluate_plan(job: Job, case: Case, plans: Sequence[Plan], dose_given: bool, fractions_given: bool) -> PlanResult:
    """Judges a plan in every scenario. Per cent refers to the doses that are given, or else to the plan's own."""
    plan, summed = _summed([matched(each, case) for each in plans])
    if not (dose_given or TARGET in job.config.rois) and sum(roi is not None for _, roi in plan.levels_gy) > 1:
        job = job.changed(levels_from_names=True)
    require(not (summed and job.config.rbe_model), "A variable RBE depends on each fraction's dose. Evaluate each.")
    job.clock.switch("read")
    job, scene = job.staged(case, plan)
    notes = _checked(job, scene, plan, job.config.goals)
    course = job.config.prescription
    require(
        course.fractions == plan.fractions or not fractions_given,
        f"The plan has {plan.fractions} fractions, not {course.fractions}. Give its own, or neither option.",
    )
    if not (dose_given or job.config.targets):
        dose_gy, remarks = prescribed_gy(job.calculator(scene), plan, course.normalise)
        course, notes = evolve(course, dose_gy=dose_gy), notes + remarks
    job = job.changed(prescription=evolve(course, fractions=plan.fractions))
    evaluation = job.verifier(scene)(plan)
    coverage = about_coverage(scene, evaluation, course.dose_gy)
    notes = [*about_evaluation(evaluation, job.config.accuracy), *coverage, *summed, *notes]
    return PlanResult(job, scene, plan, evaluation, notes=tuple(notes))


def _summed(plans: Sequence[Plan]) -> tuple[Plan, list[str]]:
    """One plan that gives the dose of all, each with its own fractions; and a note that says so."""
    if len(plans) == 1:
        return plans[0], []
    for what, found in {"machines": {p.machine_name for p in plans}, "positions": {p.position for p in plans}}.items():
        require(len(found) == 1, f"The plans are for different {what}: {', '.join(sorted(found))}. Evaluate each.")
    fractions, doses_gy = sum(plan.fractions for plan in plans), [plan.prescription_gy or 0 for plan in plans]
    shares = (plan.with_weights(plan.weights * plan.fractions / fractions) for plan in plans)
    beams = [evolve(b, name=f"Plan {n}, beam {b.number}") for n, plan in enumerate(shares, 1) for b in plan.beams]
    numbered = tuple(evolve(beam, number=number) for number, beam in enumerate(beams, 1))
    uid, total_gy = ", ".join(filter(None, (plan.uid for plan in plans))), sum(doses_gy) if all(doses_gy) else None
    whole = evolve(plans[0], beams=numbered, fractions=fractions, prescription_gy=total_gy, levels_gy=(), uid=uid)
    return whole, [
        f"This is the sum of {len(plans)} plans, of {' and '.join(str(plan.fractions) for plan in plans)} fractions, "
        "with the same error in all. MU and delivery time are the mean over those fractions."
    ]


def recompute(job: Job, case: Case, plan: Plan, per_beam: bool = False) -> DoseResult:
    """A plan's nominal dose and LET, and on request each beam's dose."""
    job.clock.switch("read")
    require(not job.images, "A dose is on one image. Give that as the case, or use `evaluate`.")
    scene = job.prepare(case, plan := matched(plan, case), needs_target=False)
    notes = _checked(job, scene, plan, ())
    job.progress("Calculating dose", 0, 1 + per_beam * len(plan.beams))
    calculator = job.calculator(scene)
    (dose,) = calculator.doses(plan, let=True)
    beam_doses: list[Dose] = []
    for number, beam in enumerate(plan.beams if per_beam else (), 1):
        job.progress("Calculating dose", number, 1 + len(plan.beams))
        accuracy = evolve(job.config.accuracy, protons=max(dose.protons * beam.spots // plan.spots, 1))
        beam_doses += evolve(calculator, accuracy=accuracy).doses(evolve(plan, beams=(beam,)), stream=number)
    return DoseResult(job, scene, plan, dose, histograms([dose.gy], scene.structures), tuple(beam_doses), tuple(notes))


def _checked(job: Job, scene: Scene, plan: Plan, goals: Sequence[Goal]) -> list[str]:
    notes = about_inputs(scene, job.machine, goals) + check_plan(scene, plan, job.machine)
    job.clock.switch("monte_carlo")
    return notes


def prescribed_gy(calculator: Calculator, plan: Plan, normalise: Metric) -> tuple[float, list[str]]:
    """The plan's own level for the CTV, with notes. A plan does not have to say which ROI a level is for."""
    scene, target = calculator.scene, calculator.scene.target
    (nominal,) = calculator.doses(plan, percent=1.5)
    given_gy = statistic(dvh(nominal.gy, target), normalise, np.nan)
    require(given_gy > 0.01, "The plan gives the CTV no dose. Check that --roi ctv=NAME is this plan's target.")
    highest_gy, names = plan.prescription_gy, {number: roi.name for number, roi in scene.case.numbered.items()}
    if not highest_gy:
        return given_gy, [f"The plan states no prescription, so the CTV's {normalise}, {given_gy:.1f} Gy, is used."]
    if own := [gy for gy, number in plan.levels_gy if number is not None and names.get(number) == target.name]:
        return max(own), []

    levels = sorted({highest_gy, *(gy for gy, _ in plan.levels_gy)})
    nearest_gy = min(levels, key=lambda gy: abs(gy - given_gy))
    if nearest_gy < highest_gy and abs(given_gy / nearest_gy - 1) <= SAME_LEVEL:
        return nearest_gy, [f"Of the plan's dose levels, the CTV is judged against its nearest, {nearest_gy:g} Gy."]
    hottest_gy = statistic(dvh(nominal.gy, scene.body), Metric("D", 5, "cc"), np.nan)
    met_elsewhere = given_gy < (1 - SAME_LEVEL) * highest_gy and hottest_gy > 0.995 * highest_gy
    named_lower = any(0.5 < gy / highest_gy < 1 - SAME_LEVEL for gy in doses_in(target.name))
    require(
        nearest_gy == highest_gy and abs(given_gy / highest_gy - 1) <= OFF_LEVEL and not (met_elsewhere or named_lower),
        f"The plan prescribes {' and '.join(f'{gy:g}' for gy in levels)} Gy, and gives '{target.name}' a {normalise} "
        f"of {given_gy:.1f} Gy, so its own level is unclear. State it with --prescription GY --fractions "
        f"{plan.fractions}, or name the plan's target with --roi ctv=NAME.",
    )
    return highest_gy, []
