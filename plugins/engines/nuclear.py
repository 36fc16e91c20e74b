"""Nuclear reactions in water: how often they take a proton out of the beam, and what comes out."""

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from steadybeam.core.physics import water
from steadybeam.core.values.grid import Array

LOCAL_BELOW_MEV = 10.0  # a slower proton stops within about a millimetre
BINDING_MEV = 8.0
DIFFRACTION_MEV = 104.0  # the momentum that elastic scattering on oxygen transfers, from the size of the nucleus
# These six are calibrated; see docs/validation.md.
ELASTIC_SCALE = 1.18
PROTON_SHARE = 0.54  # of the energy in an inelastic reaction; neutrons and photons take theirs away
FRAGMENT_SHARE = 0.18  # at low energy
FRAGMENT_HALVING_MEV = 300.0
SOFTNESS = 1.9  # of the secondary protons' spectrum
SPREAD = 0.38  # of their angles


def _channels(energy_mev: ArrayLike) -> Array:
    """Reactions per mm: elastic on hydrogen, elastic on oxygen, inelastic on oxygen.

    The three fits, per cm of water, are those of Fippel and Soukup (2004), doi:10.1118/1.1769631.
    """
    energy = np.clip(energy_mev, LOCAL_BELOW_MEV, 250)
    hydrogen = 0.315 * energy**-1.126 + 3.78e-6 * energy
    oxygen = ELASTIC_SCALE * (1.88 / np.maximum(energy, 50) + 4e-5 * np.maximum(energy, 50) - 0.01475)
    inelastic = 0.001 * (1.64 * (energy - 7.9) * np.exp(7.85 / energy - 0.064 * energy) + 9.86)
    # Near the end of the range, elastic scattering hardly moves the dose, and the inelastic channel closes.
    slow = np.clip((np.asarray(energy_mev) - 20) / 40, 0, 1)
    per_cm = [hydrogen * slow, oxygen * slow, inelastic * np.clip(np.asarray(energy_mev) / 14, 0, 1)]
    return np.asarray(np.stack(per_cm) / 10)


def loss_per_mm(energy_mev: ArrayLike) -> Array:
    return np.asarray(_channels(energy_mev).sum(0))


def survival(range_mm: float, depth_mm: ArrayLike) -> Array:
    """The share of protons that reach a depth with no reaction."""
    mean_free_paths = water.integral(loss_per_mm(water.ENERGIES_MEV) / water.stopping_power(water.ENERGIES_MEV))
    start, end = (
        np.interp(water.energy_mev(left), water.ENERGIES_MEV, mean_free_paths)
        for left in (range_mm, range_mm - np.asarray(depth_mm))
    )
    return np.asarray(np.exp(end - start))


@frozen(eq=False)
class Products:
    """For each of some energies, what a millimetre of one primary's path gives off."""

    protons_per_mm: Array
    local_mev_per_mm: Array  # heavy fragments and slow protons
    energy_mev: Array  # [energy, sample]: equally likely secondary protons; zero for those counted as local
    cosine: Array  # of their angle to the primary


def products(energy_mev: Array, samples: int) -> Products:
    energy = np.maximum(energy_mev, BINDING_MEV + 0.1)[:, None]
    available = energy - BINDING_MEV
    hydrogen, oxygen, inelastic = _channels(energy)
    yields = np.stack([2 * hydrogen, oxygen, inelastic * PROTON_SHARE * (1 + SOFTNESS)])
    total = yields.sum(0)

    # A golden-ratio lattice: one coordinate picks the channel and then the energy, and the other the angle.
    pick, angle = total * (np.arange(samples) + 0.5) / samples, (np.arange(samples) * 0.6180339887 + 0.3) % 1
    edges = yields.cumsum(0)
    channel = (pick > edges[:2]).sum(0)
    share = np.choose(channel, (edges - pick) / np.maximum(yields, 1e-30)).clip(0, 1)
    momentum2, hard = energy * (energy + 2 * water.PROTON_MEV), share**SOFTNESS
    width = SPREAD * (1.02 - hard)
    out_mev = np.choose(channel, [share * energy, energy + 0 * share, hard * available])
    cosine = np.choose(
        channel,
        [
            np.sqrt(share * (energy + 2 * water.PROTON_MEV) / (share * energy + 2 * water.PROTON_MEV)),
            np.cos(np.sqrt(-np.log(share.clip(1e-6)) / momentum2) * DIFFRACTION_MEV),
            1 + width * np.log1p(angle * np.expm1(-2 / width)),
        ],
    )
    fragments_mev = FRAGMENT_SHARE * available / (1 + available / FRAGMENT_HALVING_MEV)
    slow = out_mev < LOCAL_BELOW_MEV
    local = inelastic * fragments_mev + total * (out_mev * slow).mean(1, keepdims=True)
    return Products(total[:, 0], local[:, 0], out_mev * ~slow, cosine)
