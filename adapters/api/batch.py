"""`batch`: many patients with the same settings."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from steadybeam.adapters.api.planning import make_config, plan
from steadybeam.adapters.batch import patients as inputs
from steadybeam.adapters.batch.folders import PatientFolder, open_batch, read_outcome, save_patient, save_summaries
from steadybeam.adapters.batch.outcomes import Batch, PatientOutcome
from steadybeam.adapters.cluster import Failure, run_each
from steadybeam.adapters.dicom import read_case
from steadybeam.adapters.disk.output import resolved
from steadybeam.adapters.disk.resumable import begun, claimed, fingerprints
from steadybeam.adapters.files.calibrations import load_calibration
from steadybeam.adapters.files.machines import load_machine
from steadybeam.core.compute import threads
from steadybeam.core.contracts.config import Config, Settings, check_solver
from steadybeam.core.contracts.options import unstructure
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import require
from steadybeam.core.evaluation.outcomes import PlanResult, headlines
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import Case
from steadybeam.core.values.machine import Machine

OTHER_SETTINGS = (
    "Use the same or another --out, or move that result away. One patient's ROI names go in --patient-rois."
)


def plan_each(
    cases: Mapping[str, Case],
    settings: Settings | None = None,
    *,
    machine: str | Path | Machine = "generic",
    calibration: str | Path | Calibration = "generic",
    rois: inputs.PatientRois | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Iterator[tuple[str, PlanResult | Failure]]:
    """Plan cases in memory, and yield each one's key and result, or `Failure`, as it finishes.

    `rois` gives a case its own ROI names. `scheduler` and `workers` are those of `run_each`.
    """
    registry = Registry.discover()
    check_solver(registry, config := make_config(settings, registry))
    own = inputs.own_settings(list(cases), settings or {}, rois or {}, config.naming.keys)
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
    rois: inputs.RoiSource = None,
    folder_names: bool = False,
    scheduler: str | None = None,
    workers: int | None = None,
    finished: Callable[[PatientOutcome, int, int], None] = lambda outcome, done, total: None,
) -> Batch:
    """Plan every patient folder under `folder` that has no result in `out` yet, and sum them all up there.

    `rois` is a table, or a mapping by folder name. Patients get pseudonyms unless `folder_names` is set.
    `finished` hears of each patient in turn. With no scheduler, the `threads` setting is for the whole batch.
    """
    out, registry, settings = resolved(out), Registry.discover(), dict(settings or {})
    config, machine, calibration = make_config(settings, registry), load_machine(machine), load_calibration(calibration)
    check_solver(registry, config)
    if scheduler is None:
        settings.pop("threads", None)
    roles, shared = config.naming.keys, fingerprints(machine, calibration) | {"steadybeam": version("steadybeam")}
    own = inputs.patient_settings(Path(folder), out, settings, rois, roles)
    records = {path: unstructure(make_config(own[path], registry)) | shared for path in own}
    with claimed(out / inputs.STATE):
        patients = open_batch(list(own), out, folder_names)
        planned = [p for p in patients if begun(p.result / "inputs.json", records[p.folder], OTHER_SETTINGS)]
        outcomes = {patient: read_outcome(patient, (*roles, *config.derived), earlier=True) for patient in planned}
        items = [(p, own[p.folder], records[p.folder]) for p in patients if p not in outcomes]
        task = partial(_plan_folder, machine, calibration)
        with threads(config.threads):
            for (patient, *_), result in run_each(task, items, scheduler=scheduler, workers=workers):
                if isinstance(result, Failure):
                    error = inputs.without_names(result.message, patient.folder, patient.label)
                    outcomes[patient] = PatientOutcome(patient.label, error)
                else:
                    outcomes[patient] = read_outcome(patient, (*roles, *config.derived), earlier=False)
                finished(outcomes[patient], len(outcomes), len(patients))
        summed = _sum_up(tuple(outcomes[patient] for patient in patients), config, machine, calibration)
        save_summaries(summed, out)
    return summed


def _plan_case(machine: Machine, calibration: Calibration, item: tuple[str, Case, Settings]) -> PlanResult:
    return plan(item[1], item[2], machine=machine, calibration=calibration)


def _plan_folder(
    machine: Machine, calibration: Calibration, item: tuple[PatientFolder, Settings, dict[str, Any]]
) -> None:
    patient, settings, record = item
    require(
        patient.folder.is_dir() and (patient.result.parent / inputs.STATE).exists(),
        "Its worker cannot see the patients or --out. Put both on a file system that all share, at the same path.",
    )
    if not patient.planned:  # or else its worker died between saving and saying so
        files = inputs.file_marks(patient.folder)
        result = plan(read_case(patient.folder), settings, machine=machine, calibration=calibration)
        save_patient(patient, result, record, files)


def _sum_up(outcomes: tuple[PatientOutcome, ...], config: Config, machine: Machine, calibration: Calibration) -> Batch:
    named = config.levels_from_names and not config.targets
    dose = "By each patient's targets," if named else f"{config.prescription.dose_gy:g} Gy(RBE)"
    facts = {"Preset": config.preset, "Prescription": f"{dose} in {config.prescription.fractions} fractions"}
    facts |= {"Machine": machine.label, "Calibration": calibration.name, "Dose engine": config.engine.name}
    simulated = sum(outcome.simulated for outcome in outcomes)
    notes = {
        "The machine is generic: no clinic can deliver these plans.": machine.generic,
        "The CT calibration is generic: ranges are not those of any scanner.": calibration.generic,
        f"Simulated patients: {simulated} of {len(outcomes)}.": simulated > 0,
    }
    return Batch(outcomes, facts, tuple(note for note, applies in notes.items() if applies), headlines(config))
