"""Rays from the source through a volume, and the water-equivalent depth along them."""

from itertools import product
from typing import Self

import numpy as np
import scipy
from attrs import frozen

from steadybeam.core.compute import kernel
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.values.grid import Array, Grid, Volume

STEP_MM = 1.0


def planes_mm(grid: Grid, frame: BeamFrame) -> Array:
    """Positions along the beam, a step apart, from before a grid to beyond it."""
    w_mm = (np.array(list(product(*grid.bounds_mm.T))) - frame.isocentre_mm) @ frame.axes[2]
    return np.arange(w_mm.min() - STEP_MM / 2, w_mm.max() + STEP_MM, STEP_MM)


def along_rays(volume: Volume, frame: BeamFrame, xy_mm: Array, w_mm: Array, outside: float = 0.0) -> Array:
    """`[ray, plane]`: the value of the voxel in which each spot's ray meets each plane."""
    start = volume.grid.index(frame.along(xy_mm, 0.0))
    per_mm = volume.grid.index(frame.along(xy_mm, 1.0)) - start
    return _trace(np.ascontiguousarray(volume.values, np.float32), start, per_mm, w_mm, outside)


def depths_mm(spr: Volume, frame: BeamFrame, xy_mm: Array, w_mm: Array) -> Array:
    """`[ray, plane]`: the water-equivalent depth."""
    path_mm = STEP_MM * np.sqrt(1 + ((xy_mm / frame.sad_mm) ** 2).sum(-1, keepdims=True))
    steps = along_rays(spr, frame, xy_mm, w_mm) * path_mm.astype(np.float32)
    return np.asarray(steps.cumsum(-1) - steps / 2)


@kernel
def _trace(values: Array, start: Array, per_mm: Array, w_mm: Array, outside: float) -> Array:
    samples = np.full((len(start), len(w_mm)), outside, np.float32)
    for ray in range(len(start)):
        for plane, w in enumerate(w_mm):
            i = start[ray, 0] + per_mm[ray, 0] * w + 0.5
            j = start[ray, 1] + per_mm[ray, 1] * w + 0.5
            k = start[ray, 2] + per_mm[ray, 2] * w + 0.5
            if 0 <= i < values.shape[0] and 0 <= j < values.shape[1] and 0 <= k < values.shape[2]:
                samples[ray, plane] = values[int(i), int(j), int(k)]
    return samples


@frozen(eq=False)
class DepthMap:
    """Water-equivalent depth over the beam's own coordinates (x, y, w); see `BeamFrame.project`."""

    frame: BeamFrame
    depth_mm: Volume

    @classmethod
    def trace(cls, spr: Volume, frame: BeamFrame, xy_mm: Array, margin_mm: float = 0, blur_mm: float = 0) -> Self:
        """The depths over the box around some rays. `blur_mm` mixes neighbouring rays, as scattering does."""
        pitch_mm, w_mm = 1.5, planes_mm(spr.grid, frame)
        border_mm = margin_mm + 2.5 * blur_mm + pitch_mm
        low, high = (xy_mm.min(0) - border_mm) // pitch_mm * pitch_mm, xy_mm.max(0) + border_mm
        grid = Grid((*low, w_mm[0]), (pitch_mm, pitch_mm, STEP_MM), (*((high - low) // pitch_mm + 2), len(w_mm)))
        rays = np.stack(np.meshgrid(grid.centres(0), grid.centres(1), indexing="ij"), -1).reshape(-1, 2)
        depth = depths_mm(spr, frame, rays, w_mm).reshape(grid.shape)
        if blur_mm:
            depth = scipy.ndimage.gaussian_filter(depth, blur_mm / pitch_mm, axes=(0, 1), mode="nearest", truncate=2.5)
        return cls(frame, Volume(grid, depth))

    def at(self, xyw_mm: Array) -> Array:
        """The depth of projected points; beyond the map, that at its edge."""
        grid = self.depth_mm.grid
        return self.depth_mm.at(np.clip(xyw_mm, grid.position([0, 0, 0]), grid.position(np.array(grid.shape) - 1)))


def water_depth(spr: Volume, frame: BeamFrame, points_mm: Array) -> Array:
    """The water-equivalent depth of patient points `[point, axis]`."""
    xyw_mm = frame.project(points_mm)
    return DepthMap.trace(spr, frame, xyw_mm[:, :2]).at(xyw_mm)
