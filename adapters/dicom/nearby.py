"""The CT of a structure set that has a folder of its own, as in an archive laid out by patient, study and series."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from steadybeam.adapters.dicom.datasets import CT, File, Folder, open_all
from steadybeam.adapters.dicom.structures import frames_of_reference, referenced_series
from steadybeam.core.errors import require

_LEVELS_UP = 2  # from a series' folder to its study's, and then to its patient's
_LEVELS_DOWN = 3
_MOST_FOLDERS = 2000  # looked into from each level
_MOST_TRIES = 8  # files opened in a folder to find one that is DICOM


def named_ct_near(folder: Path, structure_sets: Sequence[File]) -> Folder:
    """The images of the series that the structure sets name, from the nearest folders around theirs that hold any."""
    named, studies, patients = set(), set(), {""}
    for file in structure_sets:
        with file.reading() as data:
            named |= referenced_series(data) - {""}
            studies |= {*frames_of_reference(data), file.stated("StudyInstanceUID")} - {""}
        patients.add(file.stated("PatientID"))

    def is_theirs(file: File) -> bool:
        return patients == {""} or file.stated("PatientID") in patients

    def is_named(file: File) -> bool:
        return file.kind == CT and file.stated("SeriesInstanceUID") in named and is_theirs(file)

    def is_related(file: File) -> bool:
        return is_theirs(file) and bool(studies & {file.stated("StudyInstanceUID"), file.stated("FrameOfReferenceUID")})

    seen = {folder.resolve()}
    above = Path(os.path.normpath(folder.absolute())).parents[:-1]  # never the whole disk
    for top in above[: _LEVELS_UP if named else 0]:
        samples = [(file, paths) for paths in islice(_listings(top, seen), _MOST_FOLDERS) for file in _sample(paths)]
        for promising in (is_named, is_related):  # the second finds a series in a folder of several
            opened = (open_all(paths) for file, paths in samples if promising(file))
            if holding := [one for one in opened if any(map(is_named, one.files))]:
                images = [file for one in holding for file in one.files if is_named(file)]
                _require_one_scan(folder, images)
                return Folder(tuple(images), tuple(error for one in holding for error in one.damaged))
    return Folder((), ())


def _listings(top: Path, seen: set[Path]) -> Iterator[list[Path]]:
    """The files of each folder that is not hidden and not yet seen, the shallowest first."""
    queue = [(top, 0)]
    for folder, depth in queue:
        with suppress(OSError):
            if (real := folder.resolve()) not in seen:
                seen.add(real)
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
                if depth < _LEVELS_DOWN:
                    queue += [(Path(one), depth + 1) for one in entries if one.name[0] != "." and one.is_dir()]
                yield [Path(one) for one in entries if one.is_file()]


def _sample(paths: list[Path]) -> tuple[File, ...]:
    """One DICOM file from the middle of a folder, which tells whose folder it is, or none."""
    middle = len(paths) // 2
    tried = (open_all([path], header_only=True).files for path in (paths[middle:] + paths[:middle])[:_MOST_TRIES])
    return next(filter(None, tried), ())


def _require_one_scan(folder: Path, images: Sequence[File]) -> None:
    """Folders may hold parts or copies of a series. Other images under its UID are not for us to choose from."""
    firsts: dict[tuple[str, str], File] = {}
    for file in images:
        first = firsts.setdefault((file.stated("SeriesInstanceUID"), file.stated("ImagePositionPatient")), file)
        require(
            first.path.parent == file.path.parent or first.stated("SOPInstanceUID") == file.stated("SOPInstanceUID"),
            f"'{folder}' holds no CT for its structure set, and both '{first.path.parent}' and '{file.path.parent}' "
            "claim to. Copy the structure set into the folder of its CT.",
        )
