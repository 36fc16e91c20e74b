"""Whether measurements were taken at the depths that protons of their energy reach."""

import numpy as np

from steadybeam.core.errors import require
from steadybeam.core.physics import water
from steadybeam.core.values.measurements import Measurements


def check_measurements(measured: Measurements) -> None:
    for curve in measured.depth_doses:
        what, r80_mm = f"The depth dose at {curve.energy_mev:g} MeV", curve.r80_mm
        require(
            0.8 < water.energy_mev(r80_mm) / curve.energy_mev < 1.15,
            f"{what} ends at {r80_mm:.1f} mm, and such protons reach {water.range_mm(curve.energy_mev):.0f} mm. "
            "Check the energy and the unit of depth, and measure with no range shifter.",
        )
        gap_mm = np.diff(curve.depth_mm)[curve.depth_mm.searchsorted(r80_mm) - 1]
        needed_mm = max(1.0, round(r80_mm / 70, 1))
        require(gap_mm < needed_mm + 0.01, f"{what} is too coarse at its distal edge. Use steps of {needed_mm:g} mm.")
    for output in measured.outputs:
        plateau_mm = 0.75 * water.range_mm(output.energy_mev)
        require(
            0 <= output.depth_mm <= plateau_mm,
            f"The dose per MU at {output.energy_mev:g} MeV must be from the plateau, 0 to {plateau_mm:.0f} mm deep.",
        )
