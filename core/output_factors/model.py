"""From a clinic's measurements to a model of each room and snout, its predictions, and what to measure next."""

from collections.abc import Mapping, Sequence

import numpy as np
from attrs import evolve, frozen

from steadybeam.core.contracts.options import Choice
from steadybeam.core.contracts.output_factors import FactorPredictor, JointPredictor, Screen
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.errors import require
from steadybeam.core.output_factors import validation as cv
from steadybeam.core.output_factors.measured_region import outside
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, Measurements

FEWEST_ROWS = 15  # for each room and snout
MOST_SETUPS = 100
MOST_CANDIDATES = 5000
FOLDS, ENOUGH_TESTED = 5, 750  # 750 rows put a share near 98 % within a point
UNSURE_PERCENT = 3.0  # the clinic's limit for one field: a wider interval cannot stand in for a measurement
Setup = Mapping[str, str]  # such as {"room": "2", "snout": "small"}


@frozen
class Suspect:
    """A row that looks like a typing error, in any of its cells."""

    row: int
    range_cm: float
    modulation_cm: float
    size_cm: float
    output_factor: float
    expected: float


@frozen(eq=False)
class SetupModel:
    setup: Setup
    predictor: FactorPredictor
    measured: Fields


@frozen(eq=False)
class OutputFactorModel:
    choice: Choice
    parts: tuple[SetupModel, ...]
    suspects: tuple[Suspect, ...] = ()  # left out of the fit, but not of the accuracies
    at_random: cv.Accuracy | None = None
    by_date: cv.Accuracy | None = None
    simulated: bool = False

    @property
    def rows(self) -> int:
        return sum(len(part.measured) for part in self.parts)


@frozen(eq=False)
class PredictedFactors:
    predicted: Array  # NaN for a room or snout that was never measured
    lower: Array  # of 95 % of new measurements
    upper: Array
    outside: Array  # why each field is outside what was measured; empty text if it is not
    mu: Array | None = None

    @property
    def half_width_percent(self) -> Array:
        return np.asarray(50 * (self.upper - self.lower) / np.abs(self.predicted))

    @property
    def flags(self) -> list[str]:
        """A warning for each field, or empty text."""
        unsure = ("" if width <= UNSURE_PERCENT else f"uncertain by {width:.1f} %" for width in self.half_width_percent)
        pairs = zip(self.outside, unsure, strict=True)
        return [f"outside the measured range: {reason}" if reason else doubt for reason, doubt in pairs]


@frozen
class Suggestion:
    setup: Setup
    range_cm: float
    modulation_cm: float
    size_cm: float
    variance_left_percent: float  # of the model's, over all candidates, after this and the ones before it


def describe(setup: Setup) -> str:
    return ", ".join(f"{name} '{label}'" for name, label in setup.items())


def by_setup(data: Measurements) -> list[tuple[Setup, Measurements]]:
    columns = data.fields.setup
    labels = sorted(set(zip(*columns.values(), strict=True))) or [()]
    cure = "Measure more, remove those rows, or fit all rows as one with --pool."
    require(len(labels) <= MOST_SETUPS, f"Columns {list(columns)} name over {MOST_SETUPS} setups. Try --pool.")
    setups: list[Setup] = [dict(zip(columns, label, strict=True)) for label in labels]
    groups = [(setup, data[_belongs(data.fields, setup)]) for setup in setups]
    for setup, group in groups:
        rows = f"Rows {', '.join(map(str, group.fields.rows[:FEWEST_ROWS]))}, column 'output_factor'"
        require(
            len(group) >= FEWEST_ROWS,
            f"{rows}: too few rows. A fit needs at least {FEWEST_ROWS}, and there are {len(group)}"
            + (f" for {describe(setup)}. {cure}" if len(groups) > 1 else ". Add more measurements."),
        )
        typical = np.median(group.output_factor)
        require(
            0.1 <= typical <= 10,
            f"Row {group.fields.rows[0]} and on, column 'output_factor': values near {typical:.3g} are not output "
            "factors. Give ratios to the reference field, near 1.",
        )
    return groups


def find_suspects(
    groups: Sequence[tuple[Setup, Measurements]], screen: Screen | None, progress: Progress
) -> dict[int, Suspect]:
    """The likely typing errors of every setup, by row."""
    if screen is None:
        return {}
    suspects = {}
    for done, (_, group) in enumerate(groups):
        progress("Looking for typing errors", done, len(groups))
        for index, expected in screen.suspects(group).items():
            depth, width, size = group.fields[index : index + 1].settings[0].tolist()
            row, value = int(group.fields.rows[index]), float(group.output_factor[index])
            suspects[row] = Suspect(row, depth, width, size, value, expected)
    return dict(sorted(suspects.items()))


def fit(
    data: Measurements,
    choice: Choice,
    predictor: FactorPredictor,
    screen: Screen | None,
    *,
    validate: bool = True,
    seed: int = 0,
    progress: Progress = silent,
) -> OutputFactorModel:
    def accuracy(step: str, splits: Sequence[cv.Split]) -> cv.Accuracy | None:
        trials = []
        for done, split in enumerate(splits):
            progress(step, done, len(splits))
            trials.append(cv.hold_out(predictor, *split))
        return cv.Trial.joined(trials).accuracy if trials else None

    groups = by_setup(data)
    suspects = find_suspects(groups, screen, progress)
    kept = [(setup, group.without(suspects)) for setup, group in groups]
    parts = tuple(SetupModel(setup, predictor.fit(group.examples, progress), group.fields) for setup, group in kept)
    model = OutputFactorModel(choice, parts, tuple(suspects.values()), simulated=data.simulated)
    if not validate:
        return model
    at_random = [split for _, rows in groups for split in cv.random_splits(rows, FOLDS, ENOUGH_TESTED, seed, suspects)]
    by_date = [split for _, group in groups for split in cv.date_splits(group, ENOUGH_TESTED, suspects)]
    randomly = accuracy("Validating at random", at_random)
    return evolve(model, at_random=randomly, by_date=accuracy("Validating by date", by_date))


def predict(model: OutputFactorModel, fields: Fields) -> PredictedFactors:
    answers = np.full((3, len(fields)), np.nan)
    reasons = np.full(len(fields), f"this {' and '.join(model.parts[0].setup)} was never measured", object)
    for part, mine in _shares(model, fields):
        answers[:, mine] = cv.predict_with_interval(part.predictor, fields[mine])
        reasons[mine] = outside(part.measured, fields[mine])
    return PredictedFactors(answers[0], answers[1], answers[2], reasons)


def suggest(model: OutputFactorModel, count: int, candidates: Fields | None = None, seed: int = 0) -> list[Suggestion]:
    """For each setup, the fields whose measurement most shrinks the variance summed over the candidates, best first."""
    require(1 <= count <= 200, f"Ask for 1 to 200 fields, not {count}.")
    if candidates is None:
        pools = [(part, _candidates(part.measured, seed)) for part in model.parts]
    else:
        require(len(candidates) <= MOST_CANDIDATES, f"Give at most {MOST_CANDIDATES:,} candidate fields.")
        pools = [(part, candidates[mine]) for part, mine in _shares(model, candidates)]
        require(pools, "No candidate is for a room and snout that the model knows. Correct those columns.")
    suggestions = []
    for part, pool in pools:
        require(
            isinstance(part.predictor, JointPredictor),
            f"The model '{model.choice.name}' cannot tell what a measurement would teach it. Fit the default model.",
        )
        assert isinstance(part.predictor, JointPredictor)
        covariance, noise = part.predictor.covariance(pool)
        at_first = covariance.trace()
        for _ in range(count):
            best = ((covariance**2).sum(axis=0) / (covariance.diagonal() + noise)).argmax()
            covariance = covariance - np.outer(covariance[best], covariance[best]) / (covariance[best, best] + noise)
            depth, width, size = pool.settings[best].tolist()
            suggestions.append(Suggestion(part.setup, depth, width, size, float(100 * covariance.trace() / at_first)))
    return suggestions


def _candidates(measured: Fields, seed: int) -> Fields:
    """Half are the clinic's own mix of fields. Half fill the span of those evenly, at settings a machine offers."""
    random, known = np.random.default_rng(seed), measured.settings
    own = known[random.integers(len(known), size=400)]
    low, high = known.min(axis=0), known.max(axis=0)
    depth = random.uniform(low[0], high[0], 2000).round(1)
    width, size = np.exp(random.uniform(np.log(low[1:]), np.log(high[1:]), (2000, 2))).T
    width = np.where(width < 13, (2 * width).round() / 2, width.round())
    even = np.column_stack([depth, width, size.round(1)]).clip(low, high)
    possible = even[:, 1] / even[:, 0] <= (known[:, 1] / known[:, 0]).max()
    return Fields.from_settings(np.vstack([own, even[possible][:400]]))


def _belongs(fields: Fields, setup: Setup) -> Array:
    matches = (fields.setup[name] == label for name, label in setup.items() if name in fields.setup)
    return np.asarray(np.all([np.ones(len(fields), bool), *matches], axis=0))


def _shares(model: OutputFactorModel, fields: Fields) -> list[tuple[SetupModel, Array]]:
    """Which fields each part of the model answers for. A column may be absent if the model knows one value of it."""
    for name in model.parts[0].setup:
        labels = sorted({part.setup[name] for part in model.parts})
        require(
            name in fields.setup or len(labels) == 1,
            f"The model was fitted for each {name} ({', '.join(labels)}). Add a column '{name}' to the fields.",
        )
    return [(part, mine) for part in model.parts if (mine := _belongs(fields, part.setup)).any()]
