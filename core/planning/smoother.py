"""Smooths the difference between two engines before the optimiser is corrected by it."""

from typing import Any, Self

import numpy as np
from attrs import frozen

from steadybeam.core.values.grid import Array, Grid

SMOOTHING_VOXELS = 0.8


@frozen(eq=False)
class Smoother:
    """A Gaussian mean around each sampled voxel, so that the optimiser does not chase a Monte Carlo engine's noise."""

    voxels: Array  # those that it reads
    matrix: Any

    @classmethod
    def of(cls, grid: Grid, sampled: Array, near: Array) -> Self:
        from scipy.sparse import csr_array

        voxels, steps = np.union1d(sampled, near), np.argwhere(np.ones((3, 3, 3))) - 1
        index = np.column_stack(np.unravel_index(sampled, grid.shape))[:, None] + steps
        flat = np.ravel_multi_index(tuple(np.moveaxis(index, -1, 0)), grid.shape, mode="clip")
        column = np.searchsorted(voxels, flat).clip(0, len(voxels) - 1)
        weight = (voxels[column] == flat) * np.exp(-0.5 * (steps**2).sum(1) / SMOOTHING_VOXELS**2)
        weight /= weight.sum(1, keepdims=True)
        rows = np.arange(len(sampled) + 1) * len(steps)
        return cls(
            voxels, csr_array((weight.ravel().astype(np.float32), column.ravel(), rows), (len(sampled), len(voxels)))
        )
