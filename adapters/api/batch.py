"""`batch`: many patients with the same settings."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attrs import Attribute, asdict

from steadybeam.adapters.api.planning import plan
from steadybeam.adapters.cluster import Failure, run_each
from steadybeam.adapters.dicom import read_case
from steadybeam.adapters.files import batches
from steadybeam.adapters.files.batches import Patient
from steadybeam.adapters.files.calibrations import load_calibration
from steadybeam.adapters.files.machines import load_machine
from steadybeam.adapters.files.output import resolved
from steadybeam.adapters.files.resumable import claimed
from steadybeam.core.compute import threads
from steadybeam.core.contracts.config import Config, Settings, configure, merge
from steadybeam.core.contracts.options import unstructure
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import require, unknown
from steadybeam.core.optimisation.solver import check_solver
from steadybeam.core.values.batch import Batch, Outcome
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import Case
from steadybeam.core.values.machine import Machine
from steadybeam.core.workflows.outcomes import PlanResult
from steadybeam.core.workflows.roles import ROLES

PatientRois = Mapping[str, Mapping[str, str | Sequence[str]]]  # by patient, then role


def plan_each(
    cases: Mapping[str, Case],
    settings: Settings | None = None,
    *,
    machine: str | Path | Machine = "generic",
    calibration: str | Path | Calibration = "generic",
    rois: PatientRois | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Iterator[tuple[str, PlanResult | Failure]]:
    """Plan cases in memory, and yield each one's key and result, or `Failure`, as it finishes.

    `rois` gives a case its own ROI names. `scheduler` and `workers` are those of `run_each`.
    """
    registry = Registry.discover()
    check_solver(registry, configure(registry, settings or {}))
    own = _own_settings(list(cases), settings or {}, rois or {})
    task = partial(_plan_case, load_machine(machine), load_calibration(calibration))
    items = [(key, case, own[key]) for key, case in cases.items()]
    return ((item[0], result) for item, result in run_each(task, items, scheduler=scheduler, workers=workers))


def batch(
    folder: str | Path,
    out: str | Path,
    settings: Settings | None = None,
    *,
    machine: str | Path | Machine = "generic",
    calibration: str | Path | Calibration = "generic",
    rois: str | Path | PatientRois | None = None,
    folder_names: bool = False,
    scheduler: str | None = None,
    workers: int | None = None,
    finished: Callable[[Outcome, int, int], None] = lambda outcome, done, total: None,
) -> Batch:
    """Plan every patient folder under `folder` that has no result in `out` yet, and sum them all up there.

    `rois` is a table, or a mapping by folder name. Patients get pseudonyms unless `folder_names` is set.
    `finished` hears of each patient in turn. With no scheduler, the `threads` setting is for the whole batch.
    """
    out, registry, settings = resolved(out), Registry.discover(), dict(settings or {})
    config, machine, calibration = configure(registry, settings), load_machine(machine), load_calibration(calibration)
    check_solver(registry, config)
    if scheduler is None:
        settings.pop("threads", None)
    folders = batches.find_patients(Path(folder).resolve(), out)
    rois = batches.read_rois(Path(rois), folders) if isinstance(rois, str | Path) else rois or {}
    own = _own_settings([path.name for path in folders], settings, rois)
    shared = {"steadybeam": version("steadybeam"), "machine": _digest(machine), "calibration": _digest(calibration)}
    records = {name: unstructure(configure(registry, own[name])) | shared | {"threads": None} for name in own}

    with claimed(out / batches.STATE):
        patients = batches.open_batch(folders, out, folder_names)
        for patient in (patient for patient in patients if patient.planned):
            batches.check_same_settings(patient, records[patient.folder.name])
        outcomes = {patient: batches.read_outcome(patient, earlier=True) for patient in patients if patient.planned}
        items = [(p, own[p.folder.name], records[p.folder.name]) for p in patients if p not in outcomes]
        task = partial(_plan_folder, machine, calibration)
        with threads(config.threads):
            for (patient, *_), result in run_each(task, items, scheduler=scheduler, workers=workers):
                if isinstance(result, Failure):
                    outcomes[patient] = Outcome(patient.label, batches.without_names(result.message, patient))
                else:
                    outcomes[patient] = batches.read_outcome(patient, earlier=False)
                finished(outcomes[patient], len(outcomes), len(patients))
        summed = _sum_up(tuple(outcomes[patient] for patient in patients), config, machine, calibration)
        batches.save_summaries(summed, out)
    return summed


def _own_settings(keys: list[str], settings: Settings, rois: PatientRois) -> dict[str, Settings]:
    require(rois.keys() <= {*keys}, "rois has a key that is none of the patients'. Correct it.")
    own: dict[str, Settings] = {key: merge(settings, {"rois": dict(rois.get(key, {}))}) for key in keys}
    for role in {role for each in own.values() for role in each["rois"]} - {*ROLES}:
        raise unknown("role", role, ROLES)
    return own


def _digest(value: Machine | Calibration) -> str:
    """A calibration's name is its file's, which may change. A limit that 0.1.0 lacked counts only where it is set."""

    def counts(field: "Attribute[Any]", stated: Any) -> bool:
        if field.name in ("field_mm", "shifter_offset_mm"):
            return bool(stated != field.default)
        return isinstance(value, Machine) or field.name != "name"

    content = asdict(value, filter=counts)
    return batches.digest(json.dumps(content, default=lambda array: array.tolist()))


def _plan_case(machine: Machine, calibration: Calibration, item: tuple[str, Case, Settings]) -> PlanResult:
    return plan(item[1], item[2], machine=machine, calibration=calibration)


def _plan_folder(machine: Machine, calibration: Calibration, item: tuple[Patient, Settings, dict[str, Any]]) -> None:
    patient, settings, record = item
    require(
        patient.folder.is_dir() and (patient.result.parent / batches.STATE).exists(),
        "Its worker cannot see the patients or --out. Put both on a file system that all share, at the same path.",
    )
    if not patient.planned:  # or else its worker died between saving and saying so
        files = batches.file_marks(patient.folder)
        result = plan(read_case(patient.folder), settings, machine=machine, calibration=calibration)
        batches.save_patient(patient, result, record, files)


def _sum_up(outcomes: tuple[Outcome, ...], config: Config, machine: Machine, calibration: Calibration) -> Batch:
    facts = {
        "Preset": config.preset,
        "Prescription": f"{config.prescription.dose_gy:g} Gy(RBE) in {config.prescription.fractions} fractions",
        "Machine": "generic" if machine.generic else machine.name,
        "Calibration": calibration.name,
        "Dose engine": config.engine.name,
    }
    simulated = sum(outcome.simulated for outcome in outcomes)
    notes = {
        "The machine is generic: no clinic can deliver these plans.": machine.generic,
        "The CT calibration is generic: ranges are not those of any scanner.": calibration.generic,
        f"Simulated patients: {simulated} of {len(outcomes)}.": simulated > 0,
    }
    return Batch(outcomes, facts, tuple(note for note, applies in notes.items() if applies))
