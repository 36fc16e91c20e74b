"""Bundled output-factor models, and a simulated clinic to try them on."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from attrs import evolve, field, frozen

from steadybeam.core.contracts.hooks import Factories, hookimpl
from steadybeam.core.contracts.options import option
from steadybeam.core.contracts.output_factors import FEWEST_TO_FIT
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.contracts.saved import load_arrays, save_arrays
from steadybeam.core.errors import require
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, Measurements, OutputFactors

STEADYBEAM_API = 1
FORMAT = 1


@frozen(kw_only=True)
class _Model:
    """A model is a module with `fit` and `predict`, imported on first use. All that it learns is named arrays."""

    input_type: ClassVar[type] = Fields
    output_type: ClassVar[type] = OutputFactors
    module: ClassVar[str]
    _learned: Mapping[str, Array] | None = field(default=None, repr=False, eq=False)

    def fit(self, data: Sequence[tuple[Fields, OutputFactors]], progress: Progress = silent) -> Self:
        rows = np.vstack([np.empty((0, 4)), *(np.column_stack([f.settings, o.value]) for f, o in data)])
        require(len(rows) >= FEWEST_TO_FIT, f"{len(rows)} measurements are too few. Give at least {FEWEST_TO_FIT}.")
        learned = self._code().fit(Measurements(Fields.from_settings(rows), rows[:, 3]), self)
        progress("Fitting", 1, 1)
        return evolve(self, learned={"settings": rows[:, :3], "measured": rows[:, 3], **learned})

    def predict(self, given: Fields) -> OutputFactors:
        return OutputFactors(*self._code().predict(self._state(), given))

    def save(self, path: Path) -> None:
        save_arrays(path, f"{self.module} output-factor predictor", FORMAT, {}, self._state())

    def load(self, path: Path) -> Self:
        return evolve(self, learned=load_arrays(path, f"{self.module} output-factor predictor", FORMAT)[1])

    def _code(self) -> Any:
        return import_module(f"{__name__}.{self.module}")

    def _state(self) -> Mapping[str, Array]:
        require(self._learned, "This output-factor model is not fitted. Fit or load it first.")
        return self._learned or {}


@frozen(kw_only=True)
class _Process(_Model):
    seed: int = option(0, "Picks the rows that the kernel is learned from, in a large table.", low=0)

    def covariance(self, fields: Fields) -> tuple[Array, float]:
        process = self._code().process(self._state())
        return process.covariance(fields), process.noise


@frozen(kw_only=True)
class PhysicsProcess(_Process):
    """Output factors: a Gaussian process on their logarithm, with a physical trend and steps between range bands."""

    module = "gp_physics"

    def suspects(self, measurements: Measurements) -> dict[int, float]:
        from steadybeam.plugins.output_factor.typing_errors import suspects

        return suspects(measurements, self)


@frozen(kw_only=True)
class ExponentialProcess(_Process):
    """Output factors: the published Gaussian process, with a constant mean and an exponential kernel."""

    module = "gp"
    logarithms: bool = option(True, "Work on the logarithms of the settings and the output factor.")


@frozen(kw_only=True)
class ShallowNet(_Model):
    """Output factors: the published net of one tanh layer, trained by Levenberg-Marquardt."""

    module = "shallow_net"
    units: int = option(100, "Hidden units.", low=1, high=1000)
    epochs: int = option(100, "Most Levenberg-Marquardt steps.", low=1)
    patience: int = option(20, "Stop after this many steps with no better validation error.", low=1)
    seed: int = option(0, "For the first weights and the split.", low=0)


@frozen(kw_only=True)
class Empirical(_Model):
    """Output factors: an interpolated table by range and modulation, times a field-size factor."""

    module = "empirical"
    ranges: int = option(26, "Rows of the table.", low=3, high=80)
    modulations: int = option(13, "Columns of the table.", low=3, high=30)


@frozen(kw_only=True)
class Kooy(_Model):
    """Output factors: Kooy's analytical model in r = (R - M) / M. It ignores the field size."""

    module = "kooy"
    band_edges_cm: tuple[float, ...] = option((), "Ranges at which a new band, with its own constants, begins.")


@frozen(kw_only=True)
class Clinic:
    """A simulated clinic's output-factor measurements: another machine and other patients for every seed."""

    rows: int = option(4231, "Measurements.", low=1, high=500_000)
    noise_percent: float = option(0.6, "Standard deviation of a measurement.", low=0, high=10)

    def __call__(self, seed: int) -> Measurements:
        from steadybeam.plugins.output_factor.clinic import simulate

        return simulate(seed, self.rows, self.noise_percent)


@hookimpl
def steadybeam_predictors() -> Factories:
    published = {"gp": ExponentialProcess, "shallow-net": ShallowNet, "empirical": Empirical, "kooy": Kooy}
    return {"gp-physics": PhysicsProcess, **published}


@hookimpl
def steadybeam_simulators() -> Factories:
    return {"clinic": Clinic}
