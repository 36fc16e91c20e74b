"""A water tank in a dose engine: what a round chamber reads along one spot."""

from typing import Any

import numpy as np
from attrs import frozen

from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam, Layer, Plan

DEPTH_STEPS = 300
WALL_MM = 60.0  # of water around the chamber


@frozen(eq=False)
class Tank:
    engine: Any  # a `DoseEngine`
    surface_mm: float  # upstream of the isocentre
    protons: int

    def scan(
        self,
        machine: Machine,
        energy_mev: float,
        radius_mm: float,
        deepest_mm: float,
        seed: int,
        finest_mm: float = 0.25,
    ) -> tuple[Array, Array]:
        """Depths, and the dose integrated over the chamber at each, in Gy mm2 per proton."""
        step_mm = max(deepest_mm / DEPTH_STEPS, finest_mm)
        # A sum over points one sigma apart is exact for a Gaussian, so engines that do not average over voxels do too.
        pitch_mm = np.clip(machine.source(energy_mev).sigma_mm[0].min(), radius_mm / 40, radius_mm / 4)
        grid = self._box(radius_mm, pitch_mm, deepest_mm + step_mm, step_mm)
        water = self._box(radius_mm + WALL_MM, 20, deepest_mm + 20, 2)
        layer = Layer(energy_mev, np.zeros((1, 2)), np.array([1e9]))
        plan = Plan((Beam(0, 0, (0, 0, 0), (layer,), unit="NP"),), machine_name=machine.name)
        spr = Volume(water, np.ones(water.shape, np.float32))
        (dose,) = self.engine.doses(DoseRequest(spr, machine, plan, grid, seed=seed, protons=self.protons))
        inside = np.clip((radius_mm - np.hypot(grid.centres(0)[:, None], grid.centres(2))) / pitch_mm + 0.5, 0, 1)
        return grid.centres(1) + self.surface_mm, np.einsum("xyz,xz->y", dose.gy, inside) * pitch_mm**2 / 1e9

    def _box(self, half_width_mm: float, pitch_mm: float, depth_mm: float, step_mm: float) -> Grid:
        """At gantry 0 the beam runs along +y."""
        side = int(np.ceil(half_width_mm / pitch_mm))
        origin = (-side * pitch_mm, step_mm / 2 - self.surface_mm, -side * pitch_mm)
        return Grid(origin, (pitch_mm, step_mm, pitch_mm), (2 * side + 1, np.ceil(depth_mm / step_mm), 2 * side + 1))
