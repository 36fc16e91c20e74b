"""ROIs as an RT Structure Set: a new one, or the case's own with what a plan relies on added to it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import pydicom
from attrs import evolve
from pydicom import uid
from pydicom.dataset import Dataset

from steadybeam.adapters.dicom.datasets import items, number, numbers
from steadybeam.adapters.dicom.export import RESEARCH, dataset, fitted, header, now, reference, save, store
from steadybeam.adapters.dicom.identity import STRUCTURE_SET, completed
from steadybeam.adapters.disk.output import new_file
from steadybeam.core.patient.contours.filling import trace
from steadybeam.core.values.case import Case, Roi
from steadybeam.core.values.grid import Grid

Images = Callable[[float], list[Dataset]]  # the reference to the CT image at a z, if it is known
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # Detached Study Management, by which structure sets refer to a study
_COLOURS = ((213, 94, 0), (0, 114, 178), (0, 158, 115), (204, 121, 167), (230, 159, 0), (86, 180, 233))
_SEQUENCES = ("StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence")
_REVIEW = ("ReviewDate", "ReviewTime", "ReviewerName")


def structure_set(
    case: Case, identity: Mapping[str, Any], series: str = "", images: Sequence[str] = ()
) -> dict[str, Any]:
    """The elements of a new one, on a CT series with an image for each slice, or else in its frame of reference."""
    frame = identity["FrameOfReferenceUID"]
    slices = [reference(uid.CTImageStorage, image) for image in images]
    placed = dataset(FrameOfReferenceUID=frame)
    if series:
        ct = dataset(SeriesInstanceUID=series, ContourImageSequence=slices)
        study = reference(_STUDY_CLASS, identity["StudyInstanceUID"], RTReferencedSeriesSequence=[ct])
        placed.RTReferencedStudySequence = [study]
    rois = case.numbered or {1: Roi("None", None)}  # a structure set must list at least one
    at = _nearest(dict(zip(case.ct.grid.centres(2), slices, strict=False)), case.ct.grid)
    listed = zip(*(_items(key, roi, frame, case.ct.grid, at) for key, roi in rois.items()), strict=True)
    elements = header(identity, case.simulated, uid.RTStructureSetStorage, "RTSTRUCT")
    elements |= _stamp(identity, "SIMULATED" if case.simulated else "RESEARCH")
    elements["ReferencedFrameOfReferenceSequence"] = [placed]
    return elements | dict(zip(_SEQUENCES, map(list, listed), strict=True))


def _stamp(identity: Mapping[str, Any], label: str) -> dict[str, Any]:
    made = dict(zip(("StructureSetDate", "StructureSetTime"), now(), strict=True))
    return {
        "SOPInstanceUID": identity[STRUCTURE_SET],
        "StructureSetLabel": label,
        "ApprovalStatus": "UNAPPROVED",
        **made,
    }


def write_amended(path: Path, case: Case, amended: Sequence[Roi]) -> Case:
    """The case's structure set with the materials of some ROIs, and with those of them that it lacks.

    Later exports refer to the case that is returned. A host's own structure set, which we cannot copy, stays theirs.
    """
    rois, changed = list(case.rois), list(amended)
    for roi in (roi for roi in amended if roi not in case.rois):
        for place, other in enumerate(rois):
            if other.kind == roi.kind == "EXTERNAL":  # there can be only one
                rois[place] = evolve(other, kind="ORGAN")
                changed.append(rois[place])
        name = roi.name
        while any(other.name.casefold() == name.casefold() for other in rois):
            name += "_1"
        rois.append(evolve(roi, name=name, number=None))
    whole, identity = evolve(case, rois=rois), completed(case) | {STRUCTURE_SET: str(uid.generate_uid())}
    with new_file(path) as staging:
        if case.structure_set:
            store(staging, _amended_copy(whole, changed, identity))
        else:
            save(staging, structure_set(whole, identity))
    if not case.structure_set and case.identity.get(STRUCTURE_SET):
        return case
    return evolve(case, identity={**case.identity, STRUCTURE_SET: identity[STRUCTURE_SET]})


def _amended_copy(case: Case, changed: Sequence[Roi], identity: Mapping[str, Any]) -> Dataset:
    """Contours that were drawn stay as they are: tracing them anew would lose thin walls."""
    data = pydicom.dcmread(BytesIO(case.structure_set), force=True)
    drawn = (each for each in items(data, "ROIContourSequence", "ContourSequence") if each.get("ContourImageSequence"))
    images = {z: contour.ContourImageSequence[0] for contour in drawn for z in numbers(contour, "ContourData")[2:3]}
    listed = {number(item, "ROINumber") for item in items(data, "StructureSetROISequence")}
    for key, roi in case.numbered.items():
        if key not in listed:
            new = _items(key, roi, identity["FrameOfReferenceUID"], case.ct.grid, _nearest(images, case.ct.grid))
            for keyword, item in zip(_SEQUENCES, new, strict=True):
                setattr(data, keyword, [*items(data, keyword), item])
        elif roi in changed:
            others = (item for item in items(data, _SEQUENCES[2]) if number(item, "ReferencedROINumber") != key)
            data.RTROIObservationsSequence = [*others, _observation(key, roi)]
    for count, item in enumerate(items(data, _SEQUENCES[2]), 1):
        item.ObservationNumber = count
    for keyword in _REVIEW:
        data.pop(keyword, None)
    earlier = [reference(uid.RTStructureSetStorage, data.SOPInstanceUID)]
    data.update(dataset(**_stamp(identity, "RESEARCH"), PredecessorStructureSetSequence=earlier))
    data.update(dataset(SeriesInstanceUID=uid.generate_uid(), SeriesDescription=RESEARCH))
    return data


def _nearest(images: Mapping[float, Dataset], grid: Grid) -> Images:
    @cache
    def at(z_mm: float) -> list[Dataset]:
        nearest = min(images, key=lambda z: abs(z - z_mm), default=None)
        return [] if nearest is None or abs(nearest - z_mm) > grid.spacing_mm[2] / 2 else [images[nearest]]

    return at


def _items(key: int, roi: Roi, frame: str, grid: Grid, images: Images) -> tuple[Dataset, Dataset, Dataset]:
    """One ROI's item in each of `_SEQUENCES`."""
    name = fitted(roi.name)
    named = dataset(ROINumber=key, ReferencedFrameOfReferenceUID=frame, ROIName=name, ROIGenerationAlgorithm="")
    drawn = dataset(ReferencedROINumber=key, ROIDisplayColor=list(_COLOURS[key % len(_COLOURS)]))
    contours = [
        dataset(
            **({"ContourImageSequence": image} if (image := images(points[0, 2])) else {}),
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points),
            ContourData=points,
        )
        for _, points in (trace(roi.shape.within(grid.covering(roi.shape.grid.bounds_mm))) if roi.shape else ())
    ]
    if contours:
        drawn.ContourSequence = contours
    return named, drawn, _observation(key, roi)


def _observation(key: int, roi: Roi) -> Dataset:
    item = dataset(ObservationNumber=key, ReferencedROINumber=key, RTROIInterpretedType=roi.kind, ROIInterpreter="")
    stated = {"REL_STOP_RATIO": roi.spr, "REL_MASS_DENSITY": roi.density_g_cc, "REL_ELEC_DENSITY": roi.electron_density}
    known = (pair for pair in stated.items() if pair[1] is not None)
    properties = [dataset(ROIPhysicalProperty=name, ROIPhysicalPropertyValue=value) for name, value in known]
    if properties:
        item.ROIPhysicalPropertiesSequence = properties
    return item
