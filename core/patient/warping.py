"""Moves images, regions and doses from one place of a patient to another."""

from collections.abc import Callable, Sequence

import numpy as np
from attrs import evolve

from steadybeam.core.compute import parallel_map
from steadybeam.core.patient.regions import common
from steadybeam.core.physics.rays import trilinear
from steadybeam.core.values.case import Roi
from steadybeam.core.values.grid import Array, Grid, Volume

Source = Callable[[Grid], Array]  # for the voxels of a grid, the points `[voxel, axis]` that their values come from
CHUNK = 1_000_000  # voxels at once


def by_matrix(matrix: Array) -> Source:
    return lambda grid: grid.points(np.arange(grid.size)) @ matrix[:3, :3].T + matrix[:3, 3]


def by_field(moved_mm: Sequence[Volume]) -> Source:
    def source(grid: Grid) -> Array:
        centres = np.ix_(*(grid.centres(axis).astype(np.float32) for axis in range(3)))
        pairs = zip(centres, moved_mm, strict=True)
        return np.column_stack([(mm + each.interpolated(grid).values).ravel() for mm, each in pairs])

    return source


def inverse(moved_mm: Sequence[Volume]) -> tuple[Volume, ...]:
    """The field that undoes one, by damped fixed-point iteration."""
    grid = moved_mm[0].grid.respaced(5)
    back = np.zeros((3, *grid.shape), np.float32)
    for _ in range(12):
        index = moved_mm[0].grid.index(by_field([Volume(grid, each) for each in back])(grid))
        back -= 0.7 * (back + np.reshape([trilinear(each.values, index) for each in moved_mm], back.shape))
    return tuple(Volume(grid, each) for each in back)


def warped(volume: Volume, grid: Grid, source: Source) -> Volume:
    """A volume on a grid, each voxel with the value at its source; beyond the volume, that at its edge."""
    values, step = np.ascontiguousarray(volume.values, np.float32), max(CHUNK * grid.shape[0] // grid.size, 1)
    starts = range(0, grid.shape[0], step)
    parts = [grid.part((x, 0, 0), (min(x + step, grid.shape[0]), *grid.shape[1:])) for x in starts]
    found = parallel_map(lambda part: trilinear(values, volume.grid.index(source(part))).reshape(part.shape), parts)
    return Volume(grid, np.concatenate(list(found)))


def carried(roi: Roi, ct: Grid, source: Source, onward: Source) -> Roi:
    """An ROI on a CT's lattice. `onward` undoes `source`, and says where to look for it."""
    if not roi.coverage:
        return roi
    own = roi.coverage.grid
    corners = onward(own.respaced(8))
    box = common(ct, ct.covering([corners.min(0) - 10, corners.max(0) + 10]))
    padded = Volume(own.part([-1] * 3, np.add(own.shape, 1)), np.pad(roi.coverage.values, 1))
    for end, inner, gap_mm in zip((0, -1), (1, -2), np.abs(own.bounds_mm - ct.bounds_mm)[:, 2], strict=True):
        padded.values[..., end] = padded.values[..., inner] * (gap_mm < 0.1)  # it goes on where the CT ends
    return evolve(roi, coverage=warped(padded, box, source).trimmed(0.01) if box else None, whole=None)
