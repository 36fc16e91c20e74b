"""Where a run's wall time goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from attrs import Factory, define, field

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
