"""The published Gaussian process, in GPyTorch: a constant mean, and an exponential kernel with three length scales.

By default it sees the logarithms of the settings and of the output factor, in which the output is nearly linear.
"""

from functools import partial
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Positive
from scipy.optimize import minimize
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from steadybeam.core.output_factors.measured_region import positions
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, Measurements
from steadybeam.plugins.output_factor import ExponentialProcess
from steadybeam.plugins.output_factor.intervals import Interval, Learned, from_logarithms, interval
from steadybeam.plugins.output_factor.posterior import Process, cells

# The likelihood is summed over blocks of neighbouring rows. An exponential kernel's parameters show in how
# neighbours differ, so little is lost, and the cost is linear in the rows.
BLOCK, MOST_BLOCKS = 240, 16
ANCHORS = 80  # rows from all over the table that join every block, and tell it of the overall trend
# Start, lowest and highest: the variances of noise and signal, and three length scales. The noise floor keeps
# repeated settings solvable. GPyTorch's own, 1e-4, is a deviation of 1 %: more than a good measurement has.
PARAMETERS = np.log([(2.5e-5, 1e-7, 1), (0.3, 1e-6, 100), (200, 0.03, 1e6), (400, 0.03, 1e6), (800, 0.03, 1e6)])


def fit(data: Measurements, options: ExponentialProcess) -> Learned:
    random = np.random.default_rng(options.seed)
    anchors, others = np.split(random.permutation(len(data)), [ANCHORS if len(data) > BLOCK else 0])
    blocks = cells(positions(data.fields[others]), BLOCK)
    chosen = random.permutation(len(blocks))[:MOST_BLOCKS]
    rows = np.array([np.append(anchors, others[blocks[index][: min(map(len, blocks))]]) for index in chosen])
    settings, values = (_scaled(options.logarithms, each) for each in (data.fields.settings, data.output_factor))
    x, y = torch.tensor(settings[rows]), torch.tensor(values[rows] - values.mean())
    likelihood, kernel, parameters = _modules(PARAMETERS[:, 0])

    def log_likelihood(x: torch.Tensor, y: torch.Tensor) -> Any:
        return likelihood(gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), kernel(x))).log_prob(y)

    def cost(logarithms: Array) -> tuple[float, Array]:
        vector_to_parameters(torch.tensor(logarithms), parameters)
        loss = -log_likelihood(x, y).sum() / rows.size
        if len(anchors):  # they are in every block, and count once
            loss += (len(rows) - 1) * log_likelihood(x[0, :ANCHORS], y[0, :ANCHORS]) / rows.size
        return loss.item(), parameters_to_vector(torch.autograd.grad(loss, parameters)).numpy()

    with gpytorch.settings.fast_computations(False, False, False), torch.enable_grad():  # Cholesky at any size
        best = minimize(cost, PARAMETERS[:, 0], jac=True, bounds=PARAMETERS[:, 1:], options={"ftol": 1e-5})
    return {"log_parameters": best.x, "logarithms": np.array([options.logarithms], int)}


def predict(learned: Learned, fields: Fields) -> Interval:
    mean, deviation = process(learned).predict(fields)
    logarithms = learned["logarithms"].item()
    ends = interval(learned, mean + _scaled(logarithms, learned["measured"]).mean(), deviation)
    return from_logarithms(ends) if logarithms else ends


def process(learned: Learned) -> Process:
    likelihood, kernel, _ = _modules(learned["log_parameters"])

    def matrix(a: Array, b: Array) -> Array:
        with torch.no_grad():
            return np.asarray(kernel.forward(torch.tensor(a), torch.tensor(b)).numpy())

    scaled = partial(_scaled, learned["logarithms"].item())
    values, noise = scaled(learned["measured"]), likelihood.noise.item()
    return Process(lambda fields: scaled(fields.settings), matrix, noise, learned["settings"], values - values.mean())


def _scaled(logarithms: bool, values: Array) -> Array:
    return np.log(values) if logarithms else values


def _modules(logarithms: Array) -> tuple[Any, Any, list[torch.Tensor]]:
    """The likelihood, the kernel, and their raw parameters in the order of `PARAMETERS`."""
    noise, signal, length = (Positive(transform=torch.exp, inv_transform=torch.log) for _ in range(3))
    likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=noise).double()
    exponential = gpytorch.kernels.MaternKernel(nu=0.5, ard_num_dims=3, lengthscale_constraint=length)
    kernel = gpytorch.kernels.ScaleKernel(exponential, outputscale_constraint=signal).double()
    parameters = [likelihood.raw_noise, kernel.raw_outputscale, exponential.raw_lengthscale]
    vector_to_parameters(torch.tensor(logarithms), parameters)
    return likelihood, kernel, parameters
