"""ROIs on the dose grid: their parts in the body, and the rings around the target."""

import numpy as np

from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.patient.regions import window
from steadybeam.core.values.case import Roi
from steadybeam.core.values.grid import Grid, Volume
from steadybeam.core.values.scene import Structure

RINGS = {"ring_0_10": (0, 10), "ring_10_20": (10, 20)}  # mm from the CTV, inside the body


def structure_of(roi: Roi, body: Volume) -> Structure | None:
    """An ROI on the grid of `body`. There is no dose outside the body, so that part is left out."""
    if not roi.coverage:
        return None
    box = body.grid.covering(roi.coverage.grid.bounds_mm)
    drawn = roi.coverage.within(box).values
    coverage = np.minimum(drawn, body.within(box).values)
    found = np.flatnonzero(coverage > 1e-3 * drawn.max())
    if not len(found):
        return None
    cuts = window(body.grid, box)
    index = tuple(along + cut.start for along, cut in zip(np.unravel_index(found, box.shape), cuts, strict=True))
    outside_percent = float(100 * (1 - coverage.sum(dtype=float) / drawn.sum(dtype=float)))
    voxels = np.ravel_multi_index(index, body.grid.shape).astype(np.int32)
    return Structure(roi.name, voxels, coverage.ravel()[found], box.voxel_cc, outside_percent)


def check_target(target: Roi, structure: Structure | None, ct: Grid) -> None:
    """Refuses a target that lies mostly outside the body, or that reaches the CT's end and may go on beyond it."""
    shape = target.shape and target.shape.trimmed(0.1 * float(target.shape.values.max()))
    margin_mm = (ct.bounds_mm - shape.grid.bounds_mm) * [[-1], [1]] if shape else np.inf
    for end, axis in np.argwhere(margin_mm < np.divide(ct.spacing_mm, 2)):
        raise SteadybeamError(
            f"The CT cuts off the target '{target.name}' at {'xyz'[axis]} = {ct.bounds_mm[end, axis]:g} mm. "
            "Use a CT that holds all of it."
        )
    mostly_inside = structure and structure.outside_percent < 50
    require(mostly_inside, f"Most of the target '{target.name}' lies outside the External ROI. Check both contours.")


def rings(target: Structure, external: Structure, grid: Grid) -> dict[str, Structure]:
    distance, edge_mm = target.distance_mm(grid, 30).ravel(), min(grid.spacing_mm)
    near = distance[external.voxels] < 30
    voxels, body = external.voxels[near], external.coverage[near]
    # Far from a curved surface, the nearest voxel centre lies about 0.2 voxels deeper than `distance_mm` allows for.
    within = {mm: np.clip((mm - distance[voxels]) / edge_mm + 0.5 + 0.2, 0, 1) for mm in (10, 20)}
    within[0] = target.on(grid).values.ravel()[voxels]
    shares = {name: (within[outer] - within[inner]) * body for name, (inner, outer) in RINGS.items()}
    kept = ((name, share, share > 1e-3) for name, share in shares.items())
    return {name: Structure(name, voxels[own], share[own], grid.voxel_cc) for name, share, own in kept if own.any()}
