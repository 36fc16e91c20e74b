"""Loss terms, on three scenarios of a few voxels."""

import numpy as np
import torch
from torch import Tensor

from steadybeam.core.contracts.conformance.common import Subject, difference, expect, expect_gradient
from steadybeam.core.contracts.protocols import LossTerm


def _sample(dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor, Tensor]:
    """One scenario is too hot, one too cold and one mixed. Some voxels have no weight."""
    random, voxels = np.random.default_rng(0), 40
    reference = random.uniform(90, 100, (3, voxels))
    dose = reference + random.normal([[15], [-15], [0]], 6, reference.shape)
    weight = random.uniform(0.5, 1, voxels) * (np.arange(voxels) % 8 > 0)
    return tuple(torch.tensor(array, dtype=dtype) for array in (dose, reference, weight / weight.sum()))  # type: ignore[return-value]


def protocol(subject: Subject) -> None:
    """It gives one finite value, never negative, for each scenario, and leaves its arguments as they were."""
    expect(isinstance(subject.component, LossTerm), "It cannot be called. Give it `__call__(dose, reference, weight)`.")
    given = _sample()
    values = subject.component(*given)
    expect(isinstance(values, Tensor) and values.shape == (3,), "It does not give a tensor of one value a scenario.")
    usable = values.isfinite().all() and values.min() >= 0
    expect(usable, f"It gave {values.tolist()}, but none may be NaN or negative.")
    expect(values.max() > values.min(), "It gives the same value for a dose that is too hot, too cold, or near.")
    expect(all(map(torch.equal, given, _sample(), strict=True)), "It changed its arguments.")


def scenarios(subject: Subject) -> None:
    """A scenario's value depends on that scenario alone."""
    dose, reference, weight = _sample()
    alone = torch.cat([subject.component(dose[[row]], reference[[row]], weight) for row in range(len(dose))])
    error = difference(alone.detach(), subject.component(dose, reference, weight).detach())
    expect(error < 1e-4, "A scenario's value changes with the other scenarios. Reduce over the voxels only.")


def weights(subject: Subject) -> None:
    """A voxel with no weight does not count."""
    dose, reference, weight = _sample()
    before = subject.component(dose, reference, weight).detach()
    dose[:, weight == 0], reference[:, weight == 0] = 150, 0
    error = difference(subject.component(dose, reference, weight).detach(), before)
    expect(error < 1e-3, "Its value changes with the dose in voxels of no weight.")


def gradients(subject: Subject) -> None:
    """Its gradient matches finite differences, and is finite where the dose meets the reference."""
    dose, reference, weight = _sample(torch.float64)
    factors = torch.tensor([1.0, 2, 3], dtype=dose.dtype)
    expect_gradient(lambda x: subject.component(x, reference, weight) @ factors, dose.numpy(), 1e-4)
    met = reference.clone().requires_grad_()
    subject.component(met, reference, weight).sum().backward()
    expect(met.grad is not None and met.grad.isfinite().all(), "Its gradient is NaN where the dose is the reference.")


CHECKS = protocol, scenarios, weights, gradients
