"""A machine from the base data of an analytical engine, as matRad and pyRadPlan keep it."""

from collections.abc import Iterable

import numpy as np
from attrs import evolve, frozen

from steadybeam.core.physics import water
from steadybeam.core.physics.generic import generic_machine
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Delivery, Machine
from steadybeam.core.values.measurements import distal_mm

PROTONS_PER_WEIGHT = 1e6
FALL_OFF_SIGMAS = 1.3  # a Bragg peak falls from 80 to 20 % in this many sigmas of the range
WIDEST_SPREAD = 0.1  # of the energy. The lowest may have a peak too wide for any Gaussian spectrum, and are left out


@frozen(eq=False)
class Kernel:
    """One energy of the base data."""

    energy_mev: float
    depth_mm: Array  # in water, with the machine's offset
    dose: Array
    distance_mm: Array  # from the source
    sigma_mm: Array  # in air, at the first focus


def machine_from_kernels(
    name: str, sad_mm: float, nozzle_mm: float, fitted_air_mm: float, kernels: Iterable[Kernel]
) -> Machine:
    """A machine with the host's energies, ranges, peak widths and spot sizes. One MU is one of its weights."""
    rows = ((k.energy_mev, *_spectrum_mev(k, fitted_air_mm), *_optics(k, sad_mm - nozzle_mm)) for k in kernels)
    table = np.array(sorted(rows))
    table = table[table[:, 2] <= WIDEST_SPREAD * table[:, 0]]
    nominal_mev, mean_mev, spread_mev = table[:, :3].T
    sigma_mm, divergence_rad, correlation = np.repeat(table[:, 3:].T[..., None, None], 2, axis=-1)
    beam = nominal_mev, mean_mev, spread_mev, np.full(len(table), PROTONS_PER_WEIGHT), np.ones((len(table), 1))
    machine = Machine(name, nozzle_mm, (sad_mm, sad_mm), *beam, sigma_mm, divergence_rad, correlation)
    shifters = generic_machine().range_shifters  # the hosts take any thickness, spot by spot
    return evolve(machine, range_shifters=shifters, delivery=Delivery(energies_mev=tuple(nominal_mev.tolist())))


def _spectrum_mev(kernel: Kernel, fitted_air_mm: float) -> tuple[float, float]:
    """The mean energy and the spread that give the peak its distal 80 % and 20 %."""
    r80_mm, r20_mm = (distal_mm(kernel.depth_mm, kernel.dose, share) for share in (0.8, 0.2))
    mean_mev = water.energy_mev(r80_mm + water.AIR_SPR * fitted_air_mm)
    spread_mm2 = ((r20_mm - r80_mm) / FALL_OFF_SIGMAS) ** 2 - water.straggling_mm(mean_mev) ** 2
    return float(mean_mev), float(np.sqrt(max(spread_mm2, 0)) * water.stopping_power(mean_mev))


def _optics(kernel: Kernel, nozzle_distance_mm: float) -> tuple[float, float, float]:
    """Sigma, divergence and correlation at the nozzle. In a drift, the variance is a parabola in the distance."""
    beyond_mm, variance = kernel.distance_mm.astype(float) - nozzle_distance_mm, kernel.sigma_mm.astype(float) ** 2
    angle2, slope, start = np.polyfit(beyond_mm, variance, 2) if len(beyond_mm) > 2 else (0, 0, 0)
    if start > 0 and slope**2 < 4 * start * angle2:
        return start**0.5, angle2**0.5, slope / 2 / (start * angle2) ** 0.5
    # No drift gives this table, so take the straight cone through its two ends.
    growth = max((variance[-1] ** 0.5 - variance[0] ** 0.5) / max(beyond_mm[-1] - beyond_mm[0], 1), 1e-6)
    return max(variance[0] ** 0.5 - growth * beyond_mm[0], 0.1), growth, 1.0
