"""Predictors of doses and of output factors, fitted to a few simulated examples."""

import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from attrs import evolve

from steadybeam.core.contracts.conformance.common import Nonconforming, Subject, applies, difference, expect, same
from steadybeam.core.contracts.conformance.examples import MAKERS, POINTS_MM, SCENARIOS
from steadybeam.core.contracts.protocols import Predictor
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.anatomy import Anatomy, NominalDose
from steadybeam.core.values.cohort import Lazy
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, OutputFactors

EPOCHS = 1  # for a dose predictor that has this option, unless it is set


def _example(subject: Subject) -> tuple[Any, Any]:
    """One that it was not fitted to."""
    expect(
        isinstance(subject.component, Predictor),
        "It lacks one of `input_type`, `output_type`, `fit`, `predict`, `save` and `load`.",
    )
    reads = subject.component.input_type
    expect(reads in MAKERS, f"Its input_type is none of {', '.join(kind.__name__ for kind in MAKERS)}.")
    return MAKERS[reads](1)


def _fit(subject: Subject) -> Any:
    given, _ = _example(subject)
    hurried = "epochs" in {field.alias for field in subject.entry.options} - subject.choice.options.keys()
    fresh = subject.changed(**({"epochs": EPOCHS} if hurried and not isinstance(given, Fields) else {}))
    return fresh.fit(Lazy(MAKERS[type(given)], range(0, 4, 2)))


_fitted = lru_cache(1)(_fit)


def _numbers(prediction: Any) -> Array:
    return np.asarray(prediction.value if isinstance(prediction, OutputFactors) else prediction, float)


@lru_cache(1)
def _as_used(subject: Subject) -> Any:
    """The prediction of the model that it ships with, or else of a fitted one."""
    given, _ = _example(subject)
    with suppress(SteadybeamError):
        if not isinstance(given, Fields):
            return subject.component.predict(given)
    return _fitted(subject).predict(given)


def protocol(subject: Subject) -> None:
    """Fitted to a lazy data set, it predicts finite values of its stated type, and leaves its input as it was."""
    given, true = _example(subject)
    expect(isinstance(_fitted(subject), subject.entry.factory), "`fit` does not return a fitted copy.")
    predicted = _fitted(subject).predict(given)
    expect(
        subject.component.output_type is type(true) and isinstance(predicted, type(true)),
        f"It reads {type(given).__name__}, so its output_type and its prediction must be {type(true).__name__}.",
    )
    found, wanted = _numbers(predicted).shape, _numbers(true).shape
    expect(found == wanted, f"Its prediction has the shape {found}, not {wanted}.")
    expect(np.isfinite(_numbers(predicted)).all(), "It predicts NaN or infinity.")
    expect(same(given, _example(subject)[0]), "It changed its input.")


def units(subject: Subject) -> None:
    """Doses are in per cent of the prescription; output factors are near the measured ones, inside their interval."""
    (given, true), predicted = _example(subject), _as_used(subject)
    if isinstance(given, Fields):
        error = difference(predicted.value, true.value)
        expect(error < 0.05, f"It misses smooth output factors by {100 * error:.0f} %.")
        expect(predicted.lower is not None and predicted.upper is not None, "It gives no `lower` and `upper`.")
        inside = (predicted.lower <= true.value) & (true.value <= predicted.upper)
        expect(inside.mean() >= 0.7, f"Its 95 % intervals hold {100 * inside.mean():.0f} % of new measurements.")
    else:
        target = (given if isinstance(given, Anatomy) else given.anatomy).target > 0
        median = np.median(predicted[..., target])
        expect(80 < median < 125, f"Its median dose in the CTV is {median:.3g}, and should be near 100 %.")


def scenario_signs(subject: Subject) -> None:
    """When the patient shifts, the dose in them does not move the same way."""
    given, _ = _example(subject)
    applies(isinstance(given, NominalDose), "It does not predict scenarios.")
    doses = (given.percent, *_as_used(subject))
    nominal_mm, *centres_mm = (np.average(POINTS_MM, (0, 1, 2), dose.clip(1e-6)) for dose in doses)
    for scenario, centre_mm in zip(SCENARIOS[:2], centres_mm, strict=False):
        along_mm = (centre_mm - nominal_mm) @ scenario.shift_mm / np.linalg.norm(scenario.shift_mm)
        expect(along_mm < 1, f"With the patient at {scenario.label}, the dose in them moves {along_mm:.1f} mm along.")


def independence(subject: Subject) -> None:
    """A field's or a scenario's prediction does not depend on the others that are asked for with it."""
    given, _ = _example(subject)
    applies(not isinstance(given, Anatomy), "It predicts one dose at a time.")
    last = given[-1:] if isinstance(given, Fields) else evolve(given, scenarios=given.scenarios[-1:])
    alone, together = (_numbers(_fitted(subject).predict(asked)) for asked in (last, given))
    error = difference(alone, together[-1:])
    expect(error < 1e-3, f"Asked for alone, the last prediction changes by {100 * error:.2g} %.")


def seeds(subject: Subject) -> None:
    """The same options and data give the same predictions."""
    given, _ = _example(subject)
    error = difference(*(_numbers(model.predict(given)) for model in (_fitted(subject), _fit(subject))))
    expect(error < 1e-4, f"Two fits to the same data differ by {100 * error:.2g} %. Draw from a `seed` option alone.")


def save_and_load(subject: Subject) -> None:
    """It saves one file with no pickle in it, predicts the same once loaded, and refuses a file that is cut short."""
    given, _ = _example(subject)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model")
        _fitted(subject).save(path)
        expect(list(Path(folder).iterdir()) == [path] and path.is_file(), "It does not save to the one given file.")
        expect(not _pickled(path), "Its file is a pickle, which can run code when it is opened. Use `save_arrays`.")
        loaded = subject.changed().load(path)
        expect(same(loaded.predict(given), _fitted(subject).predict(given), 1e-5), "Loaded, it predicts otherwise.")
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with suppress(SteadybeamError):
            subject.changed().load(path)
            raise Nonconforming("It loads a file that is cut short. Raise SteadybeamError, as `load_arrays` does.")


def _pickled(path: Path) -> bool:
    """As `pickle` and `torch.save` write it."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".pkl") for name in archive.namelist())
    content = path.read_bytes()
    return content.startswith(b"\x80") and content.endswith(b".") and content[1] in range(2, 6)


CHECKS = protocol, units, scenario_signs, independence, seeds, save_and_load
