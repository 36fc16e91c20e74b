"""A dose distribution that knows what it is, and what an engine is asked for to give one."""

from collections.abc import Mapping
from functools import reduce
from itertools import groupby
from typing import Any, Self

import numpy as np
from attrs import evolve, field, frozen

from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scenarios import NOMINAL, Scenario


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
    noise_gy: Array | None = field(default=None, repr=False)  # half the difference of two independent halves
    device: str = "cpu"  # on which it was finished

    @property
    def volume(self) -> Volume:
        return Volume(self.grid, self.gy)

    def within(self, box: Grid) -> Self:
        arrays: dict[str, Any] = {"gy": self.gy, "let_kev_um": self.let_kev_um, "noise_gy": self.noise_gy}
        parts: dict[str, Any] = {k: Volume(self.grid, v).within(box).values for k, v in arrays.items() if v is not None}
        return evolve(self, grid=box, **parts)

    def for_course(self, fractions: int, rbe: float) -> Self:
        factor = (1 if self.course else fractions) * (1 if self.effective else rbe)
        noise_gy = None if self.noise_gy is None else self.noise_gy * float(factor)
        return evolve(self, gy=self.gy * float(factor), course=True, effective=True, noise_gy=noise_gy)

    def plus(self, other: Self) -> Self:
        """The sum with a dose of the same kind. It is no less certain than the noisier of the two."""
        gy, let = self.gy + other.gy, None
        if self.let_kev_um is not None and other.let_kev_um is not None:
            weighted = self.gy * self.let_kev_um + other.gy * other.let_kev_um
            let = np.divide(weighted, gy, out=np.zeros_like(gy), where=gy > 0)
        percent = max(self.uncertainty_percent, other.uncertainty_percent)
        noisy = [dose.noise_gy for dose in (self, other) if dose.noise_gy is not None]
        noise_gy = reduce(np.add, noisy) if noisy else None
        whole = evolve(self, gy=gy, uncertainty_percent=percent, protons=self.protons + other.protons, let_kev_um=let)
        return evolve(whole, noise_gy=noise_gy)


@frozen(eq=False)
class DoseRequest:
    """An engine with no statistical noise ignores the fields from `seed` to `focus`."""

    spr: Volume  # stopping-power ratios; there is air around it
    machine: Machine
    plan: Plan
    grid: Grid  # fixed to the patient
    scenarios: tuple[Scenario, ...] = (NOMINAL,)
    seed: int = 0
    uncertainty_percent: float = 1.0  # stop at this mean uncertainty of a voxel in the focus...
    protons: int | None = None  # ...or after this many primaries in each scenario
    focus: Array | None = field(default=None, repr=False)  # flat voxel indices; None is above half the maximum
    let: bool = False  # whether the first scenario's LET is wanted, if the engine has it
    every_let: bool = False  # and every scenario's. This is asked only of an engine whose `offers` holds "let"
    device: str = "cpu"  # or "cuda", which is asked only of an engine whose `offers` holds that
    # The ratios on each image that a scenario names. Only an engine that offers "images" gets any, for an operator.
    images: Mapping[str, Volume] = field(factory=dict, repr=False)
    body: Volume | None = field(default=None, repr=False)  # where this is zero, an engine may leave the dose out

    def on_each_image(self) -> list[Self]:
        """An ordinary request for each run of scenarios on one image."""
        runs = groupby(self.scenarios, lambda scenario: scenario.image)
        plain = ((self.images.get(image, self.spr), tuple(evolve(s, image="") for s in run)) for image, run in runs)
        return [evolve(self, spr=spr, scenarios=scenarios, images={}) for spr, scenarios in plain]
