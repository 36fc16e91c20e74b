"""Tiny simulated examples for each kind of predictor, made when they are asked for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from steadybeam.core.values.anatomy import VOXEL_MM, Anatomy, NominalDose
from steadybeam.core.values.grid import Array, Grid
from steadybeam.core.values.output_factors import Fields, OutputFactors
from steadybeam.core.values.scenarios import NOMINAL, Scenario
from steadybeam.core.values.scene import BODY, TARGET

BOX = Grid((-38.75, -33.75, -28.75), (VOXEL_MM,) * 3, (32, 28, 24))
POINTS_MM = BOX.points(np.arange(BOX.size)).reshape(*BOX.shape, 3)
SCENARIOS = Scenario((0, 5, 0)), Scenario((0, 0, -5), 3), Scenario(density_percent=-3)


def fields(seed: int) -> tuple[Fields, OutputFactors]:
    """Output factors that rise smoothly with (R - M) / M, as a real machine's do, with 0.3 % of noise."""
    random = np.random.default_rng(seed)
    given = Fields(*random.uniform([14, 4, 8], [26, 10, 14], (40, 3)).round(1).T)
    smooth = 1.45 / (1 + 0.35 * (given.r + 1e-3) ** -0.6) * (given.size_cm / 10) ** 0.02
    return given, OutputFactors(smooth * random.normal(1, 0.003, len(given)))


def _dose(radius_mm: float, scenario: Scenario) -> Array:
    """Two opposed beams along x, in per cent."""
    points_mm = POINTS_MM + scenario.shift_mm
    target, path = (
        1 / (1 + np.exp((np.linalg.norm(part, axis=-1) - radius_mm - 6) / 2))
        for part in (points_mm, points_mm[..., 1:])
    )
    return np.asarray(65 * target + 35 * path, np.float32)


def anatomy(seed: int) -> tuple[Anatomy, Array]:
    """A round target in water, with an organ in front of it and one behind."""
    radius_mm, (x, y, _) = 8.0 + seed, np.moveaxis(POINTS_MM, -1, 0)
    distance_mm, ones = np.linalg.norm(POINTS_MM, axis=-1) - radius_mm, np.ones(BOX.shape, np.float32)
    organs = {"in_front": y < -radius_mm - 3, "behind": y > radius_mm + 3}
    masks = {role: np.multiply(ones, mask) for role, mask in {TARGET: distance_mm < 0, BODY: ones, **organs}.items()}
    depth_mm, directions = np.array([180 - x, 180 + x], np.float32), np.array([[-1.0, 0, 0], [1, 0, 0]])
    given = Anatomy(BOX, ones, masks, distance_mm.astype(np.float32), depth_mm, directions, simulated=True)
    return given, _dose(radius_mm, NOMINAL)


def nominal_dose(seed: int) -> tuple[NominalDose, Array]:
    return NominalDose(*anatomy(seed), SCENARIOS), np.array([_dose(8.0 + seed, scenario) for scenario in SCENARIOS])


MAKERS: dict[type, Callable[[int], tuple[Any, Any]]] = {Fields: fields, Anatomy: anatomy, NominalDose: nominal_dose}
