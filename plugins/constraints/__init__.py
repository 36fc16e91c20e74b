"""Bundled linear constraints on the spot weights."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from typing import TYPE_CHECKING, Any

from attrs import frozen

from steadybeam.core.contracts.hooks import Factories, hookimpl
from steadybeam.core.contracts.options import option
from steadybeam.core.errors import require
from steadybeam.core.values.scene import TARGET

if TYPE_CHECKING:
    from steadybeam.core.contracts.linear import SpotModel

STEADYBEAM_API = 1


def _between(least: float | None, expression: Any, most: float | None) -> Iterator[Any]:
    require((least, most) != (None, None), "A linear constraint needs a lower or an upper limit.")
    if least is not None:
        yield expression >= least
    if most is not None:
        yield expression <= most


@frozen(kw_only=True)
class BeamMu:
    """Limits on a beam's MU for one fraction."""

    beam: int | None = option(None, "Counted from one; by default each beam.", low=1)
    min_mu: float | None = option(None, "The least.", low=0)
    max_mu: float | None = option(None, "The most.", low=0)

    def __call__(self, spots: SpotModel) -> Iterator[Any]:
        for number in [self.beam] if self.beam else range(1, len(spots.plan.beams) + 1):
            yield from _between(self.min_mu, spots.beam_mu(number), self.max_mu)


@frozen(kw_only=True)
class BeamBalance:
    """No beam has more than so many times the MU of another."""

    ratio: float = option(1.2, "The largest ratio.", low=1.03)

    def __call__(self, spots: SpotModel) -> Iterator[Any]:
        require(len(spots.plan.beams) > 1, "beam-balance needs two beams or more.")
        for one, other in permutations(range(1, len(spots.plan.beams) + 1), 2):
            yield spots.beam_mu(one) <= self.ratio * spots.beam_mu(other)


@frozen(kw_only=True)
class MeanDoseLimit:
    """Limits on an ROI's mean dose for the course."""

    roi: str = option(TARGET, "A role or an ROI's name.")
    min_gy: float | None = option(None, "The least.", low=0)
    max_gy: float | None = option(None, "The most.", low=0)
    robust: bool = option(True, "In every scenario, or in the nominal one alone.")

    def __call__(self, spots: SpotModel) -> Iterator[Any]:
        for mean_gy in spots.mean_dose_gy(self.roi)[: None if self.robust else 1]:
            yield from _between(self.min_gy, mean_gy, self.max_gy)


@hookimpl
def steadybeam_constraints() -> Factories:
    return {"beam-mu": BeamMu, "beam-balance": BeamBalance, "mean-dose": MeanDoseLimit}
