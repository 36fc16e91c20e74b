"""Which patients can join a cohort."""

from collections.abc import Mapping, Sequence

import numpy as np

from steadybeam.core.values.grid import Array, Vector, vector

Arrangement = Sequence[Vector]  # the directions of a plan's beams in the patient

FAR_DEG = 25.0  # beams that differ by more are another arrangement, of which a model knows nothing
SAME_DEG = FAR_DEG / 2  # from a cohort's usual arrangement


def unusual[Key](arrangements: Mapping[Key, Arrangement]) -> dict[Key, str]:
    """The patients whose beams differ from the cohort's usual ones, each with the reason to leave it out."""
    common = _usual(list(arrangements.values())) if arrangements else ()
    return {
        key: f"Its beam arrangement differs by {turn:.0f} degrees from the usual one in this cohort, and a model "
        "learns one. Put such patients in a cohort of their own."
        for key, directions in arrangements.items()
        if (turn := turn_deg(common, directions)) > SAME_DEG
    }


def _usual(arrangements: Sequence[Arrangement]) -> Arrangement:
    """The one that most others are like."""
    distinct = dict.fromkeys(tuple(map(vector, np.round(each, 2))) for each in arrangements)
    return max(distinct, key=lambda one: sum(turn_deg(one, other) <= SAME_DEG for other in arrangements))


def turn_deg(first: Sequence[Vector] | Array, second: Sequence[Vector] | Array) -> float:
    """The largest angle from a beam of either arrangement to the nearest beam of the other."""
    angles = np.degrees(np.arccos(np.clip(np.array(first) @ np.array(second).T, -1, 1)))
    return float(max(angles.min(0).max(), angles.min(1).max()))
