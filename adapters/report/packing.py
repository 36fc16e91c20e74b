"""Arrays made small enough for a page. `volumes.js` unpacks them."""

import zlib
from base64 import b64encode
from collections.abc import Callable
from typing import Any

import numpy as np

from steadybeam.core.compute import parallel_map
from steadybeam.core.values.grid import Array, Grid, Volume


def deflate(values: Array) -> str:
    """Unsigned integers, as the steps from each to the next; these wrap around."""
    flat = values.ravel()
    steps = np.diff(flat, prepend=flat.dtype.type(0)).astype(flat.dtype.newbyteorder("<"), copy=False)
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # noise has no repeats worth a search
    return b64encode(packer.compress(steps.tobytes()) + packer.flush()).decode()


def pack(volume: Callable[[int], Volume], count: int, room: float, step: float = 0) -> dict[str, Any]:
    """Volumes that share a grid, in about `room` characters at most. They stay on it if they fit, or are averaged.

    A value becomes one of 256 levels, `step` apart; by default these reach each volume's own maximum.
    """
    grid = volume(0).grid

    def one(number: int) -> dict[str, Any]:
        whole = volume(number)
        values = whole.values if whole.grid == grid else whole.on(grid).values
        level = step or float(f"{max(float(values.max()), 1e-6) / 255:.6g}")
        return {"step": level, "data": deflate(_levels(values, level))}

    while True:
        packed, used = [], 0
        for number, each in enumerate(parallel_map(one, range(count))):
            packed.append(each)
            used += len(each["data"]) + 40
            excess = used * count / (number + 1) / max(room, 1)
            if excess > 1 and grid.size > 1:
                break
        else:
            return {"origin": grid.origin_mm, "spacing": grid.spacing_mm, "shape": grid.shape, "volumes": packed}
        grid = _coarser(grid, grid.size / (1.25 * excess))


def pack_one(volume: Volume, room: float, step: float = 0) -> dict[str, Any]:
    return pack(lambda _: volume, 1, room, step)


def _levels(values: Array, step: float) -> Array:
    scaled = values * np.float32(1 / step)
    scaled += 0.5
    return np.asarray(scaled.clip(0, 255, out=scaled).astype(np.uint8))


def _coarser(grid: Grid, voxels: float) -> Grid:
    """Over exactly the same box. The finest axis gives way first."""
    low, high = grid.bounds_mm
    shape = np.array(grid.shape)
    while shape.prod() > max(voxels, 1):
        shape[np.argmin(np.where(shape > 1, (high - low) / shape, np.inf))] -= 1
    spacing = (high - low) / shape
    return Grid(low + spacing / 2, spacing, shape)
