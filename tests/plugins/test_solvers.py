"""Each solver against answers from other algorithms."""

from importlib.util import find_spec

import numpy as np
import pytest
from scipy.optimize import linprog, nnls
from scipy.sparse import csr_array

from steadybeam.adapters.api.planning import make_job
from steadybeam.adapters.api.plugins import check_plugin
from steadybeam.core.contracts.problem import LinearConstraints, Point, Problem
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.results import Status
from steadybeam.plugins import solvers


@pytest.fixture(params=["lbfgsb", "ipopt"])
def solver(request, needs):
    needs(request.param == "lbfgsb" or find_spec("cyipopt"), "cyipopt")
    return solvers.steadybeam_solvers()[request.param]()


def problem(evaluate, size, **more):
    return Problem(evaluate, np.ones(size), np.zeros(size), np.full(size, np.inf), **more)


def least_squares(seed):
    random = np.random.default_rng(seed)
    matrix, wanted = random.random((30, 12)), 3 * random.random(30)

    def evaluate(x):
        residual = matrix @ x - wanted
        return Point(residual @ residual, np.zeros(0), lambda a, _: 2 * a * residual @ matrix)

    return problem(evaluate, 12), nnls(matrix, wanted)[0]


def linear_objective(price, **more):
    return problem(lambda x: Point(price @ x, np.zeros(0), lambda a, _: a * price), len(price), **more)


@pytest.mark.parametrize("seed", range(3))
def test_non_negative_least_squares(solver, seed):
    posed, expected = least_squares(seed)
    solution = solver.solve(posed, 500)
    assert solution.weights == pytest.approx(expected, abs=1e-3) and solution.status is Status.CONVERGED


@pytest.mark.parametrize("seed", range(3))
def test_a_linear_programme(solver, seed):
    random = np.random.default_rng(seed)
    price, matrix = 1 + random.random(8), -random.random((5, 8))
    posed = linear_objective(price, linear=LinearConstraints(csr_array(matrix), -np.ones(5)), tolerance=1e-5)
    assert price @ solver.solve(posed, 1000).weights == pytest.approx(linprog(price, matrix, -np.ones(5)).fun, rel=1e-3)


def test_the_nearest_point_of_a_ball(solver):
    far = np.array([3.0, 4.0, 12.0])

    def evaluate(x):
        return Point((x - far) @ (x - far), np.array([x @ x - 1]), lambda a, b: 2 * a * (x - far) + 2 * b[0] * x)

    assert solver.solve(problem(evaluate, 3), 300).weights == pytest.approx(far / 13, abs=1e-3)


def test_an_early_stop_is_not_called_convergence_and_a_warm_start_goes_on(solver):
    posed, _ = least_squares(0)
    first = solver.solve(posed, 3)
    second = solver.solve(Problem(posed.evaluate, first.weights, posed.lower, posed.upper), 20, first)
    assert (first.status, first.iterations) == (Status.ITERATION_LIMIT, 3)
    assert second.objective[-1] < first.objective[-1]


def test_contradictory_constraints_are_called_infeasible(solver):
    rows = LinearConstraints(csr_array([[1.0, 1.0], [-1.0, -1.0]]), np.array([1.0, -2.0]))
    assert solver.solve(linear_objective(np.ones(2), linear=rows), 200).status is Status.INFEASIBLE


def test_an_options_file_in_the_working_directory_changes_nothing(solver, tmp_path, monkeypatch, capfd):
    posed, _ = least_squares(0)
    usual = solver.solve(posed, 20)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ipopt.opt").write_text("max_iter 1\nprint_level 5\n")
    assert solver.solve(posed, 20).objective == usual.objective and not capfd.readouterr().out


@pytest.fixture
def no_ipopt(monkeypatch):
    monkeypatch.setattr(solvers, "find_spec", lambda _: None)


@pytest.mark.parametrize("command", ["batch patients", "cohort patients", "cohort --simulate 1", "reproduce"])
def test_without_ipopt_what_would_solve_says_at_once_how_to_install_it(no_ipopt, cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "patients/A").mkdir(parents=True)
    code, _, error = cli(*command.split(), "--out", "out", "--set", "solver=ipopt")
    assert code == 2 and "Error: IPOPT" in error and "pip install cyipopt" in error
    assert not (tmp_path / "out").exists()


def test_only_solving_needs_ipopt(no_ipopt):
    job = make_job({"preset": "paper"})
    assert {outcome.status for outcome in check_plugin("paper")} == {"passed"}
    with pytest.raises(SteadybeamError, match="pip install cyipopt"):
        job.create("solver", job.config.solver).solve(least_squares(0)[0], 1)
