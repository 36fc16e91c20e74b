"""What the gaps between a CT's slices mean: stacks that interleave, or slices that are missing."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from steadybeam.core.errors import require
from steadybeam.core.patient.stack import ROUNDING_MM, Stack
from steadybeam.core.values.grid import Array

WIDEST_GAP_MM = 10.0  # the thickest slices that scanners make
_MOST_STACKS = 4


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
