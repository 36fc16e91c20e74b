"""A beam's dose in water over (x, y, depth), as a linear function of its spot weights."""

from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, Self

import numpy as np
import scipy
from attrs import evolve, frozen

from steadybeam.core.compute import parallel_map
from steadybeam.core.physics.pencil import Pencil
from steadybeam.core.physics.water import GY_PER_MEV_MM3
from steadybeam.core.values.grid import Array, Grid
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam
from steadybeam.plugins.engines.pencil_beam.kernel import gaussians

F = np.float32
SPOT_PITCH_MM = 0.5
HALO_REACH_MM = 40.0
BAND, STRIP = 48, 24  # depths in a matrix product, and the most x in a piece of work


@frozen(eq=False)
class WaterDose:
    grid: Grid
    splat: Any  # sparse, from spot weights to protons on `[layer, x, y]`, where x and y are the lines that spots lie on
    blur_x: Array  # [layer, gaussian, x of the grid, x]
    blur_y: Array  # [layer, gaussian, y, y of the grid]
    depth_dose: Array  # [layer and gaussian, depth]
    bands: list[tuple[slice, Array]]  # for some depths, its rows up to the last that reaches them

    @classmethod
    def of(
        cls, beam: Beam, machine: Machine, w_mm: Array, depth_mm: Array, box_mm: Array, voxel_mm: float, let: bool
    ) -> Self:
        """The map for a beam's spots. `box_mm` holds the low and high (x, y) at which dose is wanted.

        `depth_mm` is a typical ray's at each of `w_mm`. The dose is the mean over a voxel's length along the beam.
        """
        pencils = [Pencil.of(machine, layer.energy_mev, layer.shifter, w_mm[0]) for layer in beam.layers]
        surface_w_mm = float(w_mm[(depth_mm > 1).argmax()])
        ends_mm = np.clip([pencil.range_mm for pencil in pencils], 2, max(0.9 * depth_mm[-1], 2))
        ratios = (ends_mm / np.maximum(np.interp(ends_mm, depth_mm, w_mm) - surface_w_mm, 1)).clip(0.4, 1.2)
        xy_mm = beam.xy_mm
        grid = _grid(pencils, xy_mm, surface_w_mm, box_mm, voxel_mm)
        extra_mm2 = voxel_mm**2 / 12 - grid.spacing_mm[2] ** 2 / 6  # linear interpolation adds the rest
        pencils = [evolve(p, range_sigma_mm=max(p.range_sigma_mm**2 + extra_mm2, 0.1) ** 0.5) for p in pencils]
        sad_mm, depths_mm = np.array(machine.sad_mm), grid.centres(2)
        kernels = [gaussians(p, depths_mm, surface_w_mm, r, sad_mm, let) for p, r in zip(pencils, ratios, strict=True)]
        count = max(len(sigmas) for sigmas, _ in kernels)
        sigma_mm, curves = np.ones((len(pencils), count, 2)), np.zeros((len(pencils), count, grid.shape[2]))
        for layer, (sigmas, mev_per_mm) in enumerate(kernels):
            sigma_mm[layer, : len(sigmas)], curves[layer, : len(sigmas)] = sigmas, mev_per_mm

        (x_mm, x_lines, x_shares), (y_mm, y_lines, y_shares) = _lines(xy_mm[:, 0]), _lines(xy_mm[:, 1])
        layer_of = np.repeat(np.arange(len(pencils)), [len(layer.meterset) for layer in beam.layers])
        protons = np.array([machine.protons_per_unit(layer.energy_mev, beam.unit) for layer in beam.layers])[layer_of]
        rows = (layer_of * len(x_mm) + x_lines[:, None]) * len(y_mm) + y_lines
        splat = scipy.sparse.csr_array(
            ((x_shares[:, None] * y_shares * protons).ravel(), (rows.ravel(), np.tile(np.arange(len(xy_mm)), 4))),
            (len(pencils) * len(x_mm) * len(y_mm), len(xy_mm)),
        )
        blur_x, blur_y = (_blur(grid, axis, lines, sigma_mm[..., axis]) for axis, lines in enumerate((x_mm, y_mm)))
        depth_dose = np.where(curves > 1e-8, curves * GY_PER_MEV_MM3, 0).reshape(-1, grid.shape[2]).astype(F)
        cuts = [slice(start, start + BAND) for start in range(0, grid.shape[2], BAND)]
        bands = [(cut, depth_dose[: np.flatnonzero(depth_dose[:, cut].any(1)).max(initial=0) + 1, cut]) for cut in cuts]
        return cls(grid, splat, blur_x, blur_y.swapaxes(2, 3).copy(), depth_dose, bands)

    @cached_property
    def _strips(self) -> list[tuple[slice, Array]]:
        """Some x of the grid, and their `blur_x` as `[layer, gaussian and x of the grid, x]`."""
        edges = np.linspace(0, self.grid.shape[0], self.grid.shape[0] // STRIP + 2).astype(int)
        layers, _, _, lines = self.blur_x.shape
        return [(x, self.blur_x[:, :, x].reshape(layers, -1, lines)) for x in starmap(slice, pairwise(edges))]

    def forward(self, weights: Array) -> Array:
        spots = (self.splat @ weights).astype(F).reshape(len(self.blur_x), self.blur_x.shape[3], -1)
        gy = np.empty(self.grid.shape, F)

        def fill(strip: tuple[slice, Array]) -> None:
            own = gy[strip[0]].reshape(-1, gy.shape[2])
            maps = (strip[1] @ spots).reshape(*self.blur_y.shape[:2], -1, spots.shape[2]) @ self.blur_y
            for depths, curves in self.bands:
                np.matmul(maps.reshape(-1, len(own))[: len(curves)].T, curves, out=own[:, depths])

        list(parallel_map(fill, self._strips))
        return gy

    def adjoint(self, gy: Array) -> Array:
        layers, count, lines, width = self.blur_y.shape

        def pulled(strip: tuple[slice, Array]) -> Array:
            own = gy[strip[0]].reshape(-1, gy.shape[2])
            maps = np.zeros((layers * count, len(own)), F)
            for depths, curves in self.bands:
                maps[: len(curves)] += curves @ own[:, depths].T
            narrow = maps.reshape(layers, count, -1, width) @ self.blur_y.swapaxes(2, 3)
            return np.asarray(strip[1].swapaxes(1, 2) @ narrow.reshape(layers, -1, lines))

        return np.asarray(np.ravel(sum(parallel_map(pulled, self._strips))) @ self.splat)


def _grid(pencils: list[Pencil], xy_mm: Array, surface_w_mm: float, box_mm: Array, voxel_mm: float) -> Grid:
    narrowest_mm = min(pencil.variance_mm2(0, surface_w_mm).min() for pencil in pencils) ** 0.5
    pitch_mm = float(np.clip(narrowest_mm / 1.15, 1, 3.5))
    step_mm = float(np.clip(np.median([pencil.range_sigma_mm for pencil in pencils]) / 2 + voxel_mm / 5, 0.4, 2))
    low = (np.maximum(xy_mm.min(0) - HALO_REACH_MM, box_mm[0]) // pitch_mm - 1) * pitch_mm
    high = np.minimum(xy_mm.max(0) + HALO_REACH_MM, box_mm[1]) + pitch_mm
    deepest_mm = max(max(pencil.range_mm, 0) + 4 * pencil.range_sigma_mm for pencil in pencils)
    shape = (*np.maximum((high - low) // pitch_mm + 2, 2), int(deepest_mm // step_mm) + 2)
    return Grid((*low, 0), (pitch_mm, pitch_mm, step_mm), shape)


def _lines(position_mm: Array) -> tuple[Array, Array, Array]:
    """Each spot lies between two lines: their positions, and `[2, spot]` its lines and its shares of them."""
    exact, line = np.unique(position_mm, return_inverse=True)
    if len(exact) <= np.ptp(exact) / SPOT_PITCH_MM + 1:
        return exact, np.array([line, line]), np.full((2, len(line)), 0.5)
    below, share = np.divmod(position_mm / SPOT_PITCH_MM, 1)
    used, lines = np.unique([below, below + 1], return_inverse=True)
    return used * SPOT_PITCH_MM, lines.reshape(2, -1), np.array([1 - share, share])


def _blur(grid: Grid, axis: int, lines_mm: Array, sigma_mm: Array) -> Array:
    """`[layer, gaussian, grid, line]`, narrowed by as much as linear interpolation will widen it."""
    variance = np.maximum(sigma_mm**2 - grid.spacing_mm[axis] ** 2 / 6, grid.spacing_mm[axis] ** 2 / 3)[..., None, None]
    exponent = ((grid.centres(axis)[:, None] - lines_mm) ** 2 / (2 * variance)).astype(F)
    return np.where(exponent < 12, np.exp(-exponent.clip(0, 12)) / np.sqrt(2 * np.pi * variance), 0).astype(F)
