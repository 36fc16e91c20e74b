"""Image planes in any order and orientation, laid on one grid; and what uneven gaps between them mean."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np
from attrs import frozen
from numpy.lib.stride_tricks import sliding_window_view

from steadybeam.core.compute import parallel_map
from steadybeam.core.errors import require
from steadybeam.core.patient.orientation import Orientation, oriented
from steadybeam.core.values.grid import Array, Volume

SAME_PLANE_MM = 0.02  # positions are often written to two decimals
ROUNDING_MM = 0.101  # some scanners round positions to 0.1 mm
MISPLACED_MM = 0.25  # the furthest that a pixel may lie from where the grid puts it
_BATCH = 64  # planes copied at once; one at a time, each pixel would touch a cache line of its own
WIDEST_GAP_MM = 10.0  # the thickest slices that scanners make
_MOST_STACKS = 4


@frozen(eq=False)
class Plane:
    corner_mm: Array  # the centre of the first pixel
    steps_mm: Array  # [to the next row and to the next column, patient axis]
    shape: tuple[int, int]

    @property
    def normal(self) -> Array:
        normal = np.cross(self.steps_mm[1], self.steps_mm[0])
        return np.asarray(normal / np.linalg.norm(normal))


@frozen(eq=False)
class Stack(Orientation):
    """Image planes on one grid. As an array they are `[plane, row, column]`, in ascending order."""

    positions_mm: Array  # of the distinct planes, ascending
    members: list[list[int]]  # for each position, the planes that lie there

    @classmethod
    def of(cls, planes: Sequence[Plane], lone_thickness_mm: float = 1.0) -> Self:
        first = planes[0]
        all_steps = np.array([plane.steps_mm for plane in planes])
        require(
            all(plane.shape == first.shape for plane in planes)
            and np.ptp(all_steps, axis=0).max(1) @ first.shape <= 2 * MISPLACED_MM,
            "The slices differ in size, pixel spacing or orientation, as two stacks would. Export one stack alone.",
        )
        row, column = (int(axis) for axis in np.abs(first.steps_mm).argmax(1))
        steps = np.zeros((2, 3))
        steps[[0, 1], [row, column]] = first.steps_mm[[0, 1], [row, column]]
        corners = np.array([plane.corner_mm for plane in planes])
        turned = np.abs(all_steps - steps).max((0, 2)) @ first.shape
        require(
            row != column and max(turned, *np.ptp(corners[:, [row, column]], axis=0)) <= MISPLACED_MM,
            "The slices are tilted or rotated against the patient's axes, or differ in their pixel grids. "
            "Resample them to plain axial slices in your planning system, and export those.",
        )
        normal = 3 - row - column
        positions, members = group_planes(corners[:, normal])
        origin, across = first.corner_mm.copy(), np.zeros(3)
        origin[normal], across[normal], count = _lattice(positions, lone_thickness_mm)
        return cls(*oriented((count, *first.shape), np.vstack([across, steps]), origin), positions, members)

    @property
    def even(self) -> bool:
        centres = self.grid.centres(self.axes[0])
        return len(centres) == len(self.positions_mm) and _agree(centres, self.positions_mm)

    def assemble(self, images: Iterable[Array]) -> Volume:
        """The volume, from one image for each position, in their order."""
        values = np.empty(self.grid.shape, np.float32)
        planes = iter(images) if self.even else self._interpolated(iter(images))
        copy_planes(planes, self.stored(values))
        return Volume(self.grid, values)

    def _interpolated(self, images: Iterator[Array]) -> Iterator[Array]:
        below, above, reached = next(images), next(images), 1
        for index in np.interp(self.grid.centres(self.axes[0]), self.positions_mm, np.arange(len(self.positions_mm))):
            while index > reached:
                below, above, reached = above, next(images), reached + 1
            yield above + np.float32(reached - index) * (below - above)


def copy_planes(planes: Iterator[Array], into: Array) -> None:
    """Fill a transposed view `[plane, row, column]`, several times quicker than one assignment would."""
    count, rows, columns = into.shape
    # Padded, since planes that lie a power of two apart compete for the same lines of the cache.
    buffer = np.empty((min(_BATCH, count), rows + 1, columns + 16), into.dtype)[:, :rows, :columns]
    for start in range(0, count, _BATCH):
        batch, part = buffer[: count - start], into[start : start + _BATCH]
        for place in batch:
            place[:] = next(planes)
        strips = ((part[:, row : row + 8], batch[:, row : row + 8]) for row in range(0, rows, 8))
        list((parallel_map if batch.size > 2**21 else map)(lambda pair: np.copyto(*pair), strips))


def group_planes(positions_mm: Array, within_mm: float = SAME_PLANE_MM) -> tuple[Array, list[list[int]]]:
    """The distinct positions, ascending, and the indices of those given that lie at each."""
    order = np.argsort(positions_mm, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(positions_mm[order]) > within_mm) + 1)
    return positions_mm[[group[0] for group in groups]], [group.tolist() for group in groups]


def _agree(centres_mm: Array, positions_mm: Array) -> bool:
    return bool(np.abs(centres_mm - positions_mm).max() <= ROUNDING_MM)


def _lattice(positions_mm: Array, lone_thickness_mm: float) -> tuple[float, float, int]:
    """The first centre, step and count of even planes. Uneven ones keep their finest stretch exactly."""
    first, last, count = positions_mm[0], positions_mm[-1], len(positions_mm)
    if count == 1:
        return first, lone_thickness_mm, 1
    if _agree(np.linspace(first, last, count), positions_mm):
        return first, (last - first) / (count - 1), count
    gaps = np.diff(positions_mm)
    finest = max(gaps.min(), min(float(np.median(gaps)), 1.0))  # one stray close pair must not multiply the grid
    fine = np.flatnonzero(np.abs(gaps - finest) <= np.abs(gaps - finest).min() + SAME_PLANE_MM)
    step, anchor = max(gaps[fine].mean(), finest), positions_mm[fine[0]]
    before, after = round((anchor - first) / step), round((last - anchor) / step)
    return anchor - before * step, step, before + after + 1


def _interleaved_pitch(positions_mm: Array) -> float | None:
    """The length of a pattern of unequal gaps that repeats, as when stacks of one pitch lie through one another."""
    finest = np.diff(positions_mm).min()
    for count in range(2, min(_MOST_STACKS, (len(positions_mm) - 1) // 2) + 1):
        spans = positions_mm[count:] - positions_mm[:-count]
        shortest = spans <= spans.min() + ROUNDING_MM
        pitch = float(spans[shortest].mean())
        repeats = sliding_window_view(shortest, count + 1).all(1).any()
        if repeats and finest < pitch / count - ROUNDING_MM and pitch <= WIDEST_GAP_MM + ROUNDING_MM:
            return pitch
    return None


def interleaved_stacks(positions_mm: Array) -> list[Array]:
    """The positions, parted into the stacks that they were scanned as. Most CTs are one."""
    if not (pitch := _interleaved_pitch(positions_mm)):
        return [positions_mm]
    stacks, rest, reach = [], positions_mm, np.diff(positions_mm).min() / 2
    while len(rest):
        in_step = (rest - rest[0] + reach) % pitch < 2 * reach
        stacks.append(rest[in_step])
        rest = rest[~in_step]
    return stacks if min(map(len, stacks)) > 1 else [positions_mm]


def _missing(positions_mm: Array, axis: str) -> list[str]:
    gaps = np.diff(positions_mm)
    beside = np.pad(gaps, 1)
    return [
        f"The CT is missing a slice around {axis} = {positions_mm[i] + gaps[i] / 2:g} mm "
        f"({_between(positions_mm, i, axis)}); it was interpolated."
        for i in np.flatnonzero(gaps > 1.5 * np.maximum(beside[:-2], beside[2:]).clip(gaps.min())).tolist()
    ]


def _between(positions_mm: Array, gap: int, axis: str) -> str:
    return f"between {axis} = {positions_mm[gap]:g} and {positions_mm[gap + 1]:g} mm"


def gap_notes(stack: Stack) -> list[str]:
    """Notes on uneven gaps. One that is too wide to interpolate is refused."""
    if stack.even:
        return []
    positions, axis = stack.positions_mm, "xyz"[stack.axes[0]]
    gaps = np.diff(positions)
    require(
        gaps.max() <= max(WIDEST_GAP_MM + ROUNDING_MM, 1.5 * gaps.min()),
        f"CT slices are missing {_between(positions, int(gaps.argmax()), axis)}. Copy or export the whole series.",
    )
    stacks, step = interleaved_stacks(positions), stack.grid.spacing_mm[stack.axes[0]]
    pattern = f" in {len(stacks)} interleaved stacks" if len(stacks) > 1 else ""
    return [
        *(note for one in stacks for note in _missing(one, axis)),
        f"CT slices lie {gaps.min():g} to {gaps.max():g} mm apart{pattern}, and were resampled to {step:g} mm.",
    ]
