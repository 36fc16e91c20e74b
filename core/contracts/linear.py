"""Linear constraints on the spot weights, stated in Pyomo and compiled once."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
import scipy
from attrs import define, field, frozen

from steadybeam.core.contracts.problem import LinearConstraints
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.grid import Array
from steadybeam.core.values.plan import Plan

AS_INEQUALITY = "Yield inequalities instead, such as `spots.mu[0] <= 2`."
NEVER_HOLDS = "A linear constraint is infeasible: it can never hold, whatever the spots' MU. Relax or remove it."
NOT_LINEAR = f"A linear constraint is not linear in the spots' MU, or can never hold. {AS_INEQUALITY}"


@define(eq=False)
class SpotModel:
    """What a constraint plugin states its inequalities with."""

    plan: Plan
    mu: Any  # a Pyomo variable: each spot's MU for one fraction, in the order of `plan.weights`
    _model: Any
    _mean_rows: Callable[[str], Array]
    _corrected: dict[str, list[Any]] = field(factory=dict)

    def beam_mu(self, number: int) -> Any:
        """The MU of a beam, counted from one."""
        require(1 <= number <= len(self.plan.beams), f"A constraint names beam {number} of {len(self.plan.beams)}.")
        return self._sum((self.plan.beam_of_spot == number - 1).astype(float))

    def mean_dose_gy(self, roi: str) -> list[Any]:
        """An ROI's mean dose for the course in each scenario, the nominal one first."""
        rows = self._mean_rows(roi)
        if roi not in self._corrected:
            self._corrected[roi] = [self._model.correction.add() for _ in rows]
        return [self._sum(row) + offset for row, offset in zip(rows, self._corrected[roi], strict=True)]

    def _sum(self, factors: Array) -> Any:
        from pyomo.core.expr import LinearExpression

        used = np.flatnonzero(np.abs(factors) > 1e-6 * np.abs(factors).max()).tolist()
        return LinearExpression(linear_coefs=factors[used].tolist(), linear_vars=[self.mu[spot] for spot in used])


@frozen(eq=False)
class Compiled:
    """`by_mu @ mu + by_correction @ corrections <= limit`, with a correction for each scenario of each of `rois`."""

    by_mu: Any
    by_correction: Any
    limit: Array
    rois: tuple[str, ...]

    @classmethod
    def of(cls, plugins: Iterable[Any], plan: Plan, mean_rows: Callable[[str], Array]) -> Self:
        from pyomo.common.errors import PyomoException
        from pyomo.environ import ConcreteModel, ConstraintList, Var, VarList

        model = ConcreteModel()
        model.mu, model.correction, model.rules = Var(range(plan.spots)), VarList(), ConstraintList()
        spots = SpotModel(plan, model.mu, model, mean_rows)
        try:
            for plugin in plugins:
                _add(model.rules, plugin(spots))
            _check_only_inequalities(model)
            matrix, limit = _rows(model)
        except (ValueError, PyomoException) as error:
            raise SteadybeamError(f"{NOT_LINEAR} Pyomo says: {error}") from error
        return cls(matrix[:, : plan.spots], matrix[:, plan.spots :], limit, tuple(spots._corrected))

    def on_mu(self, corrections_gy: Array, usual_mu: Array) -> LinearConstraints:
        """The inequalities on the spots' MU alone, with each row in per cent of its size."""
        per_size = 100 / np.maximum(np.maximum(abs(self.by_mu) @ usual_mu, np.abs(self.limit)), 1e-9)
        limit = self.limit - self.by_correction @ corrections_gy
        return LinearConstraints(scipy.sparse.diags_array(per_size) @ self.by_mu, per_size * limit)

    def check_feasible(self, most_mu: float | None) -> None:
        def is_feasible(most: float | None) -> bool:
            found = scipy.optimize.linprog(np.zeros(self.by_mu.shape[1]), self.by_mu, self.limit, bounds=(0, most))
            return bool(found.status != 2)

        if not is_feasible(most_mu):
            require(is_feasible(None), "The linear constraints are infeasible: they contradict each other. Relax one.")
            raise SteadybeamError(
                f"The linear constraints are infeasible within the machine's MU limit of {most_mu:g} MU a spot "
                "(max_mu). Relax them, place more spots, or raise that limit in the machine file if the machine allows."
            )


def _add(rules: Any, stated: Any) -> None:
    """Comparing two numbers gives a bool, which Pyomo does not take."""
    from pyomo.environ import Constraint

    require(isinstance(stated, Iterable), f"A linear constraint yields nothing. {AS_INEQUALITY}")
    for rule in stated:
        is_constant = isinstance(rule, bool | np.bool_)
        require(rule is not Constraint.Infeasible and (not is_constant or rule), NEVER_HOLDS)
        if not is_constant:
            rules.add(rule)


def _check_only_inequalities(model: Any) -> None:
    """The finished plan is scaled and rounded to the machine's MU. Only an inequality gets a margin for that."""
    from pyomo.environ import Block, Constraint, Expression, Param, RangeSet, Set, Var

    for part in model.component_objects(active=True):
        require(
            part.ctype in (Block, Constraint, Expression, Param, RangeSet, Set, Var),
            f"A linear constraint adds the {part.ctype.__name__} '{part.name}', which no plan honours. {AS_INEQUALITY}",
        )
    for variables, least in ((model.mu, 0), (model.correction, -np.inf)):
        for variable in variables.values():
            lower, upper = variable.bounds
            if variable.fixed or not variable.is_continuous() or upper is not None or (lower or least) > least:
                raise SteadybeamError(
                    f"A linear constraint fixes {variable.name}, or sets its bounds or domain, which would not outlast "
                    f"the plan's scaling and rounding. {AS_INEQUALITY}"
                )


def _rows(model: Any) -> tuple[Any, Array]:
    """`matrix @ [mu, corrections] <= limit`, with a row for each side of each constraint."""
    from pyomo.environ import Constraint
    from pyomo.repn import generate_standard_repn

    place = {id(v): n for n, v in enumerate([*model.mu.values(), *model.correction.values()])}
    factors: list[float] = []
    columns: list[int] = []
    starts, limits = [0], []
    for rule in model.component_data_objects(Constraint, active=True):
        terms = generate_standard_repn(rule.body, quadratic=False)
        require(terms.is_linear() and all(id(variable) in place for variable in terms.linear_vars), NOT_LINEAR)
        sides = [(sign, side - terms.constant) for sign, side in ((1, rule.ub), (-1, rule.lb)) if side is not None]
        is_finite = np.isfinite([*terms.linear_coefs, *(side for _, side in sides)]).all()
        require(is_finite, "A linear constraint holds NaN or infinity. Check that plugin and its options.")
        if not any(terms.linear_coefs):
            require(all(sign * side >= 0 for sign, side in sides), NEVER_HOLDS)
            continue
        require(
            len(sides) < 2 or rule.lb != rule.ub,
            "A linear constraint is an equality, which would not outlast the plan's scaling and rounding. Yield a "
            "lower and an upper limit that are a few per cent apart.",
        )
        for sign, side in sides:
            factors += [sign * factor for factor in terms.linear_coefs]
            columns += [place[id(variable)] for variable in terms.linear_vars]
            starts.append(len(columns))
            limits.append(sign * side)
    return scipy.sparse.csr_array((factors, columns, starts), (len(limits), len(place)), float), np.array(limits, float)
