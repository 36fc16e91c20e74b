"""Connects to a dask scheduler, or starts one on this computer."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from steadybeam.core.compute import thread_count
from steadybeam.core.errors import SteadybeamError, require

CONNECT_S = 10.0
BYTES_PER_WORKER = 4e9  # room to plan one patient
LOOPBACK = "127.0.0.1"
LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.allowed-failures": 0,  # `run_each` gives the second try, alone
    "distributed.scheduler.worker-ttl": None,  # the nanny sees a death; silence only means a long computation
    "distributed.worker.profile.enabled": False,
}


def has_dask() -> bool:
    return find_spec("distributed") is not None


@contextmanager
def connect(scheduler: str | None, workers: int | None, items: int) -> Iterator[tuple[Any, int | None]]:
    """A client, and each worker's share of the cores if the workers are ours."""
    install = "pip install 'steadybeam[cluster]'"
    require(has_dask(), f"Running in parallel needs dask: {install}. Or leave out --workers and --scheduler.")
    from distributed import Client
    from distributed.system import MEMORY_LIMIT

    if scheduler is None:
        count = min(items, workers or max(1, min(thread_count(), int(MEMORY_LIMIT // BYTES_PER_WORKER))))
        with _local_cluster(count) as cluster, Client(cluster, set_as_default=False) as client:
            yield client, max(1, thread_count() // count)
        return
    try:
        require(scheduler.strip(), "--scheduler is empty. Give an address such as tcp://HOST:8786, or leave it out.")
        client = Client(scheduler, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        cure = "Give the address that 'dask scheduler' prints."
        raise SteadybeamError(f"No dask scheduler answers at '{scheduler}'. {cure}") from error
    with client:
        yield client, None


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    import dask
    from distributed import LocalCluster

    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ))  # the nanny would leave its workers' environment in this process
        stack.enter_context(dask.config.set(LOCAL_CONFIG))
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host=LOOPBACK,
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
                memory_limit=0,  # dask would pause a worker for good over memory that it does not manage
                local_directory=stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)),
                silence_logs=logging.CRITICAL,
            )
        except RuntimeError as error:
            raise SteadybeamError(
                f"The workers did not start ({error}). In a script, put the call under "
                "'if __name__ == \"__main__\":'. Or run in one process with --workers 1."
            ) from error
        yield stack.enter_context(cluster)
