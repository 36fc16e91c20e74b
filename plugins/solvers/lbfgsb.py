"""SciPy's L-BFGS-B on the augmented Lagrangian of Powell, Hestenes and Rockafellar."""

import numpy as np
from attrs import define, field
from scipy.optimize import Bounds, minimize

from steadybeam.core.contracts.problem import Problem
from steadybeam.core.values.grid import Array
from steadybeam.core.values.results import Solution, Status

GROWTH = 2.0
MOST_GROWTH = 1e6
HARMLESS = 0.25  # of the tolerance. A smaller breach does not raise the penalty, which would slow all else down


@define
class Lagrangian:
    problem: Problem
    multipliers: Array
    penalty: float
    objective: float = field(init=False)
    constraints: Array = field(init=False)

    def __call__(self, x: Array) -> tuple[float, Array]:
        point, linear = self.problem.evaluate(x), self.problem.linear
        self.objective, self.constraints = point.objective, self.problem.constraints(x, point)
        pulls, nonlinear = self.pulls(), len(point.constraints)
        gradient = point.gradient(1.0, pulls[:nonlinear]) + (pulls[nonlinear:] @ linear.matrix if linear else 0)
        return point.objective + (pulls @ pulls - self.multipliers @ self.multipliers) / (2 * self.penalty), gradient

    def pulls(self) -> Array:
        return np.maximum(self.multipliers + self.penalty * self.constraints, 0)

    @property
    def violation(self) -> float:
        return float(self.constraints.max(initial=0))


def solve(
    problem: Problem, iterations: int, warm: Solution | None, memory: int, penalty: float, every: int
) -> Solution:
    x, objectives, violations = problem.start, [], []
    before = warm.state if warm and isinstance(warm.state, tuple) else None
    multipliers, first = before or (np.zeros_like(problem.constraints(x, problem.evaluate(x))), penalty)
    function, last_violation = Lagrangian(problem, multipliers, first), np.inf

    def record(_: Array) -> None:
        objectives.append(function.objective)
        violations.append(function.violation)

    status = Status.ITERATION_LIMIT
    for _ in range(iterations):
        left = iterations - len(objectives)
        limit = left if not len(multipliers) or left < 1.5 * every else every
        options = {"maxiter": limit, "maxcor": memory, "ftol": 1e-13, "gtol": 1e-9}
        bounds = Bounds(problem.lower, np.maximum(problem.upper, problem.lower + 1e-12))
        result = minimize(function, x, jac=True, method="L-BFGS-B", bounds=bounds, callback=record, options=options)
        x = result.x
        if result.status == 2:  # the line search failed, and its last trial is not the answer
            function(x)
        change = np.abs(function.pulls() - function.multipliers).max(initial=0) / function.penalty
        function.multipliers = function.pulls()
        if result.status != 1 and change <= 0.1 * problem.tolerance:
            status = Status.CONVERGED if result.success else Status.STALLED
            break
        if len(objectives) >= iterations:
            break
        if function.violation > max(0.5 * last_violation, HARMLESS * problem.tolerance):
            function.penalty = min(GROWTH * function.penalty, MOST_GROWTH * penalty)
        last_violation = function.violation
    status = Status.INFEASIBLE if function.violation > problem.tolerance else status
    state = (function.multipliers, function.penalty)
    return Solution(x.clip(problem.lower, problem.upper), status, tuple(objectives), tuple(violations), state)
