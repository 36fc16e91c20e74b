"""Whose data it is: what an export copies from the CT, or makes up for a case that came from arrays."""

import re
from hashlib import sha256
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from steadybeam.adapters.dicom.datasets import text
from steadybeam.core.values.case import Case
from steadybeam.core.values.grid import Volume

SIMULATED = "Simulated by steadybeam"  # in PatientComments
STRUCTURE_SET = "structure_set_uid"  # the one key of an identity that is not a DICOM keyword
PATIENT = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex")
STUDY = ("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName")
ALWAYS = (*PATIENT, *STUDY, "PositionReferenceIndicator")
IF_STATED = ("IssuerOfPatientID", "StudyDescription")


def identity_of(image: Dataset, structure_set_uid: str) -> dict[str, str]:
    return {keyword: text(image, keyword) for keyword in ALWAYS + IF_STATED} | {STRUCTURE_SET: structure_set_uid}


def is_simulated(data: Dataset) -> bool:
    return text(data, "PatientComments") == SIMULATED


def derived_uid(*sources: object) -> str:
    """A UID that is the same for the same sources, so that separate exports agree with no state between them."""
    digest = sha256()
    for source in sources:
        if isinstance(source, Volume):
            digest.update(np.ascontiguousarray(source.values).data)
        digest.update(repr(source).encode())
    return str(generate_uid(entropy_srcs=[digest.hexdigest()]))


def structure_set_uid(case: Case, ct_uid: str) -> str:
    return derived_uid(ct_uid, *(part for roi in case.rois for part in (roi, roi.coverage)))


def completed(case: Case) -> dict[str, Any]:
    """The case's identity and frame of reference, with whatever is lacking derived from its content."""
    identity = dict.fromkeys(ALWAYS, "") | {key: value for key, value in case.identity.items() if value}
    frame = case.frame_of_reference
    if frame and not re.fullmatch(r"[\d.]+", frame):
        frame = derived_uid(frame)
    if not (frame and identity["StudyInstanceUID"] and STRUCTURE_SET in identity):
        ct_uid = derived_uid(case.ct, case.position, case.frame_of_reference)
        frame = frame or derived_uid(ct_uid, "frame")
        if not identity["StudyInstanceUID"]:
            label = "SIMULATED" if case.simulated else "RESEARCH"
            made_up = {"PatientName": f"{label}^steadybeam", "PatientID": f"{label}-{ct_uid[-10:]}", "StudyID": "1"}
            identity |= {key: identity[key] or value for key, value in made_up.items()}
            identity["StudyInstanceUID"] = derived_uid(ct_uid, "study")
        if not case.identity.get("StudyInstanceUID"):
            identity.setdefault(STRUCTURE_SET, structure_set_uid(case, ct_uid))
    return identity | {"FrameOfReferenceUID": frame}
