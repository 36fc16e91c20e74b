"""How someone else's array lies in the patient."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from attrs import frozen

from steadybeam.core.values.grid import Array, Grid, Volume, span


@frozen(eq=False)
class Orientation:
    grid: Grid
    axes: tuple[int, ...]  # for each array axis, the patient axis that it follows
    backwards: tuple[int, ...]  # the patient axes against which the indices run

    def volume(self, array: Array) -> Volume:
        """A view of the array, in our axes."""
        return Volume(self.grid, np.flip(array.transpose(np.argsort(self.axes)), self.backwards))

    def stored(self, values: Array) -> Array:
        """A view of values `[x, y, z]`, in the array's axes."""
        return np.flip(values, self.backwards).transpose(self.axes)

    def array(self, volume: Volume, order: Literal["C", "F"] = "C") -> Array:
        """Any volume at these voxels' centres, and zero beyond its own faces."""
        array = np.zeros([self.grid.shape[axis] for axis in self.axes], np.float32, order)
        if used := Volume(volume.grid, volume.values != 0).trimmed():  # a dose fills a small part of a CT
            reach_mm = used.grid.bounds_mm + np.outer((-0.5, 0.5), volume.grid.spacing_mm)
            low, high = self.grid.index(reach_mm.clip(*volume.grid.bounds_mm))
            start, stop = np.clip([np.ceil(low), np.floor(high) + 1], 0, self.grid.shape).astype(int)
            if (stop > start).all():
                part = volume.interpolated(self.grid.part(start, stop))
                self.volume(array).values[span(start, stop)] = part.values
        return array


def oriented(shape: Sequence[int], steps_mm: Array, origin_mm: Array) -> tuple[Grid, tuple[int, ...], tuple[int, ...]]:
    """An `Orientation`'s fields. `steps_mm[axis]` leads to the next voxel along an array axis; any tilt is dropped."""
    axes = np.abs(steps_mm).argmax(1)
    spacing, counts = (steps_mm * np.eye(3)[axes]).sum(0), np.array(shape)[axes.argsort()]
    grid = Grid(origin_mm + np.minimum(spacing, 0) * (counts - 1), np.abs(spacing), counts)
    return grid, tuple(axes.tolist()), tuple(np.flatnonzero(spacing < 0).tolist())
