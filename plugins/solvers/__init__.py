"""Bundled solvers."""

from importlib.util import find_spec

from attrs import frozen
from threadpoolctl import threadpool_limits

from steadybeam.core.contracts.hooks import Factories, hookimpl
from steadybeam.core.contracts.options import option
from steadybeam.core.contracts.problem import Problem
from steadybeam.core.errors import require
from steadybeam.core.values.results import Solution

STEADYBEAM_API = 1


@frozen(kw_only=True)
class Lbfgsb:
    """L-BFGS-B, inside an augmented Lagrangian when there are constraints."""

    memory: int = option(20, "Steps that the curvature is built from.", low=1, high=200)
    penalty: float = option(1.0, "The starting weight of a constraint's squared breach.", low=1e-6)
    update_every: int = option(20, "Iterations between updates of the multipliers.", low=1)

    def solve(self, problem: Problem, iterations: int, warm: Solution | None = None) -> Solution:
        from steadybeam.plugins.solvers.lbfgsb import solve

        with threadpool_limits(1, "blas"):  # SciPy's own, which may have been loaded only now
            return solve(problem, iterations, warm, self.memory, self.penalty, self.update_every)


@frozen(kw_only=True)
class Ipopt:
    """Interior-point Newton steps on limited-memory curvature. Needs the extra `ipopt`."""

    memory: int = option(12, "Steps that the curvature is built from.", low=1, high=200)

    def check_installed(self) -> None:
        require(
            find_spec("cyipopt"),
            "IPOPT is not installed. Run `conda install -c conda-forge cyipopt`; or on Debian and Ubuntu, `apt install "
            "coinor-libipopt-dev pkg-config liblapack-dev g++` and `pip install cyipopt`. Or use --set solver=lbfgsb.",
        )

    def solve(self, problem: Problem, iterations: int, warm: Solution | None = None) -> Solution:
        self.check_installed()
        from steadybeam.plugins.solvers.ipopt import solve

        return solve(problem, iterations, warm, self.memory)


@hookimpl
def steadybeam_solvers() -> Factories:
    return {"lbfgsb": Lbfgsb, "ipopt": Ipopt}
