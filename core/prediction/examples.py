"""From a patient to a training example: a plan, theirs or ours, recomputed in every scenario."""

from collections.abc import Collection

import numpy as np
from attrs import evolve

from steadybeam.core.contracts.job import Job
from steadybeam.core.errors import require
from steadybeam.core.evaluation.doses import course_doses
from steadybeam.core.evaluation.plan_checks import check_plan, prepare_for
from steadybeam.core.patient.scene import beams, prepare
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.prediction.anatomy import anatomy_of, on_predictor_grid
from steadybeam.core.prediction.scores import ctv_level, region
from steadybeam.core.prediction.screening import Arrangement
from steadybeam.core.values.anatomy import Example
from steadybeam.core.values.case import Case
from steadybeam.core.values.goals import Metric
from steadybeam.core.values.grid import vector
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import Scene

COVERED = 0.8  # a plan whose CTV D95 is below this share of its median was made for another target


def example_of(job: Job, scene: Scene, plan: Plan, scenarios: tuple[Scenario, ...]) -> Example:
    """A plan's doses in per cent of the CTV's median, whatever was prescribed."""
    plan = plan.without_empty_spots()
    anatomy = anatomy_of(job, scene, plan)
    in_box = {role: region(anatomy, role) for role in ("ctv", "external")}
    doses = course_doses(job, evolve(scene, grid=anatomy.grid, structures=in_box), plan, scenarios)
    gy = np.array([dose.gy for dose in doses])
    median_gy = ctv_level(anatomy, gy[0])
    require(
        ctv_level(anatomy, gy[0], Metric("D", 95, "%")) > COVERED * median_gy and median_gy > 0.5 * gy[0].max(),
        "Its plan does not cover the CTV evenly. Check that --roi ctv=NAME is this plan's target, and the machine.",
    )
    return Example(anatomy, scenarios, (gy * (100 / median_gy)).astype(np.float16))


def varied(scenarios: tuple[Scenario, ...], spread: float, seed: int) -> tuple[Scenario, ...]:
    """Each shift and density error made larger or smaller by up to a share, so that other sizes are learnt too."""
    factors = np.random.default_rng(seed).uniform(1 - spread, 1 + spread, (len(scenarios), 2)).tolist()
    return tuple(
        Scenario(vector(mm * far for mm in s.shift_mm), s.density_percent * dense, s.probability)
        for s, (far, dense) in zip(scenarios, factors, strict=True)
    )


def prepared(job: Job, case: Case, plan: Plan | None) -> tuple[Scene, Plan | None]:
    if not plan:
        return prepare(job, case), None
    scene, plan = prepare_for(job, case, plan)
    check_plan(job, scene, plan)
    return scene, plan


def check_case(job: Job, case: Case, plan: Plan | None, organs: Collection[str]) -> Arrangement:
    """Finds what it can before any dose is calculated."""
    scene, plan = prepared(on_predictor_grid(job), case, plan)
    missing = " or ".join(role for role in organs if role not in scene.structures)
    require(not missing, f"No ROI plays {missing}. Name it with --roi or --patient-rois, or change --organs.")
    plan = plan.without_empty_spots() if plan else beams(job, scene)
    return [vector(BeamFrame.of(beam, plan.position, job.machine.sad_mm).axes[2]) for beam in plan.beams]
