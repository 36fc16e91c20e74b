"""A batch on disk: the patients' folders, a result folder for each, and the summaries."""

import hashlib
import re
import secrets
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from unicodedata import normalize

from attrs import frozen

from steadybeam.adapters.files.output import new_folder
from steadybeam.adapters.files.results import save_plan
from steadybeam.adapters.files.resumable import changes, read_keys, replacing, write_state
from steadybeam.adapters.files.tables import read_table, write_table
from steadybeam.adapters.report.batch import batch_page
from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.patient.structures import RINGS
from steadybeam.core.values.batch import Batch, Outcome
from steadybeam.core.workflows.outcomes import PlanResult
from steadybeam.core.workflows.roles import ROLES

STATE = "batch.json"
REDO = "Move its folder away, and run again."
MAX_PATIENTS = 100_000
HEAD_BYTES = 4096  # a DICOM file's instance UID is in these
FIGURES = ("metrics", "solver", "spots", "goals", "goals_met", "simulated")
ROI_COLUMNS = dict.fromkeys(ROLES, ()) | {
    "patient": ("folder", "case"),
    "ctv": ("target",),
    "external": ("body",),
    "femur_left": ("left femur",),
    "femur_right": ("right femur",),
}
SUMMARIES = (STATE, "key.csv", "patients.csv", "report.html")


@frozen
class Patient:
    label: str
    folder: Path
    result: Path

    @property
    def planned(self) -> bool:
        return (self.result / "inputs.json").exists()


def find_patients(folder: Path, out: Path) -> list[Path]:
    require(folder.is_dir(), f"There is no folder at '{folder}'. Give one that holds a folder for each patient.")
    require(out != folder, "--out cannot be the folder of patients. Choose another.")
    inside = (path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))
    found = sorted(path for path in inside if not out.is_relative_to(path) and not (path / STATE).exists())
    require(found, "The folder holds no patient folders. Put each patient in one, or use 'steadybeam plan'.")
    require(len(found) <= MAX_PATIENTS, f"{len(found):,} patients is more than the limit of {MAX_PATIENTS:,}.")
    require(
        out.parent == folder or not out.is_relative_to(folder),
        "--out is inside a patient's folder. Choose another.",
    )
    return found


def read_rois(path: Path, folders: list[Path]) -> dict[str, dict[str, list[str]]]:
    """For a patient's folder and a role, the names of ROIs to unite."""
    table = read_table(path, ROI_COLUMNS, optional=ROLES)
    cells = {role: table.text(role) for role in ROLES if role in table}
    for index, heading in enumerate(table.header):
        if index not in table.columns.values() and get_close_matches(heading.casefold(), ROLES):
            raise SteadybeamError(f"'{path}': {unknown('role', heading, ROLES)}")
    require(cells, f"'{path}' has no column for a role. Add any of: {', '.join(ROLES)}.")
    known = {normalize("NFC", folder.name): folder.name for folder in folders}  # macOS keeps accents apart
    rois: dict[str, dict[str, list[str]]] = {}
    for row, typed in enumerate(table.text("patient")):
        patient = known.get(normalize("NFC", typed), "")
        require(patient, f"{table.where('patient', row)}: no patient's folder has that name. Correct it.")
        for role, names in cells.items():
            if names[row]:
                rois.setdefault(patient, {}).setdefault(role, []).append("" if names[row] == "-" else names[row])
    return rois


def open_batch(folders: list[Path], out: Path, folder_names: bool) -> list[Patient]:
    """Starts or resumes a batch in a claimed folder. Patients' folders often bear names, so labels are keyed hashes."""
    if not (out / STATE).exists():
        write_state(out / STATE, {"salt": secrets.token_hex(16), "folder_names": folder_names})
    state = read_keys(out / STATE, REDO, "salt", "folder_names")
    require(
        state["folder_names"] == folder_names,
        f"'{out}' was begun {'without' if folder_names else 'with'} --folder-names. Do the same, or use another --out.",
    )
    labels = [f.name if folder_names else f"patient-{digest(state['salt'] + f.name)[:10]}" for f in folders]
    require(not {*labels} & {*SUMMARIES}, f"A patient's folder cannot be named {' or '.join(SUMMARIES)}. Rename it.")
    if not folder_names:
        with replacing(out / "key.csv") as path:
            names = (folder.name.encode(errors="replace").decode() for folder in folders)
            write_table(path, ["patient", "folder"], zip(labels, names, strict=True))
    return [Patient(label, folder, out / label) for label, folder in zip(labels, folders, strict=True)]


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode(errors="replace") if isinstance(content, str) else content).hexdigest()[:16]


def file_marks(folder: Path) -> list[str]:
    """One for each file: quick to take, and the same after a copy or a renaming."""

    def mark(path: Path) -> str:
        with path.open("rb") as file:
            return digest(b"%d " % path.stat().st_size + file.read(HEAD_BYTES))

    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return sorted(mark(path) for path in files if path.suffix.lower() not in (".txt", ".db", ".ini"))


def save_patient(patient: Patient, result: PlanResult, settings: Mapping[str, Any], files: list[str]) -> None:
    """What `plan` writes, and in the same step what it was made from."""
    with new_folder(patient.result) as staging:
        save_plan(result, staging)
        write_state(staging / "inputs.json", {"settings": settings, "files": files})


def check_same_settings(patient: Patient, settings: Mapping[str, Any]) -> None:
    changed = changes(read_keys(patient.result / "inputs.json", REDO, "settings")["settings"], settings)
    require(
        not changed,
        f"'{patient.result}' was planned with other settings ({changed}), and results are never mixed. Use the same "
        "settings or another --out, or move that result away. ROI names for one patient go in --patient-rois.",
    )


def read_outcome(patient: Patient, earlier: bool) -> Outcome:
    try:
        inputs = read_keys(patient.result / "inputs.json", REDO, "files")
        require(
            {*inputs["files"]} <= {*file_marks(patient.folder)},
            f"Its files have changed since it was planned. Move '{patient.result}' away to plan it again.",
        )
        summary = read_keys(patient.result / "summary.json", REDO, *FIGURES, versioned=False)
        require(
            all((patient.result / name).is_file() for name in ("RP.dcm", "RD.dcm", "report.html")),
            f"A file of '{patient.result}' is missing. Move that folder away to plan it again.",
        )
    except (SteadybeamError, OSError) as error:
        return Outcome(patient.label, without_names(str(error), patient))
    metrics = {role: values for role, values in summary["metrics"].items() if role in (*ROLES, *RINGS)}
    met, status = summary["goals_met"] if summary["goals"] else None, summary["solver"]["status"]
    return Outcome(patient.label, "", earlier, met, status, summary["spots"], summary["simulated"], metrics)


def without_names(message: str, patient: Patient) -> str:
    """Exports put the patient's name in the names of folders and files. Messages quote those."""
    inside = [path.relative_to(patient.folder) for path in patient.folder.rglob("*")]
    names = {spelling for path in inside for spelling in (str(patient.folder / path), str(path), path.name)}
    names |= {repr(name)[1:-1] for name in names}
    for name in sorted((name for name in names if name in message), key=len, reverse=True):
        message = re.sub(rf"(['\"]){re.escape(name)}\1", "one of its files", message)
    message = re.sub(re.escape(str(patient.folder)) + r"(/[^']*)?", lambda _: patient.label, message)
    return re.sub(rf"(['\"]){re.escape(patient.folder.name)}\1", lambda _: f"'{patient.label}'", message)


def save_summaries(batch: Batch, out: Path) -> None:
    """These follow from the patients' results alone, so each run replaces them."""
    keys = dict.fromkeys(
        (role, statistic, over)
        for outcome in batch.outcomes
        for role, statistics in outcome.metrics.items()
        for statistic, values in statistics.items()
        for over in values
    )

    def doses(outcome: Outcome) -> list[float | None]:
        return [outcome.metrics.get(role, {}).get(statistic, {}).get(over) for role, statistic, over in keys]

    header = ["patient", "status", "error", "solver", "spots", "simulated", "machine", "calibration"]
    shared = batch.facts["Machine"], batch.facts["Calibration"]
    rows = (
        [o.label, o.status, o.error, o.solver_status, o.spots, None if o.error else o.simulated, *shared, *doses(o)]
        for o in batch.outcomes
    )
    with replacing(out / "patients.csv") as path:
        write_table(path, header + [f"{'_'.join(key)}_gy" for key in keys], rows)
    with replacing(out / "report.html") as path:
        path.write_text(batch_page(batch), "utf-8")
