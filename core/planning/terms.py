"""Mimicking terms and goals, bound to sampled voxels. Doses are in per cent of the prescription."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from attrs import evolve, field, frozen

from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.options import Choice
from steadybeam.core.contracts.protocols import LossTerm
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.contracts.sections import MimicTerm
from steadybeam.core.errors import require
from steadybeam.core.evaluation.dvh import statistic
from steadybeam.core.planning import smooth_dvh as smooth
from steadybeam.core.planning.sample import Region, Sample
from steadybeam.core.values.goals import PERCENT_PER_LET, Goal, Metric, dose_limit_percent
from steadybeam.core.values.grid import Array
from steadybeam.core.values.results import Dvh
from steadybeam.core.values.scene import BODY, FAR_MM, Scene

EXTREME_CC = 0.01  # stands in for the one voxel of `max` and `min`
CAUTION = 0.5  # of a shortfall; the error grows as the optimiser presses on, so it makes up only part of it
CEILING_PERCENT = (103, 50, 20)  # of a target's level: at its set-up margin, then one and three fall-offs further out
FAINT = 1e-3  # of the prescription; a generalised mean takes less for this
SHOULDER_MM = 2.5  # no dose can begin to fall at the very edge of what it must cover
WIDTH_PERCENT = 1.0  # spreads a voxel's dose about as much as the verifying engine's noise will


class Key(NamedTuple):
    """What a term or a limit reads."""

    label: str
    image: str = ""
    view: str = ""  # see `Goal.view`
    above_gy: float = 0.0


@frozen(eq=False)
class Term:
    """A part of the objective."""

    key: Key
    name: str
    loss: LossTerm
    reference: torch.Tensor  # one row unless it is robust
    voxel_weight: torch.Tensor
    weight: float
    robust: bool = False  # whether it has a value for each scenario on its image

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
        loss = registry.create("loss", term.loss)
        return cls(Key(label), term.loss.name, loss, next(tensors), next(tensors), term.weight, term.robust)

    @classmethod
    def aiming(cls, registry: Registry, config: Config, limit: Limit) -> Self:
        """A goal as an objective. Its loss is told the goal's side and volume, if it has such options."""
        chosen, goal = config.loss_for(limit.goal), limit.goal
        told = {"side": "under" if goal.at_least else "over", "volume_percent": 100 * (limit.share or 0)}
        takes = {option.alias for option in registry.find("loss", chosen.name).options}
        options = {key: value for key, value in told.items() if key in takes}
        require("side" in options, f"The loss '{chosen.name}' has no option `side`, so it cannot serve '{goal}'.")
        loss = registry.create("loss", Choice(chosen.name, {**chosen.options, **options}))
        reference = torch.tensor(limit.percent).expand(limit.rows, len(limit.weight))

        def generalised(dose: torch.Tensor, reference: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            mean = 100 * ((dose.double() / 100).clamp_min(FAINT) ** limit.power @ weight.double()) ** (1 / limit.power)
            return torch.as_tensor(loss(mean[:, None].to(dose), reference[:, :1], dose.new_ones(1)))

        chosen_loss, robust = loss if limit.power == 1 else generalised, goal.robust and not goal.voxelwise
        return cls(limit.key, chosen.name, chosen_loss, reference, torch.from_numpy(limit.weight), goal.weight, robust)

    @classmethod
    def falling_off(cls, scene: Scene, sample: Sample, shift_mm: float, weight: float) -> Self:
        """Presses the nominal dose under a ceiling that falls away from each target's level."""
        body, ceilings = sample.regions[BODY, ""], []
        for label, level in scene.levels.items():
            steps_mm = shift_mm + SHOULDER_MM + level.falloff_mm * np.array([0, 1, 3])
            away_mm = scene.distances_mm[label][sample.voxels[body.columns]]
            ceilings.append(level.share * np.interp(away_mm, steps_mm.clip(None, FAR_MM), CEILING_PERCENT))
        targets_cc = (np.min([*scene.distances_mm.values()], 0) < shift_mm + 1).sum() * scene.grid.voxel_cc

        def excess(dose: torch.Tensor, reference: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            return (dose - reference).clamp_min(0).square() @ weight

        ceiling, share = torch.tensor(np.max(ceilings, 0)[None]).float(), torch.tensor(body.weight).float()
        return cls(Key(BODY), "fall-off", excess, ceiling, share, weight * body.volume_cc / targets_cc)


@frozen(eq=False)
class Limit:
    """A goal as a limit on the mean dose, or on the dose to a share of the volume. V70Gy <= 15 % is D15 <= 70 Gy."""

    goal: Goal
    label: str
    weight: Array = field(repr=False)
    share: float | None
    percent: float
    rows: int
    image: str = ""
    error: Array | float = 0.0  # in each scenario, an evaluation's statistic less the one on the sample
    caution: float = 0.0  # how much further inside it aims, after an evaluation fell short of `percent`
    required: bool = False  # one of the config's constraints

    @classmethod
    def of(cls, goal: Goal, label: str, image: str, region: Region, prescription_gy: float) -> Self:
        metric = goal.metric
        volume = (goal.limit, goal.unit) if metric.kind == "V" else (metric.at, metric.unit)
        least = min(EXTREME_CC / region.volume_cc, 0.01)
        share = volume[0] / (region.volume_cc if volume[1] == "cc" else 100)
        shares = {"mean": None, "gEUD": None, "max": least, "min": 1 - least}
        percent = dose_limit_percent(goal, prescription_gy)
        bounded = shares.get(metric.kind, min(max(share, least), 1 - least))
        rows = region.rows.stop - region.rows.start if goal.robust and not goal.voxelwise else 1
        return cls(goal, label, region.weight, bounded, percent, rows, image)

    @property
    def power(self) -> float:
        """Of its mean."""
        return self.goal.metric.at if self.goal.metric.kind == "gEUD" else 1

    @property
    def key(self) -> Key:
        return Key(self.label, self.image, self.goal.view, self.goal.above_gy)

    @property
    def sign(self) -> int:
        return -1 if self.goal.at_least else 1

    def tightened(self, percent: float) -> Self:
        """A low limit, such as one on a far organ's mean, moves in proportion."""
        return evolve(self, percent=self.percent - self.sign * percent * min(0.2 + self.percent / 100, 1))

    def matching(self, histograms: Sequence[Dvh], dose: Array, prescription_gy: float) -> Self:
        """A copy with the `error` that makes its statistic of a dose equal that of an evaluation's histograms."""
        metric = Metric("D", 100 * (self.share or 0), "%") if self.goal.metric.kind == "V" else self.goal.metric
        found_gy = np.array([statistic(each, metric, prescription_gy) for each in histograms[: self.rows]])
        found = found_gy * (PERCENT_PER_LET if self.goal.above_gy else 100 / prescription_gy)
        caution = float(np.clip(CAUTION * (self.sign * (found - self.percent)).max(), 0, 1)) if self.required else 0
        return evolve(self, error=found - self.levels(dose), caution=caution)

    def breach(self, levels: Array) -> Array:
        return np.asarray(self.sign * (levels + self.error - self.percent) + self.caution)

    def levels(self, dose: Array) -> Array:
        rows = dose[: self.rows]
        if self.power != 1:
            powers = np.maximum(rows / 100, FAINT, dtype=float) ** self.power
            return np.asarray(100 * (powers @ self.weight) ** (1 / self.power))
        return rows @ self.weight if self.share is None else smooth.levels(rows, self.weight, self.share, WIDTH_PERCENT)

    def add_gradient(self, total: Array, dose: Array, levels: Array, factors: Array) -> None:
        if self.share is None:
            ratio = 1 if self.power == 1 else np.maximum(dose[: self.rows], 100 * FAINT) / levels[:, None]
            slope = ratio ** (self.power - 1)
            total[: self.rows] += np.outer(self.sign * factors, self.weight) * slope
        else:
            smooth.add_gradient(total, dose, self.weight, levels, WIDTH_PERCENT, self.sign * factors)
