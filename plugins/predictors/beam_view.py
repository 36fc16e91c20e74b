"""The CTV as a beam sees it: where each voxel lies against it, and a sketch of the beam's dose.

The sketch has a spread-out Bragg peak on each ray near the CTV, blurred across the rays. A spot is wider than the
bones' edges are, so the dose on one ray depends on the target's depth on its neighbours.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from attrs import frozen
from scipy import ndimage
from torch import Tensor

from steadybeam.core.physics.filters import bell, filtered
from steadybeam.core.values.anatomy import VOXEL_MM, Anatomy
from steadybeam.core.values.grid import Array

IN_TARGET = 0.3  # of a voxel
REACH_MM = 8.0  # of the spots, beyond the target
SPOT_MM, FALL_MM, RISE_MM = 5.0, 2.0, 25.0
NOWHERE_MM = 1e4


@frozen(eq=False)
class BeamView:
    depth_mm: Tensor  # water-equivalent, as are the last two
    beside_mm: Tensor  # from the CTV's shadow, negative inside it
    beyond_mm: Tensor  # past the CTV's far side along the ray
    before_mm: Tensor  # short of its near side

    @classmethod
    def all_of(cls, anatomy: Anatomy) -> list[Self]:
        distance = torch.tensor(anatomy.distance_mm, dtype=torch.float32)
        return [
            cls._of(distance, torch.tensor(depth, dtype=torch.float32), rays(anatomy.grid.shape, direction)[0])
            for depth, direction in zip(anatomy.depth_mm, anatomy.directions, strict=True)
        ]

    @classmethod
    def _of(cls, distance: Tensor, depth: Tensor, ray: Tensor) -> Self:
        def largest_on_ray(values: Tensor) -> Tensor:
            empty = torch.full((int(ray.max()) + 1,), -torch.inf)
            return empty.scatter_reduce(0, ray.ravel(), values.ravel(), "amax")[ray]

        beside = -largest_on_ray(-distance)
        # Outside the CTV this grows faster than depth does, so the extremes fall where a ray leaves or passes it.
        away = 3 * (distance - beside.clamp_min(0)).clamp_min(0)
        return cls(depth, beside, depth - largest_on_ray(depth - away), -largest_on_ray(-depth - away) - depth)


def rays(shape: Sequence[int], direction: Array) -> tuple[Tensor, tuple[int, int]]:
    """For each voxel, the number of its ray; and their rows and columns. They are a voxel apart, and parallel."""
    across = np.cross(direction, np.eye(3)[np.abs(direction).argmin()])
    across /= np.linalg.norm(across)
    x, y, z = np.ix_(*(np.arange(count, dtype=np.float32) for count in shape))
    u, v = (np.rint(a * x + b * y + c * z).astype(np.int64) for a, b, c in (across, np.cross(direction, across)))
    rows, columns = int(np.ptp(u)) + 1, int(np.ptp(v)) + 1
    return torch.from_numpy((u - u.min()) * columns + v - v.min()), (rows, columns)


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
