"""The published net: one layer of tanh units and a linear output, trained by Levenberg-Marquardt."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from steadybeam.core.output_factors.measured_region import positions
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, Measurements
from steadybeam.plugins.output_factor import ShallowNet
from steadybeam.plugins.output_factor.intervals import Interval, Learned, from_spread, spread

DECAY = 1e-4  # towards the first weights, so that the net stays smooth where no field was measured
CHUNK = 4096  # rows of the Jacobian held at once


def fit(data: Measurements, options: ShallowNet) -> Learned:
    random = np.random.default_rng(options.seed)
    x, y = _inputs(data.fields, data.fields.settings), torch.tensor(np.log(data.output_factor))
    order = torch.tensor(random.permutation(len(data)))
    train, validation, test = order.tensor_split([int(0.8 * len(data)), int(0.95 * len(data))])
    best = start = _first_weights(options.units, random)
    lowest, best_epoch = np.inf, 0
    for epoch, weights in enumerate(islice(_levenberg_marquardt(start, x[train], y[train]), options.epochs)):
        error = float((_net(weights, x[validation]) - y[validation]).square().mean())
        if error < lowest:
            best, lowest, best_epoch = weights, error, epoch
        elif epoch - best_epoch >= options.patience:
            break
    unseen = torch.cat([validation, test])
    return {"weights": best.numpy(), "spread": spread((_net(best, x[unseen]) - y[unseen]).numpy())}


def predict(learned: Learned, fields: Fields) -> Interval:
    logarithm = _net(torch.tensor(learned["weights"]), _inputs(fields, learned["settings"]))
    return from_spread(learned, fields, logarithm.numpy())


def _inputs(fields: Fields, measured: Array) -> Tensor:
    """The range and the logarithms of modulation and size, the measured ones from -1 to 1; and a one for the bias."""
    known = positions(Fields.from_settings(measured))
    low, high = known.min(axis=0), known.max(axis=0)
    scaled = (2 * positions(fields) - low - high) / np.maximum(high - low, 0.5)
    return torch.tensor(np.column_stack([scaled, np.ones(len(fields))]))


def _first_weights(units: int, random: np.random.Generator) -> Tensor:
    """Gentle slopes in random directions, spread over the inputs.

    A third of the units start as steps in the range instead: training rarely makes a unit that steep by itself.
    """
    directions = random.normal(size=(units, 3))
    hidden = np.column_stack([directions / np.linalg.norm(directions, axis=1)[:, None], random.uniform(-1, 1, units)])
    hidden *= 1.5
    steps = units // 3
    hidden[:steps] = np.array([(steps, 0, 0, steps * at) for at in np.linspace(-1, 1, steps + 2)[1:-1]]).reshape(-1, 4)
    return torch.tensor(np.append(hidden, np.zeros(units + 1)))


def _layers(weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The hidden units' activity, and their output weights. `weights` is `[unit, 4]`, `[unit]` and a bias, flat."""
    units = len(weights) // 5
    return torch.tanh(x @ weights[: 4 * units].view(units, 4).T), weights[4 * units : -1]


def _net(weights: Tensor, x: Tensor) -> Tensor:
    activity, output = _layers(weights, x)
    return activity @ output + weights[-1]


def _jacobian(weights: Tensor, x: Tensor) -> Tensor:
    activity, output = _layers(weights, x)
    hidden = ((1 - activity**2) * output)[:, :, None] * x[:, None, :]
    return torch.cat([hidden.flatten(1), activity, x[:, -1:]], dim=1)


def _levenberg_marquardt(start: Tensor, x: Tensor, y: Tensor) -> Iterator[Tensor]:
    """Ever better weights, until no step helps."""

    def cost(trial: Tensor) -> Tensor:
        return (_net(trial, x) - y).square().sum() + DECAY * (trial - start).square().sum()

    weights, damping, identity = start, 0.01, torch.eye(len(start), dtype=start.dtype)
    while True:
        curvature, gradient, present = DECAY * identity, DECAY * (weights - start), cost(weights)
        for inputs, targets in zip(torch.split(x, CHUNK), torch.split(y, CHUNK), strict=True):
            jacobian = _jacobian(weights, inputs)
            curvature += jacobian.T @ jacobian
            gradient += jacobian.T @ (_net(weights, inputs) - targets)
        while True:
            factor = torch.linalg.cholesky(curvature + damping * identity)
            trial = weights - torch.cholesky_solve(gradient[:, None], factor)[:, 0]
            if cost(trial) < present:
                break
            damping *= 4
            if damping > 1e10:
                return
        weights, damping = trial, damping / 3
        yield weights
