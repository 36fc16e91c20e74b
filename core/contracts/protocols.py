"""The protocols. A component is a frozen attrs class that follows one; its fields are its options."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, runtime_checkable

from steadybeam.core.contracts.problem import Epigraph, Problem
from steadybeam.core.values.dose import Dose, DoseRequest
from steadybeam.core.values.grid import Array
from steadybeam.core.values.results import Solution

if TYPE_CHECKING:
    from torch import Tensor


Progress = Callable[[str, int, int], None]  # a step's name, how much of it is done, and of how much


def silent(step: str, done: int, total: int) -> None:
    """The progress callback that does nothing."""


@runtime_checkable
class DoseEngine(Protocol):
    """May also offer `operator` or `influence`, to optimise with.

    One that can give every scenario's LET has "let" in a class attribute `offers`. To optimise on it, it also needs
    `let_operator`, which is like `operator`, but gives dose times LET. With "cuda" in `offers`, it is asked to run on a
    GPU by `request.device`, and says where it ran in `Dose.device`.
    """

    def doses(self, request: DoseRequest) -> Iterator[Dose]:
        """Each scenario's physical dose to water for one fraction, in turn."""


class DoseOperator(Protocol):
    def forward(self, weights: Array) -> Array:
        """Spot metersets to physical Gy for one fraction, `[scenario, voxel]`."""

    def adjoint(self, doses: Array) -> Array:
        """The transpose of `forward`."""


@runtime_checkable
class OperatorEngine(Protocol):
    def operator(self, request: DoseRequest, voxels: Array) -> DoseOperator:
        """The linear map from the request's spots, whatever their weights, to the dose in these flat voxel indices."""


@runtime_checkable
class InfluenceEngine(Protocol):
    def influence(self, request: DoseRequest) -> Iterator[Any]:
        """Each scenario's SciPy sparse matrix `[flat voxel, spot]`, in physical Gy per unit of meterset."""


@runtime_checkable
class Predictor[In, Out](Protocol):
    input_type: ClassVar[type]
    output_type: ClassVar[type]

    def fit(self, data: Sequence[tuple[In, Out]], progress: Progress = silent) -> Self:
        """A fitted copy. `data` may load each item only when it is asked for."""

    def predict(self, given: In) -> Out: ...

    def save(self, path: Path) -> None:
        """One versioned file, with no pickle in it."""

    def load(self, path: Path) -> Self:
        """A copy that predicts as the saved one did."""


@runtime_checkable
class LossTerm(Protocol):
    def __call__(self, dose: Tensor, reference: Tensor, weight: Tensor) -> Tensor:
        """One value for each scenario.

        `dose` and `reference` are `[scenario, voxel]`, in per cent of the prescription; `weight` is `[voxel]`, and
        adds up to one.
        """


@runtime_checkable
class RobustCost(Protocol):
    """May also offer `epigraph`."""

    def __call__(self, values: Tensor, probabilities: Tensor) -> Tensor:
        """One number from `[scenario]` values, none negative."""


@runtime_checkable
class EpigraphCost(Protocol):
    def epigraph(self, probabilities: Array) -> Epigraph:
        """The same cost without kinks, as extra variables and constraints."""


@runtime_checkable
class Solver(Protocol):
    def solve(self, problem: Problem, iterations: int, warm: Solution | None = None) -> Solution:
        """Minimises from `problem.start`. `warm` is its answer to a problem of the same variables and constraints."""


@runtime_checkable
class RbeModel(Protocol):
    def __call__(self, dose_gy: Array, let_kev_um: Array, alpha_beta_gy: Array) -> Array:
        """Each voxel's RBE, from its physical dose in one fraction, its dose-averaged LET, and its alpha/beta."""
