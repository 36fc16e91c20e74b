"""One function on many items, where no item's fate touches another's."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from time import monotonic
from typing import Any

from attrs import frozen

from steadybeam.adapters.cluster.clients import connect, has_dask
from steadybeam.core.compute import thread_count, threads
from steadybeam.core.errors import SteadybeamError, require

POLL_S = 1.0
WORKER_WAIT_S = 300.0  # with no worker at all, as while a queueing system starts them


@frozen
class Failure:
    """Stands in for the result of an item that failed."""

    message: str


KILLED = Failure("Its worker died each time, perhaps for lack of memory. Run again with fewer --workers.")


def run_each[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Iterator[tuple[Item, Result | Failure]]:
    """Yields each item with its result or `Failure`, as it finishes.

    By default a local dask cluster shares out this computer's cores. `scheduler` is the address of a running one,
    and `workers` limits how many items run at once. With no scheduler, all runs in this process if `workers` is 1,
    or if it is not given and dask is not installed.
    The function, items and results must pickle. An item whose worker dies runs again, so that must be harmless.
    """
    require(workers is None or workers >= 1, f"--workers must be at least 1, not {workers}.")
    waiting = list(items)
    if not waiting or (scheduler is None and (workers == 1 or (workers is None and not has_dask()))):
        yield from ((item, _attempt(function, item)) for item in waiting)
        return
    with connect(scheduler, workers, len(waiting)) as (client, cores):
        suspects = []
        for item, outcome in _run(client, function, waiting, workers or sys.maxsize, cores):
            if outcome is KILLED:
                suspects.append(item)
            else:
                yield item, outcome
        # Dask blames every task that a dead worker held. Alone, only the guilty ones fail again.
        yield from _run(client, function, suspects, 1, cores)


def _run(client: Any, function: Any, items: list[Any], limit: int, cores: int | None) -> Iterator[tuple[Any, Any]]:
    """Submits no more than can start at once, so that a dying worker holds little and memory stays flat."""
    from distributed import wait

    waiting, running, staffed_at = items[::-1], dict[Any, Any](), monotonic()
    while waiting or running:
        slots = _slots_by_host(client)
        staffed_at = monotonic() if slots else staffed_at
        require(
            monotonic() - staffed_at < WORKER_WAIT_S,
            f"The scheduler has had no worker for {WORKER_WAIT_S:g} s. Start some with 'dask worker', and run again.",
        )
        while waiting and len(running) < min(limit, slots.total() or 1):
            item = waiting.pop()
            # Inside a closure, dask neither looks into the item nor logs it.
            running[client.submit(_task(function, item, slots, cores), pure=False)] = item
        with client.as_current(), suppress(TimeoutError, CancelledError):
            wait(list(running), timeout=POLL_S, return_when="FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            yield running.pop(future), _outcome(future)


def _slots_by_host(client: Any) -> Counter[str]:
    try:
        workers = client.nthreads()
    except (OSError, RuntimeError, AttributeError) as error:  # which one depends on how far the client has closed
        raise SteadybeamError("The scheduler has gone. Start it and run again; what was finished is kept.") from error
    return Counter(_host(address) for address, count in workers.items() for _ in range(count))


def _host(address: str) -> str:
    return address.rpartition(":")[0]


def _task(function: Any, item: Any, slots: Mapping[str, int], cores: int | None) -> Callable[[], Any]:
    def steadybeam() -> Any:
        from distributed import get_worker

        worker = get_worker()
        sharing = slots.get(_host(worker.address), worker.state.nthreads)
        with threads(cores or max(1, thread_count() // sharing)):
            return _attempt(function, item)

    return steadybeam


def _attempt[Item, Result](function: Callable[[Item], Result], item: Item) -> Result | Failure:
    try:
        return function(item)
    except (Exception, SystemExit) as error:
        return _failure(error)


def _outcome(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker, CancelledError:  # the second when the scheduler is lost, which is no fault of the item
        return KILLED
    except Exception as error:
        return _failure(error)
    finally:
        future.release()


def _failure(error: BaseException) -> Failure:
    return Failure(str(error) if isinstance(error, SteadybeamError | OSError) else f"{type(error).__name__}: {error}")
