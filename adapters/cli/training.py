"""`cohort`, `train`, `predict` and `reproduce`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from attrs import evolve

from steadybeam.adapters.cli.options import CLUSTER, COMMON, COURSE, SETTINGS, CaseDir, Options, Out, Resumed, takes
from steadybeam.adapters.cli.planning import print_notes, working
from steadybeam.adapters.cli.terminal import print_table, progress_bars
from steadybeam.adapters.disk.output import check_free
from steadybeam.core.compute import thread_count
from steadybeam.core.errors import require

app = typer.Typer()


@app.command()
@takes("preset", *CLUSTER, *COMMON)
def cohort(
    options: Options,
    out: Resumed,
    folder: Annotated[Path | None, typer.Argument(help="Holds a folder for each patient.")] = None,
    simulate: Annotated[int | None, typer.Option(metavar="N", help="Simulate this many patients instead.")] = None,
    organs: Annotated[
        str | None, typer.Option(help="A patient who lacks one is left out; for a pelvis, bladder,rectum.")
    ] = None,
    spread: Annotated[float, typer.Option(help="Training scenarios vary in size by up to this share.")] = 0.5,
    engine: Annotated[str | None, typer.Option(help="By default pencil-beam.")] = None,
) -> None:
    """Build a training set: each patient's plan, or one made here, in every scenario."""
    require((folder is None) != (simulate is None), "Give either a folder of patients or --simulate N.")
    from steadybeam.adapters.api import training
    from steadybeam.core.values.cohort import SPLITS

    chosen = options.settings(engine=engine)
    needed = None if organs is None else organs.lower().replace(",", " ").split()
    with progress_bars() as progress:
        patients = folder or simulate or 0
        built = training.cohort(patients, out, chosen, organs=needed, spread=spread, progress=progress, **options.many)
    for name, why in built.left_out.items():
        typer.echo(f"Left out {name}: {why}")
    splits = ", ".join(f"{built.counts.get(split, 0)} for {split}" for split in SPLITS)
    typer.echo(
        f"'{out}' holds {sum(built.counts.values())} {'cases' if folder else 'simulated cases'} ({built.earlier} from "
        f"an earlier run): {splits}. Left out: {len(built.left_out)}."
    )


@app.command()
@takes("model", *SETTINGS)
def train(
    options: Options,
    cohort_dir: Annotated[Path, typer.Argument(help="A folder that `cohort` wrote.")],
    out: Resumed,
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Start from the shipped networks, as --model does from its own.")
    ] = False,
    only: Annotated[str | None, typer.Option(metavar="nominal|scenario", help="Train one of the two.")] = None,
    epochs: Annotated[int | None, typer.Option(help="For each network; by default 40.")] = None,
    preset: Annotated[
        str | None, typer.Option(help="By default the cohort's; `paper` trains the published form.")
    ] = None,
) -> None:
    """Train or fine-tune the two networks. Runs under torchrun too."""
    from steadybeam.adapters.api import training
    from steadybeam.adapters.training.cohort_folder import read_cohort
    from steadybeam.core.contracts.protocols import silent
    from steadybeam.core.prediction.train import KINDS, SCORES

    both = {"epochs": epochs, "fine_tune": fine_tune or bool(options.model) or None}
    flags: dict[str, Any] = {f"{kind}_predictor": both for kind in KINDS}
    share = max(thread_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1)
    chosen, examples = {"threads": share} | options.settings(preset=preset, **flags), read_cohort(cohort_dir)
    with _process_group() as leader, progress_bars() if leader else nullcontext(silent) as progress:
        kinds = [only.lower()] if only else KINDS
        done = training.train(examples, chosen, kinds=kinds, out=out, leader=leader, progress=progress)
    if leader:
        if done.scores:
            rows = ((SCORES[key], f"{value:.2f}") for key, value in done.scores.items())
            print_table((f"On {len(examples.test)} test cases", "% of the prescription"), rows)
        typer.echo(f"Wrote '{out}'. Plan with --model '{out}'; the learning curves are in its report.html.")


@app.command()
@takes(*COURSE, "model", *COMMON)
def predict(options: Options, case_dir: CaseDir, out: Out) -> None:
    """Write the predicted dose of every scenario as RT Dose."""
    with working(options, out) as (chosen, context):
        from steadybeam.adapters.api import planning, training
        from steadybeam.adapters.dicom import read_case
        from steadybeam.adapters.training.reference import save_prediction

        prediction = training.predict(case := read_case(case_dir), chosen, **context)
    save_prediction(prediction, case, out)
    print_notes(case, planning.make_config(chosen, context["registry"]), prediction.notes)
    count = len(prediction.doses.scenarios)
    typer.echo(f"Wrote {count} doses to '{out}', predicted by {prediction.source}. No plan delivers them.")


@app.command()
@takes("model", "engine", *SETTINGS)
def reproduce(
    options: Options,
    out: Out,
    quick: Annotated[bool, typer.Option("--quick", help="One small patient and few iterations, as a check.")] = False,
    patients: Annotated[int | None, typer.Option(help="Test patients; by default 10.")] = None,
    training_patients: Annotated[int | None, typer.Option(help="For the search; by default 37.")] = None,
    preset: Annotated[str | None, typer.Option(help="Of the automatic plans; by default `paper`.")] = None,
) -> None:
    """Run the published experiment on simulated patients, and set the results beside the paper's."""
    check_free(out)

    from steadybeam.adapters.api import training
    from steadybeam.adapters.training.experiment import QUICK, Size
    from steadybeam.adapters.training.experiment_page import CAPTION, comparison, save_reproduction

    counts: dict[str, Any] = {"test": patients, "training": training_patients}
    size = evolve(QUICK if quick else Size(), **{key: count for key, count in counts.items() if count is not None})
    chosen = options.settings(preset=preset)
    with progress_bars() as progress:
        result = training.reproduce(chosen, quick=quick, size=size, progress=progress)
    save_reproduction(result, out)
    print_table(*comparison(result), title=CAPTION)
    typer.echo(f"Wrote '{out}'; see its report.html. Our patients are simulated, and the paper's were real.")


@contextmanager
def _process_group() -> Iterator[bool]:
    """Joins the processes that torchrun started, if it did, and says whether this is the first."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield True
        return
    import torch

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    torch.distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield torch.distributed.get_rank() == 0
    finally:
        torch.distributed.destroy_process_group()
