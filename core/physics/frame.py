"""The beam's frame, by IEC 61217."""

from itertools import product
from typing import Self

import numpy as np
from attrs import frozen

from steadybeam.core.values.case import POSITIONS
from steadybeam.core.values.grid import Array, Grid
from steadybeam.core.values.plan import Beam


@frozen(eq=False)
class BeamFrame:
    """Coordinates (u, v, w) from the isocentre: along IEC gantry X and Y, and the way the protons fly."""

    axes: Array  # [u v w, patient axis]
    isocentre_mm: Array
    sad_mm: Array  # for u and v

    @classmethod
    def of(cls, beam: Beam, position: str, sad_mm: tuple[float, float]) -> Self:
        to_gantry, up = POSITIONS[position]
        table = np.array([np.cross(to_gantry, up), to_gantry, up])
        gantry, couch = np.radians([beam.gantry_deg, beam.couch_deg])
        room = np.array([[np.cos(couch), -np.sin(couch), 0], [np.sin(couch), np.cos(couch), 0], [0, 0, 1]]) @ table
        head = np.array([[np.cos(gantry), 0, -np.sin(gantry)], [0, 1, 0], [-np.sin(gantry), 0, -np.cos(gantry)]])
        return cls((head @ room).round(12), np.array(beam.isocentre_mm), np.array(sad_mm, float))

    def project(self, points_mm: Array) -> Array:
        """Patient points to (x, y, w), where (x, y) is the spot whose ray passes through the point."""
        uvw = np.tensordot(self.axes, (points_mm - self.isocentre_mm).T, 1).T
        uvw[..., :2] /= self.magnification(uvw[..., 2])
        return np.asarray(uvw)

    def along(self, xy_mm: Array, w_mm: Array | float) -> Array:
        """The patient points at `w_mm` on the rays of spots: the inverse of `project`."""
        uv = xy_mm * self.magnification(w_mm)
        return np.asarray(uv @ self.axes[:2] + np.asarray(w_mm)[..., None] * self.axes[2] + self.isocentre_mm)

    def covers(self, grid: Grid, xy_mm: Array, margin_mm: float) -> Array:
        """For each voxel, whether its ray lies within a margin of the box around some spots."""
        x, y, z = np.ix_(*((grid.centres(axis) - self.isocentre_mm[axis]).astype(np.float32) for axis in range(3)))
        middle_mm, half_mm = (xy_mm.max(0) + xy_mm.min(0)) / 2, np.ptp(xy_mm, axis=0) / 2 + margin_mm
        inside = np.ones(grid.shape, bool)
        for axis, side in product(range(2), (-1, 1)):  # each edge of the box is a plane through the source
            edge_mm = middle_mm[axis] + side * half_mm[axis]
            a, b, c = (side * (self.axes[axis] - edge_mm / self.sad_mm[axis] * self.axes[2])).tolist()
            inside &= a * x + b * y < np.float32(side * edge_mm) - c * z
        return inside

    def magnification(self, w_mm: Array | float) -> Array:
        return np.moveaxis(1 + np.multiply.outer(1 / self.sad_mm, w_mm), 0, -1)
