"""Compiled kernels, the one pool of threads that runs them, and where the time goes."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from time import perf_counter
from typing import Any, cast

from attrs import Factory, define, field
from threadpoolctl import threadpool_limits

# The executor, its size, and whether this thread is one of its own.
_pool: ContextVar[tuple[ThreadPoolExecutor, int, bool] | None] = ContextVar("pool", default=None)
TURN_S = 2e-4  # the longest that a thread which comes out of a kernel waits for one that runs Python
STEPS = ("start", "read", "predict", "optimise", "monte_carlo", "write")


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with numba, releasing the GIL. It is cached in the package's folder, the user's, or else not at all."""
    from numba import njit

    from steadybeam.core.kernel_cache import KernelCache

    compiled = njit(nogil=True, fastmath=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # numba found no folder that it may write to
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def routine[Function: Callable[..., Any]](function: Function, inline: bool = False) -> Function:
    """A part of a kernel that allocates nothing, and so is spared the counting of references to its arrays."""
    from numba import njit

    bare = {"_nrt": False, "forceinline": inline, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(fastmath=True, error_model="numpy", **bare)(function))


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """A routine that is always inlined, so that a loop around it can be vectorised."""
    return routine(function, inline=True)


def thread_count() -> int:
    """The size of the pool in force, or else the cores that this process may use."""
    if pool := _pool.get():
        return pool[1]
    return os.process_cpu_count() or 1


@contextmanager
def threads(count: int | None = None) -> Iterator[None]:
    """Run `parallel_map` on this many threads, with BLAS held to one so that the two do not fight."""
    count = count or thread_count()
    executor: ThreadPoolExecutor = ThreadPoolExecutor(count, initializer=lambda: _pool.set((executor, count, True)))
    token, interval_s = _pool.set((executor, count, False)), sys.getswitchinterval()
    sys.setswitchinterval(TURN_S)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _pool.reset(token)
        executor.shutdown(cancel_futures=True)
        sys.setswitchinterval(interval_s)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order, with few held at once. Outside `threads`, the work stays on the calling thread.

    The function may itself call this: a thread of the pool does not wait for work that no other has begun, but does it.
    """
    executor, count, nested = _pool.get() or (None, 1, False)
    if executor is None or count == 1:
        yield from map(function, items)
        return
    running: list[tuple[Future[Result], Item]] = []

    def oldest() -> Result:
        for place, (future, item) in enumerate(running if nested else ()):
            if not running[0][0].done() and future.cancel():
                running[place] = (own := Future[Result]()), item
                try:
                    own.set_result(function(item))
                except Exception as error:  # it is raised in its turn
                    own.set_exception(error)
        return running.pop(0)[0].result()

    for item in items:
        running.append((executor.submit(function, item), item))
        if len(running) > 2 * count:
            yield oldest()
    while running:
        yield oldest()


def meanwhile[Result](step: Callable[[], Result]) -> Callable[[], Result]:
    """Starts a step if there is a thread to spare. The function that is returned gives its result."""
    future = pool[0].submit(step) if (pool := _pool.get()) and pool[1] > 1 else None
    return cache(lambda: step() if not future or future.cancel() else future.result())


def together(*steps: Callable[[], Any]) -> list[Any]:
    """The results of some steps that do not depend on each other."""
    return list(parallel_map(lambda step: step(), steps))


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
