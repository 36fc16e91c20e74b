"""The planes on which a region is drawn, and the slab for which each holds."""

from collections.abc import Sequence

import numpy as np

from steadybeam.core.patient.stack import MISPLACED_MM, ROUNDING_MM, WIDEST_GAP_MM, group_planes, interleaved_stacks
from steadybeam.core.values.grid import Array


def sparse_pitch(regions_mm: Sequence[Array], slices_mm: Array) -> float | None:
    """The gap between the planes of a structure set, given each region's, if it is never drawn on adjacent slices."""
    if not regions_mm or (np.diff(np.unique(_nearest(np.concatenate(regions_mm), slices_mm))) == 1).any():
        return None
    return min(filter(None, (_pitch(group_planes(drawn, ROUNDING_MM)[0]) for drawn in regions_mm)), default=None)


def slabs(
    drawn_mm: Array, slices_mm: Array, ends_mm: Array, pitch_mm: float | None
) -> tuple[Array, Array, list[list[int]]]:
    """From where to where each plane holds, and which contours lie on it, given their positions and the CT's.

    `pitch_mm` is that of the other regions, for one with too few planes to show its own.
    """
    if len(slices_mm) == 1:  # with no neighbour to give its thickness
        slices_mm = np.append(slices_mm, slices_mm + np.ptp(ends_mm))
    within = _between(drawn_mm, ends_mm)
    nearest, finest = slices_mm[_nearest(drawn_mm, slices_mm)], np.diff(slices_mm).min()
    if (np.abs(drawn_mm - nearest)[within] <= min(MISPLACED_MM, finest / 4)).all():
        drawn_mm = np.where(within, nearest, drawn_mm)
    planes, members = group_planes(drawn_mm, min(ROUNDING_MM, finest / 2))
    gaps, inside = np.diff(planes), _between(planes, ends_mm)
    beside = np.pad(gaps, 1, constant_values=np.inf)
    own = np.minimum(beside[1:], beside[:-1])  # what counts beyond the CT's ends, where there are no slices
    own[own > WIDEST_GAP_MM + ROUNDING_MM] = np.median(np.diff(slices_mm))
    low, high = planes - own / 2, planes + own / 2
    if inside.any():
        used = [stack for stack in interleaved_stacks(slices_mm) if np.isin(nearest[within], stack).any()]
        pitch = _pitch(planes[inside]) or _pitch(planes) or pitch_mm
        low[inside], high[inside] = _on_the_ct(planes[inside], np.sort(np.concatenate(used)), pitch)
    seams = np.select([inside[:-1], inside[1:]], [high[:-1], low[1:]], planes[:-1] + gaps / 2)
    joined = ~(inside[1:] & inside[:-1]) & (gaps <= 1.5 * np.maximum(own[1:], own[:-1]))
    low[1:][joined] = high[:-1][joined] = seams[joined]
    return low, high, members


def _between(positions_mm: Array, ends_mm: Array) -> Array:
    return np.asarray((positions_mm >= ends_mm[0] - MISPLACED_MM) & (positions_mm <= ends_mm[1] + MISPLACED_MM))


def _faces(centres_mm: Array) -> Array:
    beyond = np.pad(centres_mm, 1, "reflect", reflect_type="odd")
    return np.asarray((beyond[1:] + beyond[:-1]) / 2)


def _nearest(planes_mm: Array, slices_mm: Array) -> Array:
    return np.searchsorted((slices_mm[1:] + slices_mm[:-1]) / 2, planes_mm)


def _pitch(planes_mm: Array) -> float | None:
    """The usual gap between planes, if there are enough to tell it from the gap between two parts of a region."""
    gaps = np.diff(planes_mm)
    if len(gaps) < 2 or (len(gaps) == 2 and np.ptp(gaps) > ROUNDING_MM):
        return None
    return pitch if (pitch := float(np.median(gaps))) <= WIDEST_GAP_MM else None


def _on_the_ct(planes_mm: Array, slices_mm: Array, pitch_mm: float | None) -> tuple[Array, Array]:
    """A plane holds for its CT slice or, if the region is drawn on other planes, halfway to the next."""
    faces, nearest = _faces(slices_mm), _nearest(planes_mm, slices_mm)
    thickness, gaps, advance = np.diff(faces)[nearest], np.diff(planes_mm), np.diff(nearest)
    coarser = pitch_mm and pitch_mm > 1.25 * thickness.min() and (advance > 1).all()
    if not coarser and advance.all() and (np.abs(planes_mm - slices_mm[nearest]) <= thickness / 4).all():
        return faces[nearest], faces[nearest + 1]
    own = np.full(len(planes_mm), pitch_mm) if pitch_mm else np.minimum(gaps.min(initial=np.inf), thickness)
    joined = gaps <= 1.5 * np.maximum(own, thickness)[1:]
    below, above = own.copy(), own.copy()
    below[1:][joined] = above[:-1][joined] = gaps[joined]
    return planes_mm - below / 2, planes_mm + above / 2
