"""The outline of the body: found in the CT where none is drawn, and always without holes."""

from collections.abc import Sequence

import numpy as np
import scipy

from steadybeam.core.errors import require
from steadybeam.core.patient.regions import union
from steadybeam.core.values.case import Roi
from steadybeam.core.values.grid import Array, Volume, span

BODY_ABOVE_HU = -400
SKIN_ABOVE_HU = -750  # a voxel that the skin partly fills still slows a proton
LUNG_ABOVE_HU = -950
OPENING_MM = 30.0  # the widest gap that is closed: nostrils, an open mouth, a tracheostomy


def body_of(ct: Volume, drawn: Sequence[Roi]) -> tuple[Roi, list[str]]:
    """The External to calculate in, and notes if it holds tissue that the drawn one does not."""
    if not drawn:
        return _derived(ct), ["The case has no External ROI, so one was derived from the CT."]
    external = union(ct.grid, drawn)
    assert external.coverage
    grid, shares = external.coverage.grid, external.coverage.values
    holes = _holes(shares >= 0.5)
    if not holes.any():
        return external, []
    shares = np.maximum(shares, scipy.ndimage.maximum_filter(holes, (3, 3, 1)))
    filled = Roi(external.name, Volume(grid, shares), "EXTERNAL")
    tissue_cc = (ct.within(grid, -1000).values[holes] > LUNG_ABOVE_HU).sum() * grid.voxel_cc
    note = f"The External has holes with {tissue_cc:.0f} cc of tissue in them. They count as body."
    return filled, [note] if tissue_cc >= 1 else []


def _derived(ct: Volume) -> Roi:
    """The largest connected body of tissue, with its airways and all else that it encloses."""
    core = scipy.ndimage.minimum_filter(ct.values > BODY_ABOVE_HU, (3, 3, 1), mode="nearest")  # parts it from the couch
    labels, count = scipy.ndimage.label(core)
    require(count, "The CT holds nothing denser than lung, so no body can be found. Check the series.")
    largest = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    body = Volume(ct.grid, scipy.ndimage.maximum_filter(largest, (5, 5, 1)) & (ct.values > SKIN_ABOVE_HU)).trimmed()
    assert body
    half = np.rint(OPENING_MM / 2 / np.array(ct.grid.spacing_mm)).astype(int)
    wider = scipy.ndimage.maximum_filter(np.pad(body.values, half[:, None]), 2 * half + 1)
    closed = scipy.ndimage.minimum_filter(wider, 2 * half + 1)[span(half, half + body.grid.shape)]
    return Roi("External", Volume(body.grid, (closed | _holes(closed)).astype(np.float32)), "EXTERNAL")


def _holes(inside: Array) -> Array:
    """What is enclosed within its axial slice."""
    holes = np.zeros(inside.shape[::-1], bool)
    for found, plane in zip(holes, np.ascontiguousarray(inside.T), strict=True):
        air, count = scipy.ndimage.label(np.pad(~plane, 1, constant_values=True))
        if count > 1:
            found[:] = air[1:-1, 1:-1] > 1
    return holes.T
