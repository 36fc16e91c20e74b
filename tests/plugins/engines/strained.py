"""Runs every kernel at the edges of its arrays, and prints the doses' sums. `test_kernels.py` runs this checked."""

import json

import numpy as np
from phantoms import QUICK, box, one_layer, parallel_machine, phantom

from steadybeam.adapters.api import planning
from steadybeam.core.analysis.gamma import gamma
from steadybeam.core.compute import threads
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Grid, Volume
from steadybeam.core.values.machine import RangeShifter
from steadybeam.core.values.plan import ShifterSetting
from steadybeam.core.values.scenarios import Scenario
from steadybeam.plugins.engines import McLite, PencilBeam

GRID = Grid((-38, -36, -33), (4, 3, 6), (20, 25, 12))
SPR = Volume(GRID, 0.001 + box(GRID, (0, 6, 0), (40, 32, 36)) + 5 * box(GRID, (9, 0, 0), (8, 6, 9)))
FIELD = [(x, y) for x in (-45, 0, 38) for y in (-40, 0, 30)]  # some graze the medium, and some miss it
SHIFTED = parallel_machine(range_shifters=(RangeShifter("RS", 60),))
ENERGIES = np.array([200.0, 300.0])
WIDE = parallel_machine(nominal_mev=ENERGIES, mean_mev=ENERGIES, spread_mev=0.15 * ENERGIES)  # beyond the tables
CASES = [
    (SHIFTED, one_layer(110, FIELD, 44, 50, shifter=ShifterSetting("RS", 150)), GRID),
    (SHIFTED, one_layer(88, FIELD, 200, shifter=ShifterSetting("RS", 150)), GRID),  # many stop in the shifter
    (WIDE, one_layer(300, FIELD, 270), GRID),
    (SHIFTED, one_layer(90, FIELD), Grid((0, 0, 0), (7, 9, 8), (1, 1, 1))),
]


def sums():
    found, scenarios = [], (Scenario(), Scenario((-30, 20, 40), -30))
    with threads(3):
        for machine, plan, grid in CASES:
            request = DoseRequest(SPR, machine, plan, grid, scenarios, protons=30_000, let=True)
            doses = [dose.volume for engine in (McLite(), PencilBeam()) for dose in engine.doses(request)]
            found += [float(dose.values.sum()) for dose in doses[::2]]
            gamma(doses[0], doses[2], 3, 3)
    return [*found, planning.plan(phantom(), QUICK | {"engine": "pencil-beam", "grid_mm": 6}).plan.weights.sum()]


if __name__ == "__main__":
    print(json.dumps(sums()))
