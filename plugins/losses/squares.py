"""The weighted sum of one-sided squares that every bundled loss ends in."""

from typing import Any

import torch
from torch import Tensor


class _Squares(torch.autograd.Function):
    """Written out, because autograd's own chain passes over the voxels three times as often."""

    @staticmethod
    def forward(ctx: Any, dose: Tensor, reference: Tensor, weight: Tensor, sign: int) -> Tensor:
        excess = dose - reference
        if sign:
            excess.clamp_(*((0, None) if sign > 0 else (None, 0)))
        ctx.pull = excess * weight
        return excess.mul_(ctx.pull).sum(-1)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        gradient = ctx.pull * (2 * outer[0][..., None])
        return gradient, -gradient if ctx.needs_input_grad[1] else None, None, None


def squares(dose: Tensor, reference: Tensor, weight: Tensor, sign: int) -> Tensor:
    """`sign` 1 counts only doses over the reference, -1 only those under it, and 0 both."""
    result: Tensor = _Squares.apply(dose, reference, weight, sign)
    return result
