"""Stopping-power ratios of matter that is known only by a density."""

import math

import numpy as np

from steadybeam.core.physics.water import AIR_SPR

# Stopping-power ratio against density: air, lung, fat, water, PMMA, cortical bone, aluminium, titanium, steel, gold.
DENSITY_G_CC = (0.0012, 0.26, 0.92, 1.0, 1.19, 1.85, 2.70, 4.51, 7.9, 19.3, 23.0)
SPR = (AIR_SPR, 0.258, 0.95, 1.0, 1.16, 1.69, 2.10, 3.20, 5.50, 10.4, 12.0)
PLASTIC_SPR_PER_G_CC = 0.965  # PMMA and polycarbonate are within 1 % of this
WATER_EXCITATION_EV = 75.0  # ICRU 49
BETHE_BRACKET = 12.161  # ln(2 m c^2 beta^2 gamma^2 / eV) - beta^2, for protons of 100 MeV


def spr_from_density(g_cc: float) -> float:
    return float(np.interp(g_cc, DENSITY_G_CC, SPR))


def spr_from_electrons(relative_density: float, excitation_ev: float) -> float:
    """The ratio by Bethe's formula, from the relative electron density and the mean excitation energy."""
    ratio = (BETHE_BRACKET - math.log(excitation_ev)) / (BETHE_BRACKET - math.log(WATER_EXCITATION_EV))
    return relative_density * ratio
