"""A folder of DICOM as a case: which CT and structure set belong together, and what they hold."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from steadybeam.adapters.dicom.ct import could_be_planning_ct, describe_series, read_ct
from steadybeam.adapters.dicom.datasets import CT, STRUCTURES, File, Folder, items, open_file, scan, text
from steadybeam.adapters.dicom.export import RESEARCH
from steadybeam.adapters.dicom.identity import identity_of, is_simulated
from steadybeam.adapters.dicom.nearby import named_ct_near
from steadybeam.adapters.dicom.structures import drawings, frames_of_reference, referenced_series
from steadybeam.core.compute import meanwhile, threads
from steadybeam.core.errors import require
from steadybeam.core.patient.contours.drawings import place_all
from steadybeam.core.values.case import Case

_OTHER_FRAME = "The structure set is in another frame of reference than the CT. Export the CT on which it was drawn."


def read_case(folder: Path, *, need_structures: bool = True) -> Case:
    """The CT and structure set in and below a folder. Give a structure set's own path to choose it among several.

    If the structure set's CT is not there, the series that it names is looked for in the folders around.
    """
    folder = Path(folder)
    chosen = open_file(folder, STRUCTURES) if folder.is_file() else None
    own = folder.parent if chosen else folder
    found = with_its_ct(own, scan(own), chosen)
    damaged = "".join(f" {note}" for note in found.damaged[:3])
    around = ", and the folders around it none that the structure set names" if found.of(STRUCTURES) else ""
    require(
        found.of(CT), f"'{own}' holds no CT{around}. Give a folder with the planning CT and its structure set.{damaged}"
    )
    require(
        found.of(STRUCTURES) or not need_structures,
        f"'{folder}' holds no RT Structure Set. Export it into the folder, or give its path instead.{damaged}",
    )
    return assemble(found, chosen)


def with_its_ct(folder: Path, found: Folder, chosen: File | None = None) -> Folder:
    """What was found in a folder and, if no CT there fits a structure set, the one that it names from nearby."""
    sets, series = [chosen] if chosen else found.of(STRUCTURES), by_series(found.of(CT))
    if not sets or any(_candidates(file, series) for file in sets):
        return found
    nearby = named_ct_near(folder, sets)
    return Folder(found.files + nearby.files, found.damaged + nearby.damaged)


def by_series(files: Iterable[File]) -> dict[str, list[File]]:
    series = defaultdict(list)
    for file in files:
        series[file.stated("SeriesInstanceUID")].append(file)
    return series


def _shared(images: Iterable[File], keyword: str) -> str:
    """The one value of the slices that state any."""
    values = {file.stated(keyword) for file in images} - {""}
    require(len(values) <= 1, f"The CT's slices differ in {keyword}. Export one series alone.")
    return next(iter(values), "")


def _candidates(structures: File, series: dict[str, list[File]]) -> dict[str, bool]:
    """The series that a structure set may go with, and whether it names them."""
    with structures.reading() as data:
        frames, named = frames_of_reference(data), referenced_series(data)
    fitting = [key for key in series if any(file.stated("FrameOfReferenceUID") in frames for file in series[key])]
    return {key: True for key in fitting if key in named} or dict.fromkeys(fitting, False)


def _as_drawn(sets: list[File]) -> list[File]:
    """Without those that `plan` made from one of the others, as a result folder inside the case's holds."""
    present = {file.stated("SOPInstanceUID") for file in sets}

    def is_amended(file: File) -> bool:
        ours, earlier = file.stated("SeriesDescription") == RESEARCH, "PredecessorStructureSetSequence"
        return ours and any(text(item, "ReferencedSOPInstanceUID") in present for item in items(file.data, earlier))

    return [file for file in sets if not is_amended(file)]


def _pair(found: Folder, chosen: File | None) -> tuple[list[File], File | None, list[str]]:
    """Its notes name no file: they reach logs and summaries, and files are often named after the patient."""
    series, notes = by_series(found.of(CT)), []
    if found.damaged:
        notes.append(f"Damaged DICOM files were left out: {len(found.damaged)}. `steadybeam inspect` names them.")
    sets = [chosen] if chosen else _as_drawn(found.distinct(STRUCTURES))
    structures, keys = None, dict.fromkeys(series, True)
    if sets:
        options = {file: fitting for file in sets if (fitting := _candidates(file, series))}
        require(options, f"'{sets[0].path}': {_OTHER_FRAME}")
        options = {file: fitting for file, fitting in options.items() if any(fitting.values())} or options
        require(
            len(options) == 1,
            f"Several structure sets fit the CT: {', '.join(repr(str(file.path)) for file in options)}. "
            "Keep one in the folder, or give its path in place of the folder's.",
        )
        ((structures, keys),) = options.items()
        if len(sets) > 1:
            notes.append(f"Of {len(sets)} structure sets, the one that goes with the CT was read.")
    if len(keys) > 1:
        keys = {key: named for key, named in keys.items() if could_be_planning_ct(series[key])} or keys
    require(
        len(keys) == 1,
        f"There are {len(keys)} CT series and nothing to choose between them: "
        f"{'; '.join(describe_series(series[key]) for key in keys)}. Keep only the planning CT in the folder.",
    )
    ((key, named),) = keys.items()
    if not named:
        notes.append("The structure set does not name this CT series; it shares its frame of reference.")
    if len(series) > 1:
        notes.append(f"Of {len(series)} CT series, the one that goes with the structure set was read.")
    return series[key], structures, notes


@threads()
def assemble(found: Folder, chosen: File | None = None) -> Case:
    images, structures, notes = _pair(found, chosen)
    slices, stack, images, ct_notes = read_ct(images)
    frame, position = _shared(images, "FrameOfReferenceUID"), _shared(images, "PatientPosition").upper()
    source = structures or images[0]  # which has no drawings
    with source.reading() as data:
        require(not structures or frame in frames_of_reference(data), _OTHER_FRAME)
        drawn = list(drawings(data))
    placed, ct = meanwhile(lambda: list(place_all(drawn, stack, frame))), stack.assemble(slices)
    with source.reading():
        rois, notes = [roi for roi, _ in placed()], notes + ct_notes + [note for _, own in placed() for note in own]
    with images[0].reading() as data:
        identity = identity_of(data, structures.stated("SOPInstanceUID") if structures else "")
        simulated = is_simulated(data)
    as_read = structures.path.read_bytes() if structures else b""
    return Case(ct, tuple(rois), position, frame, identity, tuple(notes), simulated, as_read)
