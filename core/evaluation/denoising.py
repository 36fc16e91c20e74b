"""Takes the known noise out of a scenario's Monte Carlo dose, so that a few per cent of the protons will do.

A fast engine predicts how the scenario differs from the nominal Monte Carlo dose. What the scenario's own protons add
is split into a fine and a coarse band. Each is kept, place by place, as far as it stands above the noise that the
run's two halves show there (Wiener's filter). With more protons, the result tends to the plain Monte Carlo dose.
"""

from collections.abc import Sequence

import numpy as np
from attrs import evolve

from steadybeam.core.physics.filters import bell, filtered
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Array

BAND_VOXELS = 1.5  # the Gaussian that parts the bands
WINDOWS = (7, 15)  # voxels across, over which the fine and the coarse band's power is measured
HIGH = 0.6  # of the highest predicted dose


def _bands(values: Array) -> tuple[Array, Array]:
    coarse = filtered(values, bell(BAND_VOXELS))
    return values - coarse, coarse


def denoised(
    dose: Dose, fast_gy: Array, patterns: Sequence[Array], body: Array, focus: Array | None, strength: float
) -> Dose:
    """The dose, with the noise that is left in it. `fast_gy` and the `patterns` add up to its prediction.

    Only part of a pattern's fine detail is real, such as the nominal dose's noise or the fast engine's sharp edges
    behind bone. How much is fitted to the dose. A `strength` of one gives each voxel its least error, and narrows a
    histogram. One half keeps the power of the dose's detail, and more of its noise.
    """
    assert dose.noise_gy is not None
    predicted = fast_gy + sum(patterns)
    (fine, coarse), high = _bands(dose.gy - predicted), np.flatnonzero(predicted > HIGH * predicted.max())
    details = [_bands(pattern)[0] for pattern in patterns]
    if details and len(high):
        shares = np.linalg.lstsq(np.transpose([each.ravel()[high] for each in details]), fine.ravel()[high])[0]
        fitted = sum(np.float32(share) * detail for share, detail in zip(shares.clip(-1, 1), details, strict=True))
        predicted, fine = predicted + fitted, fine - fitted
    left = np.zeros_like(predicted)
    for band, noise, window in zip((fine, coarse), _bands(dose.noise_gy * body), WINDOWS, strict=True):
        power, of_noise = (filtered(each * each, np.ones(window)) for each in (band, noise))
        kept = np.clip(1 - of_noise / (np.abs(power) + np.float32(1e-12)), 0, 1) ** np.float32(strength)
        predicted += kept * band
        left += np.sqrt(kept) * noise
    counted = high if focus is None else focus
    percent = 100 * np.sqrt(np.square(left.ravel()[counted]).mean()) / max(predicted.ravel()[counted].mean(), 1e-9)
    return evolve(dose, gy=np.maximum(predicted, 0) * body, noise_gy=left, uncertainty_percent=float(percent))
