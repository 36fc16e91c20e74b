"""Nuclear reactions in water: how often they take a proton out of the beam, and what comes out."""

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from steadybeam.core.physics import water
from steadybeam.core.values.grid import Array

LOCAL_BELOW_MEV = 10.0  # a slower proton stops within about a millimetre
# Calibrated factors on ICRU 63's values; see docs/validation.md. They scale the elastic scattering on oxygen, the
# energy of evaporated protons and heavy fragments, and how strongly all secondaries lean forward.
ELASTIC, EVAPORATED, FRAGMENTS, FORWARD = 0.8, 0.8, 0.35, 1.8
BINDING_MEV = 8.0
DIFFRACTION_MEV = 110.0  # the momentum that elastic scattering on oxygen transfers, from the size of the nucleus
# For the same loss of range, ICRU 63's cross sections give plastic and cortical bone so many times water's reactions.
PLASTIC, BONE = 1.065, 1.11
# A secondary's own reactions are not followed. Charged products take this share of its energy, which is left there.
FURTHER_PER_MM, FURTHER_CHARGED = 0.00118, 0.72
DEUTERON_AS_PROTON = 0.74  # a proton with this share of a deuteron's energy has its range
HIGHEST_KEV_UM = 22.0  # Bethe's formula fails at a track's very end, so the LET levels off; see docs/validation.md
_LET_TO_REST = water.integral(np.minimum(water.stopping_power(water.ENERGIES_MEV), HIGHEST_KEV_UM))


def _channels(energy_mev: ArrayLike) -> Array:
    """Reactions per mm: elastic on hydrogen, elastic on oxygen, inelastic on oxygen.

    The three fits, per cm of water, are those of Fippel and Soukup (2004), doi:10.1118/1.1769631.
    """
    energy = np.clip(energy_mev, LOCAL_BELOW_MEV, 250)
    hydrogen = 0.315 * energy**-1.126 + 3.78e-6 * energy
    oxygen = 1.88 / np.maximum(energy, 50) + 4e-5 * np.maximum(energy, 50) - 0.01475
    inelastic = 0.001 * (1.64 * (energy - 7.9) * np.exp(7.85 / energy - 0.064 * energy) + 9.86)
    # Near the end of the range, elastic scattering hardly moves the dose, and the inelastic channel closes.
    slow = np.clip((np.asarray(energy_mev) - 20) / 40, 0, 1)
    per_cm = [hydrogen * slow, ELASTIC * oxygen * slow, inelastic * np.clip(np.asarray(energy_mev) / 14, 0, 1)]
    return np.asarray(np.stack(per_cm) / 10)


def loss_per_mm(energy_mev: ArrayLike) -> Array:
    return np.asarray(_channels(energy_mev).sum(0))


_MEAN_FREE_PATHS = water.integral(loss_per_mm(water.ENERGIES_MEV) / water.stopping_power(water.ENERGIES_MEV))


def survival(range_mm: float, depth_mm: ArrayLike) -> Array:
    """The share of protons that reach a depth with no reaction."""
    left_mm = range_mm, range_mm - np.asarray(depth_mm)
    start, end = (np.interp(water.energy_mev(left), water.ENERGIES_MEV, _MEAN_FREE_PATHS) for left in left_mm)
    return np.asarray(np.exp(end - start))


@frozen(eq=False)
class Products:
    """For each of some energies, what a millimetre of one primary's path gives off."""

    protons_per_mm: Array
    local_mev_per_mm: Array  # heavy fragments and slow protons
    slow_let_per_mm: Array  # the slow protons' part of that, times their dose-averaged LET in keV/um
    energy_mev: Array  # [energy, sample]: equally likely secondary protons; zero for those counted as local
    cosine: Array  # of their angle to the primary


def past_shifter(range_mm: float, wet_mm: float) -> float:
    """The share of protons that leave a range shifter, with this range, and have had no reaction in it."""
    return float(survival(range_mm + wet_mm, wet_mm) ** PLASTIC)


def products(energy_mev: Array, samples: int) -> Products:
    """An inelastic reaction's are our fits to the tables of ICRU Report 63 for oxygen, from 40 to 250 MeV.

    There, knocked-out protons have a flat spectrum and fly forward. Evaporated ones carry 9 % of the energy, and
    deuterons up to 10 %, each with an exponential spectrum. Alpha particles and recoils stay where they arise.
    """
    energy = np.maximum(energy_mev, BINDING_MEV + 0.1)[:, None]
    available, (hydrogen, oxygen, inelastic) = energy - BINDING_MEV, _channels(energy)
    evaporated_mev, deuteron_mev = 4.5 + energy / 22, DEUTERON_AS_PROTON * (4 + 0.2 * energy)  # their means
    knocked_out, deuteron_share = ((0.725 + energy / 1050) * available / energy, 0.1 * np.minimum(energy / 80, 1))
    numbers = knocked_out, EVAPORATED * 0.09 * energy / evaporated_mev, deuteron_share * energy / deuteron_mev
    yields = np.stack([2 * hydrogen, oxygen, *(inelastic * number for number in numbers)])
    total, edges = yields.sum(0), yields.cumsum(0)

    # A golden-ratio lattice: one coordinate picks the channel and then the energy, and the other the angle.
    pick, angle = total * (np.arange(samples) + 0.5) / samples, (np.arange(samples) * 0.6180339887 + 0.3) % 1
    channel = (pick > edges[:-1]).sum(0)
    share = np.choose(channel, (edges - pick) / np.maximum(yields, 1e-30)).clip(1e-6, 1)
    tails = (np.minimum(-mean_mev * np.log(share), available) for mean_mev in (evaporated_mev, deuteron_mev))
    out_mev = np.choose(channel, [share * energy, energy + 0 * share, share * available, *tails])
    hard, rest_mev = out_mev / energy, 2 * water.PROTON_MEV
    forward = (0.45 + 5 * hard + 6 * hard**2) * np.minimum(energy / 150, 1) ** 0.6
    width = 1 / (FORWARD * forward)  # of exp(cosine / width)
    cosine = np.choose(
        channel.clip(0, 2),
        [
            np.sqrt(share * (energy + rest_mev) / (share * energy + rest_mev)),
            np.cos(np.sqrt(-np.log(share) / (energy * (energy + rest_mev))) * DIFFRACTION_MEV),
            1 + width * np.log1p(angle * np.expm1(-2 / width)),
        ],
    )
    slow_mev = out_mev * (out_mev < LOCAL_BELOW_MEV)
    fragments = FRAGMENTS * inelastic * energy * (0.055 + 4.5 / (energy + 10))
    slow_let = np.interp(slow_mev, water.ENERGIES_MEV, _LET_TO_REST) * (channel < 4)
    local, let = fragments + total * slow_mev.mean(1, keepdims=True), total * slow_let.mean(1, keepdims=True)
    return Products(total[:, 0], local[:, 0], let[:, 0], out_mev - slow_mev, cosine)
