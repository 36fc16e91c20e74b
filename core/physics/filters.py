"""Separable filters of volumes, many times quicker than SciPy's. There is nothing beyond a volume's faces."""

import math
from collections.abc import Iterable

import numpy as np

from steadybeam.core.compute import kernel
from steadybeam.core.values.grid import Array

BLOCK = 2048  # values that stay in the cache while every tap is added


def bell(sigma_voxels: float, sigmas: float = 2.5) -> Array:
    """The taps of a Gaussian."""
    taps = np.exp(-0.5 * (np.arange(-(reach := round(sigmas * sigma_voxels)), reach + 1) / sigma_voxels) ** 2)
    return np.asarray(taps / taps.sum())


def filtered(values: Array, taps: Array, axes: Iterable[int] = range(3)) -> Array:
    for axis in axes:
        rows = np.ascontiguousarray(values, np.float32).reshape(math.prod(values.shape[:axis]), -1)
        found = np.zeros(rows.shape, np.float32)
        _add_taps(found, rows, taps.astype(np.float32), math.prod(values.shape[axis + 1 :]))
        values = found.reshape(values.shape)
    return values


@kernel
def _add_taps(found: Array, rows: Array, taps: Array, stride: int) -> None:
    for row in range(len(rows)):
        for start in range(0, rows.shape[1], BLOCK):
            for number, tap in enumerate(taps):
                offset = (number - len(taps) // 2) * stride
                for place in range(max(start, -offset), min(start + BLOCK, rows.shape[1] - max(offset, 0))):
                    found[row, np.uint64(place)] += tap * rows[row, np.uint64(place + offset)]
