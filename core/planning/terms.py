"""Mimicking terms and goals, bound to sampled voxels. Doses are in per cent of the prescription."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from attrs import evolve, frozen

from steadybeam.core.contracts.config import Config, MimicTerm
from steadybeam.core.contracts.options import Choice
from steadybeam.core.contracts.protocols import LossTerm
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.evaluation.dvh import statistic
from steadybeam.core.planning import smooth_dvh as smooth
from steadybeam.core.planning.sample import Region
from steadybeam.core.values.goals import Goal, Metric
from steadybeam.core.values.grid import Array
from steadybeam.core.values.results import Dvh

EXTREME_CC = 0.01  # stands in for the one voxel of `max` and `min`
CAUTION = 0.5  # of a shortfall; the error grows as the optimiser presses on, so it makes up only part of it
WIDTH_PERCENT = 1.0  # spreads a voxel's dose about as much as the verifying engine's noise will


@frozen(eq=False)
class Term:
    """A part of the objective."""

    label: str
    name: str
    loss: LossTerm
    reference: torch.Tensor  # one row unless it is robust
    voxel_weight: torch.Tensor
    weight: float

    def __call__(self, dose: torch.Tensor) -> torch.Tensor:
        return self.weight * self.loss(dose[: len(self.reference)], self.reference, self.voxel_weight)

    @classmethod
    def mimicking(
        cls, registry: Registry, term: MimicTerm, label: str, region: Region, predicted: Array
    ) -> Self | None:
        """A term that follows the predicted doses. These are NaN beyond their box; None if that is all the region."""
        reference = predicted[: None if term.robust else 1, region.columns]
        weight = np.nan_to_num(region.weight * (1 + term.isodose_boost * reference[0] / 100))
        if not weight.any():
            return None
        tensors = (torch.from_numpy(np.ascontiguousarray(a)) for a in (np.nan_to_num(reference), weight / weight.sum()))
        return cls(label, term.loss.name, registry.create("loss", term.loss), next(tensors), next(tensors), term.weight)

    @classmethod
    def aiming(cls, registry: Registry, config: Config, limit: "Limit") -> Self:
        options = {"side": "under" if limit.goal.at_least else "over"}
        chosen = config.mean_dose_loss if limit.share is None else config.dose_volume_loss
        volume = {} if limit.share is None else {"volume_percent": 100 * limit.share}
        loss = registry.create("loss", Choice(chosen.name, {**chosen.options, **options, **volume}))
        reference = torch.tensor(limit.percent).expand(limit.rows, len(limit.weight))
        return cls(limit.label, chosen.name, loss, reference, torch.from_numpy(limit.weight), limit.goal.weight)


@frozen(eq=False)
class Limit:
    """A goal as a limit on the mean dose, or on the dose to a share of the volume. V70Gy <= 15 % is D15 <= 70 Gy."""

    goal: Goal
    label: str
    weight: Array
    share: float | None
    percent: float
    rows: int
    error: Array | float = 0.0  # in each scenario, an evaluation's statistic less the one on the sample
    caution: float = 0.0  # how much further inside it aims, after an evaluation fell short of `percent`

    @classmethod
    def of(cls, goal: Goal, label: str, region: Region, prescription_gy: float, scenarios: int) -> Self:
        metric, dose, volume = goal.metric, (goal.limit, goal.unit), (goal.metric.at, goal.metric.unit)
        dose, volume = (volume, dose) if metric.kind == "V" else (dose, volume)
        least = min(EXTREME_CC / region.volume_cc, 0.01)
        share = volume[0] / (region.volume_cc if volume[1] == "cc" else 100)
        shares = {"mean": None, "max": least, "min": 1 - least}
        percent = dose[0] * (100 / prescription_gy if dose[1] == "Gy" else 1)
        bounded = shares.get(metric.kind, min(max(share, least), 1 - least))
        return cls(goal, label, region.weight, bounded, percent, scenarios if goal.robust else 1)

    @property
    def sign(self) -> int:
        return -1 if self.goal.at_least else 1

    def tightened(self, percent: float) -> Self:
        """A low limit, such as one on a far organ's mean, moves in proportion."""
        return evolve(self, percent=self.percent - self.sign * percent * min(0.2 + self.percent / 100, 1))

    def matching(self, histograms: Sequence[Dvh], dose: Array, prescription_gy: float, wary: bool) -> Self:
        """A copy with the `error` that makes its statistic of a dose equal that of an evaluation's histograms."""
        metric = Metric("D", 100 * (self.share or 0), "%") if self.goal.metric.kind == "V" else self.goal.metric
        found_gy = np.array([statistic(each, metric, prescription_gy) for each in histograms[: self.rows]])
        found = 100 * found_gy / prescription_gy
        caution = float(np.clip(CAUTION * (self.sign * (found - self.percent)).max(), 0, 1)) if wary else 0
        return evolve(self, error=found - self.levels(dose), caution=caution)

    def breach(self, levels: Array) -> Array:
        return np.asarray(self.sign * (levels + self.error - self.percent) + self.caution)

    def levels(self, dose: Array) -> Array:
        rows = dose[: self.rows]
        return rows @ self.weight if self.share is None else smooth.levels(rows, self.weight, self.share, WIDTH_PERCENT)

    def add_gradient(self, total: Array, dose: Array, levels: Array, factors: Array) -> None:
        if self.share is None:
            total[: self.rows] += np.outer(self.sign * factors, self.weight)
        else:
            smooth.add_gradient(total, dose, self.weight, levels, WIDTH_PERCENT, self.sign * factors)
