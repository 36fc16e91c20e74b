"""The regions of an RT Structure Set."""

from collections import defaultdict
from collections.abc import Iterator

from attrs import evolve
from pydicom.dataset import Dataset

from steadybeam.adapters.dicom.datasets import items, number, numbers, text
from steadybeam.core.errors import require
from steadybeam.core.limits import check_size
from steadybeam.core.patient.contours.drawings import Drawing
from steadybeam.core.physics.matter import spr_from_electrons
from steadybeam.core.values.case import Roi
from steadybeam.core.values.grid import Array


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
        return evolve(roi, spr=spr_from_electrons(electrons, excitation_ev))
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
