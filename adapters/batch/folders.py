"""A batch on disk: the patients' folders, a result folder for each, and the summaries."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from steadybeam.adapters.batch.outcomes import Batch, PatientOutcome
from steadybeam.adapters.batch.page import batch_page
from steadybeam.adapters.batch.patients import STATE, file_marks, without_names
from steadybeam.adapters.disk.output import new_folder
from steadybeam.adapters.disk.resumable import digest, read_keys, replacing, write_state
from steadybeam.adapters.files.results import save_plan
from steadybeam.adapters.files.tables import write_table
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.evaluation.outcomes import PlanResult
from steadybeam.core.patient.structures import RINGS

FIGURES = ("metrics", "solver", "spots", "goals", "goals_met", "simulated")
SUMMARIES = (STATE, "key.csv", "patients.csv", "report.html")


@frozen
class PatientFolder:
    label: str
    folder: Path
    result: Path

    @property
    def planned(self) -> bool:
        return (self.result / "inputs.json").exists()


def open_batch(folders: list[Path], out: Path, folder_names: bool) -> list[PatientFolder]:
    """Starts or resumes a batch in a claimed folder. Patients' folders often bear names, so labels are keyed hashes."""
    if not (out / STATE).exists():
        write_state(out / STATE, {"salt": secrets.token_hex(16), "folder_names": folder_names})
    state = read_keys(out / STATE, "salt", "folder_names")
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
    return [PatientFolder(label, folder, out / label) for label, folder in zip(labels, folders, strict=True)]


def save_patient(patient: PatientFolder, result: PlanResult, settings: Mapping[str, Any], files: list[str]) -> None:
    """What `plan` writes, and in the same step what it was made from."""
    with new_folder(patient.result) as staging:
        save_plan(result, staging)
        write_state(staging / "inputs.json", {"settings": settings, "files": files})


def read_outcome(patient: PatientFolder, roles: Sequence[str], earlier: bool) -> PatientOutcome:
    try:
        inputs = read_keys(patient.result / "inputs.json", "files")
        as_then = {*inputs["files"]} <= {*file_marks(patient.folder)}
        require(as_then, f"Its files have changed since it was planned. Move '{patient.result}' away to plan it again.")
        summary = read_keys(patient.result / "summary.json", *FIGURES, versioned=False)
        complete = all((patient.result / name).is_file() for name in ("RP.dcm", "RD.dcm", "report.html"))
        require(complete, f"A file of '{patient.result}' is missing. Move that folder away to plan it again.")
    except (SteadybeamError, OSError) as error:
        return PatientOutcome(patient.label, without_names(str(error), patient.folder, patient.label))
    metrics = {role: values for role, values in summary["metrics"].items() if role in (*roles, *RINGS)}
    met, status = summary["goals_met"] if summary["goals"] else None, summary["solver"]["status"]
    missed = tuple(goal["goal"] for goal in summary["goals"] if not (goal["met"] or goal.get("priority")))
    spots, simulated = summary["spots"], summary["simulated"]
    return PatientOutcome(patient.label, "", earlier, met, status, spots, simulated, metrics, missed)


def save_summaries(batch: Batch, out: Path) -> None:
    """Writes the batch's table and page. They follow from the patients' results alone, so each run replaces them."""
    listed = (pair for outcome in batch.outcomes for pair in outcome.metrics.items())
    keys = dict.fromkeys((role, name, over) for role, figures in listed for name in figures for over in figures[name])

    def doses(outcome: PatientOutcome) -> list[float | None]:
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
