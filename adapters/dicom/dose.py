"""Reading an RT Dose."""

from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Self

import numpy as np
from attrs import evolve, field, frozen
from pydicom.dataset import Dataset
from pydicom.pixels.utils import pixel_array

from steadybeam.adapters.dicom.datasets import DOSE, exactly, items, number, open_file, plane_of, text
from steadybeam.adapters.dicom.identity import completed, identity_of, is_simulated
from steadybeam.core.errors import require
from steadybeam.core.limits import check_size
from steadybeam.core.patient.stack import SAME_PLANE_MM, Plane, Stack
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Volume


class Span(IntEnum):
    """How much of the course a dose is for."""

    FRACTION = 0
    PROBABLY_COURSE = 1  # by the standard, FRACTION is a fraction group's whole course; many write it for one fraction
    COURSE = 2


@frozen(eq=False)
class StoredDose:
    """An RT Dose's values, and what it says of them in DICOM's own terms."""

    volume: Volume
    units: str
    dose_type: str
    summation: str
    frame_of_reference: str = ""
    plan_uid: str = ""
    comment: str = ""
    identity: Mapping[str, str] = field(factory=dict, repr=False)  # as a case's
    simulated: bool = False

    @classmethod
    def of(cls, dose: Dose) -> Self:
        dose_type = "EFFECTIVE" if dose.effective else "PHYSICAL"
        return cls(dose.volume, "GY", dose_type, "PLAN" if dose.course else "FRACTION_SESSION")

    @property
    def part(self) -> str:
        """What its DoseSummationType says that it sums: "plan", "beam", or some other part of a plan."""
        summed = self.summation.removesuffix("_SESSION")
        return "plan" if summed in ("MULTI_PLAN", "FRACTION") else summed.lower()

    @property
    def span(self) -> Span:
        if self.summation.endswith(("SESSION", "CONTROL_POINT")):
            return Span.FRACTION
        return Span.PROBABLY_COURSE if self.summation == "FRACTION" else Span.COURSE

    @property
    def dose(self) -> Dose:
        return Dose(self.volume.grid, self.volume.values, self.span != Span.FRACTION, self.dose_type == "EFFECTIVE")

    def absolute(self, label: str) -> Self:
        """Itself, if it is a dose in gray."""
        require(
            self.units == "GY" and self.dose_type in ("PHYSICAL", "EFFECTIVE"),
            f"{label} holds no absolute dose (units '{self.units}', type '{self.dose_type}'). Export it in Gy.",
        )
        return self


def read_stored_dose(path: Path) -> StoredDose:
    """Any RT Dose with a grid, in whatever units. Uneven planes are resampled."""
    with open_file(path, DOSE).reading() as data:
        require("PixelData" in data, "It holds no dose grid. Export the dose with its grid.")
        planes = _planes(data)
        stack = Stack.of(planes, number(data, "SliceThickness") or 1.0)
        require(len(stack.members) == len(planes), "Two of its planes lie at one position. Export it again.")
        (scaling,) = exactly(1, data, "DoseGridScaling")
        require(0 <= scaling < 1e6, f"Its DoseGridScaling of {scaling:g} gives no dose. Export it again.")
        stored = pixel_array(data).reshape(len(planes), *planes[0].shape)
        volume = stack.assemble((stored[index] * scaling).astype(np.float32) for (index,) in stack.members)
        plan = next((text(item, "ReferencedSOPInstanceUID") for item in items(data, "ReferencedRTPlanSequence")), "")
        units, kind, summed = (text(data, key).upper() for key in ("DoseUnits", "DoseType", "DoseSummationType"))
        frame, comment = text(data, "FrameOfReferenceUID"), text(data, "DoseComment")
        return StoredDose(volume, units, kind, summed, frame, plan, comment, identity_of(data, ""), is_simulated(data))


def read_dose(path: Path) -> Dose:
    """An RT Dose in gray. DICOM's FRACTION and BEAM are sums over the course; only a SESSION is one fraction."""
    return read_stored_dose(path).absolute(f"'{path}'").dose


def read_course_dose(
    path: Path, case: Case, rbe: float, fractions: int | None = None, uid: str = ""
) -> tuple[Dose, list[str]]:
    """A whole plan's dose on a case's CT, in Gy(RBE) for the course, with notes. `uid` is the plan's, if known."""
    stored = read_stored_dose(path)
    frames = {case.frame_of_reference, completed(case)["FrameOfReferenceUID"]} - {""}
    same = stored.frame_of_reference in frames
    require(same, f"'{path}' is in another frame of reference than the CT. Export it on this CT.")
    dose = stored.absolute(f"'{path}'").dose
    require(
        stored.part in ("plan", "record", ""),
        f"'{path}' holds part of a plan's dose (DoseSummationType {stored.summation}). Export the plan's sum.",
    )
    require(dose.course or fractions, f"'{path}' is the dose of one fraction. Export that of all that were given.")
    notes = {
        f"The dose that was read is physical, so it was multiplied by an RBE of {rbe:g}.": not dose.effective,
        f"The dose that was read is of one fraction, so it was multiplied by {fractions}.": not dose.course,
        "The RT Dose refers to another plan than this one.": uid and stored.plan_uid not in ("", uid),
    }
    return dose.for_course(fractions or 1, rbe), [note for note, applies in notes.items() if applies]


def _planes(data: Dataset) -> list[Plane]:
    first, count = plane_of(data), int(data.get("NumberOfFrames") or 1)
    check_size("voxels", count * first.shape[0] * first.shape[1])
    if count == 1:
        return [first]
    offsets, direction = exactly(count, data, "GridFrameOffsetVector"), first.normal
    # Offsets that start at zero run along the normal. Any others are the patient's z (PS3.3 C.8.8.3.2).
    if abs(offsets[0]) > SAME_PLANE_MM:
        placed = abs(offsets[0] - first.corner_mm[2]) <= SAME_PLANE_MM and abs(direction[2]) > 0.99
        require(placed, "Its GridFrameOffsetVector starts neither at zero nor at the first plane's z. Export it again.")
        direction = np.array([0, 0, 1])
    return [evolve(first, corner_mm=first.corner_mm + offset * direction) for offset in offsets - offsets[0]]
