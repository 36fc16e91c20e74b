"""All that a workflow needs besides the patient."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from attrs import Factory, define, field, frozen

from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.options import Choice
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.machine import Machine

STEPS = ("start", "read", "predict", "optimise", "monte_carlo", "write")


@define
class Clock:
    """Charges every moment since `since` to exactly one step, so that the steps add up to the wall time."""

    since: float = Factory(perf_counter)
    _step: str = field(default="start", init=False)
    _spent: dict[str, float] = field(factory=lambda: dict.fromkeys(STEPS, 0.0), init=False)

    def switch(self, step: str) -> None:
        now = perf_counter()
        self._spent[self._step] += now - self.since
        self._step, self.since = step, now

    @contextmanager
    def on(self, step: str) -> Iterator[None]:
        before = self._step
        self.switch(step)
        try:
            yield
        finally:
            self.switch(before)

    def timings_s(self) -> dict[str, float]:
        self.switch(self._step)
        return {**self._spent, "total": sum(self._spent.values())}


@frozen(eq=False)
class Job:
    config: Config
    machine: Machine
    calibration: Calibration
    registry: Registry = field(repr=False)
    progress: Progress = silent
    clock: Clock = Factory(Clock)

    def create(self, family: str, choice: Choice) -> Any:
        return self.registry.create(family, choice)
