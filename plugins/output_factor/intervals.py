"""95 % intervals for a new measurement."""

from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from steadybeam.core.output_factors.measured_region import distance_to_nearest
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields

Learned = Mapping[str, Array]
Interval = tuple[Array, Array, Array]  # the prediction, and its lower and upper ends


def interval(learned: Learned, mean: Array, deviation: Array) -> Interval:
    """A 95 % interval by Student's t, since the deviation was estimated, and a trend uses up some five rows."""
    half = stdtrit(len(learned["measured"]) - 5, 0.975) * deviation
    return mean, mean - half, mean + half


def from_logarithms(logarithms: Interval) -> Interval:
    mean, lower, upper = np.exp(np.clip(logarithms, -20, 20))
    return mean, lower, upper


def spread(errors: Array) -> Array:
    """A deviation that covers 95 % of these errors, also where they have long tails."""
    share = min(1.0, 0.95 * (1 + 1 / len(errors)))
    return np.array([max(np.quantile(np.abs(errors), share) / 1.96, 1e-4)])


def from_spread(learned: Learned, fields: Fields, logarithm: Array) -> Interval:
    """Intervals for a model with no variance. How they grow away from the measured fields is a rule of thumb."""
    distance = distance_to_nearest(Fields.from_settings(learned["settings"]), fields)
    return from_logarithms(interval(learned, logarithm, learned["spread"] * np.hypot(1, distance)))
