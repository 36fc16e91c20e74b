"""The published comparison of output-factor models, on any table."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
from attrs import frozen
from scipy.stats import ttest_rel

from steadybeam.core.contracts.output_factors import FEWEST_TO_FIT, FactorPredictor, Screen
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.errors import require
from steadybeam.core.output_factors.model import Setup, Suspect, by_setup, find_suspects
from steadybeam.core.output_factors.validation import Accuracy, Trial, hold_out, random_splits
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Measurements
from steadybeam.core.values.reading import Reading

SHARES_PERCENT = (1, 5, 10, 20, 40, 80, 100)  # of the training rows, as published
FOLDS, ENOUGH_TESTED = 10, 100  # one tenth is held out, as published; in a small table, further tenths in turn
SMALL_CM, LARGE_CM = 3, 15


@frozen
class LearningPoint:
    share_percent: int
    training_rows: int
    accuracy: Accuracy


@frozen
class PairedTest:
    """Two-tailed paired t-tests on the held-out rows. A p is None if the two models' errors do not differ."""

    first: str
    second: str
    p_error: float | None
    p_absolute_error: float | None


@frozen(eq=False)
class Study:
    groups: list[tuple[Setup, Measurements]]  # without the suspects
    suspects: tuple[Suspect, ...]  # never fitted, but tested like any other row
    trials: Mapping[str, Trial]  # by model, fitted on all the training rows
    learning: Mapping[str, list[LearningPoint]]
    seed: int
    simulated: bool
    reading: Reading

    @property
    def by_field_size(self) -> dict[str, dict[str, Accuracy]]:
        """For each class of size that has test rows, each model's accuracy."""
        size = next(iter(self.trials.values())).fields.size_cm
        classes = {
            f"up to {SMALL_CM} cm": size <= SMALL_CM,
            f"{SMALL_CM} to {LARGE_CM} cm": (size > SMALL_CM) & (size <= LARGE_CM),
            f"over {LARGE_CM} cm": size > LARGE_CM,
        }
        tested = {label: rows for label, rows in classes.items() if rows.any()}
        return {label: {name: t[rows].accuracy for name, t in self.trials.items()} for label, rows in tested.items()}

    @property
    def comparisons(self) -> list[PairedTest]:
        def p(a: Array, b: Array) -> float | None:
            return float(ttest_rel(a, b).pvalue) if np.ptp(a - b) > 1e-9 else None

        errors = {name: trial.errors_percent for name, trial in self.trials.items()}
        return [
            PairedTest(first, second, p(a, b), p(np.abs(a), np.abs(b)))
            for (first, a), (second, b) in combinations(errors.items(), 2)
        ]


def study(
    data: Measurements,
    predictors: Mapping[str, FactorPredictor],
    screen: Screen | None,
    seed: int = 0,
    progress: Progress = silent,
) -> Study:
    require(predictors, "Name at least one model to evaluate.")
    groups = by_setup(data)
    suspects, enough = find_suspects(groups, screen, progress), -(-ENOUGH_TESTED // len(groups))
    splits = [list(random_splits(group, FOLDS, enough, seed, suspects)) for _, group in groups]
    fewest = min(len(train) for folds in splits for train, _ in folds)
    shares = [share for share in SHARES_PERCENT if fewest * share // 100 >= FEWEST_TO_FIT]
    trials, learning = {}, {name: list[LearningPoint]() for name in predictors}
    for name, predictor in predictors.items():
        for done, share in enumerate(shares):
            progress(f"Evaluating {name}", done, len(shares))
            smaller = [[(train[: len(train) * share // 100], test) for train, test in folds] for folds in splits]
            trials[name] = Trial.joined([hold_out(predictor, *split) for folds in smaller for split in folds])
            learning[name].append(LearningPoint(share, sum(len(f[0][0]) for f in smaller), trials[name].accuracy))
    kept = [(setup, group.without(suspects)) for setup, group in groups]
    return Study(kept, tuple(suspects.values()), trials, learning, seed, data.simulated, data.reading)
