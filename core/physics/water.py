"""Protons in water: stopping power, range, straggling and scattering. Lengths in mm, energies in MeV."""

import numpy as np
from numpy.typing import ArrayLike

from steadybeam.core.values.grid import Array

PROTON_MEV = 938.272
ELECTRON_MEV = 0.510999
BETHE_MEV_MM = 0.0307075 * 0.55509  # K Z/A at 1 g/cc
EXCITATION_MEV = 77.6e-6  # between ICRU 49's 75 eV and ICRU 90's 78 eV
RADIATION_LENGTH_MM = 360.8
SCATTERING_MEV = 12.4  # Rossi's constant for the Gaussian core; calibrated, see docs/validation.md
STRAGGLING_SCALE = 1.04  # for the spread that detours add to Bohr's; calibrated too
AIR_SPR = 0.00106
MAX_MEV = 330.0
GY_PER_MEV_MM3 = 1.602176634e-7


def _beta_squared(energy_mev: ArrayLike) -> Array:
    return np.asarray(1 - (PROTON_MEV / (PROTON_MEV + np.asarray(energy_mev))) ** 2)


def stopping_power(energy_mev: ArrayLike) -> Array:
    """The energy loss in MeV/mm, by Bethe's formula. The one inside the logarithm keeps it finite at rest."""
    beta2 = _beta_squared(np.maximum(energy_mev, 0.05))
    logarithm = np.log1p(2 * ELECTRON_MEV * beta2 / (1 - beta2) / EXCITATION_MEV)
    return np.asarray(BETHE_MEV_MM / beta2 * (logarithm - beta2))


def scattering_power(energy_mev: ArrayLike) -> Array:
    """The growth of the variance of one projected angle, in rad²/mm."""
    energy = np.maximum(energy_mev, 1.0)
    return np.asarray((SCATTERING_MEV / (_beta_squared(energy) * (energy + PROTON_MEV))) ** 2 / RADIATION_LENGTH_MM)


ENERGIES_MEV = np.linspace(0, MAX_MEV**0.5, 2000) ** 2


def integral(per_mev: Array) -> Array:
    """The integral of a function of energy, from rest up to each of `ENERGIES_MEV`."""
    return np.append(0, np.cumsum((per_mev[1:] + per_mev[:-1]) / 2 * np.diff(ENERGIES_MEV)))


_RANGES_MM = integral(1 / stopping_power(ENERGIES_MEV))
_BOHR_MEV2_MM = BETHE_MEV_MM * ELECTRON_MEV * (1 - _beta_squared(ENERGIES_MEV) / 2) / (1 - _beta_squared(ENERGIES_MEV))
_STRAGGLING_MM = STRAGGLING_SCALE * np.sqrt(integral(_BOHR_MEV2_MM / stopping_power(ENERGIES_MEV) ** 3))


def range_mm(energy_mev: ArrayLike) -> Array:
    """The mean path to rest."""
    return np.asarray(np.interp(np.asarray(energy_mev, float), ENERGIES_MEV, _RANGES_MM))


def energy_mev(range_mm: ArrayLike) -> Array:
    return np.asarray(np.interp(np.asarray(range_mm, float), _RANGES_MM, ENERGIES_MEV))


def straggling_mm(energy_mev: ArrayLike) -> Array:
    """The standard deviation of the path to rest, by Bohr's theory."""
    return np.asarray(np.interp(np.asarray(energy_mev, float), ENERGIES_MEV, _STRAGGLING_MM))


def scattering_moments(range_mm: float, depth_mm: ArrayLike, spr: float = 1.0) -> Array:
    """Fermi and Eyges: `[..., 3]` variance of position, covariance, and variance of angle at a depth in water."""
    depth = np.asarray(depth_mm, float)[..., None]
    shares = (np.arange(64) + 0.5) / 64
    kicks = scattering_power(energy_mev(range_mm - depth * shares)) * depth / 64
    lever_mm = depth * (1 - shares) / spr
    return np.stack([(kicks * lever_mm**power).sum(-1) for power in (2, 1, 0)], -1)
