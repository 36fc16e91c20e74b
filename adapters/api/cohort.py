"""`cohort`: training examples from simulated patients, or from a clinic's own."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from attrs import field, frozen

from steadybeam.adapters.api.batch import PatientRois, _digest, _own_settings
from steadybeam.adapters.api.planning import Context, _job_for, make_job
from steadybeam.adapters.cluster import Failure, run_each
from steadybeam.adapters.dicom import find_plans, read_case, read_plan
from steadybeam.adapters.files import batches
from steadybeam.adapters.files.cohorts import INDEX, Checked, Index, example_path, is_whole
from steadybeam.adapters.files.examples import save_example
from steadybeam.adapters.files.output import resolved
from steadybeam.adapters.files.resumable import claimed, replacing
from steadybeam.core.analysis.experience import turn_deg
from steadybeam.core.compute import threads
from steadybeam.core.contracts.config import Settings, merge
from steadybeam.core.contracts.options import Choice, structure, unstructure
from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.optimisation.solver import check_solver
from steadybeam.core.values.anatomy import ORGANS, Example
from steadybeam.core.values.case import Case
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scenarios import Scenario, ScenarioSettings
from steadybeam.core.workflows.cohort import SAME_DEG, check_case, make_example, usual, varied
from steadybeam.core.workflows.job import Job

DEFAULTS = {"preset": "non-robust", "engine": "pencil-beam"}
SEEDS = 100_000  # of simulated patients, for each `seed` setting; the first so many are in no cohort


@frozen
class Built:
    """What `cohort` did."""

    counts: Mapping[str, int]  # of cases, by split
    earlier: int  # of them, finished by an earlier run
    left_out: Mapping[str, str]  # for a patient's folder or a simulated patient, why


@frozen
class _Patient:
    label: str
    source: Path | int  # a folder, or a simulator's seed
    settings: Settings = field(eq=False)


@frozen
class _Shared:
    out: Path
    simulator: Choice
    organs: tuple[str, ...]
    spread: float
    salt: str
    context: Context


def example(
    case: Case, plan: Plan | None = None, settings: Settings | None = None, **context: Unpack[Context]
) -> Example:
    """One training example: the plan, or else a non-robust one made here, recomputed in the settings' scenarios."""
    job = _job(plan, settings or {}, context)
    if not plan:
        check_solver(job.registry, job.config)
    with threads(job.config.threads):
        return make_example(job, case, plan, _scenarios(settings or {}))


def cohort(
    patients: int | Path | str,
    out: Path | str,
    settings: Settings | None = None,
    *,
    rois: PatientRois | Path | str | None = None,
    organs: Sequence[str] = ("bladder", "rectum"),
    spread: float = 0.5,
    simulator: Choice | str = "pelvis",
    scheduler: str | None = None,
    workers: int | None = None,
    **context: Unpack[Context],
) -> Built:
    """Build or complete a cohort in `out`, from a number of simulated patients or a folder of patients' folders.

    A case that lacks one of `organs` is left out. Training patients' errors are larger or smaller than the settings'
    by up to the share `spread`. `rois`, `scheduler` and `workers` are as for `batch`.
    """
    out, settings = resolved(out), dict(settings or {})
    job, simulator = _job(None, settings, context), structure(simulator, Choice, "the simulator")
    for role in {*organs} - {*ORGANS}:
        raise unknown("organ", role, ORGANS)
    require(0 <= spread < 1, f"--spread is a share from 0 up to 1, not {spread}.")
    varied(_scenarios(settings), spread, 0)  # refuses errors that grow past the limits
    job.create("simulator", simulator)
    listed = _patients(patients, out, settings, rois, job)
    _check_solver(job, listed)
    record = unstructure(job.config) | {"rois": None, "threads": None, "spread": spread, "organs": sorted(organs)}
    record |= {"recomputed in": [unstructure(scenario) for scenario in _scenarios(settings)]}
    record |= {"machine": _digest(job.machine), "calibration": _digest(job.calibration)}
    record |= {"patients": unstructure(simulator) if isinstance(patients, int) else "folders"}
    sent: Context = {"machine": job.machine if context.get("machine") else None, "registry": context.get("registry")}
    sent["calibration"] = job.calibration if context.get("calibration") else None
    each = partial(run_each, scheduler=scheduler, workers=workers)

    with claimed(out / INDEX), threads(job.config.threads):
        index = Index.open(out, record)
        index.write(out)
        shared = _Shared(out, simulator, tuple(organs), spread, index.salt, sent)
        left_out = _screen(listed, index, shared, each, job)
        kept = [patient for patient in listed if patient not in left_out]
        _record(index, kept, left_out, out)
        missing = [(p, index.split(p.label)) for p in kept if not is_whole(example_path(out, p.label))]
        for done, ((patient, _), result) in enumerate(each(partial(_build, shared), missing), 1):
            job.progress("Planning and recomputing", done, len(missing))
            if isinstance(result, Failure):
                left_out[patient] = result.message
            elif result:
                raise SteadybeamError(result)
        earlier, kept = len(kept) - len(missing), [patient for patient in kept if patient not in left_out]
        _record(index, kept, left_out, out)
    reasons = {p.source.name if isinstance(p.source, Path) else p.label: why for p, why in left_out.items()}
    require(kept, "No patient can be used." + "".join(f"\n{name}: {why}" for name, why in reasons.items()))
    return Built(Counter(index.split(patient.label) for patient in kept), earlier, reasons)


def _job(plan: Plan | None, settings: Settings, context: Context) -> Job:
    """The settings' scenarios are those to recompute in; a plan made here has its preset's own."""
    planning = merge(DEFAULTS, {key: value for key, value in settings.items() if key != "scenarios"})
    return _job_for(plan, planning, context) if plan else make_job(planning, **context)


def _scenarios(settings: Settings) -> tuple[Scenario, ...]:
    return structure(settings.get("scenarios", {}), ScenarioSettings, "'scenarios'").scenarios()


def _patients(
    patients: int | Path | str, out: Path, settings: Settings, rois: PatientRois | Path | str | None, job: Job
) -> list[_Patient]:
    """A real case's label comes from its files and roles, so it holds no name, and a changed case is built again."""
    if isinstance(patients, int):
        require(0 < patients <= SEEDS // 2, f"Simulate from 1 to {SEEDS // 2:,} patients, not {patients}.")
        first = SEEDS * (job.config.seed + 1)
        return [_Patient(f"simulated-{seed}", seed, settings) for seed in range(first, first + patients)]
    folders = [path for path in batches.find_patients(Path(patients).resolve(), out) if not (path / INDEX).exists()]
    rois = batches.read_rois(Path(rois), folders) if isinstance(rois, str | Path) else rois or {}
    own = _own_settings([path.name for path in folders], settings, rois)

    def label(folder: Path) -> str:
        try:
            marks = batches.file_marks(folder)
        except OSError:  # its check will say why
            marks = []
        return "patient-" + batches.digest(json.dumps([marks, own[folder.name]["rois"]], sort_keys=True))

    return [_Patient(label(folder), folder, own[folder.name]) for folder in folders]


def _check_solver(job: Job, listed: list[_Patient]) -> None:
    """Only a patient with no plan needs one. Looking for plans is slow, so it waits for a refusal."""
    try:
        check_solver(job.registry, job.config)
    except SteadybeamError:
        if any(isinstance(patient.source, int) or not find_plans(patient.source) for patient in listed):
            raise


def _screen(listed: list[_Patient], index: Index, shared: _Shared, each: Any, job: Job) -> dict[_Patient, str]:
    """Checks the cases that are new, and returns those to leave out with the reason for each."""
    left_out, new = {}, [patient for patient in listed if patient.label not in index.checked]
    for done, (patient, result) in enumerate(each(partial(_check, shared), new), 1):
        job.progress("Checking", done, len(new))
        if isinstance(result, Failure):
            left_out[patient] = result.message
        else:
            index.checked[patient.label] = result
            index.write(shared.out)
    passed: dict[str, _Patient] = {}
    for patient in (patient for patient in listed if patient not in left_out):
        if passed.setdefault(patient.label, patient) is not patient:
            left_out[patient] = "It is a copy of another patient's folder."
    arrangements = {patient: index.checked[label].directions for label, patient in passed.items()}
    common = usual(list(arrangements.values())) if arrangements else ()
    for patient, directions in arrangements.items():
        if (turn := turn_deg(common, directions)) > SAME_DEG:
            left_out[patient] = (
                f"Its beam arrangement differs by {turn:.0f} degrees from the usual one in this cohort, and a model "
                "learns one. Put such patients in a cohort of their own."
            )
    return left_out


def _record(index: Index, kept: list[_Patient], left_out: Mapping[_Patient, str], out: Path) -> None:
    index.cases = tuple(patient.label for patient in kept)
    index.left_out = {
        p.label: batches.without_names(why, batches.Patient(p.label, p.source, out))
        if isinstance(p.source, Path)
        else why
        for p, why in left_out.items()
    }
    for label in index.cases:
        index.split(label)
    index.write(out)


def _load(shared: _Shared, patient: _Patient) -> tuple[Job, Case, Plan | None]:
    if isinstance(patient.source, int):
        job = _job(None, patient.settings, shared.context)
        case = job.create("simulator", shared.simulator)(patient.source)
        require(isinstance(case, Case), f"Simulator '{shared.simulator.name}' makes no patients. Choose another.")
        return job, case, None
    case, plans = read_case(patient.source), find_plans(patient.source)
    require(len(plans) < 2, f"It holds {len(plans)} plans. Keep only the one to learn from.")
    plan = read_plan(plans[0]) if plans else None
    return _job(plan, patient.settings, shared.context), case, plan


def _check(shared: _Shared, patient: _Patient) -> Checked:
    job, case, plan = _load(shared, patient)
    person = case.identity.get("PatientID") or case.frame_of_reference or patient.label
    return Checked(batches.digest(shared.salt + person), tuple(check_case(job, case, plan, shared.organs)))


def _build(shared: _Shared, item: tuple[_Patient, str]) -> str:
    """Returns why the example could not be saved: no fault of the patient's, and a reason to stop."""
    (patient, split), scenarios = item, _scenarios(item[0].settings)
    if not (shared.out / INDEX).exists():
        return "A worker cannot see --out. Put it and the patients on a file system that all share, at the same path."
    if split == "training":
        scenarios = varied(scenarios, shared.spread, int(batches.digest(patient.label), 16))
    made = make_example(*_load(shared, patient), scenarios)
    try:
        with replacing(example_path(shared.out, patient.label)) as path:
            save_example(path, made)
    except SteadybeamError as error:
        return str(error)
    return ""
