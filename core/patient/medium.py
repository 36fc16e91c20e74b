"""The stopping powers that the beams cross: the body, what else the CT shows, and the materials of ROIs."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from steadybeam.core.compute import parallel_map, together
from steadybeam.core.contracts.config import Config
from steadybeam.core.errors import require
from steadybeam.core.patient import outside
from steadybeam.core.patient.materials import Materials
from steadybeam.core.patient.regions import around, common, overlap, window
from steadybeam.core.physics.water import AIR_SPR
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import DEVICES, Roi
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.scene import Boluses, Doubt, Material, Medium

METAL_HU = 2500  # brighter than any bone, and near where most scanners saturate
EMPTY_SPR, BOLUS_SPR = 0.025, 0.4  # the CT shows a support, or a bolus, if its mean ratio there is higher
DISAGREES = 0.1  # a stated density that is nearer the CT's ratio agrees with it
RANGE_MM = 2.0  # a doubt about less range than this stops nothing


def medium_of(
    ct: Volume,
    calibration: Calibration,
    body: Volume,
    materials: Materials,
    config: Config,
    reach: Grid,
    boluses: dict[Boluses, list[Roi]],
) -> Medium:
    """What the beams cross, in a box of the CT's lattice around the body and all else within their `reach`.

    `boluses` holds each set of them that a beam refers to, by their numbers.
    """
    worn = {roi for group in boluses.values() for roi in group}
    applied = [each for each in materials.applied if _is_there(each.roi, worn)]
    models = [each.roi for each in applied if outside.is_couch(each.roi) and (each.spr or 0) > 2 * AIR_SPR]
    if config.couch == "ct":
        applied, models = [each for each in applied if each.roi not in models], []
    stated = {each.roi for each in materials.applied}
    drawn = [roi for roi in materials.rois if roi.shape and roi.kind in DEVICES and roi not in stated]
    unseen = [roi for roi in drawn if roi not in materials.configured and _is_there(roi, worn)]
    if models and config.ignored_wet_mm is None:  # an outline around the CT's couch is no word that both are there
        drawn = [roi for roi in drawn if not outside.is_couch(roi)]
    scanned = [roi for roi in drawn if _is_there(roi, worn)]  # the CT gives their material
    explained = [*(each.roi for each in applied), *drawn, *(roi for roi in stated if roi.kind == "BOLUS")]
    beside, loose, doubts = _outside(ct, calibration, body, explained, models, config, reach)
    doubts += _unseen(ct, calibration, unseen)

    shapes = [roi.shape for roi in (*(each.roi for each in applied), *scanned) if roi.shape]
    parts = [body.grid, beside and beside.grid, *(common(shape.grid, reach) for shape in shapes)]
    grid = around(ct.grid, [part for part in parts if part])
    hu, inside = together(lambda: ct.within(grid, -1000).values, lambda: body.within(grid).values)
    seen = Volume(grid, np.empty_like(hu))
    strips = (slice(x, x + 8) for x in range(0, len(hu), 8))  # few doubles at once
    list(parallel_map(lambda part: np.copyto(seen.values[part], calibration.ratio(hu[part])), strips))
    doubts += _disagreements(seen, materials.unclear, applied)

    def wearing(group: Collection[Roi]) -> Volume:
        spr = beside.within(grid).values if beside else np.zeros_like(hu)
        np.copyto(spr, seen.values, where=inside >= 0.5)
        for roi, box, share in _shares(grid, scanned):
            if _is_there(roi, group):
                np.copyto(spr[box], seen.values[box], where=share > 0)
        _replace(spr, seen, hu, inside, [each for each in applied if _is_there(each.roi, group)])
        return Volume(grid, np.maximum(spr, np.float32(AIR_SPR), out=spr))

    listed = (*applied, *(Material(roi, None, "the CT") for roi in scanned))
    spr = {key: wearing(group) for key, group in boluses.items()}
    return Medium(spr, listed, loose, tuple(doubts), calibration, config.ignored_wet_mm)


def _is_there(roi: Roi, worn: Collection[Roi]) -> bool:
    """A bolus is there only while it is worn."""
    return roi.kind != "BOLUS" or roi in worn


def _shares(grid: Grid, rois: Sequence[Roi]) -> Iterator[tuple[Roi, tuple[slice, ...], Array]]:
    """Each ROI that meets a grid, with the part of the grid that it meets and its share of the voxels there."""
    for roi in rois:
        if roi.shape and (part := common(grid, roi.shape.grid.part([-1] * 3, np.add(roi.shape.grid.shape, 1)))):
            yield roi, window(grid, part), roi.shape.within(part).values


def _outside(
    ct: Volume,
    calibration: Calibration,
    body: Volume,
    explained: Sequence[Roi],
    models: Sequence[Roi],
    config: Config,
    reach: Grid,
) -> tuple[Volume | None, Volume | None, list[Doubt]]:
    """Of what the CT shows outside the body and other ROIs: all that counts, and all that is clear of the skin."""
    if not (box := common(ct.grid, reach)):
        return None, None, []
    inside, doubts = body.within(box).values, []
    spr = outside.shown(ct, calibration, box) * (inside < 0.5)
    for _, part, share in _shares(box, explained):
        spr[part] *= share == 0
    if config.ignored_wet_mm is not None:
        return None, Volume(box, spr * (inside == 0) * (spr > 0.1)).trimmed(), []
    if models and config.couch != "both":
        surely, perhaps = outside.Couch.of(models, ct, calibration, body, box).parts(box)
        spr *= ~(surely | (perhaps & (config.couch == "model")))
        if where := Volume(box, spr * perhaps * (inside == 0)).trimmed():
            names = ", ".join(f"'{roi.name}'" for roi in models)
            problem = (
                f"something in the CT that may be the scanner's couch, while the structure set has a couch model "
                f"({names}). Say which is there at treatment: --set couch=model, couch=ct or couch=both."
            )
            doubts.append(Doubt(problem, where, outside.LAYER_MM))
    return Volume(box, spr).trimmed(EMPTY_SPR), Volume(box, spr * (inside == 0)).trimmed(EMPTY_SPR), doubts


def _unseen(ct: Volume, calibration: Calibration, devices: Sequence[Roi]) -> Iterator[Doubt]:
    """A device with no material of its own is known only as far as the CT shows it."""
    for roi in devices:
        assert roi.shape
        grid, share = roi.shape.grid, roi.shape.values
        hu = ct.within(grid, np.nan).values
        known = (share > 0) & ~np.isnan(hu)
        mean_spr = np.average(calibration.ratio(hu[known]), weights=share[known]) if known.any() else 0
        problem = (
            f"the {roi.kind.lower()} '{roi.name}', which has no material and which the CT does not show. Set "
            f"overrides.NAME.spr to its stopping-power ratio, or overrides.NAME.off=true if it is not there."
        )
        require(roi.kind != "BOLUS" or mean_spr > BOLUS_SPR, f"The beams need {problem}")
        if where := Volume(grid, share * ~known if mean_spr > EMPTY_SPR else share).trimmed():
            yield Doubt(problem, where, RANGE_MM)


def _disagreements(seen: Volume, unclear: Sequence[Material], applied: Sequence[Material]) -> Iterator[Doubt]:
    for material in unclear:
        assert material.roi.shape and material.spr is not None
        grid = material.roi.shape.grid
        excess = material.spr - seen.within(grid).values
        excess *= material.roi.shape.values * (np.abs(excess) > DISAGREES)
        for _, box, share in _shares(grid, [each.roi for each in applied]):
            excess[box] *= share == 0
        problem = (
            f"ROI '{material.roi.name}', where the CT disagrees with {material.source}, which may or may not be meant. "
            "Set overrides.NAME.spr to apply a stopping-power ratio, or overrides.NAME.off=true to use the CT."
        )
        yield Doubt(problem, Volume(grid, excess), RANGE_MM)


def _replace(spr: Array, seen: Volume, hu: Array, inside: Array, materials: Sequence[Material]) -> None:
    """Gives each material its share of each voxel. Where two overlap, the smaller ROI's wins."""
    if not materials:
        return
    ratios = {material.roi: material.spr or 0 for material in materials}
    taken, total = np.zeros_like(spr), np.zeros_like(spr)
    for roi, box, share in _shares(seen.grid, sorted(ratios, key=_size)):
        share[(share > 0) & (hu[box] >= METAL_HU)] = 1  # an edge voxel of metal is itself far too bright
        share -= overlap(share, taken[box])
        taken[box] += share
        total[box] += share * ratios[roi]
    met = taken > 0
    tissue, ratio = (inside - overlap(inside, taken))[met], seen.values[met]
    # At the skin the CT's ratio is already thinned by air, so it goes to the tissue until that is as dense as water.
    at_skin = np.minimum(ratio, tissue * np.maximum(ratio, 1))
    spr[met] = total[met] + np.where(inside[met] > 0.999, tissue * ratio, at_skin)


def _size(roi: Roi) -> float:
    return float(roi.shape.values.sum()) * roi.shape.grid.voxel_cc if roi.shape else 0
