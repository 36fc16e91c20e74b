"""Whether a field lies among the measured ones. No model takes part, so none can vouch for itself."""

import numpy as np
from scipy.spatial import KDTree

from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields


def positions(fields: Fields) -> Array:
    """Coordinates in which one unit is far: 4 cm of range (a band or so), or twice the modulation or size."""
    return np.column_stack([fields.range_cm / 4, np.log2(fields.modulation_cm), np.log2(fields.size_cm)])


def distance_to_nearest(measured: Fields, fields: Fields) -> Array:
    return np.asarray(KDTree(np.unique(positions(measured), axis=0)).query(positions(fields))[0])


def outside(measured: Fields, fields: Fields) -> Array:
    """For each field, why it is outside what was measured; empty text if it is inside."""
    reasons = np.full(len(fields), "", object)
    reasons[distance_to_nearest(measured, fields) > 1] = "no similar field was measured"
    known_ratio, ratio = (each.modulation_cm / each.range_cm for each in (measured, fields))
    for name, known, asked, slack in (
        ("modulation / range", known_ratio, ratio, 0.02),
        ("field size", measured.size_cm, fields.size_cm, 1e-6),
        ("modulation", measured.modulation_cm, fields.modulation_cm, 1e-6),
        ("range", measured.range_cm, fields.range_cm, 1e-6),
    ):
        low, high = known.min(), known.max()
        beyond = (asked < low * (1 - slack)) | (asked > high * (1 + slack))
        reasons[beyond] = f"{name} was measured from {low:.3g} to {high:.3g}"
    return reasons
