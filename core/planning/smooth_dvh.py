"""A dose-volume statistic with no kinks, for optimising: that of the dose with a little noise on it."""

import numpy as np

from steadybeam.core.compute import kernel
from steadybeam.core.values.grid import Array

F = np.float32


def levels(dose: Array, weight: Array, share: float, width: float) -> Array:
    """For each row of `dose`, the dose that this share of the weight gets, with each voxel spread over +- `width`."""
    return _levels(np.ascontiguousarray(dose, F), weight.astype(F, copy=False), F(share), F(width))


@kernel
def _levels(dose: Array, weight: Array, share: F, width: F) -> Array:
    found, per_width = np.empty(len(dose)), F(1) / width
    for row in range(len(dose)):
        values, low, high = dose[row], F(-1) - width, F(400)
        level = F(found[row - 1] if row else 100)  # the last scenario's answer is near
        for _ in range(40):  # Newton's method, kept inside a bracket
            above, density = F(0), F(0)
            for voxel in range(len(values)):
                x = min(max((values[voxel] - level) * per_width, F(-1)), F(1))
                above += weight[voxel] * (F(0.5) + x * (F(0.75) - F(0.25) * x * x))
                density += weight[voxel] * F(0.75) * (F(1) - x * x)
            low, high = (level, high) if above > share else (low, level)
            step = width * above * np.log(above / share) / density if density > 0 else high - low
            if abs(step) < 1e-4 * width or high - low < 1e-4 * width:
                break
            level = level + step if low < level + step < high else (low + high) / F(2)
        found[row] = level + (step if density > 0 and abs(step) < width else 0)
    return found


@kernel
def add_gradient(total: Array, dose: Array, weight: Array, found: Array, width: float, factors: Array) -> None:
    """Adds each row's factor times the gradient of its level."""
    near, per_width = np.empty(dose.shape[1], F), F(1 / width)
    for row in np.flatnonzero(factors):
        level, density = F(found[row]), F(0)
        for voxel in range(len(near)):
            near[voxel] = weight[voxel] * max(F(1) - ((dose[row, voxel] - level) * per_width) ** 2, F(0))
            density += near[voxel]
        factor = F(factors[row] / density if density > 0 else 0)
        for voxel in range(len(near)):
            total[row, voxel] += factor * near[voxel]
