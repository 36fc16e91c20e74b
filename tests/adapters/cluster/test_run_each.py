"""The functions are local ones, which dask sends by value: a worker cannot import a test module."""

import os
import socket
import sys
import time
from importlib.util import find_spec

import pytest

from steadybeam.adapters.cluster import Failure, clients, each, run_each
from steadybeam.core.compute import thread_count, threads
from steadybeam.core.errors import SteadybeamError, require


@pytest.mark.parametrize("workers", [None, 1])
def test_only_several_workers_need_dask_and_they_say_how_to_get_it(monkeypatch, workers):
    def invert(number):
        require(number >= 0, "Negative.")
        return 1 / number

    monkeypatch.setitem(sys.modules, "distributed", None)
    assert list(run_each(invert, [2, 0, -1, 4], workers=workers)) == [
        (2, 0.5),
        (0, Failure("ZeroDivisionError: division by zero")),
        (-1, Failure("Negative.")),
        (4, 0.25),
    ]
    with pytest.raises(SteadybeamError, match=r"pip install 'steadybeam\[cluster\]'"):
        list(run_each(invert, [1, 2], workers=2))
    with pytest.raises(SteadybeamError, match="at least 1"):
        list(run_each(invert, [1], workers=0))


def test_a_local_cluster_shares_the_cores_stays_on_loopback_and_outlives_a_crash(needs):
    needs(find_spec("distributed"), "dask.distributed")

    def work(item):
        import psutil

        if item == "crash":
            os._exit(1)
        if item == "unsendable":
            return (number for number in [1])
        sockets = [s for process in (psutil.Process(), psutil.Process().parent()) for s in process.net_connections()]
        return thread_count(), {s.laddr.ip for s in sockets if s.status == "LISTEN"}

    blas_threads = os.environ.get("MKL_NUM_THREADS")
    with threads(6):
        outcomes = dict(run_each(work, ["a", "crash", "b", "unsendable", "c"], workers=2))
    assert "worker died" in outcomes.pop("crash").message
    assert isinstance(outcomes.pop("unsendable"), Failure)
    assert outcomes == dict.fromkeys("abc", (3, {"127.0.0.1"}))
    assert os.environ.get("MKL_NUM_THREADS") == blas_threads


def test_a_killed_worker_loses_nothing_and_a_cluster_with_none_is_given_up(cluster, tmp_path, monkeypatch):
    address, (_, victim, survivor) = cluster
    victim_pid = victim.pid

    def work(number):
        if os.getpid() == victim_pid:
            (tmp_path / "busy").touch()
            time.sleep(60)
        while not (tmp_path / "busy").exists():
            time.sleep(0.01)
        return number**2, os.getpid()

    outcomes = {}
    for number, outcome in run_each(work, range(5), scheduler=address):
        victim.kill()
        outcomes[number] = outcome
    assert outcomes == {number: (number**2, survivor.pid) for number in range(5)}

    survivor.kill()
    monkeypatch.setattr(each, "WORKER_WAIT_S", 0.5)
    with pytest.raises(SteadybeamError, match="no worker"):
        list(run_each(work, [1], scheduler=address))


def test_a_scheduler_that_does_not_answer_is_named(needs, monkeypatch):
    needs(find_spec("distributed"), "dask.distributed")
    monkeypatch.setattr(clients, "CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(SteadybeamError, match=f"No dask scheduler answers at '{address}'"):
            list(run_each(abs, [1], scheduler=address))
