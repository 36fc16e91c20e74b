"""What any real CT calibration satisfies."""

import numpy as np

from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.grid import Array

MAX_SPR = 15  # above gold and platinum
TISSUE_HU = 2000  # above it, clinics give spare CT numbers to materials in any order


def check_calibration(calibration: Calibration) -> None:
    hu, spr = np.asarray(calibration.hu), np.asarray(calibration.spr)
    require(hu.ndim == 1 and hu.shape == spr.shape and len(hu) > 1, "it needs at least two pairs of hu and spr.")
    require((np.abs(hu) <= 1e6).all(), "a CT number is beyond any scanner's. Correct it.")
    for i in np.flatnonzero(np.diff(hu) <= 0):
        raise SteadybeamError(f"{hu[i + 1]:g} HU follows {hu[i]:g} HU. Give each CT number one ratio, in rising order.")
    for i in np.flatnonzero(~((spr >= 0) & (spr <= MAX_SPR))):
        raise SteadybeamError(f"the ratio at {hu[i]:g} HU is {spr[i]:g}. Give ratios to water, from 0 to {MAX_SPR}.")
    # Real tables dip by a few per cent where the material changes; a misplaced decimal point dips by far more.
    for i in np.flatnonzero((spr[1:] < 0.75 * spr[:-1] - 0.01) & (hu[1:] <= TISSUE_HU)):
        raise SteadybeamError(
            f"the ratio falls from {spr[i]:g} at {hu[i]:g} HU to {spr[i + 1]:g} at {hu[i + 1]:g} HU. Correct that row."
        )
    water = np.interp(0, hu, spr)
    require(
        hu[0] <= 0 <= hu[-1] and 0.8 <= water <= 1.25,
        f"it covers {hu[0]:g} to {hu[-1]:g} HU, and does not give water (0 HU) a ratio near 1. "
        "Check the columns, and that air is -1000 HU rather than 0.",
    )
    low, high = _tissue_ratios(hu)
    for i in np.flatnonzero(((spr < low) | (spr > high)) & (hu <= TISSUE_HU)):
        raise SteadybeamError(
            f"the ratio at {hu[i]:g} HU is {spr[i]:g}, and matter with that CT number has {low[i]:.2f} to "
            f"{high[i]:.2f}. Look for a slipped decimal point in that row."
        )


def _tissue_ratios(hu: Array) -> tuple[Array, Array]:
    """The least and the most that air, tissue or plastic can have, with room for any scanner.

    Up to water the ratio follows the X-ray attenuation. In bone it lags behind, since calcium absorbs X-rays strongly.
    """
    attenuation = np.maximum(1 + hu / 1000, 0)
    return np.maximum(0.6 * np.minimum(attenuation, 1) - 0.04, 0), 1.3 * attenuation + 0.05
