"""From planar contours to the share of each voxel that they enclose, and back."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from steadybeam.core.limits import check_size
from steadybeam.core.patient.contours.repeats import distinct
from steadybeam.core.patient.contours.slabs import slabs
from steadybeam.core.patient.stack import MISPLACED_MM, Stack, copy_planes
from steadybeam.core.values.grid import Array, Grid, Volume

KEPT_BEYOND_MM = 500.0  # how far beyond the CT a region is kept
_LINES = 16  # scan lines through each row of voxels; along a line, coverage is exact


def fill(polygons: Sequence[Array], shape: tuple[int, int]) -> Array:
    """Even-odd coverage of pixels by all polygons at once. Pixel [i, j] spans i to i + 1 and j to j + 1."""
    rows, columns = shape
    start = np.concatenate(polygons)
    ends = np.cumsum([len(polygon) for polygon in polygons])
    following = np.arange(1, len(start) + 1)
    following[ends - 1] = np.append(0, ends[:-1])
    # Each scan line stands for a strip. No strip holds a corner, so that the thinnest wall keeps its area.
    borders = np.union1d(np.arange(rows * _LINES + 1) / _LINES, corners := start[:, 0].clip(0, rows))
    border = np.searchsorted(borders, corners)
    first, last = np.minimum(border, border[following]), np.maximum(border, border[following])
    counts = last - first
    check_size("contour points", counts.sum())
    edge = np.repeat(np.arange(len(counts)), counts)
    line = np.arange(len(edge)) + (last - counts.cumsum())[edge]
    (x, y), (run, rise) = start.T, (start[following] - start).T
    middle = (borders[1:] + borders[:-1])[line] / 2
    across = y[edge] + (middle - x[edge]) / run[edge] * rise[edge]
    # Closed outlines cross each line an even number of times, so in this order crossings enter and leave by turns.
    width = columns + 2
    ordered = np.sort(line * width + across.clip(0, columns))
    line = (whole := ordered.astype(int)) // width
    sign = np.diff(borders)[line]
    sign[1::2] *= -1
    pixel, beyond = whole + (borders.astype(int)[line] - line) * width, ordered - whole
    change = np.bincount(np.append(pixel, pixel + 1), np.append(sign * (1 - beyond), sign * beyond), rows * width)
    starts = np.flatnonzero(change != 0)  # of runs of one value; each row's changes add up to zero
    levels = np.append(0, change[starts]).cumsum().round(5).clip(0, 1).astype(np.float32)
    return levels.repeat(np.diff(starts, prepend=0, append=len(change))).reshape(rows, width)[:, :columns]


def extent(contours: Sequence[Array]) -> Array:
    """The corners of the box around them, `[low and high, axis]`."""
    return np.array([(along.min(), along.max()) for along in np.concatenate(contours).T]).T


def flat_axis(contours: Sequence[Array], preferred: int) -> int | None:
    """The patient axis across which every contour is flat, if there is one."""
    starts = np.cumsum([0, *map(len, contours[:-1])])
    points = np.concatenate(contours)
    spread = (np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)).max(0)
    return next((axis for axis in (preferred, 2, 1, 0) if spread[axis] <= 2 * MISPLACED_MM), None)


def overhang(corners_mm: Array, grid: Grid) -> Array:
    """Whether a box reaches beyond each face of a grid by more than rounding, `[low and high, axis]`."""
    return np.asarray((corners_mm - grid.bounds_mm) * [[-1], [1]] > MISPLACED_MM)


def room(corners_mm: Array, grid: Grid) -> Array:
    """The box in which a region with these corners is kept: the CT's, widened where the region reaches beyond it."""
    return np.asarray(grid.bounds_mm + overhang(corners_mm, grid) * [[-KEPT_BEYOND_MM], [KEPT_BEYOND_MM]])


def rasterise(contours: Sequence[Array], axis: int, stack: Stack, pitch_mm: float | None = None) -> Volume | None:
    """Coverage in a tight box on the CT's lattice, with any parts that are drawn beyond the CT."""
    grid, (row, column) = stack.grid, (other for other in range(3) if other != axis)
    slices = stack.positions_mm if axis == stack.axes[0] else grid.centres(axis)
    bounds = extent(contours)
    kept = room(bounds, grid)
    drawn = np.array([contour[:, axis].mean() for contour in contours])
    low, high, groups = slabs(drawn, slices, grid.bounds_mm[:, axis], pitch_mm)
    bounds[:, axis] = low[0], high[-1]
    bounds = bounds.clip(*kept)
    if (bounds[1] - bounds[0]).min() < 1e-3:
        return None
    box = grid.covering(bounds)
    check_size("contour points", len(low) * box.shape[axis])
    faces = box.bounds_mm[0, axis] + box.spacing_mm[axis] * np.arange(box.shape[axis] + 1)
    shares = np.diff(faces.clip(low[:, None], high[:, None])) / box.spacing_mm[axis]  # [contour plane, voxel plane]
    # Slices that lie a rounding error off the lattice must not spill into the next voxel.
    snapped = (np.abs(shares - shares.round()).max(1) < 0.04) & (shares.max(1) > 0.5)
    shares = np.where(snapped[:, None], shares.round(), shares).astype(np.float32)
    shape, across = (box.shape[row], box.shape[column]), [row, column]
    corner_mm, pixel_mm = box.bounds_mm[0, across], np.take(box.spacing_mm, across)

    @lru_cache(1)
    def enclosed(plane: int) -> Array:
        outlines = distinct([contours[i][:, across] for i in groups[plane]])
        return fill([(outline - corner_mm) / pixel_mm for outline in outlines], shape)

    def mixed(weights: Array) -> Array:
        used = np.flatnonzero(weights)
        if weights[used].tolist() == [1]:
            return enclosed(used[0])
        return sum((weights[plane] * enclosed(plane) for plane in used), np.zeros(shape, np.float32)).clip(0, 1)

    values = np.empty(box.shape, np.float32)
    copy_planes(map(mixed, shares.T), np.moveaxis(values, axis, 0))
    return Volume(box, values) if values.max() > 0 else None


def trace(coverage: Volume) -> Iterator[tuple[int, Array]]:
    """Closed outlines, each with its slice. A mask of whole voxels is traced along their faces, and loses nothing."""
    from contourpy import contour_generator

    grid = coverage.grid.part((-1, -1, 0), np.add(coverage.grid.shape, (1, 1, 0)))
    x, y = grid.centres(0), grid.centres(1)
    whole = not ((coverage.values > 1e-3) & (coverage.values < 1 - 1e-3)).any()
    if whole:
        faces = np.array([-0.499999, 0.499999])
        x, y = ((grid.centres(a)[:, None] + faces * grid.spacing_mm[a]).ravel() for a in (0, 1))
    level = 0.4999 * float(coverage.values.max())
    for index, z in enumerate(grid.centres(2)):
        image = np.pad(coverage.values[:, :, index].T, 1)
        image = image.repeat(2, 0).repeat(2, 1) if whole else image
        for line in contour_generator(x, y, image).lines(level):
            points = _corners(np.round(np.asarray(line), 4))
            if len(points) >= 3:
                yield index, np.column_stack([points, np.full(len(points), z)])


def _corners(closed: Array) -> Array:
    """Without repeated points, or those on a straight run along an axis."""
    points = closed[1:][np.diff(closed, axis=0).any(1)]
    straight = ((points == np.roll(points, 1, 0)) & (points == np.roll(points, -1, 0))).any(1)
    return np.asarray(points[~straight])
