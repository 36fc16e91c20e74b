"""Losses on the dose-volume histogram."""

import numpy as np
import torch
from torch import Tensor

from steadybeam.core.planning.smooth_dvh import levels
from steadybeam.plugins.losses.squares import squares


def dvh_squares(dose: Tensor, reference: Tensor, weight: Tensor, sign: int, points: int) -> Tensor:
    """Voxels are drawn evenly by weight, so that each stands for the same volume; then sorted doses are compared."""
    count = min(int(weight.count_nonzero()), points)
    middles = (torch.arange(count, device=weight.device) + 0.5) / count
    drawn = torch.searchsorted(weight.double().cumsum(0), middles).clamp_max(len(weight) - 1)
    dose, reference = dose.index_select(1, drawn), reference.detach().index_select(1, drawn)
    return squares(dose, _matched(dose.detach(), reference), weight.new_full((count,), 1 / count), sign)


def _matched(dose: Tensor, reference: Tensor) -> Tensor:
    """The reference's values, rearranged into the dose's order."""
    if dose.is_cpu:  # NumPy's sort is vectorised, and torch's is not
        order, ranked = torch.from_numpy(np.argsort(dose.numpy())), torch.from_numpy(np.sort(reference.numpy()))
    else:
        order, ranked = dose.argsort(), reference.sort().values
    return torch.empty_like(ranked).scatter_(1, order, ranked)


def goal_squares(dose: Tensor, limit: Tensor, weight: Tensor, sign: int, share: float) -> Tensor:
    """The squared excess of every voxel but those that the goal allows to exceed: the furthest out, up to its share.

    The level that parts the two is one voxel's dose, so the gradient flows through it as well.
    """
    allowed = share if sign > 0 else 1 - share
    values = dose.detach().cpu().numpy()
    found = levels(values, weight.cpu().numpy(), min(max(share, 1e-6), 1 - 1e-6), 0.01).astype(values.dtype)
    level = dose.gather(1, torch.from_numpy(np.abs(values - found[:, None]).argmin(1)[:, None]).to(dose.device))
    capped = dose.clamp(None, level) if sign > 0 else dose.clamp(level)
    spared = squares(level, (limit @ weight)[:, None], weight.new_full((1,), allowed), sign)
    return (squares(capped, limit, weight, sign) - spared).clamp_min(0)
