"""`matrad` and `raystation`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from steadybeam.adapters.cli.options import COURSE, SETTINGS, Options, Out, takes
from steadybeam.adapters.cli.planning import print_notes, working
from steadybeam.adapters.disk.output import new_file

app = typer.Typer()
raystation = typer.Typer(help="The script that plans from inside RayStation.", no_args_is_help=True)
app.add_typer(raystation, name="raystation")


@app.command()
@takes(*COURSE, "roi", *SETTINGS)
def matrad(
    options: Options,
    patient_file: Annotated[Path, typer.Argument(help="A .mat file with ct and cst.")],
    out: Out,
    predict: Annotated[bool, typer.Option("--predict", help="Write the predicted doses, and no plan.")] = False,
    machine: Annotated[str | None, typer.Option(help="matRad's base data (.mat), or as for `plan`.")] = None,
    calibration: Annotated[str | None, typer.Option(help="As for `plan`; by default ct.hlut.")] = None,
) -> None:
    """Plan a matRad patient, and write dose and spots for matRad."""
    with working(options, out) as (chosen, context):
        from steadybeam.adapters.api import planning
        from steadybeam.adapters.hosts import matrad as host

        patient, config = host.read_patient(patient_file), planning.make_config(chosen, context["registry"])
        context["machine"] = host.read_machine(machine) if machine and machine.lower().endswith(".mat") else machine
        context["calibration"] = calibration or patient.calibration
        if predict:
            from steadybeam.adapters.api import training

            prediction = training.predict(patient.case, chosen, **context)
            host.save_prediction(prediction, config.prescription.fractions, patient, out)
            notes = prediction.notes
        else:
            result = planning.plan(patient.case, chosen, **context)
            host.save_plan(result, patient, out)
            notes = result.notes
    print_notes(patient.case, config, notes)
    typer.echo(f"Wrote '{out / host.RESULT_FILE}'. Load it after the patient. Research software, not a medical device.")


@raystation.command()
def script(out: Annotated[Path, typer.Option(help="A new .py file.")]) -> None:
    """Write the one file to import into RayStation."""
    with new_file(out) as staged:
        staged.write_bytes((files("steadybeam.adapters.hosts") / "raystation.py").read_bytes())
    typer.echo(f"Wrote '{out}'. Fill in the settings at its top.")


@raystation.command()
def work(folder: Annotated[Path, typer.Argument(help="Where the script left its request.")]) -> None:
    """Answer a request. The script runs this."""
    from steadybeam.adapters.hosts import raystation_worker

    raystation_worker.work(folder)
