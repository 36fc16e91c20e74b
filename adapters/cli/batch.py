"""`steadybeam batch`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from steadybeam.adapters.cli import common
from steadybeam.adapters.cli.training import ModelOption, with_model

if TYPE_CHECKING:
    from steadybeam.adapters.batch.outcomes import Outcome

app = typer.Typer()


@app.command()
def batch(
    folder: Annotated[Path, typer.Argument(help="Holds a folder for each patient.")],
    out: Annotated[Path, typer.Option(help="A new folder, or that of an earlier run to complete.")],
    preset: common.Preset = None,
    prescription: common.Gray = None,
    fractions: common.Fractions = None,
    roi: common.Rois = None,
    patient_rois: Annotated[
        Path | None, typer.Option(help="A table of each patient's own ROI names: patient, and a column for each role.")
    ] = None,
    model: ModelOption = None,
    machine: common.MachineOption = None,
    calibration: common.CalibrationOption = None,
    folder_names: Annotated[
        bool, typer.Option("--folder-names", help="Label patients by their folders, if those are study codes.")
    ] = False,
    scheduler: common.Scheduler = None,
    workers: common.Workers = None,
    threads: common.Threads = None,
    config: common.ConfigFile = None,
    assignments: common.Assignments = None,
) -> None:
    """Plan every patient under a folder, and sum them up. Exits with 1 if a patient has no plan."""
    from steadybeam.adapters.api.batch import batch
    from steadybeam.adapters.batch.page import CAPTION, batch_table, verdict

    def finished(outcome: Outcome, done: int, total: int) -> None:
        typer.echo(f"[{done}/{total}] {outcome.label}: {outcome.status}", err=True)

    dose = {"dose_gy": prescription, "fractions": fractions}
    chosen = common.settings(config, assignments, roi, preset=preset, prescription=dose, threads=threads)
    result = batch(
        folder,
        out,
        with_model(model, chosen),
        machine="generic" if machine is None else machine,
        calibration="generic" if calibration is None else calibration,
        rois=patient_rois,
        folder_names=folder_names,
        scheduler=scheduler,
        workers=workers,
        finished=finished,
    )
    common.print_table(*batch_table(result), title=CAPTION)
    for outcome in result.failed:
        typer.echo(f"{outcome.label} failed: {outcome.error}", err=True)
    key = "" if folder_names else f" {out / 'key.csv'} gives each label's folder."
    typer.echo("\n".join([*result.notes, verdict(result), f"See {out / 'report.html'}.{key}"]))
    raise typer.Exit(1 if result.failed else 0)
