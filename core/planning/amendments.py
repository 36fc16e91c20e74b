"""What another planning system needs, beyond the structure set, to calculate a plan on the same patient."""

import numpy as np

from steadybeam.core.patient.medium import EMPTY_SPR
from steadybeam.core.patient.scene import PENUMBRA_MM
from steadybeam.core.physics.paths import COUNTS_MM, Paths
from steadybeam.core.values.case import Roi
from steadybeam.core.values.grid import Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scene import Scene

NAME = "Matter_in_beams"  # within the 16 characters that some systems allow


def amendments(scene: Scene, plan: Plan, machine: Machine) -> tuple[Roi, ...]:
    """The ROIs with configured materials, a derived or filled External, and uncontoured matter that beams cross."""
    matter = scene.medium.uncontoured
    if not matter or scene.medium.ignored_wet_mm is not None:
        return scene.amended
    beams = [Paths.of(scene, machine, beam, plan.position) for beam in plan.beams]
    if all(paths.thickness_mm(matter) < COUNTS_MM for paths in beams):
        return scene.amended
    crossed = np.any([paths.frame.covers(matter.grid, paths.xy_mm, PENUMBRA_MM) for paths in beams], 0)
    inside = Volume(matter.grid, (crossed & (matter.values > EMPTY_SPR)).astype(np.float32))
    return *scene.amended, Roi(NAME, inside.trimmed(), "FIXATION")
