"""CT numbers to stopping-power ratios."""

import numpy as np
from attrs import field, frozen

from steadybeam.core.values.grid import Array


@frozen(eq=False)
class Calibration:
    """Stopping-power ratios at ascending CT numbers, and linear between them."""

    name: str
    hu: Array = field(repr=False)
    spr: Array = field(repr=False)

    @property
    def generic(self) -> bool:
        return self.name == "generic"

    def ratio(self, hu: Array) -> Array:
        return np.interp(hu, self.hu, self.spr)
