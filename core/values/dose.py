"""A dose distribution that knows what it is."""

from typing import Self

import numpy as np
from attrs import evolve, field, frozen

from steadybeam.core.values.grid import Array, Grid, Volume


@frozen(eq=False)
class Dose:
    """Dose to water. Engines give it physical and for one fraction; users see it RBE-weighted and for the course."""

    grid: Grid
    gy: Array = field(repr=False)
    course: bool = False
    effective: bool = False
    uncertainty_percent: float = 0.0  # statistical, the mean for a voxel in the request's focus
    protons: int = 0  # primaries simulated
    let_kev_um: Array | None = field(default=None, repr=False)  # dose-averaged

    @property
    def volume(self) -> Volume:
        return Volume(self.grid, self.gy)

    def for_course(self, fractions: int, rbe: float) -> Self:
        factor = (1 if self.course else fractions) * (1 if self.effective else rbe)
        return evolve(self, gy=self.gy * float(factor), course=True, effective=True)

    def plus(self, other: Self) -> Self:
        """The sum with a dose of the same kind. It is no less certain than the noisier of the two."""
        gy, let = self.gy + other.gy, None
        if self.let_kev_um is not None and other.let_kev_um is not None:
            weighted = self.gy * self.let_kev_um + other.gy * other.let_kev_um
            let = np.divide(weighted, gy, out=np.zeros_like(gy), where=gy > 0)
        percent = max(self.uncertainty_percent, other.uncertainty_percent)
        return evolve(self, gy=gy, uncertainty_percent=percent, protons=self.protons + other.protons, let_kev_um=let)
