"""Training either predictor on a cohort, and judging the two on patients that they never saw."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from steadybeam.core.contracts.protocols import Predictor, Progress, silent
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.contracts.training import Checkpoint, Resumable, Trained
from steadybeam.core.errors import require
from steadybeam.core.prediction.predict import Predictors
from steadybeam.core.prediction.scores import mean_error, worst_d98
from steadybeam.core.values.anatomy import Anatomy, Example, NominalDose
from steadybeam.core.values.cohort import Cohort, Lazy
from steadybeam.core.values.grid import Array

KINDS = ("nominal", "scenario")
SCORES = {
    "nominal_error": "Nominal dose within 20 mm of the CTV: mean absolute error",
    "scenario_error": "Scenario doses in the 20 mm around the CTV: mean absolute error",
    "predicted_d98": "Predicted CTV D98 in the worst scenario",
    "true_d98": "The plans' own CTV D98 in the worst scenario",
}


@frozen(eq=False)
class Training:
    predictors: Predictors
    runs: Mapping[str, Trained]  # by kind, for those that were trained
    scores: Mapping[str, float]  # on the test patients; empty if there are none


def epochs(
    predictor: Predictor[Any, Any],
    cohort: Cohort,
    registry: Registry,
    resume: Checkpoint | None = None,
    progress: Progress = silent,
) -> Iterator[Trained]:
    """The state after each epoch; for a predictor that only has `fit`, the last alone."""
    require(len(cohort.training), "The cohort has no training patients. Add some.")

    def pair(example: Example) -> tuple[Anatomy | NominalDose, Array]:
        nominal = predictor.input_type is Anatomy
        return (example.anatomy, example.percent[0]) if nominal else (example.nominal, example.percent)

    data, validation = Lazy(pair, cohort.training), Lazy(pair, cohort.validation)
    if isinstance(predictor, Resumable):
        yield from predictor.train(data, validation, registry=registry, resume=resume, progress=progress)
    else:
        yield Trained(predictor.fit(data, progress))


def scores(predictors: Predictors, examples: Sequence[Example]) -> dict[str, float]:
    """Each of `SCORES` in per cent of the prescription, as a mean over patients. The two predictors run in series."""
    rows = []
    for example in examples:
        anatomy, true = example.anatomy, example.percent
        nominal = predictors[0].predict(anatomy)
        doses = predictors[1].predict(NominalDose(anatomy, nominal, example.scenarios))
        errors = mean_error(anatomy, nominal, true[0]), mean_error(anatomy, doses, true, target=False)
        rows.append((*errors, worst_d98(anatomy, doses), worst_d98(anatomy, true)))
    return dict(zip(SCORES, np.mean(rows, 0).tolist(), strict=True)) if rows else {}
