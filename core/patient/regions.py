"""Regions as the share of each voxel that they fill, and how two of them share a voxel."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from steadybeam.core.values.case import Roi
from steadybeam.core.values.grid import Array, Grid, Volume, span

AROUND = np.array(list(product((-1, 0, 1), repeat=3)))
ALIKE = 0.5  # the correlation of two regions' shares around a voxel, above which they lie on one side of it


def around(lattice: Grid, grids: Sequence[Grid]) -> Grid:
    """The smallest box on a lattice that holds some grids."""
    bounds = np.array([grid.bounds_mm for grid in grids])
    return lattice.covering([bounds[:, 0].min(0), bounds[:, 1].max(0)])


def common(grid: Grid, other: Grid) -> Grid | None:
    """The part of a grid that lies in another's box, if any does."""
    low, high = other.bounds_mm.clip(*grid.bounds_mm)
    return grid.covering([low, high]) if (high - low).min() > 1e-3 else None


def window(grid: Grid, part: Grid) -> tuple[slice, ...]:
    """The slices that cut a part of a grid out of an array on it."""
    start = np.rint(grid.index(part.origin_mm)).astype(int)
    return span(start, start + part.shape)


def overlap(one: Array, other: Array) -> Array:
    """The share of each voxel that is in both regions.

    In a voxel that each partly fills, two regions either meet at a seam or lie one within the other. The voxels
    around it tell which: only in the second case do the two shares rise and fall together.
    """
    both = np.minimum(one, other)
    partial = np.argwhere((both > 0) & (np.maximum(one, other) < 1))
    near = tuple(np.moveaxis((partial[:, None] + AROUND).clip(0, np.subtract(one.shape, 1)), -1, 0))
    a, b = (values[near] - values[near].mean(1, keepdims=True) for values in (one, other))
    seam = tuple(partial[(a * b).sum(1) < ALIKE * np.sqrt((a * a).sum(1) * (b * b).sum(1))].T)
    both[seam] = np.maximum(one[seam] + other[seam] - 1, 0)
    return np.asarray(both)


def union(lattice: Grid, rois: Sequence[Roi]) -> Roi:
    if len(rois) == 1:
        return rois[0]
    parts = [roi.coverage for roi in rois if roi.coverage]
    grid = around(lattice, [part.grid for part in parts])
    coverage = np.zeros(grid.shape, np.float32)
    for part in parts:
        share = part.within(grid).values
        coverage += share - overlap(share, coverage)
    return Roi(" + ".join(roi.name for roi in rois), Volume(grid, coverage.clip(0, 1)))


def irradiated(dose: Volume, share: float, margin_mm: float, *also: Grid) -> Grid:
    """The part of a dose's grid within a margin of all that gets a share of its maximum, and of some other boxes."""
    hot = dose.trimmed(share * float(dose.values.max())) or dose
    corners = np.vstack([box.bounds_mm for box in (hot.grid, *also)])
    return dose.grid.covering(np.clip([corners.min(0) - margin_mm, corners.max(0) + margin_mm], *dose.grid.bounds_mm))
