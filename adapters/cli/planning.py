"""`demo`, `plan`, `dose` and `evaluate`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steadybeam.adapters.cli import STARTED
from steadybeam.adapters.cli.options import COMMON, COURSE, CaseDir, Options, Out, takes
from steadybeam.adapters.cli.terminal import print_table, progress_bars
from steadybeam.adapters.disk.output import check_free
from steadybeam.core.compute import Clock, threads
from steadybeam.core.errors import require

if TYPE_CHECKING:
    from steadybeam.adapters.api.planning import Context
    from steadybeam.core.contracts.config import Config
    from steadybeam.core.evaluation.outcomes import DoseResult, PlanResult
    from steadybeam.core.values.case import Case

app = typer.Typer()
PlanFile = Annotated[list[Path], typer.Option("--plan", metavar="FILE", help="An RT Ion Plan.")]


@app.command()
@takes("preset", "device", "threads", "assignments")
def demo(options: Options, out: Out) -> None:
    """Plan a simulated patient, and save the patient too."""
    with working(options, out) as (chosen, context):
        from steadybeam.adapters.api import planning
        from steadybeam.adapters.files.results import save_plan

        result = planning.plan(planning.simulated_case(), chosen, **context)
        summary = save_plan(result, out, with_case=True)
    _show(result, summary, out)


@app.command()
@takes(*COURSE, "model", "image", "contours_from", *COMMON)
def plan(
    options: Options,
    case_dir: CaseDir,
    out: Out,
    reference: Annotated[
        Path | None, typer.Option(help="Doses to mimic: an RT Dose, or a folder of them with a scenarios.csv.")
    ] = None,
    earlier: Annotated[
        Path | None, typer.Option("--from", metavar="RESULT", help="Go on from this result, or this interrupted --out.")
    ] = None,
    on_top_of: Annotated[Path | None, typer.Option(metavar="RD.dcm", help="A dose that was given before.")] = None,
) -> None:
    """Make a robust plan from a CT and its contours."""
    require(not (options.model and reference), "--reference takes the place of the networks, so leave out --model.")
    from steadybeam.adapters.files.earlier import checkpoint_of, checkpoints, read_earlier

    start, before = read_earlier(earlier, options.settings(), bool(on_top_of)) if earlier else (None, {})
    with working(options, out, before) as (chosen, context):
        from steadybeam.adapters.api import planning
        from steadybeam.adapters.dicom.dose import read_course_dose
        from steadybeam.adapters.files.results import save_plan
        from steadybeam.adapters.training.reference import read_reference

        case, job = _case(case_dir, options, chosen), planning.make_job(chosen, **context)
        made = job.config
        require(made.mimic or not options.model, f"Preset '{made.preset}' mimics nothing, so it cannot use --model.")
        doses = read_reference(reference, made, case) if reference else None
        given = read_course_dose(on_top_of, case, made.prescription.rbe)[0] if on_top_of else None
        try:
            with checkpoints(out, case, job.machine) as context["checkpoint"]:
                result = planning.plan(case, chosen, reference=doses, start=start, given=given, **context)
                summary = save_plan(result, out)
        except KeyboardInterrupt:
            if checkpoint_of(out).exists():
                typer.echo(f"To go on from the last solver run, repeat the command with --from '{out}'.", err=True)
            raise
    _show(result, summary, out)


@app.command()
@takes("engine", "protons", "contours_from", *COMMON)
def dose(
    options: Options,
    case_dir: CaseDir,
    plan_file: PlanFile,
    out: Out,
    grid: Annotated[str | None, typer.Option(metavar="MM|ct", help="The dose voxel; by default 2.5 mm.")] = None,
    per_beam: Annotated[bool, typer.Option("--per-beam", help="Also write each beam's dose.")] = False,
) -> None:
    """Recompute the dose and LET of an RT Ion Plan."""
    from steadybeam.core.contracts.config import parse_assignment

    with working(options, out, **(parse_assignment(f"grid_mm={grid.lower()}") if grid else {})) as (chosen, context):
        from steadybeam.adapters.api import planning
        from steadybeam.adapters.dicom import read_plan
        from steadybeam.adapters.files.results import save_dose

        given = read_plan(_only(plan_file))
        case = _case(case_dir, options, chosen, contoured=False)
        result = planning.dose(case, given, chosen, per_beam=per_beam, **context)
        summary = save_dose(result, out)
    _show(result, summary, out)


@app.command()
@takes(*COURSE, "model", "image", "contours_from", "engine", "protons", *COMMON)
def evaluate(options: Options, case_dir: CaseDir, plan_file: PlanFile, out: Out) -> None:
    """Report on an RT Ion Plan, or the sum of several, in every scenario. --model flags organs that could be lower."""
    with working(options, out, quality_check=bool(options.model) or None) as (chosen, context):
        from steadybeam.adapters.api import planning
        from steadybeam.adapters.dicom import read_plan
        from steadybeam.adapters.files.results import save_plan

        given = list(map(read_plan, plan_file))
        result = planning.evaluate(_case(case_dir, options, chosen), given, chosen, **context)
        summary = save_plan(result, out)
    _show(result, summary, out)


@app.command()
def presets(name: Annotated[str | None, typer.Argument(help="Print this one whole.")] = None) -> None:
    """List the presets, or print one as a file to edit and give as --config."""
    from steadybeam.adapters.api.plugins import list_plugins, preset_text

    if name:
        typer.echo(preset_text(name), nl=False)
    else:
        print_table(("Preset", ""), ((p["name"], p["description"]) for p in list_plugins() if p["family"] == "preset"))


def _case(folder: Path, options: Options, settings: dict[str, Any], contoured: bool = True) -> Case:
    from steadybeam.adapters.api.planning import with_contours
    from steadybeam.adapters.dicom import read_case, read_images

    if not options.contours_from:
        return read_case(folder, need_structures=contoured)
    images = read_images(folder)
    require(len(images) == 1, f"'{folder}' holds {len(images)} CTs. Give the folder of one.")
    return with_contours(images[0], read_case(options.contours_from), settings)


def _only(plans: list[Path]) -> Path:
    require(len(plans) == 1, f"--plan was given {len(plans)} times, and only `evaluate` sums plans. Run one at a time.")
    return plans[0]


@contextmanager
def working(
    options: Options, out: Path, base: dict[str, Any] | None = None, **flags: Any
) -> Iterator[tuple[dict[str, Any], Context]]:
    """The settings and keywords of a job on a patient, checked before the patient is read. It shows progress."""
    chosen, machine, calibration = options.settings(base, **flags), options.machine, options.calibration
    check_free(out)
    from steadybeam.adapters.api.planning import make_job

    job = make_job(chosen, machine=machine, calibration=calibration, clock=Clock(STARTED))
    job.clock.switch("read")
    with progress_bars() as progress, threads(job.config.threads):
        context: Context = {"registry": job.registry, "progress": progress, "clock": job.clock}
        if options.image:
            from steadybeam.adapters.dicom import read_images

            context["images"] = [image for folder in options.image for image in read_images(folder)]
        yield chosen, context | {"machine": machine and job.machine, "calibration": calibration and job.calibration}


def print_notes(case: Case, config: Config, notes: Iterable[str]) -> None:
    from steadybeam.core.patient.levels import choices

    typer.echo("\n".join([choices(case, config), *(f"Note: {note}" for note in notes)]))


def _show(result: PlanResult | DoseResult, summary: dict[str, Any], out: Path) -> None:
    from steadybeam.adapters.report.plan_tables import expected_table
    from steadybeam.core.evaluation.outcomes import PlanResult, headlines
    from steadybeam.core.patient.labels import label_of
    from steadybeam.core.values.scene import TARGET

    metrics, evaluation, goals = summary["metrics"], summary["evaluation"], summary.get("goals")
    columns = ("nominal", "min", "max") if evaluation["scenarios"] > 1 else ("nominal",)
    targets = [label for label, level in result.scene.levels.items() if level.prescribed] or {TARGET} & metrics.keys()
    listed = [(label, name) for label in targets for name in ("D98", "D50", "D2")]
    if goals:
        listed += [(key, of) for roi, of in headlines(result.job.config)[2:] if (key := label_of(result.scene, roi))]
    listed = list(dict.fromkeys(listed)) or [(label, "mean") for label in metrics]
    figures = ((label, name, *(f"{metrics[label][name][end]:.1f}" for end in columns)) for label, name in listed)
    print_table(("Gy(RBE)", "", *columns), figures)
    if goals:
        words = ["met" if g["met"] else "not reached" if g["priority"] else "MISSED" for g in goals]
        rows = ((g["goal"], g["priority"] or "hard", f"{g['value']:.1f} {g['unit']}") for g in goals)
        print_table(("Goal", "Priority", "Worst", ""), ((*row, word) for row, word in zip(rows, words, strict=True)))
    if isinstance(result, PlanResult) and result.expectations:
        print_table(*expected_table(result), title="Mean dose, Gy(RBE)")
    percent = evaluation["uncertainty_percent"]
    noise = f"to {percent:.2f} % a voxel" if evaluation["protons"] else "with no Monte Carlo check"
    typer.echo(
        f"{summary['spots']} spots in {summary['layers']} layers, about {summary['delivery_time_s']:.0f} s to deliver. "
        f"Dose by {evaluation['engine']} in {evaluation['scenarios']} scenario(s), {noise}."
    )
    angles = (f"{b['gantry_deg']:g}" + f" (couch {b['couch_deg']:g})" * bool(b["couch_deg"]) for b in summary["beams"])
    typer.echo(f"Beams at gantry {', '.join(angles)}.")
    if solver := summary.get("solver"):
        typer.echo(f"Solver {solver['name']}: {solver['status']}, after {solver['iterations']} iterations.")
    print_notes(result.scene.case, result.job.config, result.notes)
    typer.echo(f"Wrote '{out}' in {summary['timings_s']['total']:.0f} s. {summary['notice']}")
