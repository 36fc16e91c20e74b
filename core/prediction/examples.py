"""What predictors see of a patient, and training examples: a plan, theirs or ours, in every scenario."""

from collections.abc import Collection

import numpy as np
from attrs import evolve

from steadybeam.core.compute import parallel_map
from steadybeam.core.errors import require
from steadybeam.core.evaluation.doses import Calculator
from steadybeam.core.evaluation.job import Job
from steadybeam.core.evaluation.plan_checks import check_plan, matched
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.physics.rays import water_depth
from steadybeam.core.prediction.scores import region, target_level
from steadybeam.core.prediction.screening import Arrangement
from steadybeam.core.values.anatomy import MARGIN_MM, VOXEL_MM, Anatomy, Example
from steadybeam.core.values.case import Case
from steadybeam.core.values.goals import Metric
from steadybeam.core.values.grid import Volume, vector
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import BODY, TARGET, Scene, Structure

COVERED = 0.8  # a plan whose CTV D95 is below this share of its median was made for another target
BESIDE_MM = 22.0  # of the targets, as a beam sees them, the irradiated region ends
REACH_MM = 100.0  # distances to the CTV are capped here, where the spatial loss's weight has levelled off


def example_of(calculator: Calculator, plan: Plan, scenarios: tuple[Scenario, ...], whole: bool) -> Example:
    """A plan's doses in per cent of the CTV's median, whatever was prescribed."""
    scene, plan = calculator.scene, plan.without_empty_spots()
    anatomy = anatomy_of(scene, plan, calculator.machine, whole)
    in_box = {role: region(anatomy, role) for role in (TARGET, BODY)}
    doses = evolve(calculator, scene=evolve(scene, grid=anatomy.grid, structures=in_box)).doses(plan, scenarios)
    gy = np.array([dose.gy for dose in doses])
    median_gy = target_level(anatomy, gy[0])
    require(
        target_level(anatomy, gy[0], Metric("D", 95, "%")) > COVERED * median_gy and median_gy > 0.5 * gy[0].max(),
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


def prepared(job: Job, case: Case, plan: Plan | None) -> tuple[Job, Scene, Plan | None]:
    """A patient with their levels on the predictors' voxels, and their own plan once it has passed its checks."""
    plan, job = plan and matched(plan, case), job.changed(grid_mm=VOXEL_MM).levelled(case, plan)
    scene = job.prepare(case, plan)
    if plan:
        check_plan(scene, plan, job.machine)
    return job, scene, plan


def sees_all(job: Job) -> bool:
    """Whether the configured predictor reads the whole irradiated region, from any beams."""
    return bool(getattr(job.create("predictor", job.config.nominal_predictor), "sees_all", False))


def check_case(job: Job, case: Case, plan: Plan | None, organs: Collection[str]) -> Arrangement:
    """The directions of a patient's beams, after all the checks that need no dose."""
    job, scene, plan = prepared(job, case, plan)
    missing = " or ".join(role for role in organs if role not in scene.structures)
    require(not missing, f"No ROI plays {missing}. Name it with --roi or --patient-rois, or change --organs.")
    plan = plan.without_empty_spots() if plan else job.beams(scene)
    return [vector(BeamFrame.of(beam, plan.position, job.machine.sad_mm).axes[2]) for beam in plan.beams]


def anatomy_of(scene: Scene, plan: Plan, machine: Machine, whole: bool = False) -> Anatomy:
    """What a predictor sees of a scene on its own voxels. Only the directions of the plan's beams count."""
    frames = [BeamFrame.of(beam, plan.position, machine.sad_mm) for beam in plan.beams]
    levels = {key: each.share for key, each in scene.levels.items() if key == TARGET or (whole and each.share < 1)}
    points_mm = scene.grid.points(np.concatenate([scene.structures[label].voxels for label in levels]))
    corners_mm = np.array([points_mm.min(0), points_mm.max(0)]) + np.array([[-1], [1]]) * (MARGIN_MM + VOXEL_MM / 2)
    if whole:
        crossed = np.any([each.covers(scene.grid, each.project(points_mm)[:, :2], BESIDE_MM) for each in frames], 0)
        passed = Volume(scene.grid, crossed & scene.inside.values).trimmed()
        corners_mm = passed.grid.bounds_mm if passed else corners_mm
    least = scene.grid.covering(corners_mm)
    extra = -np.array(least.shape) % 4  # few distinct shapes, since torch compiles its kernels anew for each
    box = least.part(-(extra // 2), least.shape + extra - extra // 2)
    keys = {label: f"level_{n}" if n else TARGET for n, label in enumerate(levels)}  # a cohort holds no ROI's name
    drawn = [label for label in (TARGET, BODY, *scene.roles, *levels) if label in scene.structures]
    masks = {keys.get(label, label): scene.structures[label].on(scene.grid).within(box).values for label in drawn}
    centres_mm, voxels = box.points(np.arange(box.size)), np.flatnonzero(masks[TARGET])
    spr, directions = scene.spr.within(box).values, np.array([frame.axes[2] for frame in frames])
    distance_mm = Structure("", voxels, masks[TARGET].ravel()[voxels], box.voxel_cc).distance_mm(box, REACH_MM)
    depths = parallel_map(lambda frame: water_depth(scene.spr, frame, centres_mm).reshape(box.shape), frames)
    shares = {keys[label]: share for label, share in levels.items()}
    return Anatomy(box, spr, masks, distance_mm, np.array([*depths]), directions, scene.case.simulated, shares)
