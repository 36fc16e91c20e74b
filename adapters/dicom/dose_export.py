"""Dose and LET as RT Dose files."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.tag import Tag

from steadybeam.adapters.dicom.dose import StoredDose
from steadybeam.adapters.dicom.export import dataset, decimal, fitted, header, image_plane, reference, save
from steadybeam.adapters.dicom.identity import completed
from steadybeam.adapters.disk.output import new_file
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Volume

BITS = 16  # every system reads these, while dciodvfy cannot open 32; rounding is under 0.001 % of the maximum


def write_dose(
    path: Path, dose: Dose, case: Case, plan_uid: str, *, beam_number: int | None = None, comment: str = ""
) -> None:
    """The dose of a plan, or of one of its beams. A predicted dose has no plan: give an empty `plan_uid`."""
    meaning = {
        "DoseUnits": "GY",
        "DoseType": StoredDose.of(dose).dose_type,
        "DoseComment": fitted(comment or "Dose to water" + ("" if plan_uid else ", of no deliverable plan")),
    }
    _write(path, dose.volume, case, meaning | _summation(dose.course, plan_uid, beam_number))


def write_let(path: Path, dose: Dose, case: Case, plan_uid: str) -> None:
    """Dose-averaged LET in keV/um. DICOM has no unit for it, so it is marked as relative, never as gray."""
    if dose.let_kev_um is None:
        raise SteadybeamError("This dose has no LET to export. Ask for LET from an engine that scores it.")
    meaning = {"DoseUnits": "RELATIVE", "DoseType": "LET", "DoseComment": "Not a dose: dose-averaged LET in keV/um"}
    _write(path, Volume(dose.grid, dose.let_kev_um), case, meaning | _summation(dose.course, plan_uid, None))


def write_gamma(path: Path, gamma: Volume, reference: StoredDose, criteria: str) -> None:
    """A gamma map in the study of its reference dose, marked as relative. Voxels that do not count hold zero."""
    meaning = {"DoseUnits": "RELATIVE", "DoseType": "GAMMA", "DoseComment": fitted(f"Gamma {criteria}")}
    frame, identity = reference.frame_of_reference, reference.identity
    case = Case(reference.volume, (), frame_of_reference=frame, identity=identity, simulated=reference.simulated)
    counted = Volume(gamma.grid, np.nan_to_num(gamma.values))
    _write(path, counted, case, meaning | _summation(True, reference.plan_uid, None))


def _summation(course: bool, plan_uid: str, beam_number: int | None) -> dict[str, Any]:
    # DICOM requires a reference, so a dose of no plan refers to a UID that no plan has.
    plan = reference(uid.RTIonPlanStorage, plan_uid or uid.generate_uid())
    summation = "PLAN" if course else "FRACTION_SESSION"
    group = dataset(ReferencedFractionGroupNumber=1)
    if beam_number is not None:
        summation = "BEAM" if course else "BEAM_SESSION"
        group.ReferencedBeamSequence = [dataset(ReferencedBeamNumber=beam_number)]
    if summation != "PLAN":
        plan.ReferencedFractionGroupSequence = [group]
    return {"DoseSummationType": summation, "ReferencedRTPlanSequence": [plan]}


def _write(path: Path, volume: Volume, case: Case, meaning: dict[str, Any]) -> None:
    grid, values = volume.grid, volume.values
    require(np.isfinite(values).all() and values.min() >= 0, "Cannot export values that are negative or not finite.")
    scaling = float(decimal((float(values.max()) or 1.0) / (2**BITS - 1)))
    pixels = np.empty(grid.shape[::-1], f"<u{BITS // 8}")
    for index, plane in enumerate(pixels):
        plane[:] = np.rint(values[:, :, index].T.astype(float) / scaling)
    frames = {
        "NumberOfFrames": grid.shape[2],
        "FrameIncrementPointer": Tag("GridFrameOffsetVector"),
        "GridFrameOffsetVector": grid.spacing_mm[2] * np.arange(grid.shape[2]),
    }
    elements = header(completed(case), case.simulated, uid.RTDoseStorage, "RTDOSE") | image_plane(grid, 0, BITS, False)
    elements |= meaning | (frames if grid.shape[2] > 1 else {})
    with new_file(Path(path)) as staging:
        save(staging, elements | {"DoseGridScaling": scaling, "PixelData": pixels.tobytes()})
