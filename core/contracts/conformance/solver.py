"""Solvers, on problems of four variables whose answers are worked by hand."""

import numpy as np
import scipy
from attrs import evolve
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from steadybeam.core.contracts.conformance.common import Subject, expect, may_refuse, same
from steadybeam.core.contracts.problem import LinearConstraints, Point, Problem
from steadybeam.core.contracts.protocols import Solver
from steadybeam.core.values.grid import Array
from steadybeam.core.values.results import Solution, Status

CENTRE = np.array([3.0, 4, -1, 2])
ITERATIONS = 500
NEAR = 0.02


def _nearest(radius: float | None = None, most: float | None = None) -> Problem:
    """The point nearest to `CENTRE` in the positive orthant, within a ball and with a limit on x0 + x1."""

    def evaluate(x: Array) -> Point:
        ball = np.array([] if radius is None else [(x @ x - radius**2) / 2])
        return Point(float((x - CENTRE) @ (x - CENTRE) / 2), ball, lambda a, b: a * (x - CENTRE) + b.sum() * x)

    linear = None if most is None else LinearConstraints(csr_array([[1.0, 1, 0, 0]]), np.array([most]))
    return Problem(evaluate, np.ones(4), np.zeros(4), np.full(4, np.inf), linear, tolerance=1e-3)


def _valley() -> Problem:
    """Rosenbrock's, with its lowest point at all ones. No method gets there in two steps."""

    def evaluate(x: Array) -> Point:
        value = float(scipy.optimize.rosen(x)) / 100
        return Point(value, np.zeros(0), lambda a, _: a * scipy.optimize.rosen_der(x) / 100)

    return evolve(_nearest(), evaluate=evaluate, start=np.array([3.0, 0.2, 2, 0.5]))


def _expect_answer(subject: Subject, problem: Problem, wanted: ArrayLike, warm: Solution | None = None) -> Solution:
    solution: Solution = subject.component.solve(problem, ITERATIONS, warm)
    x, wanted = solution.weights, np.asarray(wanted, float)
    expect(np.abs(x - wanted).max() < NEAR, f"It found {x.round(3)}, and the answer is {np.round(wanted, 3)}.")
    expect(((problem.lower - 1e-8 <= x) & (x <= problem.upper + 1e-8)).all(), f"Its answer {x} is beyond the bounds.")
    met = problem.violation(x, problem.evaluate(x)) <= problem.tolerance
    expect(met, "Its answer breaches a constraint by more than `problem.tolerance`.")
    expect(solution.status != Status.INFEASIBLE, "It calls a problem infeasible that it has solved.")
    return solution


def protocol(subject: Subject) -> None:
    """It returns a solution with a record of each iteration, the same every time, and leaves the problem as it was."""
    expect(isinstance(subject.component, Solver), "It has no `solve(problem, iterations, warm)`.")
    problem = _valley()
    first, again = (subject.component.solve(problem, 5) for _ in range(2))
    expect(isinstance(first, Solution) and isinstance(first.status, Status), "It gives no Solution with a Status.")
    expect(same(problem.start, _valley().start), "It changed `problem.start`.")
    expect(len(first.objective) == len(first.violation) > 0, "It lacks an objective and a violation for each step.")
    expect(same(first.weights, again.weights, 1e-9), "The same problem gave two answers. Seed what is random.")


def bounds(subject: Subject) -> None:
    """It finds the optimum within lower and upper bounds, also where the two are equal."""
    problem = evolve(_nearest(), lower=np.array([0, 0, 0, 1.0]), upper=np.array([np.inf, 2.5, np.inf, 1]))
    _expect_answer(subject, problem, [3, 2.5, 0, 1])


def linear_constraints(subject: Subject) -> None:
    """It finds the optimum under a linear constraint."""
    with may_refuse():
        _expect_answer(subject, _nearest(most=3), [1, 2, 0, 2])


def nonlinear_constraints(subject: Subject) -> None:
    """It finds the optimum under a nonlinear constraint."""
    with may_refuse():
        _expect_answer(subject, _nearest(radius=2), 2 * CENTRE.clip(0) / 29**0.5)


def warm_start(subject: Subject) -> None:
    """It starts from `problem.start`, and takes its own earlier solution although the bounds have moved."""
    at_rest = subject.component.solve(evolve(_valley(), start=np.ones(4)), 2)
    expect(np.abs(at_rest.weights - 1).max() < 0.1, "Started at the optimum, it ends far from it two iterations later.")
    first = subject.component.solve(_nearest(), ITERATIONS)
    moved = evolve(_nearest(), start=first.weights.clip(0, 3.5), upper=np.full(4, 3.5))
    _expect_answer(subject, moved, [3, 3.5, 0, 2], first)


def truthful_limit(subject: Subject) -> None:
    """It keeps to the iteration limit, and does not call an unfinished run converged."""
    solution = subject.component.solve(_valley(), 2)
    expect(solution.iterations <= 2, f"It took {solution.iterations} iterations, with a limit of 2.")
    expect(
        solution.status in (Status.ITERATION_LIMIT, Status.STALLED) or np.abs(solution.weights - 1).max() < NEAR,
        f"Two iterations into a long run, its status is '{solution.status.value}'.",
    )


def truthful_infeasibility(subject: Subject) -> None:
    """It says so when the constraints cannot be met."""
    for problem in (_nearest(most=1), _nearest(radius=1)):
        with may_refuse():
            status = subject.component.solve(evolve(problem, lower=np.ones(4)), 60).status
        expect(status == Status.INFEASIBLE, f"With constraints that cannot be met, its status is '{status.value}'.")


CHECKS = protocol, bounds, linear_constraints, nonlinear_constraints, warm_start, truthful_limit, truthful_infeasibility
