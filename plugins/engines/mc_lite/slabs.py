"""The patient as one beam's protons see it: slabs across the patient axis that the beam is closest to.

Coordinates are (p, q, z) in mm. z runs through the slabs from the first one's face, and p and q from the dose grid's
corner. Slabs end on the dose grid's planes, so dose is scored in that grid with no resampling.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from attrs import frozen

from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.physics.rays import depths_mm, planes_mm
from steadybeam.core.physics.water import AIR_SPR
from steadybeam.core.values.grid import Array, Grid, Volume

F = np.float32
THICKEST_MM = 3.01
THIN_MM = 3.0  # water-equivalent; it scatters so little that it does not matter where along a ray it lies
SPR_UNIT = AIR_SPR / 5  # sixteen bits keep the medium in the cache


class Lattice(NamedTuple):
    """Across a slab: where (p, q) lies in a flat array."""

    p_mm: np.float32  # the low corner
    q_mm: np.float32
    per_p_mm: np.float32
    per_q_mm: np.float32
    p_count: np.float32
    q_count: np.float32
    p_stride: np.int32
    q_stride: np.int32


class SlabStack(NamedTuple):
    thickness_mm: np.float32
    slabs: int
    spr: Array  # flat, in units of SPR_UNIT, with a border of air around each slab
    slab_stride: np.int32
    medium: Lattice
    scoring: Lattice
    first_plane: np.float32  # of the dose grid, at the middle of the first slab
    planes_per_slab: np.float32
    planes: np.float32
    plane_stride: np.int32
    nowhere: np.int32  # the extra element of a tally, which takes what misses the grid


@frozen(eq=False)
class Slabs:
    stack: SlabStack
    turn: Array  # [p q z, patient axis]
    corner_mm: Array

    @classmethod
    def of(cls, spr: Volume, grid: Grid, frame: BeamFrame, spots_mm: Array) -> Self:
        along = int(np.abs(frame.axes[2]).argmax())
        order, sign = [*(axis for axis in range(3) if axis != along), along], np.sign(frame.axes[2, along])
        turn = np.eye(3)[order] * [[1], [1], [sign]]
        cuts = math.ceil(grid.spacing_mm[along] / THICKEST_MM)
        thickness_mm = grid.spacing_mm[along] / cuts
        low, high = (spr.grid.bounds_mm[:, along] - grid.bounds_mm[0, along]) / thickness_mm
        numbers = np.arange(math.floor(low + 1e-4), math.ceil(high - 1e-4))[:: int(sign)]
        centres_mm = grid.bounds_mm[0, along] + (numbers + 0.5) * thickness_mm
        slope = frame.axes[2, order[:2]] / frame.axes[2, along]
        ratios = _mean_along_beam(spr, order, centres_mm, thickness_mm, slope)

        # Slabs before the dose grid with little more than clothes in them are not worth a step: the last takes it all.
        starts_mm = sign * np.append(_surface_mm(spr, frame, spots_mm)[:, along], grid.bounds_mm[:, along])
        first = max(int((sign * centres_mm + thickness_mm / 2 <= starts_mm.min()).sum()) - 1, 0)
        for ratio, centre_mm in zip(ratios[:first], centres_mm, strict=False):
            shift = slope * (centre_mm - centres_mm[first]) / np.array(spr.grid.spacing_mm)[order[:2]]
            _add_shifted(ratios[first], (ratio - F(AIR_SPR)).clip(0)[1:-1, 1:-1], shift)
        values = np.asarray(ratios[first:].clip(AIR_SPR, 65535 * SPR_UNIT) / F(SPR_UNIT) + F(0.5), np.uint16)

        corner_mm = grid.bounds_mm[0].copy()
        corner_mm[along] = centres_mm[first] - sign * thickness_mm / 2
        strides = np.array([grid.shape[1] * grid.shape[2], grid.shape[2], 1])[order]
        stack = SlabStack(
            F(thickness_mm),
            len(values),
            values.ravel(),
            np.int32(values[0].size),
            _lattice(spr.grid.part([-1] * 3, np.add(spr.grid.shape, 1)), corner_mm, order, (values.shape[2], 1)),
            _lattice(grid, corner_mm, order, strides[:2]),
            F((numbers[first] + 0.5) / cuts),
            F(sign / cuts),
            F(grid.shape[along]),
            np.int32(strides[2]),
            np.int32(grid.size),
        )
        return cls(stack, turn, corner_mm)

    def local(self, points_mm: Array) -> Array:
        return np.asarray((points_mm - self.corner_mm) @ self.turn.T)


def _lattice(grid: Grid, corner_mm: Array, order: list[int], strides: Array | tuple[int, int]) -> Lattice:
    columns = np.array([grid.bounds_mm[0] - corner_mm, 1 / np.array(grid.spacing_mm), grid.shape], F)
    return Lattice._make([*columns[:, order[:2]].ravel(), *np.array(strides, np.int32)])


def _mean_along_beam(spr: Volume, order: list[int], centres_mm: Array, thickness_mm: float, slope: Array) -> Array:
    """`[slab, p, q]`: the mean over each slab, along the beam's direction, so that oblique edges stay sharp."""
    planes = spr.values.transpose(order[2], *order[:2])
    planes_mm, spacing_mm = spr.grid.centres(order[2]), np.array(spr.grid.spacing_mm)[order]
    values = np.zeros((len(centres_mm), planes.shape[1] + 2, planes.shape[2] + 2), F)
    for slab, centre_mm in zip(values, centres_mm, strict=True):
        low, high = (
            np.clip(planes_mm - centre_mm + side * spacing_mm[2] / 2, -thickness_mm / 2, thickness_mm / 2)
            for side in (-1, 1)
        )
        for k in np.flatnonzero(high - low > 1e-6):
            shift = slope * (low[k] + high[k]) / 2 / spacing_mm[:2]
            _add_shifted(slab, F((high[k] - low[k]) / thickness_mm) * planes[k], shift)
    return values


def _add_shifted(slab: Array, plane: Array, voxels: Array) -> None:
    """Adds to each cell of a slab, inside its border, the plane's value so many voxels further on."""
    shift = np.rint(voxels).astype(int).clip(np.negative(plane.shape), plane.shape)
    start, stop = np.maximum(shift, 0), plane.shape + np.minimum(shift, 0)
    slab[tuple(map(slice, start - shift + 1, stop - shift + 1))] += plane[tuple(map(slice, start, stop))]


def _surface_mm(spr: Volume, frame: BeamFrame, spots_mm: Array) -> Array:
    """The points at which the spots' rays have crossed `THIN_MM`, if they ever do."""
    xy_mm, w_mm = np.unique(4 * np.rint(spots_mm / 4), axis=0), planes_mm(spr.grid, frame)
    beyond = depths_mm(spr, frame, xy_mm, w_mm) > THIN_MM
    return frame.along(xy_mm, w_mm[beyond.argmax(1)])[beyond[:, -1]]
