"""The three planes, and still pictures of them for paper and for a browser with scripts off."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from attrs import frozen
from contourpy import contour_generator
from PIL import Image, ImageColor

from steadybeam.adapters.report.chart import path
from steadybeam.adapters.report.regions import ShownRegion
from steadybeam.adapters.report.washes import OPACITY, Wash
from steadybeam.core.evaluation.outcomes import PlanResult
from steadybeam.core.patient.regions import irradiated
from steadybeam.core.values.grid import Array, Grid, Volume, span

BEYOND_DOSE_MM = 50
MOST_CT_VOXELS = 16_000_000
PIXELS = 800  # along the longer side of a still picture
MOST_POINTS = 2000  # of one outline
# Most greys go to soft tissue, and lung and bone still show.
GREYS = np.interp(np.arange(-1000, 1401), [-1000, -200, 200, 1400], [0, 35, 165, 255]).astype(np.uint8)


@frozen
class View:
    """Patient axes by number. As in radiology, whichever way the patient lay."""

    name: str
    across: int
    down: int
    sign: int  # -1 if that coordinate falls down the page
    normal: int
    sides: str  # left, right, top, bottom

    def rectangle(self, grid: Grid) -> list[float]:
        """Left, top, width and height on the page, in mm."""
        corners = grid.bounds_mm[:, [self.across, self.down]] * (1, self.sign)
        return [round(float(mm), 2) for mm in (*corners.min(0), *np.ptp(corners, axis=0))]

    def cut(self, volume: Volume, point_mm: Array, smooth: bool = True) -> Array:
        """`[row, column]` through a point; zero beyond the volume."""
        place, last = volume.grid.index(point_mm)[self.normal], volume.grid.shape[self.normal] - 1
        inside, place = -0.5 <= place <= last + 0.5, np.clip(place if smooth else np.floor(place + 0.5), 0, last)
        slices = np.moveaxis(volume.values, self.normal, 0)
        values = (1 - place % 1) * slices[int(place)] + place % 1 * slices[int(np.ceil(place))]
        return np.asarray(inside * values.T[:: self.sign], np.float32)


PLANES = (
    View("Axial", 0, 1, 1, 2, "RLAP"),
    View("Coronal", 0, 2, -1, 1, "RLSI"),
    View("Sagittal", 1, 2, -1, 0, "APSI"),
)


@frozen(eq=False)
class Picture:
    rectangle: list[float]
    address: str


@frozen(eq=False)
class Still:
    plane: View
    position_mm: float
    ct: Picture
    washes: dict[str, Picture]
    outlines: list[tuple[ShownRegion, str]]


def backdrop(result: PlanResult) -> Volume:
    """The CT in greys up to 255: the section of all that counts, for the length that is irradiated and a margin."""
    ct, box_mm = result.scene.case.ct, result.scene.spr.grid.bounds_mm + np.array([[-5], [5]])
    dosed_mm = result.evaluation.doses.grid.bounds_mm[:, 2] + (-BEYOND_DOSE_MM, BEYOND_DOSE_MM)
    box_mm[:, 2] = dosed_mm.clip(*box_mm[:, 2])
    start, stop = (ct.grid.index(box_mm) + np.array([[0.5], [1.5]])).astype(int).clip(0, ct.grid.shape)
    stride = np.ones(3, int)
    while np.prod((stop - start) / stride) > MOST_CT_VOXELS:
        stride[np.argmin(stride * ct.grid.spacing_mm)] += 1
    hu = ct.values[span(start, stop, stride)]
    greys = np.array([GREYS[sheet.clip(-1000, 1400).astype(np.intp) + 1000] for sheet in hu])
    return Volume(Grid(ct.grid.position(start), stride * ct.grid.spacing_mm, greys.shape), greys)


def in_focus(result: PlanResult) -> Grid:
    """The box that the pictures open on."""
    return irradiated(result.evaluation.nominal.volume, 0.5, 30)


def centre_mm(result: PlanResult) -> Array:
    """The target's voxel that is nearest its centre, which may itself lie between two lobes."""
    points = result.scene.grid.points(result.scene.target.core(0.5))
    return np.asarray(points[np.linalg.norm(points - points.mean(0), axis=1).argmin()])


def stills(ct: Volume, washes: Sequence[Wash], shapes: dict[ShownRegion, Volume], point_mm: Array) -> list[Still]:
    def still(plane: View) -> Still:
        picture = _picture(plane, ct.grid, _enlarged(plane, ct, point_mm).convert("L"), "jpeg", quality=85)
        coloured = {w.key: _coloured(plane, w, w.volume, point_mm) for w in washes if w.printed and w.volume}
        outlines = [(region, _outline(plane, shape, point_mm)) for region, shape in shapes.items()]
        return Still(plane, point_mm[plane.normal], picture, coloured, outlines)

    return list(map(still, PLANES))


def _enlarged(plane: View, volume: Volume, point_mm: Array, smooth: bool = True) -> Image.Image:
    size_mm = np.array(plane.rectangle(volume.grid)[2:])
    size = np.ceil(PIXELS * size_mm / size_mm.max()).astype(int).tolist()
    method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
    return Image.fromarray(plane.cut(volume, point_mm, smooth)).resize(size, method)


def _coloured(plane: View, wash: Wash, volume: Volume, point_mm: Array) -> Picture:
    values = np.asarray(_enlarged(plane, volume, point_mm, wash.smooth))
    image = Image.fromarray(np.digitize(values, [band.least for band in wash.bands]).astype(np.uint8))
    colours = [(0, 0, 0, 0), *((*ImageColor.getrgb(band.colour), round(255 * OPACITY)) for band in wash.bands)]
    image.putpalette(np.ravel(colours).tolist(), "RGBA")
    return _picture(plane, volume.grid, image, "png")


def _picture(plane: View, grid: Grid, image: Image.Image, kind: str, **options: Any) -> Picture:
    file = BytesIO()
    image.save(file, kind, **options)
    return Picture(plane.rectangle(grid), f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}")


def _outline(plane: View, shape: Volume, point_mm: Array) -> str:
    across, down = shape.grid.centres(plane.across), plane.sign * shape.grid.centres(plane.down)[:: plane.sign]
    lines: Any = contour_generator(across, down, plane.cut(shape, point_mm)).lines(0.5)
    every = sum(map(len, lines)) // MOST_POINTS + 1
    return "".join(path(*line[::every].T) + "Z" for line in lines if len(line) > 2 * every)
