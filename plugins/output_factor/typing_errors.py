"""Finds rows that the rest of the table contradicts."""

import numpy as np

from steadybeam.core.compute import parallel_map
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, Measurements
from steadybeam.plugins.output_factor import PhysicsProcess, gp_physics
from steadybeam.plugins.output_factor.range_bands import UNKNOWN

DOUBTFUL, SUSPECT = 3.5, 4.5  # standard deviations; chance puts one row in 150,000 beyond the second
SMALLEST = 0.02  # a smaller error is never called a typing error
NEIGHBOUR_CM = 0.5  # across a wider gap in the ranges, the model allows for a step by itself
LARGEST_STEP = 0.2  # between bands; no other row can explain an error beyond it
MOST_DOUBTED = 0.1  # share of the rows that each of the two sieves may set aside


def suspects(data: Measurements, model: PhysicsProcess) -> dict[int, float]:
    """Doubtful rows are set aside generously, then judged by a model of the others, which has never seen them."""
    random = np.random.default_rng(model.seed)
    trusted = np.setdiff1d(np.arange(len(data)), _far_from_trend(data))
    variances = gp_physics.learn_variances(data[random.permutation(trusted)[: gp_physics.BLOCK]], UNKNOWN)
    parts = (trusted[rows] for rows in gp_physics.blocks(len(trusted), random))
    trusted = np.concatenate(list(parallel_map(lambda part: part[_agreeing(data[part], variances)], parts)))
    doubted = np.setdiff1d(np.arange(len(data)), trusted)
    while len(doubted):
        wrong, expected = _judge(data[doubted], data[np.setdiff1d(np.arange(len(data)), doubted)], model)
        doubted, expected = doubted[wrong], expected[wrong]
        # A whole band may have been set aside. Those of its rows that are cleared can vouch for the rest.
        if wrong.all() or (np.abs(np.log(data.output_factor[doubted] / expected)) > LARGEST_STEP).all():
            return dict(zip(doubted.tolist(), expected.tolist(), strict=True))
    return {}


def _judge(doubted: Measurements, trusted: Measurements, model: PhysicsProcess) -> tuple[Array, Array]:
    """Whether each doubted row is wrong, and what was expected of it."""
    expected = model.fit(trusted.examples).predict(_with_neighbours(doubted.fields, trusted.fields))
    assert expected.upper is not None
    value, upper = expected.value.reshape(3, -1), expected.upper.reshape(3, -1)
    error = np.abs(np.log(doubted.output_factor / value))
    return (error > np.maximum(SUSPECT * np.log(upper[0] / value[0]) / 1.96, SMALLEST)).all(axis=0), value[0]


def _with_neighbours(fields: Fields, trusted: Fields) -> Fields:
    """The fields, then the same at the next trusted range below, and above.

    A band's edge may lie anywhere between those two, so a row that agrees with either side is no error.
    """
    known, own = np.concatenate([[-np.inf], np.sort(trusted.range_cm), [np.inf]]), fields.range_cm
    sides = known[[known.searchsorted(own, "right") - 1, known.searchsorted(own, "left")]]
    ranges = np.append(own, np.where(np.abs(sides - own) <= NEIGHBOUR_CM, sides, own))
    return Fields(ranges, np.tile(fields.modulation_cm, 3), np.tile(fields.size_cm, 3))


def _far_from_trend(data: Measurements) -> Array:
    """Gross errors, which would pass for noise if a Gaussian process saw them. By reweighted least squares."""
    described, values = gp_physics.features(data.fields, UNKNOWN), np.log(data.output_factor)
    terms = np.hstack([described[:, gp_physics.TREND], described[:, gp_physics.LOSS] / 10])
    errors = values - np.median(values)
    for _ in range(20):
        scale = max(1.5 * float(np.median(np.abs(errors))), 0.005)
        weighted = terms.T / (1 + (errors / scale / 2) ** 2)
        ridge = scale**2 * np.eye(terms.shape[1])
        errors = values - terms @ np.linalg.solve(weighted @ terms + ridge, weighted @ values)
    worst = np.argsort(-np.abs(errors))[: int(np.ceil(MOST_DOUBTED * len(data)))]
    return np.asarray(worst[np.abs(errors[worst]) > DOUBTFUL * scale])


def _agreeing(data: Measurements, variances: Array) -> Array:
    """Leaves each row out in turn. The worst goes first, so that it does not make its neighbours look wrong."""
    precision, values = gp_physics.precision(data.fields, UNKNOWN, variances), np.log(data.output_factor)
    kept = np.arange(len(data))
    for _ in range(int(np.ceil(MOST_DOUBTED * len(data)))):
        scores = np.abs((precision @ values)[kept]) / np.sqrt(precision.diagonal()[kept])
        if scores.max() < DOUBTFUL:
            break
        worst = kept[scores.argmax()]
        precision -= np.outer(precision[worst], precision[worst] / precision[worst, worst])
        kept = kept[kept != worst]
    return kept
