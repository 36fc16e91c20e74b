"""What every exported file shares."""

import warnings
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydicom import config, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import Tag

from steadybeam.adapters.dicom.identity import ALWAYS, IF_STATED, SIMULATED
from steadybeam.core.errors import require
from steadybeam.core.values.grid import Grid

RESEARCH = "RESEARCH ONLY, not for clinical use"


@lru_cache(4096)  # contours repeat few numbers many times
def decimal(value: float) -> str:
    """As many digits as fit the 16 characters of a decimal string."""
    return next(written for digits in range(14, 0, -1) if len(written := f"{value:.{digits}g}") <= 16)


def fitted(words: str, limit: int = 64) -> str:
    """Text for one value, which can hold no backslash or control character."""
    line = "".join(character if character.isprintable() else " " for character in words.replace("\\", "/"))
    return line.encode()[:limit].decode(errors="ignore")


def _numeric(keyword: str, values: ArrayLike) -> RawDataElement:
    """Encoded here, since pydicom makes and checks an object for every number."""
    flat, representation = np.ravel(np.asarray(values, float)), dictionary_VR(keyword)
    require(np.isfinite(flat).all(), f"Cannot export {keyword}: it holds a value that is not a finite number.")
    binary = representation == "FL"
    encoded = flat.astype("<f4").tobytes() if binary else "\\".join(map(decimal, flat.tolist())).encode()
    encoded += b" " * (len(encoded) % 2)
    return RawDataElement(Tag(keyword), representation, len(encoded), encoded, 0, True, True)


def dataset(**elements: Any) -> Dataset:
    """A data set from keywords. None makes an element with no value."""
    made = Dataset()
    for keyword, value in elements.items():
        representation = "OW" if keyword == "PixelData" else dictionary_VR(keyword)
        if representation in ("DS", "FL") and value is not None:
            made[keyword] = _numeric(keyword, value)
        else:
            made[keyword] = DataElement(keyword, representation, value, validation_mode=config.IGNORE)
    made.set_original_encoding(True, True, made._character_set)  # so that raw elements are written as they are
    return made


def reference(sop_class: str, instance: str, **elements: Any) -> Dataset:
    return dataset(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=instance, **elements)


def now() -> tuple[str, str]:
    moment = datetime.now()
    return f"{moment:%Y%m%d}", f"{moment:%H%M%S}"


def header(identity: Mapping[str, Any], simulated: bool, sop_class: str, modality: str) -> dict[str, Any]:
    """A new instance in a new series of the case's study."""
    date, time = now()
    copied = {key: identity[key] for key in (*ALWAYS, *IF_STATED, "FrameOfReferenceUID") if key in identity}
    return {
        **copied,
        **({"PatientComments": SIMULATED} if simulated else {}),
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": sop_class,
        "SOPInstanceUID": uid.generate_uid(),
        "InstanceCreationDate": date,
        "InstanceCreationTime": time,
        "InstanceNumber": 1,
        "Modality": modality,
        "SeriesInstanceUID": uid.generate_uid(),
        "SeriesNumber": 1,
        "SeriesDescription": RESEARCH + ("; simulated patient" if simulated else ""),
        "OperatorsName": "",
        "Manufacturer": "steadybeam",
        "ManufacturerModelName": "steadybeam",
        "SoftwareVersions": version("steadybeam"),
    }


def image_plane(grid: Grid, index: int, bits: int, signed: bool) -> dict[str, Any]:
    """Axial, with columns along x and rows along y."""
    require(max(grid.shape[:2]) < 2**16, f"A grid of {grid.shape} is too wide for DICOM. Use larger voxels.")
    return {
        "ImagePositionPatient": grid.position((0, 0, index)),
        "ImageOrientationPatient": (1, 0, 0, 0, 1, 0),
        "PixelSpacing": grid.spacing_mm[1::-1],
        "SliceThickness": grid.spacing_mm[2],
        "Columns": grid.shape[0],
        "Rows": grid.shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(signed),
    }


def save(path: Path, elements: Mapping[str, Any]) -> None:
    store(path, dataset(**elements))


def store(path: Path, data: Dataset) -> None:
    """Writes a file in implicit VR, which every system reads and in which a layer or a contour may exceed 64 kB."""
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    with warnings.catch_warnings(action="ignore"):  # they would quote the patient's data
        data.save_as(path, enforce_file_format=True)
