"""`demo`, `plan`, `dose` and `evaluate`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steadybeam.adapters.cli import STARTED
from steadybeam.adapters.cli.common import (
    Assignments,
    CalibrationOption,
    CaseDir,
    ConfigFile,
    Fractions,
    Gray,
    MachineOption,
    Out,
    Preset,
    Rois,
    Threads,
    print_table,
    progress_bars,
    settings,
)
from steadybeam.adapters.cli.training import ModelOption, with_model
from steadybeam.adapters.disk.output import check_free
from steadybeam.core.errors import require

if TYPE_CHECKING:
    from steadybeam.adapters.api.planning import Context
    from steadybeam.core.evaluation.outcomes import DoseResult, PlanResult

app = typer.Typer()
PlanFile = Annotated[list[Path], typer.Option("--plan", metavar="FILE", help="An RT Ion Plan.")]
Engine = Annotated[str | None, typer.Option(help="By default mc-lite.")]
Protons = Annotated[float | None, typer.Option(metavar="N", help="Primaries to run, in place of an uncertainty.")]
SHOWN = {"ctv": ("D98", "D50", "D2"), "bladder": ("D10",), "rectum": ("D10",), "external": ("D0.03cc",)}


@app.command()
def demo(out: Out, preset: Preset = None, threads: Threads = None, assignments: Assignments = None) -> None:
    """Plan a simulated patient, and save the patient too."""
    chosen = settings(None, assignments, preset=preset, threads=threads)
    with _working(out, chosen) as context:
        from steadybeam.adapters.api import planning
        from steadybeam.adapters.files.results import save_plan

        result = planning.plan(planning.simulated_case(), chosen, **context)
        save_plan(result, out, with_case=True)
    _show(result, out)


@app.command()
def plan(
    case_dir: CaseDir,
    out: Out,
    preset: Preset = None,
    prescription: Gray = None,
    fractions: Fractions = None,
    rois: Rois = None,
    model: ModelOption = None,
    reference: Annotated[
        Path | None, typer.Option(help="Doses to mimic: an RT Dose, or a folder of them with a scenarios.csv.")
    ] = None,
    machine: MachineOption = None,
    calibration: CalibrationOption = None,
    threads: Threads = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Make a robust plan from a CT and its contours."""
    course = {"dose_gy": prescription, "fractions": fractions}
    chosen = settings(config, assignments, rois, preset=preset, threads=threads, prescription=course)
    require(not (model and reference), "--reference takes the place of the networks, so leave out --model.")
    chosen = with_model(model, chosen)
    with _working(out, chosen, machine, calibration) as context:
        from steadybeam.adapters.api import planning
        from steadybeam.adapters.dicom import read_case
        from steadybeam.adapters.files.results import save_plan
        from steadybeam.adapters.training.reference import read_reference

        case, made = read_case(case_dir), planning.make_job(chosen, **context).config
        require(made.mimic or not model, f"Preset '{made.preset}' mimics nothing, so it cannot use --model.")
        doses = read_reference(reference, made, case) if reference else None
        result = planning.plan(case, chosen, reference=doses, **context)
        save_plan(result, out)
    _show(result, out)


@app.command()
def dose(
    case_dir: CaseDir,
    plan_file: PlanFile,
    out: Out,
    engine: Engine = None,
    grid: Annotated[str | None, typer.Option(metavar="MM|ct", help="The dose voxel; by default 2.5 mm.")] = None,
    protons: Protons = None,
    per_beam: Annotated[bool, typer.Option("--per-beam", help="Also write each beam's dose.")] = False,
    rois: Rois = None,
    machine: MachineOption = None,
    calibration: CalibrationOption = None,
    threads: Threads = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Recompute the dose and LET of an RT Ion Plan."""
    assignments = [f"grid_mm={grid.lower()}"] + (assignments or []) if grid else assignments
    chosen = settings(config, assignments, rois, engine=engine, threads=threads, accuracy={"protons": protons})
    with _working(out, chosen, machine, calibration) as context:
        from steadybeam.adapters.api import planning
        from steadybeam.adapters.dicom import read_case, read_plan
        from steadybeam.adapters.files.results import save_dose

        given = read_plan(_only(plan_file))
        result = planning.dose(read_case(case_dir), given, chosen, per_beam=per_beam, **context)
        save_dose(result, out)
    _show(result, out)


@app.command()
def evaluate(
    case_dir: CaseDir,
    plan_file: PlanFile,
    out: Out,
    preset: Preset = None,
    prescription: Gray = None,
    fractions: Fractions = None,
    engine: Engine = None,
    protons: Protons = None,
    rois: Rois = None,
    machine: MachineOption = None,
    calibration: CalibrationOption = None,
    threads: Threads = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Report on an RT Ion Plan in every scenario."""
    course, accuracy = {"dose_gy": prescription, "fractions": fractions}, {"protons": protons}
    chosen = settings(
        config, assignments, rois, preset=preset, engine=engine, threads=threads, prescription=course, accuracy=accuracy
    )
    with _working(out, chosen, machine, calibration) as context:
        from steadybeam.adapters.api import planning
        from steadybeam.adapters.dicom import read_case, read_plan
        from steadybeam.adapters.files.results import save_plan

        given = read_plan(_only(plan_file))
        result = planning.evaluate(read_case(case_dir), given, chosen, **context)
        save_plan(result, out)
    _show(result, out)


def _only(plans: list[Path]) -> Path:
    require(len(plans) == 1, f"--plan was given {len(plans)} times, and plans are not summed. Run one at a time.")
    return plans[0]


@contextmanager
def _working(
    out: Path, chosen: dict[str, Any], machine: str | None = None, calibration: str | None = None
) -> Iterator[Context]:
    """Checks what can be checked before a patient is read, and shows progress."""
    check_free(out)
    from steadybeam.adapters.api.planning import make_job
    from steadybeam.core.evaluation.clock import Clock

    job = make_job(chosen, machine=machine, calibration=calibration, clock=Clock(STARTED))
    job.clock.switch("read")
    with progress_bars() as progress:
        yield {
            "machine": job.machine if machine else None,
            "calibration": job.calibration if calibration else None,
            "registry": job.registry,
            "progress": progress,
            "clock": job.clock,
        }


def _show(result: PlanResult | DoseResult, out: Path) -> None:
    from steadybeam.adapters.files.summary import summarise
    from steadybeam.core.patient.roles import choices

    summary = summarise(result)
    metrics, evaluation, goals = summary["metrics"], summary["evaluation"], summary.get("goals")
    columns = ("nominal", "min", "max") if evaluation["scenarios"] > 1 else ("nominal",)
    shown = SHOWN if "ctv" in metrics else dict.fromkeys(metrics, ("mean",))
    print_table(
        ("Gy(RBE)", "", *columns),
        (
            (label, name, *(f"{metrics[label][name][column]:.1f}" for column in columns))
            for label, names in shown.items()
            for name in names
            if label in metrics
        ),
    )
    typer.echo(choices(result.scene.case.rois, result.job.config))
    if goals:
        rows = ((g["goal"], f"{g['value']:.1f} {g['unit']}", "met" if g["met"] else "MISSED") for g in goals)
        print_table(("Goal", "Worst", ""), rows)
    noise = (
        f"to {evaluation['uncertainty_percent']:.2f} % a voxel"
        if evaluation["protons"]
        else "with no Monte Carlo check"
    )
    typer.echo(
        f"{summary['spots']} spots in {summary['layers']} layers, about {summary['delivery_time_s']:.0f} s to deliver. "
        f"Dose by {evaluation['engine']} in {evaluation['scenarios']} scenario(s), {noise}."
    )
    if solver := summary.get("solver"):
        typer.echo(f"Solver {solver['name']}: {solver['status']}, after {solver['iterations']} iterations.")
    for note in result.notes:
        typer.echo(f"Note: {note}")
    typer.echo(f"Wrote '{out}' in {summary['timings_s']['total']:.0f} s. {summary['notice']}")
