"""What a dose predictor may offer beyond `Predictor`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from attrs import field, frozen

from steadybeam.core.contracts.protocols import Predictor, Progress, silent
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.values.grid import Array

Pairs = Sequence[tuple[Any, Any]]  # a predictor's inputs and outputs, perhaps loaded only when asked for


@frozen(eq=False)
class Checkpoint:
    """All that a predictor needs to go on training as if it had never stopped."""

    header: Mapping[str, Any]  # plain data
    arrays: Mapping[str, Array] = field(repr=False)


@frozen(eq=False)
class Trained:
    """The state of training after an epoch."""

    best: Predictor[Any, Any]  # with the weights of the lowest validation loss so far
    training_loss: tuple[float, ...] = ()  # for each epoch
    validation_loss: tuple[float, ...] = ()
    checkpoint: Checkpoint | None = None


@runtime_checkable
class Resumable(Protocol):
    def train(
        self,
        data: Pairs,
        validation: Pairs = (),
        *,
        registry: Registry | None = None,
        resume: Checkpoint | None = None,
        progress: Progress = silent,
    ) -> Iterator[Trained]:
        """`fit`, an epoch at a time. Loss terms come from the registry. Yields at least once."""


@runtime_checkable
class KnowsDomain(Protocol):
    def training_domain(self) -> Any:
        """The range of cases that it learnt from. Its `cohort` says it in words, such as "40 simulated patients".

        Its `check(anatomy, scenarios)` gives notes on a case that lies somewhat outside, and refuses one far outside.
        """
