"""Whether an engine calculates on the CPU or on a GPU, and why."""

import ctypes
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from attrs import define, field

from steadybeam.core.errors import SteadybeamError, require

device_in_force = ContextVar("device", default="cpu")


@define
class Device:
    """Shared by all the calculations of a run."""

    name: str = "cpu"
    why_not: str = ""  # a GPU, unless the CPU was asked for
    _chosen: bool = field(default=False, init=False)

    def choose(self, wanted: str, engine: Any, name: str) -> None:
        """An engine that `offers` "cuda" may have a `check_cuda()`, which raises if it cannot use this GPU."""
        if self._chosen or wanted == "cpu":
            return
        could = False
        try:
            require("cuda" in getattr(engine, "offers", ()), f"Engine '{name}' runs only on the CPU.")
            require(could := has_cuda_driver(), "This machine has no NVIDIA driver.")
            if hasattr(engine, "check_cuda"):
                engine.check_cuda()
            self.name = "cuda"
        except Exception as error:  # a driver or a compiler can fail in many ways
            why = str(error) if isinstance(error, SteadybeamError) else f"The GPU's self-test raised {error!r}."
            require(wanted == "auto", f"The device cuda cannot be used. {why} Use --device cpu or auto.")
            self._leave_gpu(why, aloud=could)
        self._chosen = True

    def record(self, used: str) -> None:
        """Once an engine has had to leave the GPU, the run stays on the CPU."""
        if (self.name, used) == ("cuda", "cpu"):
            self._leave_gpu("The GPU ran out of memory, so the CPU finished the work.", aloud=True)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """For components that are not handed a request."""
        token = device_in_force.set(self.name)
        try:
            yield
        finally:
            device_in_force.reset(token)

    def _leave_gpu(self, why: str, aloud: bool) -> None:
        self.name, self.why_not = "cpu", why
        if aloud:
            logging.getLogger("steadybeam").warning("Calculating on the CPU. %s", why)


def torch_on_gpu() -> bool:
    """Whether the run in force has a GPU that the installed torch can use too."""
    return device_in_force.get() == "cuda" and bool(import_module("torch").cuda.is_available())


def has_cuda_driver() -> bool:
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    except OSError:
        return False
