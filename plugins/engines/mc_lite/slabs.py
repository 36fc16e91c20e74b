"""The patient as one beam's protons see it: slabs across the patient axis that the beam is closest to.

Coordinates are (p, q, z) in mm. z runs through the slabs from the first one's face, and p and q from the dose grid's
corner. Slabs end on the dose grid's planes, so dose is scored in that grid with no resampling.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy
from attrs import frozen

from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.physics.water import AIR_SPR
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Array, Grid, Volume

F = np.float32
THICKEST_MM = 3.01
CLEAR_MM = 5.0  # the voxels of `clearance_mm`
AIR_UNITS = 5
SPR_UNIT = AIR_SPR / AIR_UNITS  # sixteen bits keep the medium in the cache


class Axis(NamedTuple):
    low_mm: F
    per_mm: F
    cells: F
    stride: np.int32


Lattice = tuple[Axis, Axis, Axis]  # where (p, q, z) lies in a flat array


class SlabStack(NamedTuple):
    thickness_mm: F
    spr: Array  # flat, in units of SPR_UNIT, with a border of air around each slab
    clear_mm: Array  # flat
    medium: Lattice
    clear: Lattice
    scoring: Lattice
    nowhere: np.int32  # the extra element of a tally, which takes what misses the grid


def clearance_mm(request: DoseRequest) -> Volume:
    """How far it is, at least, to anything but air, or to a voxel whose dose is wanted."""
    wanted = request.body or Volume(request.grid, np.ones(request.grid.shape, F))
    grid = request.spr.grid.covering(np.sort([*request.spr.grid.bounds_mm, *wanted.grid.bounds_mm], 0)[::3], CLEAR_MM)
    taken = (request.spr.on(grid).values > 1.5 * AIR_SPR) | (wanted.on(grid).values > 0)
    free = ~scipy.ndimage.maximum_filter(taken, 3)  # so that it holds between any two points of the voxels
    return Volume(grid, scipy.ndimage.distance_transform_edt(free, CLEAR_MM).clip(0, 255).astype(np.uint8))


@frozen(eq=False)
class Slabs:
    stack: SlabStack
    turn: Array  # [p q z, patient axis]
    corner_mm: Array

    @classmethod
    def of(cls, spr: Volume, clear_mm: Volume, grid: Grid, frame: BeamFrame) -> Self:
        along = int(np.abs(frame.axes[2]).argmax())
        order, sign = [*(axis for axis in range(3) if axis != along), along], np.sign(frame.axes[2, along])
        turn = np.eye(3)[order] * [[1], [1], [sign]]
        thickness_mm = grid.spacing_mm[along] / math.ceil(grid.spacing_mm[along] / THICKEST_MM)
        low, high = (spr.grid.bounds_mm[:, along] - grid.bounds_mm[0, along]) / thickness_mm
        numbers = np.arange(math.floor(low + 1e-4), math.ceil(high - 1e-4))[:: int(sign)]
        centres_mm = grid.bounds_mm[0, along] + (numbers + 0.5) * thickness_mm
        slope = frame.axes[2, order[:2]] / frame.axes[2, along]
        values = _mean_along_beam(spr, order, centres_mm, thickness_mm, slope)
        corner_mm = grid.bounds_mm[0].copy()
        corner_mm[along] = centres_mm[0] - sign * thickness_mm / 2

        def lattice(of: Grid) -> Lattice:
            strides = np.array([of.shape[1] * of.shape[2], of.shape[2], 1], np.int32)[order]
            columns = turn @ (of.bounds_mm[0] - corner_mm), 1 / (turn @ of.spacing_mm), np.take(of.shape, order)
            p, q, z = map(Axis, *np.array(columns, F), strides)
            return p, q, z

        p, q, _ = lattice(spr.grid.part([-1] * 3, np.add(spr.grid.shape, 1)))
        z = Axis(F(0), F(1 / thickness_mm), F(len(values)), np.int32(values[0].size))
        medium = p._replace(stride=np.int32(values.shape[2])), q._replace(stride=np.int32(1)), z
        arrays, lattices = (values.ravel(), clear_mm.values.ravel()), (medium, lattice(clear_mm.grid), lattice(grid))
        return cls(SlabStack(F(thickness_mm), *arrays, *lattices, np.int32(grid.size)), turn, corner_mm)

    def local(self, points_mm: Array) -> Array:
        return np.asarray((points_mm - self.corner_mm) @ self.turn.T)


def _mean_along_beam(spr: Volume, order: list[int], centres_mm: Array, thickness_mm: float, slope: Array) -> Array:
    """`[slab, p, q]`: the mean over each slab, along the beam's direction, so that oblique edges stay sharp."""
    planes = spr.values.transpose(order[2], *order[:2])
    planes_mm, spacing_mm = spr.grid.centres(order[2]), np.array(spr.grid.spacing_mm)[order]
    values = np.empty((len(centres_mm), planes.shape[1] + 2, planes.shape[2] + 2), np.uint16)
    for slab, centre_mm in zip(values, centres_mm, strict=True):
        faces_mm = planes_mm - centre_mm + np.array([[-0.5], [0.5]]) * spacing_mm[2]
        (low, high), mean = faces_mm.clip(-thickness_mm / 2, thickness_mm / 2), np.zeros(slab.shape, F)
        for k in np.flatnonzero(high - low > 1e-6):
            shift = np.rint(slope * (low[k] + high[k]) / 2 / spacing_mm[:2]).astype(int)
            shift = shift.clip(np.negative(planes[k].shape), planes[k].shape)
            start, stop = np.maximum(shift, 0), planes[k].shape + np.minimum(shift, 0)
            part = F((high[k] - low[k]) / thickness_mm / SPR_UNIT) * planes[k][tuple(map(slice, start, stop))]
            mean[tuple(map(slice, start - shift + 1, stop - shift + 1))] += part
        slab[:] = (mean + F(0.5)).clip(AIR_UNITS, 65535)
    return values
