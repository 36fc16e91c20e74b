"""A regular grid along the patient's axes, and an array that lies on one."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from attrs import field, frozen
from numpy.typing import ArrayLike, NDArray

from steadybeam.core.compute import parallel_map
from steadybeam.core.errors import require
from steadybeam.core.limits import check_size

BAND = 32
Array = NDArray[Any]
Vector = tuple[float, float, float]


def vector(values: Iterable[float]) -> Vector:
    x, y, z = map(float, values)
    return x, y, z


def _counts(values: Iterable[int]) -> tuple[int, int, int]:
    x, y, z = map(int, values)
    return x, y, z


@frozen
class Grid:
    """Voxels along the patient's axes. `origin_mm` is the centre of voxel [0, 0, 0]; indices grow with x, y and z."""

    origin_mm: Vector = field(converter=vector)
    spacing_mm: Vector = field(converter=vector)
    shape: tuple[int, int, int] = field(converter=_counts)

    def __attrs_post_init__(self) -> None:
        usable = min(*self.spacing_mm, *self.shape) > 0 and math.isfinite(sum(self.origin_mm + self.spacing_mm))
        require(usable, f"A grid needs a finite origin, and positive spacings and sizes, not {self}.")
        check_size("voxels", self.size)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def voxel_cc(self) -> float:
        return math.prod(self.spacing_mm) / 1000

    @property
    def bounds_mm(self) -> Array:
        """The outer corners, `[low and high, axis]`."""
        return self.position([[-0.5] * 3, np.array(self.shape) - 0.5])

    def centres(self, axis: int) -> Array:
        return self.origin_mm[axis] + self.spacing_mm[axis] * np.arange(self.shape[axis])

    def position(self, index: ArrayLike) -> Array:
        return np.asarray(np.asarray(index) * self.spacing_mm + self.origin_mm)

    def index(self, position_mm: ArrayLike) -> Array:
        index = np.subtract(position_mm, self.origin_mm)
        return np.asarray(np.divide(index, self.spacing_mm, out=index))

    def points(self, voxels: Array) -> Array:
        """The centres of voxels given by flat index, `[voxel, axis]`. In memory the axis comes first, for speed."""
        return self.position(np.array(np.unravel_index(voxels, self.shape)).T)

    def part(self, start: ArrayLike, stop: ArrayLike) -> Self:
        """The voxels from `start` up to `stop`, which may lie beyond this grid."""
        return type(self)(self.position(start), self.spacing_mm, np.subtract(stop, start))

    def covering(self, bounds_mm: ArrayLike, spacing_mm: float | Vector | None = None) -> Self:
        """The smallest grid that holds a box: on this one's lattice, or on one of other voxels from the same corner."""
        if spacing_mm is not None:
            spacing = np.broadcast_to(spacing_mm, 3)
            return type(self)(self.bounds_mm[0] + spacing / 2, spacing, (1, 1, 1)).covering(bounds_mm)
        low, high = self.index(bounds_mm) + 0.5
        start = np.floor(low + 1e-4)
        return self.part(start, np.maximum(np.ceil(high - 1e-4), start + 1))

    def respaced(self, spacing_mm: float | Vector) -> Self:
        """A grid of other voxels over the same box, starting from the same corner."""
        return self.covering(self.bounds_mm, spacing_mm)


@frozen(eq=False)
class Volume:
    grid: Grid
    values: Array = field(repr=False)

    def __attrs_post_init__(self) -> None:
        require(self.values.shape == self.grid.shape, f"An array of {self.values.shape} does not fit {self.grid}.")

    def on(self, grid: Grid) -> Volume:
        """The mean over each voxel of another grid, in float32; zero beyond this one."""

        def overlap(axis: int) -> Array:
            offset_mm = np.abs(grid.centres(axis)[:, None] - self.grid.centres(axis))
            new, old = grid.spacing_mm[axis], self.grid.spacing_mm[axis]
            share = np.clip((new + old) / 2 - offset_mm, 0, min(new, old)) / new
            return np.where(share > 1e-4, share, 0)

        return self._resampled(grid, overlap)

    def interpolated(self, grid: Grid) -> Volume:
        """The trilinear value at each voxel's centre in another grid, in float32; level beyond the last centres."""

        def nearness(axis: int) -> Array:
            count = self.grid.shape[axis]
            index = (grid.centres(axis) - self.grid.origin_mm[axis]) / self.grid.spacing_mm[axis]
            return np.asarray((1 - np.abs(index.clip(0, count - 1)[:, None] - np.arange(count))).clip(0))

        return self if grid == self.grid else self._resampled(grid, nearness)

    def _resampled(self, grid: Grid, weights: Callable[[int], Array]) -> Volume:
        """An axis at a time, by that axis's matrix `[new voxel, old voxel]`."""
        values = self.values
        for matrix in (weights(axis).astype(np.float32) for axis in range(3)):
            values = _mixed(matrix, values)
        return Volume(grid, values)

    def within(self, grid: Grid, outside: float = 0) -> Volume:
        """The values in another box of the same lattice, cut or padded. On any other lattice, the same as `on`."""
        place = self.grid.index(grid.origin_mm)
        start = np.rint(place).astype(int)
        if not (np.allclose(grid.spacing_mm, self.grid.spacing_mm) and np.allclose(place, start, 0, 1e-3)):
            return self.on(grid)
        low = np.maximum(start, 0)
        high = np.maximum(np.minimum(start + grid.shape, self.grid.shape), low)
        padded = outside and tuple(high - low) != grid.shape
        values = np.full(grid.shape, outside, np.float32) if padded else np.zeros(grid.shape, np.float32)
        values[span(low - start, high - start)] = self.values[span(low, high)]
        return Volume(grid, values)

    def at(self, points_mm: ArrayLike) -> Array:
        """Trilinear values at points `[..., axis]`; zero beyond the outer faces."""
        from scipy.ndimage import map_coordinates

        index = self.grid.index(points_mm)
        inside = ((index >= -0.5) & (index <= np.array(self.grid.shape) - 0.5)).all(-1)
        values = map_coordinates(self.values, index.reshape(-1, 3).T, np.float32, order=1, mode="nearest")
        return np.asarray(values.reshape(inside.shape) * inside)

    def trimmed(self, above: float = 0) -> Volume | None:
        """The smallest box that holds every value above a level, if there is any."""
        keep = self.values > above
        if not keep.any():
            return None
        plane = np.asarray(keep.any(0))
        box = _extent(keep.any((1, 2))), _extent(plane.any(1)), _extent(plane.any(0))
        return Volume(self.grid.part([s.start for s in box], [s.stop for s in box]), self.values[box].copy())


def _mixed(matrix: Array, values: Array) -> Array:
    """The product over the values' first axis, whose result comes last. Each band of the matrix reads few values."""
    result = np.empty((values[0].size, len(matrix)), np.float32)

    def mix(rows: slice) -> None:
        used = _extent(matrix[rows].any(0))
        np.matmul(values[used].reshape(-1, len(result)).T, matrix[rows, used].T, result[:, rows], dtype=np.float32)

    bands = (slice(start, start + BAND) for start in range(0, len(matrix), BAND))
    list((parallel_map if values.size > 2**20 else map)(mix, bands))
    return result.reshape(*values.shape[1:], -1)


def _extent(flags: Any) -> slice:
    where = np.flatnonzero(flags)
    return slice(where[0], where[-1] + 1) if len(where) else slice(0, 0)


def span(*bounds: Array) -> tuple[slice, ...]:
    """The index of a box, from its start, its stop and perhaps its stride along each axis."""
    return tuple(map(slice, *bounds, strict=True))
