"""Bundled dose predictors: two 3D U-nets."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from attrs import evolve, field, frozen

from steadybeam.core.contracts.hooks import Factories, hookimpl
from steadybeam.core.contracts.options import option
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.contracts.training import Checkpoint, Pairs, Trained
from steadybeam.core.values.anatomy import Anatomy, NominalDose
from steadybeam.core.values.grid import Array
from steadybeam.plugins.predictors.domain import TrainingDomain
from steadybeam.plugins.predictors.model import DoseModel
from steadybeam.plugins.predictors.recipe import Recipe

STEADYBEAM_API = 1
SHIPPED = Path(__file__).parent / "weights"


@frozen(kw_only=True)
class _UNet(Recipe):
    input_type: ClassVar[type]
    output_type: ClassVar[type] = np.ndarray
    model: str | None = option(None, "A saved model's file; by default the shipped one of this form.")
    fine_tune: bool = option(False, "Train on from `model`, not from random weights.")
    _fitted: DoseModel | None = field(default=None, repr=False, eq=False)

    def fit(self, data: Pairs, progress: Progress = silent) -> Self:
        (last,) = deque(self.train(data, progress=progress), 1)
        assert isinstance(last.best, type(self))
        return last.best

    def train(
        self,
        data: Pairs,
        validation: Pairs = (),
        *,
        registry: Registry | None = None,
        resume: Checkpoint | None = None,
        progress: Progress = silent,
    ) -> Iterator[Trained]:
        from steadybeam.plugins.predictors.training import Run

        run = Run.start(self, data, self._model() if self.fine_tune else None, registry or Registry.discover(), resume)
        for _ in run.epochs(data, validation, progress):
            losses = tuple(run.training_loss), tuple(run.validation_loss)
            yield Trained(evolve(self, fitted=run.best), *losses, run.checkpoint())

    def predict(self, given: Any) -> Array:
        from steadybeam.plugins.predictors.inference import infer

        return infer(self._model(), given)

    def training_domain(self) -> TrainingDomain:
        return self._model().domain

    def save(self, path: Path) -> None:
        self._model().save(path)

    def load(self, path: Path) -> Self:
        return evolve(self, fitted=DoseModel.load(path, self.kind))

    def _model(self) -> DoseModel:
        path = Path(self.model).expanduser() if self.model else SHIPPED / f"{self.kind}-{self.form}.safetensors"
        return self._fitted or DoseModel.load(path, self.kind)


@frozen(kw_only=True)
class NominalUNet(_UNet):
    """Predicts a non-robust plan's nominal dose from the anatomy."""

    input_type: ClassVar[type] = Anatomy
    kind: ClassVar[str] = "nominal"


@frozen(kw_only=True)
class ScenarioUNet(_UNet):
    """Predicts each scenario's dose from the nominal one, with the target kept covered."""

    input_type: ClassVar[type] = NominalDose
    kind: ClassVar[str] = "scenario"


@hookimpl
def steadybeam_predictors() -> Factories:
    return {"unet-nominal": NominalUNet, "unet-scenario": ScenarioUNet}
