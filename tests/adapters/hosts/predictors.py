"""Stand-ins for the networks, which refuse a phantom as unlike any patient."""

import numpy as np
from attrs import frozen

from steadybeam.core.values.anatomy import Anatomy, NominalDose

SETTINGS = {"nominal_predictor": "cone", "scenario_predictor": "shifted"}


@frozen
class Cone:
    input_type = Anatomy
    reach_mm: float = 30

    def predict(self, given):
        return 100 * (1 - given.distance_mm / self.reach_mm).clip(0, 1)


@frozen
class Shifted:
    input_type = NominalDose

    def predict(self, given):
        steps = (-np.sign(scenario.shift_mm).astype(int) for scenario in given.scenarios)
        return np.array([np.roll(given.percent, step, (0, 1, 2)) for step in steps])


def added_to(registry):
    return registry.adding("predictor", "cone", Cone).adding("predictor", "shifted", Shifted)
