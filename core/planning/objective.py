"""The robust objective and the constraints, as functions of every scenario's dose."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from attrs import evolve, frozen

from steadybeam.core.compute import kernel
from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.problem import Epigraph
from steadybeam.core.contracts.protocols import RobustCost
from steadybeam.core.errors import require
from steadybeam.core.planning.sample import Sample
from steadybeam.core.planning.terms import Limit, Term
from steadybeam.core.values.grid import Array
from steadybeam.core.values.results import Dvhs

Pullback = Callable[[float, Array], tuple[Array, Array]]  # to the gradients by dose and by the extra variables


@frozen(eq=False)
class Objective:
    sample: Sample
    terms: list[Term]
    limits: list[Limit]
    cost: RobustCost
    probabilities: torch.Tensor
    epigraph: Epigraph | None  # in place of the cost, with one more constraint for each scenario

    @property
    def groups(self) -> Array:
        rows = [limit.rows for limit in self.limits] + [1] * (len(self.epigraph.cover) if self.epigraph else 0)
        return np.repeat(np.arange(len(rows)), rows)

    def __call__(self, doses: Array, extra: Array) -> tuple[float, Array, Pullback]:
        """The objective and the constraints' values, for `[scenario, voxel]` in per cent of the prescription."""
        parts = {label: _take(doses[:rows], self.sample.regions[label].columns) for label, rows in self._rows().items()}
        leaves = {term.label: torch.from_numpy(parts[term.label]).requires_grad_() for term in self.terms}
        nominal, robust = self._losses(leaves, len(doses))
        levels = [limit.levels(parts[limit.label]) for limit in self.limits]
        constraints = [limit.breach(level) for limit, level in zip(self.limits, levels, strict=True)]
        ends = np.cumsum([limit.rows for limit in self.limits], dtype=int)
        if self.epigraph:
            value = nominal
            constraints.append(robust.detach().numpy() - self.epigraph.cover @ extra)
        else:
            value = nominal + self.cost(robust, self.probabilities)
            require(value.isfinite(), "The robust cost returned NaN or infinity. Check that plugin.")

        def pullback(factor: float, factors: Array) -> tuple[Array, Array]:
            *each, covered = np.split(np.asarray(factors, float), ends)
            totals = {}
            if leaves and (factor or covered.any()):
                whole = factor * value + (robust @ torch.from_numpy(covered) if self.epigraph else 0)
                found = torch.autograd.grad(whole, list(leaves.values()), retain_graph=True, materialize_grads=True)
                totals = {
                    label: np.require(g.numpy(), requirements=["C", "W"])
                    for label, g in zip(leaves, found, strict=True)
                }
            for limit, level, own in zip(self.limits, levels, each, strict=True):
                if own.any():
                    if limit.label not in totals:
                        totals[limit.label] = np.zeros_like(parts[limit.label])
                    limit.add_gradient(totals[limit.label], parts[limit.label], level, own)
            gradient = np.zeros_like(doses)
            for label, total in totals.items():
                _put(gradient, self.sample.regions[label].columns, total)
            return gradient, factor * self.epigraph.price - covered @ self.epigraph.cover if self.epigraph else extra

        price = self.epigraph.price @ extra if self.epigraph else 0
        return value.item() + float(price), np.concatenate([np.zeros(0), *constraints]), pullback

    def matching(self, dvhs: Dvhs, doses: Array, config: Config) -> Self:
        """A copy in which each constraint's statistic of some doses equals that in their evaluation."""

        def matched(limit: Limit) -> Limit:
            dose, wary = doses[:, self.sample.regions[limit.label].columns], limit.goal in config.constraints
            return limit.matching(dvhs[limit.label], dose, config.prescription.dose_gy, wary)

        return evolve(self, limits=list(map(matched, self.limits)))

    def _rows(self) -> dict[str, int]:
        """For each region, how many scenarios anything looks at."""
        uses = [(t.label, len(t.reference)) for t in self.terms] + [(limit.label, limit.rows) for limit in self.limits]
        return dict(sorted(uses))

    def _losses(self, doses: dict[str, torch.Tensor], scenarios: int) -> tuple[torch.Tensor, torch.Tensor]:
        nominal, robust = torch.zeros((), dtype=torch.float64), torch.zeros(scenarios, dtype=torch.float64)
        for term in self.terms:
            values = term(doses[term.label])
            require(
                values.isfinite().all(), f"The loss '{term.name}' on {term.label} returned NaN or infinity. Check it."
            )
            nominal, robust = (nominal, robust + values) if len(values) == scenarios else (nominal + values[0], robust)
        return nominal, robust


@kernel
def _take(doses: Array, columns: Array) -> Array:
    part = np.empty((len(doses), len(columns)), np.float32)
    for row in range(len(doses)):
        for place in range(len(columns)):
            part[row, place] = doses[row, np.uint64(columns[place])]
    return part


@kernel
def _put(total: Array, columns: Array, part: Array) -> None:
    for row in range(len(part)):
        for place in range(len(columns)):
            total[row, np.uint64(columns[place])] += part[row, place]
