"""Linear constraints, on a plan of two beams."""

from contextlib import suppress

import numpy as np

from steadybeam.core.contracts.conformance.common import Subject, expect, same
from steadybeam.core.contracts.linear import Compiled
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.plan import Beam, Layer, Plan

LAYER = Layer(150.0, np.array([[0.0, 0], [5, 0], [0, 5]]), np.ones(3))
PLAN = Plan((Beam(90, 0, (0, 0, 0), (LAYER,)), Beam(270, 0, (0, 0, 0), (LAYER,), number=2)))
MEAN_GY_PER_MU = np.random.default_rng(0).uniform(0.5, 2, (3, PLAN.spots))  # [scenario, spot], for any ROI


def _compiled(subject: Subject) -> list[Compiled]:
    """A constraint that refuses to act until a limit is set is tried with each unset option at one."""

    def compiled(constraint: object) -> Compiled:
        return Compiled.of([constraint], PLAN, lambda _: MEAN_GY_PER_MU)

    try:
        return [compiled(subject.component)]
    except SteadybeamError:
        found = []
        for field in subject.entry.options:
            if getattr(subject.component, field.name) is None:
                with suppress(SteadybeamError):
                    found.append(compiled(subject.changed(**{field.alias: 1})))
        if not found:
            raise
        return found


def linearity(subject: Subject) -> None:
    """It yields inequalities that are linear in the spots' MU, and the same ones every time."""
    for first, again in zip(_compiled(subject), _compiled(subject), strict=True):
        rows = [np.column_stack([compiled.by_mu.toarray(), compiled.limit]) for compiled in (first, again)]
        expect(first.by_mu.nnz and np.isfinite(rows[0]).all(), "It yields no finite inequality on the spots' MU.")
        expect(same(rows[0], rows[1]), "The same plan gave two sets of inequalities.")


def feasibility(subject: Subject) -> None:
    """Some plan meets it."""
    for compiled in _compiled(subject):
        compiled.check_feasible(None)


CHECKS = linearity, feasibility
