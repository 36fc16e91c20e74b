"""The configured beams, aimed at a patient."""

import numpy as np

from steadybeam.core.contracts.config import Config
from steadybeam.core.patient.materials import drawn_boluses
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam, Plan
from steadybeam.core.values.scene import Contoured


def aimed_beams(scene: Contoured, config: Config, machine: Machine, calibration: Calibration) -> Plan:
    """A plan with no spots yet. A beam with no isocentre of its own aims at the target, and each has every bolus."""
    centre_mm = np.average(scene.grid.points(scene.target.voxels), 0, scene.target.coverage).round(1)
    return Plan(
        tuple(
            Beam(
                beam.gantry_deg % 360,
                beam.couch_deg % 360,
                beam.isocentre_mm or centre_mm,
                name=f"B{number} G{beam.gantry_deg % 360:.0f}",
                number=number,
                boluses=drawn_boluses(scene.case),
            )
            for number, beam in enumerate(config.beams, 1)
        ),
        config.prescription.fractions,
        machine.name,
        scene.case.position,
        scene.case.frame_of_reference,
        config.prescription.dose_gy,
        calibration_name=calibration.name,
    )
