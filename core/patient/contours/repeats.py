"""Outlines that are listed more than once on a plane. Under the even-odd rule each would cancel its twin."""

from collections.abc import Sequence

import numpy as np

from steadybeam.core.values.grid import Array

SAME_OUTLINE_MM = 0.075  # rounding both coordinates to 0.1 mm moves a point by up to 0.071 mm
_BLOCK = 64  # points compared at once


def distinct(outlines: Sequence[Array]) -> list[Array]:
    """One of each set of closed outlines, `[point, 2]` in mm, that follow one line with whatever points."""
    laps = [_one_lap(outline) for outline in outlines]
    if len(laps) == 1:
        return laps
    points, starts = np.concatenate(laps), np.cumsum([0, *map(len, laps[:-1])])
    sides = np.hstack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)]).T.copy()
    kept = np.zeros(len(laps), bool)
    for index, lap in enumerate(laps):
        alike = np.flatnonzero(kept & (np.abs(sides - sides[:, [index]]).max(0) <= SAME_OUTLINE_MM))
        kept[index] = not any(_same(lap, laps[other]) for other in alike)
    return [laps[index] for index in np.flatnonzero(kept)]


def _one_lap(outline: Array) -> Array:
    """An outline whose list of points goes round several times, cut to the first."""
    for length in np.flatnonzero(outline[: len(outline) // 2 + 1, 0] == outline[0, 0]):
        if length >= 3 and np.array_equal(outline[length:], outline[:-length]):
            return outline[:length]
    return outline


def _same(one: Array, other: Array) -> bool:
    return np.array_equal(one, other) or (_follows(one, other) and _follows(other, one))


def _follows(one: Array, other: Array) -> bool:
    """Whether the corners of one outline, and the middles of its edges, all lie on the other."""
    start, end = other, np.roll(other, -1, 0)
    low, high = np.minimum(start, end) - SAME_OUTLINE_MM, np.maximum(start, end) + SAME_OUTLINE_MM
    points = np.hstack([one, (one + np.roll(one, -1, 0)) / 2]).reshape(-1, 2)
    for block in np.split(points, range(_BLOCK, len(points), _BLOCK)):
        near = ((low <= block.max(0)) & (high >= block.min(0))).all(1)
        edges, offsets = (end - start)[near], block[:, None] - start[near]
        along = ((offsets * edges).sum(2) / np.maximum((edges**2).sum(1), 1e-12)).clip(0, 1)
        if not (np.linalg.norm(offsets - along[..., None] * edges, axis=2) <= SAME_OUTLINE_MM).any(1).all():
            return False
    return True
