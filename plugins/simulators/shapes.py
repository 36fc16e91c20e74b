"""Solids as distance maps in mm, negative inside. The minimum of two is their union."""

from itertools import pairwise

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from steadybeam.core.values.grid import Array, Grid, span

FAR_MM = 20.0  # distances are worked out no further than this from a solid


@frozen
class Shapes:
    grid: Grid

    def empty(self) -> Array:
        return np.full(self.grid.shape, FAR_MM, np.float32)

    def ellipsoid(self, centre: ArrayLike, radii: ArrayLike, tilt_deg: float = 0.0, taper: float = 0.0) -> Array:
        """Tilted about the left-right axis, and wider by `taper` at its upper end."""
        size, distance = np.broadcast_to(radii, 3).tolist(), self.empty()
        box, (x, y, z) = self._around(np.array([centre]), max(size))
        cos, sin = float(np.cos(np.radians(tilt_deg))), float(np.sin(np.radians(tilt_deg)))
        y, z = cos * y - sin * z, sin * y + cos * z
        width = 1 + taper * np.tanh(z / size[2])
        radius = np.sqrt(((x / size[0]) ** 2 + (y / size[1]) ** 2) / width**2 + (z / size[2]) ** 2)
        distance[box] = np.minimum((radius - 1) * float(np.cbrt(np.prod(size))), FAR_MM)
        return distance

    def tube(self, points: ArrayLike, radii: ArrayLike) -> Array:
        """Along a path, with a radius at each of its points."""
        path, distance = np.asarray(points, float), self.empty()
        sizes = np.broadcast_to(radii, len(path)).tolist()
        for (start, end), (first, last) in zip(pairwise(path), pairwise(sizes), strict=True):
            box, offsets = self._around(np.array([start, end]), max(first, last))
            step = (end - start).tolist()
            along = np.clip(sum(o * s for o, s in zip(offsets, step, strict=True)) / sum(s * s for s in step), 0, 1)
            across = np.sqrt(sum((o - along * s) ** 2 for o, s in zip(offsets, step, strict=True)))
            distance[box] = np.minimum(distance[box], across - first - along * (last - first))
        return distance

    def noise(self, random: np.random.Generator, length_mm: float) -> Array:
        """A smooth field of unit variance, which makes surfaces uneven."""
        knots = np.arange(-330, 331, length_mm)
        values = random.standard_normal((len(knots),) * 3, np.float32)
        for axis in range(3):
            weights = np.exp(-(((self.grid.centres(axis)[:, None] - knots) / length_mm) ** 2))
            weights /= np.linalg.norm(weights, axis=1, keepdims=True)
            values = np.tensordot(values, weights.astype(np.float32), (0, 1))
        return values

    def inside(self, distance: Array) -> Array:
        """The share of each voxel that is inside."""
        return np.clip(0.5 - distance / self.grid.spacing_mm[0], 0, 1)

    def _around(self, points: Array, radius_mm: float) -> tuple[tuple[slice, ...], tuple[Array, ...]]:
        """A box around points, and its voxels' offsets from the first of them."""
        corners = points.min(0) - radius_mm - FAR_MM, points.max(0) + radius_mm + FAR_MM
        box = span(*np.maximum(self.grid.index(corners), 0).astype(int))
        return box, np.ix_(*((self.grid.centres(a)[box[a]] - points[0, a]).astype(np.float32) for a in range(3)))
