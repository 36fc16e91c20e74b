"""A sketch of one beam's dose: on each ray near the CTV a spread-out Bragg peak, blurred across the rays.

A spot is wider than the bones' edges are, so the dose on one ray depends on the target's depth on its neighbours.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from steadybeam.core.physics.filters import bell, filtered
from steadybeam.core.values.anatomy import VOXEL_MM, Anatomy
from steadybeam.plugins.predictors.beam_view import rays

IN_TARGET = 0.3  # of a voxel
REACH_MM = 8.0  # of the spots, beyond the target
SPOT_MM, FALL_MM, RISE_MM = 5.0, 2.0, 25.0
NOWHERE_MM = 1e4


def sketch(anatomy: Anatomy, beam: int, every: int = 1) -> Tensor:
    """`[3, x, y, z]`, each from 0 to 1: where the beam reaches, its peak, and where its spots end.

    It is read at `every` so many voxels.
    """
    ray, plane = rays(anatomy.grid.shape, anatomy.directions[beam])
    depth, ctv = torch.tensor(anatomy.depth_mm[beam], dtype=torch.float32), anatomy.target
    inside = torch.from_numpy(ctv >= IN_TARGET * ctv.max())
    far, near = (sign * _furthest(sign * depth[inside], ray[inside], plane) for sign in (1, -1))
    first = float(depth.min())
    depths = first + VOXEL_MM * torch.arange((float(depth.max()) - first) // VOXEL_MM + 2)[:, None, None]
    reached = torch.sigmoid(((far - depths) / FALL_MM).clamp(-15, 15))  # smaller numbers would be slow
    peak = reached * torch.exp(-(near - depths).clamp(0, 10 * RISE_MM) / RISE_MM)
    sharp = torch.stack([reached, peak, 4 * reached * (1 - reached)]).numpy()
    table = torch.from_numpy(filtered(sharp, bell(SPOT_MM / VOXEL_MM, 4), (2, 3))).flatten(2)
    depth, ray = depth[::every, ::every, ::every], ray[::every, ::every, ::every]
    place = (depth - first) / VOXEL_MM
    below = place.long().clamp_max(len(depths) - 2)
    return table[:, below, ray].lerp(table[:, below + 1, ray], place - below)


def _furthest(depth_mm: Tensor, ray: Tensor, plane: tuple[int, int]) -> Tensor:
    """For each ray, the greatest depth that is within reach of one of these points."""
    own = torch.full(plane, -NOWHERE_MM).ravel().scatter_reduce(0, ray, depth_mm, "amax").view(plane)
    steps_mm = VOXEL_MM * np.arange(-(REACH_MM // VOXEL_MM), REACH_MM // VOXEL_MM + 1)
    left_mm2 = REACH_MM**2 - steps_mm[:, None] ** 2 - steps_mm**2
    ball = {"footprint": left_mm2 >= 0, "structure": np.sqrt(left_mm2.clip(0))}
    return torch.from_numpy(ndimage.grey_dilation(own.numpy(), **ball))
