"""The patient as one beam's protons see it: slabs across the patient axis that the beam is closest to.

Coordinates are (p, q, z) in mm. z runs through the slabs from the first one's face, and p and q from the dose grid's
corner. Slabs end on the dose grid's planes, so dose is scored in that grid with no resampling.
"""

import math
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import scipy
from attrs import frozen

from steadybeam.core.compute import kernel, parallel_map
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.physics.rays import depths_mm, planes_mm
from steadybeam.core.physics.water import AIR_SPR
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Array, Grid, Volume

F = np.float32
U = np.uint64
THICKEST_MM = 3.01
THIN_MM = 3.0  # of water, such as clothes: the slabs before the dose grid that hold no more are taken in one step
CLEAR_MM = 5.0  # the voxels of `clearance_mm`
AIR_UNITS = 5
SPR_UNIT = AIR_SPR / AIR_UNITS  # sixteen bits keep the medium in the cache
_CLEAR: WeakKeyDictionary[Volume, dict[Volume, Volume]] = WeakKeyDictionary()  # for as long as a body lives


class Ruler(NamedTuple):  # one axis of an array
    low_mm: F
    per_mm: F
    cells: F
    stride: np.int32


Lattice = tuple[Ruler, Ruler, Ruler]  # where (p, q, z) lies in a flat array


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
    if (spr := request.spr) not in (known := _CLEAR.setdefault(wanted, {})):
        grid = spr.grid.covering(np.sort([*spr.grid.bounds_mm, *wanted.grid.bounds_mm], 0)[::3], CLEAR_MM)
        taken = (spr.on(grid).values > 1.5 * AIR_SPR) | (wanted.on(grid).values > 0)
        free = ~scipy.ndimage.maximum_filter(taken, 3)  # so that it holds between any two points of the voxels
        known[spr] = Volume(grid, scipy.ndimage.distance_transform_edt(free, CLEAR_MM).clip(0, 255).astype(np.uint8))
    return known[spr]


@frozen(eq=False)
class Slabs:
    stack: SlabStack
    turn: Array  # [p q z, patient axis]
    corner_mm: Array

    @classmethod
    def of(cls, spr: Volume, clear_mm: Volume, grid: Grid, frame: BeamFrame, spots_mm: Array) -> Self:
        along = int(np.abs(frame.axes[2]).argmax())
        order, sign = [*(axis for axis in range(3) if axis != along), along], np.sign(frame.axes[2, along])
        turn = np.eye(3)[order] * [[1], [1], [sign]]
        thickness_mm = grid.spacing_mm[along] / math.ceil(grid.spacing_mm[along] / THICKEST_MM)
        low, high = (spr.grid.bounds_mm[:, along] - grid.bounds_mm[0, along]) / thickness_mm
        numbers = np.arange(math.floor(low + 1e-4), math.ceil(high - 1e-4))[:: int(sign)]
        centres_mm = grid.bounds_mm[0, along] + (numbers + 0.5) * thickness_mm
        start_mm = (sign * np.append(_surface_mm(spr, frame, spots_mm)[:, along], grid.bounds_mm[:, along])).min()
        centres_mm = centres_mm[max(int((sign * centres_mm + thickness_mm / 2 <= start_mm).sum()) - 1, 0) :]
        values = _mean_along_beam(spr, order, centres_mm, thickness_mm, frame.axes[2, order])
        corner_mm = grid.bounds_mm[0].copy()
        corner_mm[along] = centres_mm[0] - sign * thickness_mm / 2

        def lattice(of: Grid) -> Lattice:
            strides = np.array([of.shape[1] * of.shape[2], of.shape[2], 1], np.int32)[order]
            columns = turn @ (of.bounds_mm[0] - corner_mm), 1 / (turn @ of.spacing_mm), np.take(of.shape, order)
            p, q, z = map(Ruler, *np.array(columns, F), strides, strict=True)
            return p, q, z

        p, q, _ = lattice(spr.grid.part([-1] * 3, np.add(spr.grid.shape, 1)))
        z = Ruler(F(0), F(1 / thickness_mm), F(len(values)), np.int32(values[0].size))
        medium = p._replace(stride=np.int32(values.shape[2])), q._replace(stride=np.int32(1)), z
        arrays, lattices = (values.ravel(), clear_mm.values.ravel()), (medium, lattice(clear_mm.grid), lattice(grid))
        return cls(SlabStack(F(thickness_mm), *arrays, *lattices, np.int32(grid.size)), turn, corner_mm)

    def local(self, points_mm: Array) -> Array:
        return np.asarray((points_mm - self.corner_mm) @ self.turn.T)


def _surface_mm(spr: Volume, frame: BeamFrame, spots_mm: Array) -> Array:
    """The points at which the spots' rays have crossed `THIN_MM`, if they ever do."""
    xy_mm, w_mm = np.unique(4 * np.rint(spots_mm / 4), axis=0), planes_mm(spr.grid, frame)
    beyond = depths_mm(spr, frame, xy_mm, w_mm) > THIN_MM
    return frame.along(xy_mm, w_mm[beyond.argmax(1)])[beyond[:, -1]]


def _mean_along_beam(spr: Volume, order: list[int], centres_mm: Array, thickness_mm: float, heading: Array) -> Array:
    """`[slab, p, q]`: the mean along the beam, so that oblique edges stay sharp. The first has all before it too."""
    planes = spr.values.transpose(order[2], *order[:2])
    planes_mm, spacing_mm = spr.grid.centres(order[2]), np.array(spr.grid.spacing_mm)[order]
    values = np.empty((len(centres_mm), planes.shape[1] + 2, planes.shape[2] + 2), np.uint16)

    def fill(slab: int) -> None:
        ahead_mm = np.sign(heading[2]) * (planes_mm - centres_mm[slab]) + np.array([[-0.5], [0.5]]) * spacing_mm[2]
        low, high = ahead_mm.clip(-thickness_mm / 2 if slab else None, thickness_mm / 2)
        shifts = np.rint(np.outer(low + high, heading[:2] / abs(heading[2]) / spacing_mm[:2] / 2)).astype(int)
        _add_up(planes, ((high - low) / thickness_mm / SPR_UNIT).astype(F), shifts, values[slab])

    list(parallel_map(fill, range(len(values))))
    return values


@kernel
def _add_up(planes: Array, shares: Array, shifts: Array, slab: Array) -> None:
    """Each cell inside the border gets a share of each plane's value so many voxels further on."""
    total, (_, rows, columns) = np.full(slab.shape, F(AIR_UNITS + 0.5)), planes.shape
    for k, (down, right) in enumerate(shifts):
        for i in range(max(down, 0), rows + min(down, 0) if shares[k] > 1e-3 else 0):
            for j in range(max(right, 0), columns + min(right, 0)):
                total[U(i - down + 1), U(j - right + 1)] += shares[k] * max(planes[k, U(i), U(j)] - F(AIR_SPR), F(0))
    for place, value in enumerate(total.ravel()):
        slab.flat[place] = min(value, F(65535))
