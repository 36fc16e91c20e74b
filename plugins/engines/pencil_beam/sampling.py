"""A scenario changes where a voxel reads the dose in water, not the dose in water itself."""

from typing import NamedTuple

import numpy as np

from steadybeam.core.compute import kernel, step
from steadybeam.core.values.grid import Array

F = np.float32
U = np.uint32


class SamplePoints(NamedTuple):
    """Where each scenario reads a beam's dose in water, as indices into it."""

    voxels: Array  # which of the operator's voxels the beam can reach
    at: Array  # [x y depth, voxel]
    gain: Array  # [voxel]: the inverse square law
    shifts: Array  # [shift, x y]: the distinct shifts across the beam
    densities: Array  # [density]
    of_scenario: Array  # [scenario, shift | density]
    scale: Array  # [scenario]: the inverse square law for its shift along the beam


@kernel
def _cell(shape: tuple[int, ...], x: F, y: F) -> tuple[int, F, F]:
    """Where the column at the low corner starts, or -1 outside; and the shares of the next columns."""
    if not (0 <= x < shape[0] - 1 and 0 <= y < shape[1] - 1):
        return -1, F(0), F(0)
    return (int(x) * shape[1] + int(y)) * shape[2], x - F(int(x)), y - F(int(y))


@step
def _across(flat: Array, i: U, next_x: U, next_y: U, w: tuple[F, F, F, F]) -> F:
    """The weighted sum of four neighbouring columns at one depth."""
    return F(w[0] * flat[i] + w[1] * flat[i + next_y] + w[2] * flat[i + next_x] + w[3] * flat[i + next_x + next_y])


@kernel
def gather(water: Array, points: SamplePoints) -> Array:
    """`[shift, density, voxel]`."""
    seen = np.zeros((len(points.shifts), len(points.densities), len(points.gain)), F)
    flat, next_x, next_y = water.ravel(), U(water.shape[1] * water.shape[2]), U(water.shape[2])
    for shift, (dx, dy) in enumerate(points.shifts):
        for voxel in range(len(points.gain)):
            column, a, b = _cell(water.shape, points.at[0, voxel] + dx, points.at[1, voxel] + dy)
            low, high = points.gain[voxel] * (F(1) - a), points.gain[voxel] * a
            shares = low * (F(1) - b), low * b, high * (F(1) - b), high * b
            for density in range(len(points.densities) if column >= 0 else 0):
                depth = points.at[2, voxel] * points.densities[density]
                if depth < water.shape[2] - 1:
                    i, c = U(column + int(depth)), depth - F(int(depth))
                    near = _across(flat, i, next_x, next_y, shares)
                    far = _across(flat, U(i + 1), next_x, next_y, shares)
                    seen[shift, density, voxel] = near + c * (far - near)
    return seen


@kernel
def scatter(seen: Array, points: SamplePoints, water: Array) -> None:
    """Adds the transpose of `gather` to `water`."""
    flat, shape = water.ravel(), water.shape
    next_x, next_y = U(shape[1] * shape[2]), U(shape[2])
    for shift, (dx, dy) in enumerate(points.shifts):
        for voxel in range(len(points.gain)):
            column, a, b = _cell(shape, points.at[0, voxel] + dx, points.at[1, voxel] + dy)
            for density in range(len(points.densities) if column >= 0 else 0):
                depth = points.at[2, voxel] * points.densities[density]
                value = seen[shift, density, voxel] * points.gain[voxel]
                if value and depth < shape[2] - 1:
                    far = value * (depth - F(int(depth)))
                    for i, part in ((U(column + int(depth)), value - far), (U(column + int(depth) + 1), far)):
                        flat[i] += part * (F(1) - a) * (F(1) - b)
                        flat[i + next_y] += part * (F(1) - a) * b
                        flat[i + next_x] += part * a * (F(1) - b)
                        flat[i + next_x + next_y] += part * a * b


@kernel
def spread(seen: Array, points: SamplePoints, doses: Array) -> None:
    """Adds what each scenario sees to `[scenario, voxel]`."""
    for scenario, (shift, density) in enumerate(points.of_scenario):
        for voxel in range(len(points.voxels)):
            doses[scenario, points.voxels[voxel]] += points.scale[scenario] * seen[shift, density, voxel]


@kernel
def collect(doses: Array, points: SamplePoints) -> Array:
    """The transpose of `spread`."""
    seen = np.zeros((len(points.shifts), len(points.densities), len(points.gain)), F)
    for scenario, (shift, density) in enumerate(points.of_scenario):
        for voxel in range(len(points.voxels)):
            seen[shift, density, voxel] += points.scale[scenario] * doses[scenario, points.voxels[voxel]]
    return seen
