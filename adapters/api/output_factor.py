"""Output factors and the second check of monitor units. Each `steadybeam of` command is one function here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike

from steadybeam.adapters.disk.output import new_file
from steadybeam.adapters.output_factors.model_file import read_model, write_model
from steadybeam.adapters.output_factors.tables import read_measurements, read_patient
from steadybeam.core.compute import threads
from steadybeam.core.contracts.options import Choice
from steadybeam.core.contracts.output_factors import FactorPredictor, Screen
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import require, unknown
from steadybeam.core.output_factors import model as output_factor_model
from steadybeam.core.output_factors import mu_check
from steadybeam.core.output_factors import study as output_factor_study
from steadybeam.core.output_factors.model import OutputFactorModel, PredictedFactors, Suggestion
from steadybeam.core.values.output_factors import Fields, Measurements, PatientFields, monitor_units

__all__ = [
    "Fields", "Measurements", "PatientFields", "check", "evaluate", "fit", "load", "predict", "read_measurements",
    "read_patient", "save", "simulate", "suggest",
]  # fmt: skip

DEFAULT_MODEL = "gp-physics"  # it also finds the typing errors, for every model
BUNDLED_MODELS = (DEFAULT_MODEL, "gp", "shallow-net", "empirical", "kooy")


def simulate(rows: int = 4231, *, seed: int = 0, noise_percent: float = 0.6) -> Measurements:
    """A simulated clinic's measurements: another machine and other patients for every seed."""
    _check_seed(seed)
    clinic = Registry.discover().create("simulator", Choice("clinic", {"rows": rows, "noise_percent": noise_percent}))
    return cast(Measurements, clinic(seed))


@threads()
def fit(
    data: Measurements,
    model: str = DEFAULT_MODEL,
    options: Mapping[str, Any] | None = None,
    *,
    pool: bool = False,
    keep_suspects: bool = False,
    validate: bool = True,
    seed: int = 0,
    progress: Progress = silent,
    registry: Registry | None = None,
) -> OutputFactorModel:
    """A model of each room and snout, or with `pool` one of all rows.

    Rows that look like typing errors are listed in its `suspects` and not fitted, unless `keep_suspects`.
    With `validate`, its `at_random` and `by_date` hold its cross-validated accuracy, suspects included;
    `seed` draws the folds.
    """
    _check_seed(seed)
    registry, choice = registry or Registry.discover(), Choice(model, options or {})
    rows, predictor, screen = _pooled(data, pool), _predictor(registry, choice), _screen(registry, keep_suspects)
    return output_factor_model.fit(rows, choice, predictor, screen, validate=validate, seed=seed, progress=progress)


@threads()
def predict(
    model: OutputFactorModel,
    fields: Fields,
    *,
    dose_gy: ArrayLike | None = None,
    gy_per_mu: float | None = None,
    rbe: float = 1.1,
) -> PredictedFactors:
    """Output factors, 95 % intervals for a new measurement, and `flags` on fields that need measuring.

    For MU too, give `dose_gy` (RBE-weighted, per fraction: one for all fields, or one each) and `gy_per_mu`, the
    reference field's physical dose per MU.
    """
    if dose_gy is None:
        require(gy_per_mu is None, "MU need a dose too. Give --dose, or add a column 'dose' in Gy(RBE) per fraction.")
        return output_factor_model.predict(model, fields)
    require(gy_per_mu is not None, "MU need the reference field's Gy per MU, which has no default. Give --gy-per-mu.")
    assert gy_per_mu is not None
    doses = np.asarray(dose_gy, float)
    doses = doses if doses.ndim else np.full(len(fields), doses)
    fields.check("dose", doses)
    prediction = output_factor_model.predict(model, fields)
    return evolve(prediction, mu=monitor_units(doses, prediction.predicted, gy_per_mu, rbe))


def suggest(
    model: OutputFactorModel, count: int = 10, *, candidates: Fields | None = None, seed: int = 0
) -> list[Suggestion]:
    """The `count` fields to measure next in each room and snout, best first, to shrink the uncertainty most.

    They are chosen from, and for, the `candidates`: by default, fields like the measured ones and all between them.
    """
    _check_seed(seed)
    return output_factor_model.suggest(model, count, candidates, seed)


def check(
    model: OutputFactorModel,
    patient: PatientFields,
    *,
    gy_per_mu: float,
    rbe: float = 1.1,
    tolerance_percent: float = mu_check.FIELD_PERCENT,
) -> mu_check.MuCheck:
    """The second check: see `passed`, and `status` for each field. One outside the measured range never passes.

    A field with no measurement must agree with the model within the tolerance. Measured ones follow the 3 % / 2 % rule.
    """
    return mu_check.check(model, patient, gy_per_mu, rbe, tolerance_percent)


@threads()
def evaluate(
    data: Measurements,
    models: Sequence[str] = BUNDLED_MODELS,
    *,
    pool: bool = False,
    keep_suspects: bool = False,
    seed: int = 0,
    progress: Progress = silent,
    registry: Registry | None = None,
) -> output_factor_study.Study:
    """The published comparison of these models on a random tenth of the table, with t-tests and learning curves."""
    _check_seed(seed)
    registry = registry or Registry.discover()
    predictors = {name: _predictor(registry, Choice(name)) for name in models}
    return output_factor_study.study(_pooled(data, pool), predictors, _screen(registry, keep_suspects), seed, progress)


def save(model: OutputFactorModel, path: Path | str) -> None:
    """One new, versioned file with no pickle in it."""
    with new_file(Path(path)) as file:
        write_model(file, model)


def load(path: Path | str, registry: Registry | None = None) -> OutputFactorModel:
    """A model that predicts as the saved one did."""
    return read_model(Path(path), registry or Registry.discover())


def _predictor(registry: Registry, choice: Choice) -> FactorPredictor:
    predictors = (c for c in registry.components if c.family == "predictor")
    names = [c.name for c in predictors if getattr(c.factory, "input_type", None) is Fields]
    if choice.name not in names and (not registry.failures or any(c.name == choice.name for c in registry.components)):
        raise unknown("output-factor model", choice.name, names)
    return cast(FactorPredictor, registry.create("predictor", choice))  # its error tells of plugins that failed to load


def _screen(registry: Registry, keep_suspects: bool) -> Screen | None:
    return None if keep_suspects else cast(Screen, registry.create("predictor", DEFAULT_MODEL))


def _pooled(data: Measurements, pool: bool) -> Measurements:
    return evolve(data, fields=evolve(data.fields, setup={})) if pool else data


def _check_seed(seed: int) -> None:
    require(seed >= 0, f"The seed must be 0 or more, not {seed}.")
