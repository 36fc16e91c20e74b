"""An operator from any engine that can give one."""

from typing import Any

import numpy as np
import scipy
from attrs import frozen

from steadybeam.core.contracts.protocols import DoseOperator, InfluenceEngine, OperatorEngine
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Array


@frozen(eq=False)
class MatrixOperator:
    matrix: Any  # sparse, the scenarios' rows one after another
    scenarios: int

    def forward(self, weights: Array) -> Array:
        return np.asarray(self.matrix @ weights.astype(np.float32)).reshape(self.scenarios, -1)

    def adjoint(self, doses: Array) -> Array:
        return np.asarray(self.matrix.T @ doses.astype(np.float32).ravel(), float)


def operator_of(engine: object, request: DoseRequest, voxels: Array) -> DoseOperator:
    if isinstance(engine, OperatorEngine):
        return engine.operator(request, voxels)
    if isinstance(engine, InfluenceEngine):
        rows = [scipy.sparse.csr_array(matrix, dtype=np.float32)[voxels] for matrix in engine.influence(request)]
        return MatrixOperator(scipy.sparse.vstack(rows, format="csr"), len(rows))
    raise SteadybeamError(
        f"{type(engine).__name__} has neither `operator` nor `influence`, so it cannot be the optimiser_engine. "
        "Set it as `engine`, to correct and verify."
    )
