"""Bundled dose engines."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import ClassVar

from attrs import frozen

from steadybeam.core.contracts.hooks import Factories, hookimpl
from steadybeam.core.contracts.protocols import DoseOperator
from steadybeam.core.devices import torch_on_gpu
from steadybeam.core.errors import require
from steadybeam.core.values.dose import Dose, DoseRequest
from steadybeam.core.values.grid import Array

STEADYBEAM_API = 1


@frozen
class McLite:
    """Monte Carlo transport of primary and secondary protons, with dose-averaged LET."""

    offers: ClassVar[frozenset[str]] = frozenset({"let", "cuda"})

    def check_cuda(self) -> None:
        require(find_spec("numba_cuda"), "CUDA support is not installed: pip install 'steadybeam[cuda]'.")
        from steadybeam.plugins.engines.mc_lite.gpu import tested_kernels

        tested_kernels()

    def doses(self, request: DoseRequest) -> Iterator[Dose]:
        from steadybeam.plugins.engines.mc_lite.simulation import simulate

        if request.device == "cpu":
            return simulate(request)
        from steadybeam.plugins.engines.mc_lite.gpu import GpuDriver, tested_kernels

        return simulate(request, GpuDriver(tested_kernels()))


@frozen
class PencilBeam:
    """An analytical dose, and a linear operator that serves every scenario from one dose in water."""

    offers: ClassVar[frozenset[str]] = frozenset({"let", "images"})

    def doses(self, request: DoseRequest) -> Iterator[Dose]:
        from steadybeam.plugins.engines.pencil_beam.operator import scenario_doses

        return scenario_doses(request)

    def operator(self, request: DoseRequest, voxels: Array, let: bool = False) -> DoseOperator:
        from steadybeam.plugins.engines.pencil_beam.operator import Operator

        if not torch_on_gpu():
            return Operator.of(request, voxels, let)
        from steadybeam.plugins.engines.pencil_beam.on_device import OnDevice

        return OnDevice(Operator.of(request, voxels, let), "cuda")

    def let_operator(self, request: DoseRequest, voxels: Array) -> DoseOperator:
        return self.operator(request, voxels, let=True)


@hookimpl
def steadybeam_engines() -> Factories:
    return {"mc-lite": McLite, "pencil-beam": PencilBeam}
