"""The operator in torch, for a GPU: matrix products, `grid_sample`, and autograd for the adjoint."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from attrs import define
from torch import Tensor

from steadybeam.core.values.grid import Array
from steadybeam.plugins.engines.pencil_beam.in_water import WaterDose
from steadybeam.plugins.engines.pencil_beam.operator import Operator
from steadybeam.plugins.engines.pencil_beam.sampling import SamplePoints

AGREES = 1e-3  # of the highest dose


@define(eq=False)
class OnDevice:
    """An `Operator` on a torch device. That one takes over if this disagrees with it, or runs out of memory."""

    cpu: Operator
    device: str
    failed: bool = False

    def __attrs_post_init__(self) -> None:
        weights = np.ones(self.cpu.beams[-1][2].stop)
        wanted = self.cpu.forward(weights)
        if not np.abs(self.forward(weights) - wanted).max() <= AGREES * wanted.max():
            self._leave("The GPU's operator disagrees with the CPU's.")

    def forward(self, weights: Array) -> Array:
        def calculate() -> Array:
            protons = [self._sent(water.splat @ weights[spots]) for water, _, spots in self.cpu.beams]
            return self._doses(protons).cpu().numpy()

        return self._either(calculate, partial(self.cpu.forward, weights))

    def adjoint(self, doses: Array) -> Array:
        def calculate() -> Array:
            pulls = torch.autograd.grad(*self._graph, self._sent(doses), retain_graph=True)
            return np.concatenate([each.cpu().numpy() @ self.cpu.beams[n][0].splat for n, each in enumerate(pulls)])

        return self._either(calculate, partial(self.cpu.adjoint, doses))

    def _either(self, on_device: Callable[[], Array], on_cpu: Callable[[], Array]) -> Array:
        try:
            return on_cpu() if self.failed else on_device()
        except RuntimeError as error:  # such as a lack of memory, or a torch that was not built for this GPU
            self._leave(str(error))
        return on_cpu()

    def _leave(self, why: str) -> None:
        self.failed = True
        logging.getLogger("steadybeam").warning("Optimising on the CPU. %s", why)

    def _sent(self, values: Array) -> Tensor:
        kind = torch.float32 if values.dtype.kind == "f" else torch.int64
        return torch.tensor(values, dtype=kind, device=self.device)

    @cached_property
    def _beams(self) -> list[Any]:
        def sent(water: WaterDose, images: list[SamplePoints], _: slice) -> list[Any]:
            places = [[*map(self._sent, _places(points, water.grid.shape))] for points in images]
            return [*map(self._sent, (water.blur_x, water.blur_y, water.depth_dose)), places]

        return [sent(*beam) for beam in self.cpu.beams]

    @cached_property
    def _graph(self) -> tuple[Tensor, list[Tensor]]:
        """The map is linear, so one graph serves for all weights."""
        protons = [self._sent(np.zeros(water.splat.shape[0])).requires_grad_() for water, _, _ in self.cpu.beams]
        return self._doses(protons), protons

    def _doses(self, protons: Sequence[Tensor]) -> Tensor:
        doses = [torch.zeros(rows.stop - rows.start, self.cpu.voxels, device=self.device) for rows in self.cpu.rows]
        for (blur_x, blur_y, depth_dose, images), own in zip(self._beams, protons, strict=True):
            maps = blur_x @ own.view(len(blur_x), 1, blur_x.shape[3], -1) @ blur_y
            water = torch.einsum("gxy,gd->dyx", maps.flatten(0, 1), depth_dose)[None, None]
            for total, (places, gain, voxels) in zip(doses, images, strict=True):
                seen = torch.nn.functional.grid_sample(water, places[None, None], align_corners=True)
                total.index_add_(1, voxels, seen[0, 0, 0] * gain)
        return torch.cat(doses)


def _places(points: SamplePoints, shape: Sequence[int]) -> tuple[Array, Array, Array]:
    """`[scenario, voxel, axis]` from -1 to 1 across the dose in water, the gain there, and the voxels."""
    shift, density = points.of_scenario.T
    depth = np.outer(points.densities[density], points.at[2])
    at = np.dstack([*(points.at[:2, None] + points.shifts[shift].T[..., None]), depth])
    share = at / np.subtract(shape, 1, dtype=np.float32)
    return 2 * share - 1, np.outer(points.scale, points.gain) * ((share >= 0) & (share < 1)).all(-1), points.voxels
