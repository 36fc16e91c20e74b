"""`steadybeam batch`."""

from pathlib import Path
from typing import Annotated

import typer

from steadybeam.adapters.batch.outcomes import PatientOutcome
from steadybeam.adapters.cli.options import CLUSTER, COMMON, COURSE, Options, Resumed, takes
from steadybeam.adapters.cli.terminal import print_table

app = typer.Typer()


@app.command()
@takes(*COURSE, "model", *CLUSTER, *COMMON)
def batch(
    options: Options,
    folder: Annotated[Path, typer.Argument(help="Holds a folder for each patient.")],
    out: Resumed,
    folder_names: Annotated[
        bool, typer.Option("--folder-names", help="Label patients by their folders, if those are study codes.")
    ] = False,
) -> None:
    """Plan every patient under a folder, and sum them up. Exits with 1 if a patient has no plan."""
    from steadybeam.adapters.api.batch import batch
    from steadybeam.adapters.batch.page import CAPTION, batch_table, verdict

    def finished(outcome: PatientOutcome, done: int, total: int) -> None:
        typer.echo(f"[{done}/{total}] {outcome.label}: {outcome.status}", err=True)

    result = batch(folder, out, options.settings(), folder_names=folder_names, finished=finished, **options.many)
    print_table(*batch_table(result), title=CAPTION)
    for outcome in result.failed:
        typer.echo(f"{outcome.label} failed: {outcome.error}", err=True)
    key = "" if folder_names else f" {out / 'key.csv'} gives each label's folder."
    typer.echo("\n".join([*result.notes, verdict(result), f"See {out / 'report.html'}.{key}"]))
    raise typer.Exit(1 if result.failed else 0)
