"""What a constraint plugin states is honoured or refused."""

import numpy as np
import pytest
from pyomo.environ import Binary, Constraint, Integers, NonNegativeReals, Objective, Var, inequality

from steadybeam.core.contracts.conformance.constraint import MEAN_GY_PER_MU, PLAN
from steadybeam.core.contracts.linear import Compiled
from steadybeam.core.errors import SteadybeamError


def compiled(*rules):
    """A rule that only acts on the model gives None, and is followed by a harmless one."""

    def plugin(spots):
        for rule in rules:
            stated = rule(spots)
            yield Constraint.Skip if stated is None else stated

    return Compiled.of([plugin], PLAN, lambda _: MEAN_GY_PER_MU)


def own_variable(spots):
    spots.mu.model().slack = Var()
    return spots.mu[0] <= spots.mu.model().slack


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda s: Constraint.Infeasible, "never hold"),
        (lambda s: s.plan.spots < 2, "never hold"),
        (lambda s: s.plan.weights.sum() < 2, "never hold"),
        (lambda s: 0 * s.mu[0] >= 1, "never hold"),
        (lambda s: s.mu[0] - s.mu[0] + 2 <= 1, "never hold"),
        (lambda s: (1, 2 * s.mu[0] - 2 * s.mu[0], 3), "never hold"),
        (lambda s: s.mu[0] >= np.inf, "never hold"),
        (lambda s: s.mu[0] <= -1, "contradict"),
        (lambda s: inequality(3, s.mu[0], 2), "infeasible"),
        (lambda s: s.mu[1].setlb(1), r"mu\[1\]"),
        (lambda s: s.mu[1].setub(0), r"mu\[1\]"),
        (lambda s: s.mu[1].fix(0), r"mu\[1\]"),
        (lambda s: setattr(s.mu[1], "bounds", (0, 5)), r"mu\[1\]"),
        (lambda s: setattr(s.mu[1], "domain", Integers), r"mu\[1\]"),
        (lambda s: setattr(s.mu, "domain", Binary), r"mu\[0\]"),
        (lambda s: s.mu.model().add_component("least", Objective(expr=s.mu[0])), "Objective 'least'"),
        (lambda s: s.beam_mu(1) == s.beam_mu(2), "equality"),
        (lambda s: inequality(2, s.mu[0], 2), "equality"),
        (lambda s: s.mu[0] * s.mu[1] <= 1, "not linear"),
        (lambda s: s.mu[0] < 1, "not linear"),
        (lambda s: 1 <= s.mu[0] <= 2, "not linear"),
        (own_variable, "not linear"),
        (lambda s: np.nan * s.mu[0] <= 1, "NaN"),
    ],
)
def test_what_no_plan_would_honour_is_refused(rule, message):
    with pytest.raises(SteadybeamError, match=message):
        compiled(lambda s: s.beam_mu(1) <= 50, rule).check_feasible(None)


def test_a_plugin_that_returns_nothing_is_refused():
    with pytest.raises(SteadybeamError, match="Yield inequalities"):
        Compiled.of([lambda spots: spots.mu[0].setub(1)], PLAN, None)


def test_both_sides_of_a_range_become_rows():
    found = compiled(lambda s: inequality(2, s.mu[0] + 3 * s.mu[4] + 1, 7), lambda s: (None, s.beam_mu(2), 9))
    assert found.by_mu.toarray().tolist() == [[1, 0, 0, 0, 3, 0], [-1, 0, 0, 0, -3, 0], [0, 0, 0, 1, 1, 1]]
    assert found.limit.tolist() == [6, -1, 9]


def test_what_always_holds_gives_no_row():
    found = compiled(
        lambda s: True,
        lambda s: Constraint.Feasible,
        lambda s: 0 * s.mu[0] <= 0,
        lambda s: s.mu[0] <= np.inf,
        lambda s: s.mu[0].setlb(0),
        lambda s: setattr(s.mu[1], "domain", NonNegativeReals),
    )
    found.check_feasible(1)
    assert found.on_mu(np.zeros(0), np.ones(6)).matrix.shape == (0, 6)


def test_the_machines_limit_is_named_only_when_it_is_the_cause():
    three_spots = compiled(lambda s: s.beam_mu(1) >= 30)
    three_spots.check_feasible(10)
    with pytest.raises(SteadybeamError, match=r"MU limit of 9\.5 MU a spot"):
        three_spots.check_feasible(9.5)
    with pytest.raises(SteadybeamError, match="contradict"):
        compiled(lambda s: s.beam_mu(1) >= 30, lambda s: s.beam_mu(1) <= 20).check_feasible(9.5)
