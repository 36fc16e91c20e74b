"""Finding and opening DICOM files, and taking values out of them."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from attrs import frozen
from pydicom import uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.patient.stack import Plane
from steadybeam.core.values.grid import Array

CT, STRUCTURES, PLAN, DOSE = "CT image", "RT Structure Set", "RT Ion Plan", "RT Dose"
_KINDS: dict[str, str] = {
    uid.CTImageStorage: CT,
    uid.EnhancedCTImageStorage: CT,
    uid.LegacyConvertedEnhancedCTImageStorage: CT,
    uid.RTStructureSetStorage: STRUCTURES,
    uid.RTIonPlanStorage: PLAN,
    uid.RTDoseStorage: DOSE,
}
_tag = cache(Tag)  # pydicom is slow to look a keyword up
_UNDEFINED_LENGTH = 0xFFFFFFFF
_CUT_SHORT = "The file is cut short. Copy or export it again."


@frozen(eq=False)
class File:
    """Long values stay on disk until they are asked for."""

    path: Path
    kind: str
    data: Dataset
    whole: bool

    @contextmanager
    def reading(self) -> Iterator[Dataset]:
        """The data set, for a block in which any fault is this file's."""
        with blaming(self.path):
            require(self.whole, _CUT_SHORT)
            yield self.data

    def stated(self, keyword: str) -> str:
        """An element's text, even from a file that is cut short."""
        with blaming(self.path):
            return text(self.data, keyword)


@frozen
class Folder:
    files: tuple[File, ...]
    damaged: tuple[str, ...]  # the errors of files that look like DICOM and could not be opened

    def of(self, kind: str) -> list[File]:
        return [file for file in self.files if file.kind == kind]

    def distinct(self, kind: str) -> list[File]:
        """One of each set of copies."""
        return list({file.path.read_bytes(): file for file in reversed(self.of(kind))}.values())[::-1]


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in any error. pydicom parses lazily and raises many types, and its warnings quote patient data."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except SteadybeamError as error:
        raise SteadybeamError(f"'{path}': {error}") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise SteadybeamError(f"Cannot read '{path}': {error.strerror}. Give a DICOM file you may read.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise SteadybeamError(f"'{path}' is damaged or incomplete ({cause}). Export it again.") from error


def _open(path: Path, header_only: bool = False) -> File | None:
    with blaming(path):
        with path.open("rb") as stream:
            start = stream.read(132)
            # Without its preamble, a file starts at a low element of group 2 or 8.
            if start[128:] != b"DICM" and not (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0"):
                return None
            stream.seek(0)
            data = read_partial(stream, _past_header if header_only else None, defer_size=4096, force=True)
        require(len(data), _CUT_SHORT)
        if not data.file_meta.get("TransferSyntaxUID"):
            implicit, _ = data.original_encoding
            data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        whole = _is_whole(data, path)
        sop_class = uid.UID(text(data, "SOPClassUID") or data.file_meta.MediaStorageSOPClassUID)
        require(whole or sop_class in _KINDS, _CUT_SHORT)
        kind = _KINDS.get(sop_class, sop_class.name.removesuffix(" Storage"))
        return File(path, "localiser" if "LOCALIZER" in text(data, "ImageType") else kind, data, whole)


def _past_header(tag: int, *_: object) -> bool:
    return tag >> 16 > 0x0020  # the patient, study, series and frame of reference end with this group


def _is_whole(data: Dataset, path: Path) -> bool:
    """pydicom reads a file that was cut short without a word. Ask before the last element is first used."""
    last = data.get_item(max(map(int, data.keys())), keep_deferred=True)
    deflated = data.file_meta.TransferSyntaxUID == uid.DeflatedExplicitVRLittleEndian
    if deflated or not isinstance(last, RawDataElement) or last.length == _UNDEFINED_LENGTH:
        return True
    return last.value_tell + last.length <= path.stat().st_size


def open_file(path: Path, kind: str | None = None) -> File:
    file = _open(Path(path))
    if file is None:
        raise SteadybeamError(f"'{path}' is not a DICOM file. Give an {kind or 'exported DICOM file or folder'}.")
    require(kind in (None, file.kind), f"'{path}' is not an {kind}: its class is {file.kind}. Give an {kind}.")
    return file


def scan(folder: Path) -> Folder:
    """Every DICOM file in and below a folder, found by content. Hidden folders hold unfinished work, and are left."""
    require(Path(folder).is_dir(), f"'{folder}' is not a folder. Give the folder that holds the DICOM files.")
    paths, seen = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        children[:] = sorted(c for c in children if c[0] != "." and Path(parent, c).resolve() not in seen)
        paths += [Path(parent, name) for name in sorted(names)]
    return open_all(filter(Path.is_file, paths))


def open_all(paths: Iterable[Path], header_only: bool = False) -> Folder:
    """Those of some files that are DICOM."""
    files, damaged = [], []
    for path in paths:
        try:
            files.append(_open(path, header_only))
        except SteadybeamError as error:
            damaged.append(str(error))
    return Folder(tuple(filter(None, files)), tuple(damaged))


def text(data: Dataset, keyword: str) -> str:
    """An element as text, empty if it is absent. A backslash, which DICOM takes for a separator, is put back."""
    raw = data.get_item(_tag(keyword), keep_deferred=True)
    if isinstance(raw, RawDataElement) and raw.value and dictionary_VR(raw.tag) in ("CS", "UI"):
        return str(raw.value, "latin-1").rstrip(" \0").strip()  # no character set applies, and this is much quicker
    value = data.get(keyword)
    parts = value if isinstance(value, pydicom.multival.MultiValue) else [value]
    return "\\".join(str(part) for part in parts if part is not None).strip()


def items(data: Dataset, *keywords: str) -> list[Dataset]:
    """The items at the end of a path of nested sequences."""
    found = [data]
    for keyword in keywords:
        found = [item for parent in found for item in parent.get(keyword) or []]
    return found


def numbers(data: Dataset, keyword: str) -> Array:
    """Any count of finite numbers. Parsing the bytes is many times quicker than pydicom, and reads the VR UN too."""
    element: Any = data.get_item(_tag(keyword))
    value = None if element is None else element.value
    if not isinstance(value, bytes):
        found = np.array([] if value is None or value == "" else value, float).ravel()
    elif (stored := dictionary_VR(keyword) if element.VR in (None, "UN") else element.VR) in ("DS", "IS"):
        found = np.array(value.split(b"\\") if (value := value.strip(b" \0")) else [], float)
    elif stored == "FL":
        single = np.frombuffer(value, "<f4" if getattr(element, "is_little_endian", True) else ">f4")
        found = single.astype(str).astype(float)  # the shortest decimal, so that 0.1 comes back as it was written
    else:
        found = np.array(data[keyword].value, float).ravel()
    require(np.isfinite(found).all(), f"{keyword} holds a value that is not a finite number. Export the file again.")
    return found


def number(data: Dataset, keyword: str) -> float | None:
    found = numbers(data, keyword)
    return float(found[0]) if len(found) else None


def exactly(count: int, data: Dataset, keyword: str) -> Array:
    found = numbers(data, keyword)
    require(len(found) == count, f"{keyword} holds {len(found)} values, not {count}. Export the file again.")
    return found


def plane_of(data: Dataset) -> Plane:
    along_row, along_column = exactly(6, data, "ImageOrientationPatient").reshape(2, 3)
    steps = np.array([along_column, along_row]) * exactly(2, data, "PixelSpacing")[:, None]
    corner, lengths = exactly(3, data, "ImagePositionPatient"), np.abs(steps).max(1)
    plausible = lengths.min() > 1e-3 and max(*lengths, *np.abs(corner)) < 1e5
    require(plausible, "The pixel spacing, orientation or position is not that of a patient. Export the file again.")
    return Plane(corner, steps, (int(data.Rows), int(data.Columns)))
