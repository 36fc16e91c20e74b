"""A training run's learning curves and scores."""

import numpy as np

from steadybeam.adapters.report.page import new_figure, render
from steadybeam.core.contracts.training import KnowsDomain
from steadybeam.core.prediction.train import KINDS, SCORES, Training
from steadybeam.core.values.cohort import SPLITS, Cohort


def training_page(training: Training, cohort: Cohort) -> str:
    facts = {"Cases": ", ".join(f"{len(getattr(cohort, split))} for {split}" for split in SPLITS)}
    for kind, predictor in zip(KINDS, training.predictors, strict=True):
        if kind in training.runs and isinstance(predictor, KnowsDomain):
            facts[f"The {kind} network has seen"] = predictor.training_domain().cohort
    runs, figure = {kind: run for kind, run in training.runs.items() if run.training_loss}, None
    if runs:
        figure, panels = new_figure(1, len(runs))
        for panel, (kind, run) in zip(panels, runs.items(), strict=True):
            for label, losses in (("training", run.training_loss), ("validation", run.validation_loss)):
                panel.plot(np.arange(len(losses)) + 1, losses, label=label)
            kept = run.validation_loss or run.training_loss
            chosen = run.validation_loss and not getattr(run.best, "sees_all", False)
            epoch = int(np.argmin(kept)) if chosen else len(kept) - 1
            panel.plot(epoch + 1, kept[epoch], "ko")
            panel.set(title=f"The {kind} network", xlabel="Epoch", ylabel="Loss, (% of prescription)²", yscale="log")
            panel.legend(frameon=False)
    scores = [(SCORES[key], f"{value:.2f}") for key, value in training.scores.items()]
    title = "Training of the dose predictors"
    return render(__package__, "training.jinja", title=title, facts=facts, figure=figure, scores=scores)
