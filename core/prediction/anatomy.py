"""From a scene to the box that predictors see."""

import numpy as np

from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.physics.rays import water_depth
from steadybeam.core.values.anatomy import MARGIN_MM, VOXEL_MM, Anatomy
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scene import BODY, TARGET, Scene, Structure

REACH_MM = 100.0  # distances to the CTV are capped here, where the spatial loss's weight has levelled off


def anatomy_of(scene: Scene, plan: Plan, machine: Machine) -> Anatomy:
    """What a predictor sees of a scene on its own voxels. Only the directions of the plan's beams count."""
    points_mm = scene.grid.points(scene.target.voxels)
    reach_mm = MARGIN_MM + VOXEL_MM / 2
    least = scene.grid.covering([points_mm.min(0) - reach_mm, points_mm.max(0) + reach_mm])
    extra = -np.array(least.shape) % 4  # few distinct shapes, since torch compiles its kernels anew for each
    box = least.part(-(extra // 2), least.shape + extra - extra // 2)
    masks = {
        role: scene.structures[role].on(scene.grid).within(box).values
        for role in (TARGET, BODY, *scene.roles)
        if role in scene.structures
    }
    frames = [BeamFrame.of(beam, plan.position, machine.sad_mm) for beam in plan.beams]
    centres_mm, voxels = box.points(np.arange(box.size)), np.flatnonzero(masks[TARGET])
    return Anatomy(
        box,
        scene.spr.within(box).values,
        masks,
        Structure("", voxels, masks[TARGET].ravel()[voxels], box.voxel_cc).distance_mm(box, REACH_MM),
        np.array([water_depth(scene.spr, frame, centres_mm).reshape(box.shape) for frame in frames]),
        np.array([frame.axes[2] for frame in frames]),
        scene.case.simulated,
    )
