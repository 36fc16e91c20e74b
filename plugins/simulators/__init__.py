"""Bundled simulators."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attrs import frozen

from steadybeam.core.contracts.hooks import Factories, hookimpl
from steadybeam.core.contracts.options import option

if TYPE_CHECKING:
    from steadybeam.core.values.case import Case

STEADYBEAM_API = 1


@frozen(kw_only=True)
class Pelvis:
    """A simulated male pelvis with a prostate target: another anatomy for every seed."""

    voxel_mm: float = option(2.5, "Size of a CT voxel.", low=0.8, high=10)
    prostate_cc: float | None = option(None, "Volume of the gland; by default from 14 to 160 cc.", low=5, high=400)
    vesicles: bool | None = option(None, "Whether the CTV takes in the seminal vesicles; by default in 2 of 5.")

    def __call__(self, seed: int) -> Case:
        from steadybeam.plugins.simulators.pelvis import simulate

        return simulate(seed, self.voxel_mm, self.prostate_cc, self.vesicles)


@hookimpl
def steadybeam_simulators() -> Factories:
    return {"pelvis": Pelvis}
