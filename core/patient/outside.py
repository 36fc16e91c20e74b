"""What the CT shows outside the body, and which of that is the scanner's couch where a model takes its place."""

import re
from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy
from attrs import frozen

from steadybeam.core.patient.regions import around, common
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import Roi
from steadybeam.core.values.grid import Array, Grid, Volume

AIR_HU = (-1000, -970)  # where a scanner may put it
ABOVE_AIR_HU = 30  # of the mean over `SMOOTHING_MM`; foam is denser, and noise and streaks in air are not
SMOOTHING_MM = 5.0
COUCH = re.compile(r"couch|(?<![a-z])(table|tisch|liege|lettino|tavolo|mesa|camilla|tafel)", re.IGNORECASE)
ON_THE_COUCH = re.compile(r"board|rest|mask|masque|cushion|pillow|bag|overlay|plate|insert|frame", re.IGNORECASE)
LAYER_MM = 1.0  # water-equivalent; less is blur
# A layer above a couch model may be the CT's couch if it spans this share of the model's width...
WIDE_IF_FOUND, WIDE_IF_NOT = 0.85, 0.35  # ...by whether the CT shows a couch where the model lies


def shown(ct: Volume, calibration: Calibration, box: Grid) -> Array:
    """In a box, the stopping-power ratio of all that is not air, and zero elsewhere."""
    hu, sample = ct.within(box, -1000).values, ct.values[::4, ::4, ::4]
    air_hu = np.median(np.append(sample[sample < AIR_HU[1] + ABOVE_AIR_HU], AIR_HU[0])).clip(*AIR_HU)
    size = 2 * np.ceil(SMOOTHING_MM / 2 / np.array(box.spacing_mm[:2]) - 0.5).astype(int) + 1
    matter = scipy.ndimage.uniform_filter(hu, (*size, 1)) > air_hu + ABOVE_AIR_HU
    spr = np.zeros(box.shape, np.float32)
    spr[matter] = calibration.ratio(hu[matter])
    return spr


def is_couch(roi: Roi) -> bool:
    """Whether an ROI with a material may be a model of the couch."""
    named = COUCH.search(roi.name) and roi.kind not in ("FIXATION", "BOLUS")
    return bool(named or (roi.kind == "SUPPORT" and not ON_THE_COUCH.search(roi.name)))


@frozen
class Couch:
    """Where a CT's own couch may lie, as ranges along the patient axis that runs through a couch model."""

    axis: int
    under_mm: tuple[float, float]  # from the model's top, away from the patient
    over_mm: tuple[float, float] | None  # from there to the body, if a layer as wide as a couch lies between them
    found: bool  # whether the model is named as a couch and the CT shows one in its place

    @classmethod
    def of(cls, models: Sequence[Roi], ct: Volume, calibration: Calibration, body: Volume, reach: Grid) -> Self:
        boxes = [roi.shape.grid for roi in models if roi.shape]
        whole = around(ct.grid, boxes)
        axis = int(np.ptp(whole.bounds_mm, axis=0)[:2].argmin())
        widths = [box.shape[1 - axis] * box.spacing_mm[1 - axis] for box in boxes]
        top = around(ct.grid, [box for box, width in zip(boxes, widths, strict=True) if width > 0.8 * max(widths)])
        side = 1 if top.bounds_mm[:, axis].mean() > body.grid.bounds_mm[:, axis].mean() else -1
        face_mm, far_mm = top.bounds_mm[::side, axis].tolist()
        body_mm = float(body.grid.bounds_mm[::side, axis][1])

        def width(*ends_mm: float) -> float:
            """The share of the model's width in which the CT shows a layer between two levels."""
            corners = np.column_stack([top.bounds_mm[:, :2], reach.bounds_mm[:, 2]])
            corners[:, axis] = sorted(ends_mm)
            if not (box := common(ct.grid, ct.grid.covering(corners))):
                return 0
            wet_mm = (shown(ct, calibration, box) * (body.within(box).values == 0)).sum(axis) * box.spacing_mm[axis]
            return float((wet_mm > LAYER_MM).mean())

        found = width(face_mm, far_mm) > 0.5
        over = side * (face_mm - body_mm) > 0 and width(body_mm, face_mm) > (WIDE_IF_FOUND if found else WIDE_IF_NOT)
        named = any(COUCH.search(roi.name) for roi in models)
        return cls(axis, (face_mm, side * np.inf), (body_mm, face_mm) if over else None, found and named)

    def parts(self, box: Grid) -> tuple[Array, Array]:
        """For the voxels of a box: what is surely the CT's couch, and what may be."""
        centres = np.expand_dims(box.centres(self.axis), (1 - self.axis, 2))
        spans = (self.under_mm, self.over_mm or (0, 0))
        under, over = ((centres > min(ends)) & (centres < max(ends)) for ends in spans)
        return under & self.found, over | (under & (not self.found))
