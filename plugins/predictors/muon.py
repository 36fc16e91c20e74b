"""Momentum steps whose matrices are made orthogonal (Muon), and Adam's steps for biases."""

import torch
from torch import Tensor, nn

MOMENTUM, SQUARES = 0.9, 0.99
DECAY = 0.1  # steps of a fixed size would otherwise make the weights grow without end
LARGEST_GRADIENT = 10.0
STEP_RMS = 0.2  # about that of Adam's steps, so that one learning rate serves both


class Muon:
    """torch's own Muon takes no convolutions, and works in bfloat16, which most CPUs emulate slowly."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.moments = {f"mean.{name}": torch.zeros_like(p) for name, p in network.named_parameters()}
        self.moments |= {f"square.{name}": torch.zeros_like(p) for name, p in network.named_parameters() if p.ndim < 2}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        nn.utils.clip_grad_norm_(self.network.parameters(), LARGEST_GRADIENT)
        for name, parameter in self.network.named_parameters():
            gradient, parameter.grad = parameter.grad, None
            assert gradient is not None
            mean = self.moments[f"mean.{name}"].lerp_(gradient, 1 - MOMENTUM)
            if parameter.ndim < 2:
                square = self.moments[f"square.{name}"].lerp_(gradient**2, 1 - SQUARES)
                parameter.sub_(rate * mean / (square.sqrt() + 1e-8))
            else:
                matrix = _orthogonal(gradient.lerp(mean, MOMENTUM).flatten(1))
                change = STEP_RMS * max(matrix.shape) ** 0.5 * matrix.view(parameter.shape)
                parameter.sub_(rate * (change + DECAY * parameter))


def _orthogonal(matrix: Tensor) -> Tensor:
    """Newton-Schulz iterations, which bring every singular value near one."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
