"""`plan`, `dose` and `evaluate` on values in memory. Nothing here prints or writes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict, Unpack

from attrs import evolve

from steadybeam.adapters.api import DEFAULT_PRESET
from steadybeam.adapters.files.calibrations import load_calibration
from steadybeam.adapters.files.machines import load_machine
from steadybeam.core.compute import Clock, threads
from steadybeam.core.contracts.config import Config, Settings, configure
from steadybeam.core.contracts.options import Choice
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.evaluation.evaluate import evaluate_plan, recompute
from steadybeam.core.evaluation.job import Job
from steadybeam.core.evaluation.outcomes import DoseResult, PlanResult
from steadybeam.core.evaluation.plan_checks import check_modelled
from steadybeam.core.evaluation.second_check import SecondCheck
from steadybeam.core.patient.images import registered
from steadybeam.core.patient.roles import organs_found
from steadybeam.core.planning.plan import plan_case
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.machine import GENERIC_NAME, Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Prediction


class Context(TypedDict, total=False):
    """The keywords that every function here takes."""

    machine: Machine | Path | str | None
    calibration: Calibration | Path | str | None
    registry: Registry | None  # by default, the installed plugins
    progress: Progress
    clock: Clock
    images: Sequence[Case]  # breathing phases or repeat CTs, on which the goals must hold too
    checkpoint: Callable[[Plan], None] | None  # is given the plan so far after each solver run


def make_config(settings: Settings | None = None, registry: Registry | None = None) -> Config:
    """Every setting of a run, from what a config file would hold."""
    return configure(registry or Registry.discover(), settings or {}, default=DEFAULT_PRESET)


def make_job(settings: Settings | None = None, **context: Unpack[Context]) -> Job:
    """The checked settings and models of a run. The machine and the calibration are generic unless given."""
    if stray := context.keys() - Context.__annotations__.keys():
        raise TypeError(f"Unexpected keyword {stray.pop()!r}; the keywords are {', '.join(Context.__annotations__)}.")
    for name in ("machine", "calibration"):
        require(context.get(name) != "", f"--{name} is empty. Give a file, or 'generic'.")
    registry = context.get("registry") or Registry.discover()
    return Job(
        make_config(settings, registry),
        load_machine(context.get("machine") or "generic"),
        load_calibration(context.get("calibration") or "generic"),
        registry,
        context.get("progress", silent),
        context.get("clock") or Clock(),
        context.get("checkpoint"),
        tuple(context.get("images", ())),
    )


def simulated_case(seed: int = 0, **options: object) -> Case:
    """A simulated pelvis; by default the demo's. `options` are those of the simulator `pelvis`."""
    case: Case = Registry.discover().create("simulator", Choice("pelvis", options))(seed)
    return case


def plan(
    case: Case,
    settings: Settings | None = None,
    *,
    reference: Prediction | None = None,
    start: Plan | None = None,
    given: Dose | None = None,
    **context: Unpack[Context],
) -> PlanResult:
    """A robust plan, verified in every scenario.

    `reference` doses take the place of the networks' prediction. With `start`, it goes on from that plan's beams and
    weights. With `given`, it comes on top of that dose, and the prescription and the goals are of the sum.
    """
    job = job_for_plan(start, settings, context) if start else make_job(settings, **context)
    with threads(job.config.threads), advising(job, case):
        return plan_case(job, case, reference, start, given)


@contextmanager
def advising(job: Job, case: Case) -> Iterator[None]:
    """A refusal names the presets that know more of a case's organs than the one in use."""
    try:
        yield
    except SteadybeamError as error:
        found = {}
        for name in (component.name for component in job.registry.components if component.family == "preset"):
            with suppress(SteadybeamError):
                config = make_config({"preset": name}, job.registry)
                found[name] = organs_found(case.rois, config.naming) if config.priorities and not config.mimic else 0
        most = max(found.values(), default=0)
        if most <= organs_found(case.rois, job.config.naming):
            raise
        fitting = " or ".join(f"--preset {name}" for name, count in found.items() if count == most)
        raise SteadybeamError(f"{error} By the names of its organs, this case fits {fitting}.") from error


def dose(
    case: Case, plan: Plan, settings: Settings | None = None, *, per_beam: bool = False, **context: Unpack[Context]
) -> DoseResult:
    """The nominal dose and LET of any scanned plan."""
    job = job_for_plan(plan, settings, context)
    with threads(job.config.threads):
        return recompute(job, case, plan, per_beam)


def evaluate(
    case: Case, plan: Plan | Sequence[Plan], settings: Settings | None = None, **context: Unpack[Context]
) -> PlanResult:
    """Any scanned plan in every scenario, judged by the goals of the settings. Several plans are summed."""
    plans = [plan] if isinstance(plan, Plan) else plan
    job, *_ = [job_for_plan(each, settings, context) for each in plans]
    with threads(job.config.threads):
        stated = (settings or {}).get("prescription", {})
        result = evaluate_plan(job, case, plans, "dose_gy" in stated, "fractions" in stated)
        if job.config.quality_check:
            from steadybeam.core.prediction.predict import with_quality_check

            return with_quality_check(result)
        return result


def check(
    case: Case, plan: Plan, theirs: Dose | Path | str, settings: Settings | None = None, **context: Unpack[Context]
) -> SecondCheck:
    """The second check of a plan: its dose is recomputed, and compared with another system's, or its RT Dose file."""
    course, notes = make_config(settings, context.get("registry")).prescription, list[str]()
    if not isinstance(theirs, Dose):
        from steadybeam.adapters.dicom.dose import read_course_dose

        theirs, notes = read_course_dose(Path(theirs), case, course.rbe, plan.fractions, plan.uid)
    result = dose(case, plan, settings, **context)
    with threads(result.job.config.threads):
        return SecondCheck.of(result, theirs.for_course(plan.fractions, course.rbe), notes)


def with_contours(image: Case, contoured: Case, settings: Settings | None = None) -> Case:
    """A new CT with an earlier case's contours where it has none of its own, in that case's frame of reference."""
    config = make_config(settings)
    with threads(config.threads):
        found = registered(contoured, [image], config)
    if not found:
        return contoured
    match = found[0].match
    note = f"The contours were carried to this CT by deformable registration: similarity {match['similarity']:.3f}."
    moved = [] if match["placed"] == "same frame" else [f"It was put in the earlier CT's frame by {match['placed']}."]
    from steadybeam.adapters.dicom.identity import STRUCTURE_SET

    identity = {key: value for key, value in contoured.identity.items() if key != STRUCTURE_SET}
    return evolve(found[0].case, notes=(note, *moved), identity=identity, structure_set=b"")


def job_for_plan(plan: Plan, settings: Settings | None, context: Context) -> Job:
    """A generic model stands in only where the plan was made with it, or the user asks for it by name."""
    check_modelled(plan)
    made_with = {"machine": plan.machine_name == GENERIC_NAME, "calibration": plan.calibration_name == "generic"}
    missing = [f"--{name} FILE" for name, generic in made_with.items() if not generic and not context.get(name)]
    require(
        not missing,
        f"The plan is for machine '{plan.machine_name}', and its dose depends on the models that it was made with. "
        f"Give {' and '.join(missing)}, or 'generic' in place of FILE for a rough answer.",
    )
    return make_job(settings, **context)
