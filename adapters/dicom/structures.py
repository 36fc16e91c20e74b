"""The regions of an RT Structure Set."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from attrs import evolve, frozen
from pydicom.dataset import Dataset

from steadybeam.adapters.dicom.contours import KEPT_BEYOND_MM, extent, flat_axis, overhang, rasterise, room
from steadybeam.adapters.dicom.datasets import items, number, numbers, text
from steadybeam.adapters.dicom.slabs import sparse_pitch
from steadybeam.adapters.dicom.stack import Stack
from steadybeam.core.errors import require
from steadybeam.core.limits import check_size
from steadybeam.core.patient.regions import common
from steadybeam.core.values.case import DEVICES, Roi
from steadybeam.core.values.grid import Array, Grid, Volume

_MATTER = ("EXTERNAL", *DEVICES)
_WATER_EXCITATION_EV = 75.0  # ICRU 49
_BETHE_BRACKET = 12.161  # ln(2 m c^2 beta^2 gamma^2 / eV) - beta^2, for protons of 100 MeV


@frozen(eq=False)
class Drawing:
    """A region before it is laid on a CT."""

    roi: Roi
    frame_of_reference: str
    contours: list[Array]  # the closed ones, each [point, axis]
    notes: list[str]


def frames_of_reference(data: Dataset) -> set[str]:
    """The regions' own statements come first, since they are the ones that the standard requires."""
    own = {text(item, "ReferencedFrameOfReferenceUID") for item in items(data, "StructureSetROISequence")} - {""}
    listed = {text(item, "FrameOfReferenceUID") for item in (data, *items(data, "ReferencedFrameOfReferenceSequence"))}
    return own or listed - {""}


def referenced_series(data: Dataset) -> set[str]:
    path = "ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence"
    return {text(item, "SeriesInstanceUID") for item in items(data, *path)}


def _by_roi(data: Dataset, sequence: str, *inner: str) -> dict[float | None, list[Dataset]]:
    joined: dict[float | None, list[Dataset]] = defaultdict(list)
    for item in items(data, sequence):
        joined[number(item, "ReferencedROINumber")] += items(item, *inner)
    return joined


def _with_material(roi: Roi, observations: list[Dataset]) -> Roi:
    stated = {
        text(item, "ROIPhysicalProperty"): value
        for observation in observations
        for item in items(observation, "ROIPhysicalPropertiesSequence")
        if (value := number(item, "ROIPhysicalPropertyValue")) is not None
    }
    require(min(stated.values(), default=0) >= 0, f"ROI '{roi.name}' has a negative material property. Correct it.")
    roi = evolve(roi, spr=stated.get("REL_STOP_RATIO"), density_g_cc=stated.get("REL_MASS_DENSITY"))
    electrons, excitation_ev = stated.get("REL_ELEC_DENSITY"), stated.get("MEAN_EXCI_ENERGY")
    if roi.spr is None and electrons is not None and excitation_ev:
        ratio = (_BETHE_BRACKET - math.log(excitation_ev)) / (_BETHE_BRACKET - math.log(_WATER_EXCITATION_EV))
        return evolve(roi, spr=electrons * ratio)
    return evolve(roi, electron_density=electrons) if roi.spr is None and roi.density_g_cc is None else roi


def _points(contour: Dataset, name: str) -> Array:
    values = numbers(contour, "ContourData")
    require(len(values) % 3 == 0, f"A contour of ROI '{name}' is not a list of x, y and z. Export the file again.")
    return values.reshape(-1, 3)


def _closed(contour: Dataset, points: Array) -> bool:
    kind = text(contour, "ContourGeometricType")
    return len(points) >= 3 and (kind.startswith("CLOSED") or not kind)


def drawings(data: Dataset) -> Iterator[Drawing]:
    declared = items(data, "StructureSetROISequence")
    require(not declared or "ROIContourSequence" in data, "The structure set has no contours. Export it again.")
    contours = _by_roi(data, "ROIContourSequence", "ContourSequence")
    observations = _by_roi(data, "RTROIObservationsSequence")
    listed = [contour for group in contours.values() for contour in group]
    check_size("contour points", sum(number(contour, "NumberOfContourPoints") or 0 for contour in listed))
    keys = [number(item, "ROINumber") for item in declared]
    require(len(set(keys)) == len(keys), "Two ROIs have one ROINumber, so their contours are mixed. Export it again.")
    total = 0
    for key, item in zip(keys, declared, strict=True):
        name = text(item, "ROIName") or f"ROI {text(item, 'ROINumber')}"
        kind = next(filter(None, (text(one, "RTROIInterpretedType") for one in observations[key])), "")
        roi = _with_material(Roi(name, None, kind.upper(), number=None if key is None else int(key)), observations[key])
        outlines = [(contour, _points(contour, name)) for contour in contours[key]]
        check_size("contour points", total := total + sum(len(points) for _, points in outlines))
        closed = [points for contour, points in outlines if _closed(contour, points)]
        others = len(outlines) - len(closed)
        notes = [f"ROI '{name}' has points or open lines ({others}), which have no volume."] if others else []
        yield Drawing(roi, text(item, "ReferencedFrameOfReferenceUID"), closed, notes)


def check_room(drawn: list[Drawing], grid: Grid) -> None:
    """A few contour points can span the whole CT, so a small file could ask for any amount of memory."""
    extents = (extent(one.contours) for one in drawn if one.contours)
    sides = (np.diff(corners.clip(*room(corners, grid)), axis=0) / grid.spacing_mm + 1 for corners in extents)
    check_size("voxels in ROIs", sum(voxels.prod() for voxels in sides))


def place_all(drawn: list[Drawing], stack: Stack, frame_of_reference: str) -> Iterator[tuple[Roi, list[str]]]:
    """Each region of a structure set on a CT, with its notes."""
    check_room(drawn, stack.grid)
    planes = [np.array([contour[0, stack.axes[0]] for contour in one.contours]) for one in drawn if one.contours]
    pitch_mm = sparse_pitch(planes, stack.positions_mm)
    return (place(drawing, stack, frame_of_reference, pitch_mm) for drawing in drawn)


def place(
    drawing: Drawing, stack: Stack, frame_of_reference: str, pitch_mm: float | None = None
) -> tuple[Roi, list[str]]:
    """The region on a CT, and notes. One that cannot be placed is left empty, unless the dose depends on it."""
    roi, notes = drawing.roi, drawing.notes
    if not drawing.contours:
        return roi, notes
    axis = flat_axis(drawing.contours, stack.axes[0])
    if axis is None or drawing.frame_of_reference not in ("", frame_of_reference):
        fault = f"ROI '{roi.name}' is drawn " + (
            "on tilted planes" if axis is None else "in another frame of reference"
        )
        matter = roi.kind in _MATTER or roi.spr is not None or roi.density_g_cc is not None
        require(not matter, f"{fault}. Copy it to the planning CT in your planning system, and export again.")
        return roi, [*notes, f"{fault}, and was left empty."]
    whole = rasterise(drawing.contours, axis, stack, pitch_mm if axis == stack.axes[0] else None)
    corners = extent(drawing.contours)
    if not (beyond := overhang(corners, stack.grid)).any():
        return evolve(roi, coverage=whole), notes
    faces = stack.grid.bounds_mm
    where = " and ".join(f"{'xyz'[along]} = {faces[end, along]:g}" for end, along in np.argwhere(beyond))
    far = (np.abs(corners - faces)[beyond] > KEPT_BEYOND_MM).any()
    note = (
        f"ROI '{roi.name}' reaches beyond the CT, past {where} mm. Its statistics cover the part in the CT; "
        f"a material in it counts {f'up to {KEPT_BEYOND_MM:g} mm beyond' if far else 'in full'}."
    )
    return evolve(roi, coverage=whole and _cropped(whole, stack.grid), whole=whole), [*notes, note]


def _cropped(whole: Volume, grid: Grid) -> Volume | None:
    part = common(whole.grid, grid)
    return whole.within(part).trimmed() if part else None
