"""A Gaussian process on the logarithm of the output factor, whose kernel is a sum of physical effects.

Each effect has a fixed shape. The table decides how large each is, and where the range bands change.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from steadybeam.core.compute import parallel_map
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, Measurements
from steadybeam.plugins.output_factor import PhysicsProcess, range_bands
from steadybeam.plugins.output_factor.intervals import Interval, Learned, from_logarithms, interval
from steadybeam.plugins.output_factor.posterior import Process

BLOCK = 1000  # most rows in one matrix while learning
ENOUGH = 40  # blocks, to find the bands' edges from
# The standard deviation expected of each effect, in the order of `_effects`, and last the noise's.
EXPECTED = {
    "trend": 0.5,
    "curvature": 0.05,
    "small-field loss": 0.05,
    "small-field shape": 0.015,
    "broad": 0.01,
    "range and modulation": 0.002,
    "field size": 0.003,
    "modulator": 0.001,
    "band modulation": 0.01,
    "band offset": 0.015,
    "band slope": 0.003,
    "noise": 0.006,
}
LOG_EXPECTED = 2 * np.log(list(EXPECTED.values()))
LOG_SPREAD = 2.5  # of the prior on each variance: a deviation is within a factor of 3.5 of the expected, or so
NOISE_FLOOR = 3e-4**2  # keeps repeated settings, and tables with no noise, solvable
STEPPED = np.isin(list(EXPECTED), ["band offset", "band slope"])
RANGE, PEAK, MODULATION, SIZE, NARROW, BAND = range(6)
TREND, CURVATURE, LOSS = slice(6, 10), slice(10, 17), slice(17, None)


def fit(data: Measurements, options: PhysicsProcess) -> Learned:
    random = np.random.default_rng(options.seed)
    parts = [data[rows] for rows in blocks(len(data), random)[:ENOUGH]]
    sample = data[np.sort(random.permutation(len(data))[:BLOCK])]
    steps = range_bands.UNKNOWN
    variances = learn_variances(sample, steps)
    for _ in range(2):
        steps = _find_steps(parts, steps, variances, random)
        variances = learn_variances(sample, steps, variances)
    return {"steps": steps, "variances": variances}


def predict(learned: Learned, fields: Fields) -> Interval:
    return from_logarithms(interval(learned, *process(learned).predict(fields)))


def process(learned: Learned) -> Process:
    variances, values = learned["variances"], np.log(learned["measured"])
    describe = partial(features, steps=learned["steps"])
    return Process(describe, partial(_kernel, variances), float(variances[-1]), learned["settings"], values)


def blocks(count: int, random: np.random.Generator) -> list[Array]:
    """A very long table is cut into smaller ones, since a row's cost grows with its block."""
    return np.array_split(random.permutation(count), -(-count // (BLOCK if count <= ENOUGH * BLOCK else BLOCK // 4)))


def features(fields: Fields, steps: Array) -> Array:
    """`[field, feature]`: the coordinates from `RANGE` to `BAND`, then the terms of three linear models."""
    # Kooy's peak-to-entrance ratio with typical constants, about zero at the reference field.
    peak = np.log1p(0.44 * fields.r**0.6) - 0.28
    energy, width, size = np.log(fields.settings / [16, 10, 10]).T
    depth = np.maximum(fields.range_cm - fields.modulation_cm / 2, 0) / 25  # of the chamber
    reach = fields.range_cm / 25
    # Protons scatter out of a narrow field, the more the deeper. Nobody's fall-off is assumed: here are three.
    fall_offs = [np.exp((2 - fields.size_cm) / scale_cm) for scale_cm in (0.8, 1.8, 4.0)]
    band = np.interp(fields.range_cm, range_bands.RANGES_CM, steps)
    coordinates = [fields.range_cm, peak, width, size, fall_offs[1], band]
    trend = [np.ones(len(fields)), peak, energy / 2, size / 10]
    curvature = [peak**2, energy - width, np.exp(width - energy).clip(max=1.5), reach, energy**2 / 2]
    curvature += [peak * energy, size * reach / 4]
    loss = [fall_off * term for fall_off in fall_offs for term in (0.3, reach, reach**2, depth, depth**2)]
    return np.column_stack(coordinates + trend + curvature + loss)


def _effects(a: Array, b: Array) -> Iterator[Array]:
    """Each effect's covariance between two sets of features, for a variance of one."""

    def distance(scales: dict[int, float]) -> Array:
        columns, lengths = list(scales), list(scales.values())
        return np.asarray(cdist(a[:, columns] / lengths, b[:, columns] / lengths))

    def smooth(scales: dict[int, float]) -> Array:
        d = 5**0.5 * distance(scales)
        return np.asarray((1 + d * (1 + d / 3)) * np.exp(-d))  # Matern 5/2

    for terms in (TREND, CURVATURE, LOSS):
        yield a[:, terms] @ b[:, terms].T
    yield np.outer(a[:, NARROW], b[:, NARROW]) * smooth({RANGE: 15, MODULATION: 3, SIZE: 0.6})
    yield smooth({RANGE: 15, PEAK: 0.5, SIZE: 2.5})
    yield smooth({RANGE: 4, PEAK: 0.2})
    yield smooth({SIZE: 0.5, RANGE: 40})
    yield np.exp(-distance({MODULATION: 0.5, RANGE: 40}))
    same_band = np.exp(-distance({BAND: 2}))
    yield same_band * np.outer(a[:, PEAK], b[:, PEAK])
    yield same_band
    yield same_band * smooth({RANGE: 4})


def _kernel(variances: Array, a: Array, b: Array) -> Array:
    total = np.zeros((len(a), len(b)))
    for variance, effect in zip(variances[:-1], _effects(a, b), strict=True):
        total += variance * effect
    return total


def _inverse(signal: Array, noise: float) -> tuple[Array, float]:
    """The inverse of the measurements' covariance, and the logarithm of the covariance's determinant."""
    factor = cholesky(signal + noise * np.eye(len(signal)), lower=True, check_finite=False)
    lower = dpotri(factor, lower=True)[0]
    return lower + np.tril(lower, -1).T, 2 * np.log(factor.diagonal()).sum()


def precision(fields: Fields, steps: Array, variances: Array) -> Array:
    described = features(fields, steps)
    return _inverse(_kernel(variances, described, described), variances[-1])[0]


def learn_variances(data: Measurements, steps: Array, start: Array | None = None) -> Array:
    """The most probable variance of each effect, and of the noise."""
    described, values = features(data.fields, steps), np.log(data.output_factor)
    effects = np.array([effect.ravel() for effect in _effects(described, described)])
    # The optimiser's units make the cost about equally curved in each: every row tells of the noise.
    unit = np.append(np.ones(len(effects)), 2 / np.sqrt(len(data)))

    def cost(point: Array) -> tuple[float, Array]:
        variances, surprise = np.exp(point * unit), (point * unit - LOG_EXPECTED) / LOG_SPREAD
        inverse, log_determinant = _inverse((variances[:-1] @ effects).reshape(len(data), -1), variances[-1])
        weights = inverse @ values
        slope = inverse - np.outer(weights, weights)
        gradient = np.append(effects @ slope.ravel(), slope.trace()) * variances / 2 + surprise / LOG_SPREAD
        return (weights @ values + log_determinant + surprise @ surprise) / 2, gradient * unit

    bounds = np.log([(1e-10, 25)] * len(effects) + [(NOISE_FLOOR, 25)]) / unit[:, None]
    first = (LOG_EXPECTED if start is None else np.log(start)) / unit
    return np.asarray(np.exp(minimize(cost, first, jac=True, bounds=bounds, options={"gtol": 0.2}).x * unit))


def _find_steps(parts: list[Measurements], steps: Array, variances: Array, random: np.random.Generator) -> Array:
    """With the bands' own effects taken out of the kernel, steps have to explain what those did."""

    def sums(part: Measurements) -> tuple[Array, Array]:
        above = (part.fields.range_cm[:, None] > range_bands.EDGES_CM).astype(float)
        weighted = above.T @ precision(part.fields, steps, np.where(STEPPED, 0, variances))
        return weighted @ above, weighted @ np.log(part.output_factor)

    gram, projection = (np.sum(each, 0) for each in zip(*parallel_map(sums, parts), strict=True))
    return range_bands.steps_below(gram, projection, max(variances[STEPPED].sum(), 0.015**2), random)
