"""A case as a CT series and an RT Structure Set."""

from pathlib import Path

import numpy as np
from attrs import evolve
from pydicom import uid

from steadybeam.adapters.dicom.export import header, image_plane, save
from steadybeam.adapters.dicom.identity import STRUCTURE_SET, completed, derived_uid
from steadybeam.adapters.dicom.structures_export import structure_set
from steadybeam.adapters.disk.output import new_folder
from steadybeam.core.errors import require
from steadybeam.core.values.case import Case


def write_case(folder: Path, case: Case) -> Case:
    """Write into a new folder, with HU rounded to whole numbers. Later exports refer to the case that is returned."""
    hu = case.ct.values
    require(hu.min() >= -(2**15) and hu.max() < 2**15, "The CT holds values that are not CT numbers. Give it in HU.")
    identity = completed(case)
    if case.identity.get("StudyInstanceUID"):  # the contours are traced anew, so they must not pass for the originals
        identity[STRUCTURE_SET] = str(uid.generate_uid())
    series = derived_uid(identity[STRUCTURE_SET], "CT")
    images = [derived_uid(series, index) for index in range(hu.shape[2])]
    common = header(identity, case.simulated, uid.CTImageStorage, "CT") | {
        "SeriesInstanceUID": series,
        "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
        "PatientPosition": case.position,
        "Laterality": None,
        "KVP": None,
        "AcquisitionNumber": None,
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
        "RescaleType": "HU",
    }
    with new_folder(Path(folder)) as staging:
        for index, instance in enumerate(images):
            pixels = np.rint(hu[:, :, index].T).astype("<i2").tobytes()
            own = {"SOPInstanceUID": instance, "InstanceNumber": index + 1, "PixelData": pixels}
            save(staging / f"CT.{index + 1:04}.dcm", common | image_plane(case.ct.grid, index, 16, True) | own)
        save(staging / "RS.dcm", structure_set(case, identity, series, images))
        written = (staging / "RS.dcm").read_bytes()
    frame = identity.pop("FrameOfReferenceUID")
    return evolve(case, frame_of_reference=frame, identity=identity, structure_set=written)
