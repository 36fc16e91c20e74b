"""`matrad` and `raystation`."""

from pathlib import Path
from typing import Annotated

import typer

from steadybeam.adapters.cli import STARTED
from steadybeam.adapters.cli.common import (
    Assignments,
    ConfigFile,
    Fractions,
    Gray,
    Out,
    Preset,
    Rois,
    Threads,
    progress_bars,
    settings,
)
from steadybeam.adapters.disk.output import check_free, new_file

app = typer.Typer()
raystation = typer.Typer(help="The script that plans from inside RayStation.", no_args_is_help=True)
app.add_typer(raystation, name="raystation")


@app.command()
def matrad(
    patient_file: Annotated[Path, typer.Argument(help="A .mat file with ct and cst.")],
    out: Out,
    predict: Annotated[bool, typer.Option("--predict", help="Write the predicted doses, and no plan.")] = False,
    preset: Preset = None,
    prescription: Gray = None,
    fractions: Fractions = None,
    rois: Rois = None,
    machine: Annotated[str | None, typer.Option(help="matRad's base data (.mat), or as for `plan`.")] = None,
    calibration: Annotated[str | None, typer.Option(help="As for `plan`; by default ct.hlut.")] = None,
    threads: Threads = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Plan a matRad patient, and write dose and spots for matRad."""
    course = {"dose_gy": prescription, "fractions": fractions}
    chosen = settings(config, assignments, rois, preset=preset, threads=threads, prescription=course)
    check_free(out)
    from steadybeam.adapters.api import planning
    from steadybeam.adapters.hosts import matrad as host
    from steadybeam.core.evaluation.clock import Clock
    from steadybeam.core.patient.roles import choices

    clock = Clock(STARTED)
    job = planning.make_job(chosen)
    clock.switch("read")
    patient = host.read_patient(patient_file)
    with progress_bars() as progress:
        context: planning.Context = {
            "machine": host.read_machine(machine) if machine and machine.lower().endswith(".mat") else machine,
            "calibration": calibration or patient.calibration,
            "registry": job.registry,
            "progress": progress,
            "clock": clock,
        }
        if predict:
            from steadybeam.adapters.api import training

            prediction = training.predict(patient.case, chosen, **context)
            host.save_prediction(prediction, job.config.prescription.fractions, patient, out)
            notes = prediction.notes
        else:
            result = planning.plan(patient.case, chosen, **context)
            host.save_plan(result, patient, out)
            notes = result.notes
    typer.echo(choices(patient.case.rois, job.config))
    for note in notes:
        typer.echo(f"Note: {note}")
    typer.echo(f"Wrote '{out / host.RESULT_FILE}'. Load it after the patient. Research software, not a medical device.")


@raystation.command()
def script(out: Annotated[Path, typer.Option(help="A new .py file.")]) -> None:
    """Write the one file to import into RayStation."""
    from importlib.resources import files

    with new_file(out) as staged:
        staged.write_bytes((files("steadybeam.adapters.hosts") / "raystation.py").read_bytes())
    typer.echo(f"Wrote '{out}'. Fill in the settings at its top.")


@raystation.command()
def work(folder: Annotated[Path, typer.Argument(help="Where the script left its request.")]) -> None:
    """Answer a request. The script runs this."""
    from steadybeam.adapters.hosts import raystation_worker

    raystation_worker.work(folder)
