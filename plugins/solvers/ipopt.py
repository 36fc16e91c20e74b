"""IPOPT through `cyipopt.Problem`, with limited-memory curvature and a stated Jacobian structure."""

from typing import Any

import cyipopt
import numpy as np
from attrs import define, field
from scipy.sparse import coo_array
from scipy.special import logsumexp, softmax

from steadybeam.core.contracts.problem import Point, Problem
from steadybeam.core.values.grid import Array
from steadybeam.core.values.results import Solution, Status

# ApplicationReturnStatus, in IPOPT's IpReturnCodes_inc.h.
STATUSES = {0: Status.CONVERGED, 1: Status.CONVERGED, 2: Status.INFEASIBLE, -1: Status.ITERATION_LIMIT}
# On the squared breaches. It moves no solution, but without it IPOPT's filter keeps giving up feasibility for a lower
# objective, and a run that stops at its iteration limit may end far from feasible.
PENALTY = 2.0


@define
class Callbacks:
    """Each row of the Jacobian costs an adjoint, so a group of like constraints becomes one smooth maximum."""

    problem: Problem
    groups: list[Array]
    linear: Any
    objectives: list[float] = field(factory=list)
    violations: list[float] = field(factory=list)
    barrier: float = 0.0
    _last: tuple[Array, Point] | None = None

    def at(self, x: Array) -> Point:
        if self._last is None or not np.array_equal(x, self._last[0]):
            self._last = (x.copy(), self.problem.evaluate(x.copy()))
        return self._last[1]

    @property
    def softness(self) -> float:
        return self.problem.tolerance / 5

    def objective(self, x: Array) -> float:
        breach = np.maximum(self.at(x).constraints, 0)
        return self.at(x).objective + PENALTY / 2 * float(breach @ breach)

    def gradient(self, x: Array) -> Array:
        return self.at(x).gradient(1.0, PENALTY * np.maximum(self.at(x).constraints, 0))

    def constraints(self, x: Array) -> Array:
        values = self.at(x).constraints / self.softness
        merged = [self.softness * (logsumexp(values[group]) - np.log(len(group)) / 2) for group in self.groups]
        return np.append(merged, self.linear @ x)

    def jacobian(self, x: Array) -> Array:
        point, rows = self.at(x), []
        for group in self.groups:
            factors = np.zeros_like(point.constraints)
            factors[group] = softmax(point.constraints[group] / self.softness)
            rows.append(point.gradient(0.0, np.where(factors > 1e-6, factors, 0)))
        return np.concatenate([*rows, self.linear.data])

    def jacobianstructure(self) -> tuple[Array, Array]:
        rows, columns = np.indices((len(self.groups), len(self.problem.start))).reshape(2, -1)
        return np.append(rows, self.linear.row + len(self.groups)), np.append(columns, self.linear.col)

    def intermediate(
        self, _mode: int, iteration: int, _value: float, _primal: float, _dual: float, mu: float, *_: Any
    ) -> None:
        if iteration and self._last:
            self.objectives.append(self._last[1].objective)
            self.violations.append(self.problem.violation(*self._last))
            self.barrier = mu


def solve(problem: Problem, iterations: int, warm: Solution | None, memory: int) -> Solution:
    size, linear = len(problem.start), problem.linear
    labels = np.arange(len(problem.evaluate(problem.start).constraints)) if problem.groups is None else problem.groups
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    callbacks = Callbacks(problem, groups, coo_array(linear.matrix if linear else (0, size)))
    limits = np.append(np.zeros(len(groups)), linear.limit if linear else [])
    unbounded = np.full_like(limits, -np.inf)
    program = cyipopt.Problem(size, len(limits), callbacks, problem.lower, problem.upper, unbounded, limits)
    options = {
        "print_level": 0,
        "sb": "yes",
        "option_file_name": "",  # or it reads any ipopt.opt in the working directory, which overrules these
        "max_iter": iterations,
        "hessian_approximation": "limited-memory",
        "limited_memory_max_history": memory,
        "constr_viol_tol": problem.tolerance,
        "bound_relax_factor": 0.0,
        "mu_strategy": "monotone",
        "tol": 1e-8,
        "mu_init": 0.1 / size,
        "bound_mult_init_method": "mu-based",
    }
    multipliers = {}
    if warm and isinstance(warm.state, dict):
        multipliers = dict(warm.state)
        pushes = dict.fromkeys(("bound_push", "bound_frac", "slack_bound_push", "mult_bound_push"), 1e-8)
        options |= {"warm_start_init_point": "yes", "mu_init": multipliers.pop("barrier")}
        options |= {f"warm_start_{name}": push for name, push in pushes.items()}
    for name, value in options.items():
        program.add_option(name, value)
    x, info = program.solve(problem.start, **multipliers)
    feasible = problem.violation(x, callbacks.at(x)) <= problem.tolerance
    status = STATUSES.get(info["status"], Status.STALLED) if feasible else Status.INFEASIBLE
    state = {
        "lagrange": info["mult_g"],
        "zl": info["mult_x_L"],
        "zu": info["mult_x_U"],
        "barrier": max(callbacks.barrier, 1e-12),
    }
    return Solution(x, status, tuple(callbacks.objectives), tuple(callbacks.violations), state)
