"""How well a model predicts output factors that it has not seen."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

import numpy as np
from attrs import astuple, frozen

from steadybeam.core.contracts.output_factors import FEWEST_TO_FIT, FactorPredictor
from steadybeam.core.errors import require
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, Measurements

Split = tuple[Measurements, Measurements]  # to fit, and to test
MOST_TESTED = 1000  # rows of a fold


@frozen
class Accuracy:
    """How near predictions come. An error is the prediction less the measurement, in per cent of the latter."""

    rows: int
    within_2_percent: float
    within_3_percent: float
    mean_absolute_error_percent: float
    mean_error_percent: float
    sd_percent: float
    largest_error_percent: float
    rmse: float  # of the output factor itself
    r_squared: float | None  # None if the measurements do not vary
    coverage_percent: float  # of the measurements, by the 95 % intervals


@frozen(eq=False)
class Trial:
    """Held-out measurements, and what was predicted for them."""

    settings: Array
    measured: Array
    predicted: Array
    covered: Array

    @classmethod
    def joined(cls, trials: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*map(astuple, trials), strict=True)))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.settings[index], self.measured[index], self.predicted[index], self.covered[index])

    @property
    def fields(self) -> Fields:
        return Fields.from_settings(self.settings)

    @property
    def errors_percent(self) -> Array:
        return np.asarray(100 * (self.predicted / self.measured - 1))

    @property
    def accuracy(self) -> Accuracy:
        errors, mean_square = self.errors_percent, float(np.mean((self.predicted - self.measured) ** 2))
        return Accuracy(
            rows=len(errors),
            within_2_percent=100 * float(np.mean(np.abs(errors) <= 2)),
            within_3_percent=100 * float(np.mean(np.abs(errors) <= 3)),
            mean_absolute_error_percent=float(np.abs(errors).mean()),
            mean_error_percent=float(errors.mean()),
            sd_percent=float(errors.std(ddof=int(len(errors) > 1))),
            largest_error_percent=float(np.abs(errors).max()),
            rmse=mean_square**0.5,
            r_squared=1 - mean_square / float(self.measured.var()) if np.ptp(self.measured) else None,
            coverage_percent=100 * float(self.covered.mean()),
        )


def predict_with_interval(fitted: FactorPredictor, fields: Fields) -> Array:
    """`[(value, lower, upper), field]`."""
    answer = fitted.predict(fields)
    require(
        answer.lower is not None and answer.upper is not None,
        f"{type(fitted).__name__} gives no interval with its output factors. Choose a model that does.",
    )
    return np.array([answer.value, answer.lower, answer.upper])


def hold_out(predictor: FactorPredictor, train: Measurements, test: Measurements) -> Trial:
    value, lower, upper = predict_with_interval(predictor.fit(train.examples), test.fields)
    measured = test.output_factor
    return Trial(test.fields.settings, measured, value, (lower <= measured) & (measured <= upper))


def random_splits(
    data: Measurements, folds: int, enough: int, seed: int, suspects: Collection[int] = ()
) -> Iterator[Split]:
    """The folds in turn, until `enough` rows have been tested. The rows to fit come in random order.

    The rows in `suspects` are never fitted, but are tested: one that no model predicts may be a true measurement.
    """
    order, tested = np.random.default_rng(seed).permutation(len(data)), 0
    for test in np.array_split(order, min(folds, len(data))):
        if tested < enough:
            yield data[order[~np.isin(order, test)]].without(suspects), data[test[:MOST_TESTED]]
        tested += len(test)


def date_splits(data: Measurements, enough: int, suspects: Collection[int] = ()) -> Iterator[Split]:
    """The last three fifths, the latest first, each from all earlier days. No day is on both sides."""
    if data.date is None or np.isnat(data.date).all():
        return
    dates, tested = np.sort(data.date[~np.isnat(data.date)]), 0
    end = dates[-1] + np.timedelta64(1, "D")
    for start in dates[len(dates) * np.array([4, 3, 2]) // 5]:
        train, test = data[data.date < start].without(suspects), data[(data.date >= start) & (data.date < end)]
        if tested < enough and len(train) >= FEWEST_TO_FIT and len(test):
            yield train, test[:: -(-len(test) // MOST_TESTED)]
        end, tested = start, tested + len(test)
