"""Rays from the source through a volume, and the water-equivalent depth along them."""

from itertools import product
from typing import Self

import numpy as np
from attrs import frozen

from steadybeam.core.compute import kernel
from steadybeam.core.physics.filters import bell, filtered
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.values.grid import Array, Grid, Volume

STEP_MM = 1.0
FAINT_MM = 0.3  # water-equivalent: air and clothes


def planes_mm(grid: Grid, frame: BeamFrame) -> Array:
    """Positions along the beam, a step apart, from before a grid to beyond it."""
    w_mm = (np.array(list(product(*grid.bounds_mm.T))) - frame.isocentre_mm) @ frame.axes[2]
    return np.arange(w_mm.min() - STEP_MM / 2, w_mm.max() + STEP_MM, STEP_MM)


def along_rays(volume: Volume, frame: BeamFrame, xy_mm: Array, w_mm: Array, outside: float = 0.0) -> Array:
    """`[ray, plane]`: the value of the voxel in which each spot's ray meets each plane."""
    start = volume.grid.index(frame.along(xy_mm, 0.0))
    per_mm = volume.grid.index(frame.along(xy_mm, 1.0)) - start
    return _trace(np.ascontiguousarray(volume.values, np.float32), start + 0.5, per_mm, w_mm, float(outside))


def depths_mm(spr: Volume, frame: BeamFrame, xy_mm: Array, w_mm: Array) -> Array:
    """`[ray, plane]`: the water-equivalent depth."""
    return _summed(along_rays(spr, frame, xy_mm, w_mm), STEP_MM * np.sqrt(1 + ((xy_mm / frame.sad_mm) ** 2).sum(-1)))


@kernel
def _trace(values: Array, start: Array, per_mm: Array, w_mm: Array, outside: float) -> Array:
    samples = np.full((len(start), len(w_mm)), outside, np.float32)
    for ray in range(len(start)):
        (x, y, z), (dx, dy, dz) = start[ray], per_mm[ray]
        for plane, w in enumerate(w_mm):
            i, j, k = x + dx * w, y + dy * w, z + dz * w
            if 0 <= i < values.shape[0] and 0 <= j < values.shape[1] and 0 <= k < values.shape[2]:
                samples[ray, plane] = values[np.uint32(i), np.uint32(j), np.uint32(k)]
    return samples


@kernel
def _summed(ratios: Array, path_mm: Array) -> Array:
    """In place, up to the middle of each step."""
    for ray in range(len(ratios)):
        total = 0.0
        for plane in range(ratios.shape[1]):
            total += ratios[ray, plane]
            ratios[ray, plane] = (total - ratios[ray, plane] / 2) * path_mm[ray]
    return ratios


@kernel
def trilinear(values: Array, index: Array) -> Array:
    """At `[point, axis]`; beyond the array, the value at its edge."""
    found, last = np.zeros(len(index), np.float32), np.array(values.shape) - 1.001
    for point in range(len(index)):
        x, y = min(max(index[point, 0], 0), last[0]), min(max(index[point, 1], 0), last[1])
        z = min(max(index[point, 2], 0), last[2])
        k, c = np.uint32(z), z - int(z)
        for i, a in ((np.uint32(x), 1 - (x - int(x))), (np.uint32(int(x) + 1), x - int(x))):
            for j, b in ((np.uint32(y), 1 - (y - int(y))), (np.uint32(int(y) + 1), y - int(y))):
                found[point] += a * b * (values[i, j, k] * (1 - c) + values[i, j, k + np.uint32(1)] * c)
    return found


@frozen(eq=False)
class DepthMap:
    """Water-equivalent depth over the beam's own coordinates (x, y, w); see `BeamFrame.project`."""

    frame: BeamFrame
    depth_mm: Volume

    @classmethod
    def trace(
        cls,
        spr: Volume,
        frame: BeamFrame,
        xy_mm: Array,
        margin_mm: float = 0,
        blur_mm: float = 0,
        deepest_mm: float = np.inf,
    ) -> Self:
        """The depths over the box around some rays. `blur_mm` mixes neighbouring rays, as scattering does.

        The map ends where every ray has left the medium, or is `deepest_mm` deep.
        """
        pitch_mm, w_mm = 1.5, planes_mm(spr.grid, frame)
        border_mm = margin_mm + 2.5 * blur_mm + pitch_mm
        low, high = (xy_mm.min(0) - border_mm) // pitch_mm * pitch_mm, xy_mm.max(0) + border_mm
        grid = Grid((*low, w_mm[0]), (pitch_mm, pitch_mm, STEP_MM), (*((high - low) // pitch_mm + 2), len(w_mm)))
        rays = np.stack(np.meshgrid(grid.centres(0), grid.centres(1), indexing="ij"), -1).reshape(-1, 2)
        depth = depths_mm(spr, frame, rays, w_mm).reshape(grid.shape)
        first = max(int((depth.max((0, 1)) > FAINT_MM).argmax()) - 1, 0)  # before this, the rays are all in air
        short = np.asarray((depth < np.minimum(depth[..., -1:] - FAINT_MM, deepest_mm)).any((0, 1)))
        last = max(int(short.sum()) + 1, first + 2)
        grid, depth = grid.part((0, 0, first), (*grid.shape[:2], last)), np.ascontiguousarray(depth[..., first:last])
        if blur_mm:
            depth = filtered(depth, bell(blur_mm / pitch_mm), (0, 1))  # which spoils only the border
        return cls(frame, Volume(grid, depth))

    def at(self, xyw_mm: Array) -> Array:
        """The depth of projected points; beyond the map, that at its edge."""
        return trilinear(self.depth_mm.values, self.depth_mm.grid.index(xyw_mm))


def water_depth(spr: Volume, frame: BeamFrame, points_mm: Array) -> Array:
    """The water-equivalent depth of patient points `[point, axis]`."""
    xyw_mm = frame.project(points_mm)
    return DepthMap.trace(spr, frame, xyw_mm[:, :2]).at(xyw_mm)
