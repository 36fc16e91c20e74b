"""How near predictions come to an example's true doses. Everything is in per cent of the prescription."""

import numpy as np

from steadybeam.core.evaluation.dvh import dvh, statistic
from steadybeam.core.values.anatomy import Anatomy
from steadybeam.core.values.goals import Metric
from steadybeam.core.values.grid import Array
from steadybeam.core.values.scene import TARGET, Structure

NEAR_MM = 20.0
MEDIAN, D98 = Metric("D", 50, "%"), Metric("D", 98, "%")


def region(anatomy: Anatomy, role: str) -> Structure:
    voxels = np.flatnonzero(anatomy.masks[role])
    return Structure(role, voxels, anatomy.masks[role].ravel()[voxels], anatomy.grid.voxel_cc)


def target_level(anatomy: Anatomy, dose: Array, metric: Metric = MEDIAN) -> float:
    """A statistic of a dose in the CTV, in the dose's own unit."""
    return statistic(dvh(dose.astype(np.float32), region(anatomy, TARGET)), metric, np.nan)


def worst_d98(anatomy: Anatomy, doses: Array) -> float:
    return min(target_level(anatomy, dose, D98) for dose in doses)


def mean_error(
    anatomy: Anatomy, predicted: Array, true: Array, *, target: bool = True, within_mm: float = NEAR_MM
) -> float:
    """The mean absolute error near the CTV, with or without the CTV itself, of one dose or of several."""
    where = (anatomy.distance_mm <= within_mm) & (target | (anatomy.target < 0.5))
    return float(np.abs(predicted[..., where].astype(np.float32) - true[..., where]).mean())
