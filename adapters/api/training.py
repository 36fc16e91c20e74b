"""`train`, `predict` and `reproduce` on values in memory. `cohort` and `example` build what they learn from."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Unpack

from attrs import evolve

from steadybeam.adapters.api.cohort import cohort, example
from steadybeam.adapters.api.planning import Context, make_job
from steadybeam.adapters.files import models
from steadybeam.adapters.files.cohorts import read_cohort
from steadybeam.adapters.files.resumable import begun, claimed, replacing, write_state
from steadybeam.core.compute import thread_count, threads, torch_threads
from steadybeam.core.contracts.config import Settings, merge
from steadybeam.core.contracts.options import unstructure
from steadybeam.core.contracts.training import Trained
from steadybeam.core.errors import unknown
from steadybeam.core.optimisation.solver import check_solver
from steadybeam.core.values.case import Case
from steadybeam.core.values.cohort import Cohort
from steadybeam.core.values.results import Prediction
from steadybeam.core.workflows import predict as prediction
from steadybeam.core.workflows.job import Job
from steadybeam.core.workflows.notes import about_scene
from steadybeam.core.workflows.reproduce import QUICK, QUICK_SETTINGS, Reproduction, Size, run_experiment
from steadybeam.core.workflows.scene import prepare
from steadybeam.core.workflows.train import KINDS, Training, epochs, scores

__all__ = ["cohort", "example", "predict", "read_cohort", "reproduce", "train"]


def train(
    cohort: Cohort,
    settings: Settings | None = None,
    *,
    kinds: Sequence[str] = KINDS,
    out: Path | str | None = None,
    leader: bool = True,
    **context: Unpack[Context],
) -> Training:
    """Train the settings' `nominal_predictor` and `scenario_predictor`, or one of them, and score the pair.

    With `out`, every epoch is saved there, and an earlier run there is resumed. If torch.distributed has a process
    group, its processes share the work; only the `leader` saves and scores.
    """
    job, folder = make_job(settings, **context), Path(out) if out else None
    for kind in {*kinds} - {*KINDS}:
        raise unknown("network", kind, KINDS)
    predictors: dict[str, Any] = dict(zip(KINDS, prediction.configured(job), strict=True))
    state = _state(job, cohort, kinds)
    with claimed(folder / models.STATE) if folder and leader else nullcontext():
        if folder and leader and not begun(folder / models.STATE, "train", state["settings"]):
            write_state(folder / models.STATE, state)
        runs: dict[str, Trained] = {}
        with torch_threads(job.config.threads or thread_count()):
            for kind in kinds:
                resume = models.read_checkpoint(folder, kind) if folder else None
                for run in epochs(job, predictors[kind], cohort, resume):
                    runs[kind] = run
                    if folder and leader:
                        models.save_epoch(folder, kind, run)
                predictors[kind] = runs[kind].best
            pair = predictors["nominal"], predictors["scenario"]
            training = Training(pair, runs, scores(pair, cohort.test if leader else ()))
        if folder and leader:
            _finish(folder, state, training, cohort)
    return training


def predict(
    case: Case,
    settings: Settings | None = None,
    *,
    predictors: prediction.Predictors | None = None,
    **context: Unpack[Context],
) -> Prediction:
    """The dose in every scenario, the nominal one first. `predictors` may be those that `train` returned."""
    job = make_job(settings, **context)
    with threads(job.config.threads):
        scene = prepare(job, case)
        predicted = prediction.predict(job, scene, predictors)
    return evolve(predicted, notes=(*about_scene(scene), *predicted.notes))


def reproduce(
    settings: Settings | None = None, *, quick: bool = False, size: Size | None = None, **context: Unpack[Context]
) -> Reproduction:
    """The experiment of Eriksson and Zhang on simulated patients. The settings are laid over the preset `paper`."""
    settings = merge({"preset": "paper", **(QUICK_SETTINGS if quick else {})}, settings or {})
    job = make_job(settings, **context)
    check_solver(job.registry, job.config)
    with threads(job.config.threads), torch_threads(thread_count()):
        return run_experiment(job, settings, size or (QUICK if quick else Size()))


def _state(job: Job, cohort: Cohort, kinds: Sequence[str]) -> dict[str, Any]:
    chosen = {kind: unstructure(getattr(job.config, f"{kind}_predictor")) for kind in KINDS}
    for options in (options for options in chosen.values() if options.get("model")):
        options["model"] = str(Path(options["model"]).expanduser().resolve())
    settings = {f"{kind}_predictor": chosen[kind] for kind in kinds} | {"cohort": cohort.fingerprint}
    return {"settings": settings, "predictors": chosen, "finished": []}


def _finish(folder: Path, state: dict[str, Any], training: Training, cohort: Cohort) -> None:
    from steadybeam.adapters.report.training import training_page

    held = [kind for kind in KINDS if kind in training.runs or state["predictors"][kind].get("model")]
    for kind in {*held} - {*training.runs}:  # a copy, so that this folder needs no other
        models.save_epoch(folder, kind, Trained(training.predictors[KINDS.index(kind)]))
    with replacing(folder / "report.html") as path:
        path.write_text(training_page(training, cohort), "utf-8")
    curves = {k: {"training": run.training_loss, "validation": run.validation_loss} for k, run in training.runs.items()}
    write_state(folder / models.STATE, state | {"finished": held, "loss": curves, "test": training.scores})
