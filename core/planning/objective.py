"""The robust objective and the constraints, as functions of every scenario's dose."""

from collections.abc import Callable, Mapping

import numpy as np
import scipy
import torch
from attrs import frozen

from steadybeam.core.compute import kernel, meanwhile
from steadybeam.core.contracts.problem import Epigraph
from steadybeam.core.contracts.protocols import RobustCost
from steadybeam.core.errors import require
from steadybeam.core.evaluation.biology import Biology
from steadybeam.core.evaluation.dvh import judged
from steadybeam.core.planning.priorities import Wish
from steadybeam.core.planning.sample import Sample
from steadybeam.core.planning.terms import Key, Limit, Term
from steadybeam.core.values.goals import PERCENT_PER_LET
from steadybeam.core.values.grid import Array
from steadybeam.core.values.results import EXTREMES, Evaluation

# Of a voxel's lowest or highest dose, as a smooth extreme. Near ties move it outwards, as they do under noise.
SOFTNESS_PERCENT = np.float32(0.3)
STEP_PERCENT, THRESHOLD_PERCENT = 0.01, 2.0  # of a difference quotient; and the width of a smooth threshold
Pullback = Callable[[float, Array], tuple[Array, Array]]  # to the gradients by dose and by the extra variables


@frozen(eq=False)
class Objective:
    sample: Sample
    terms: list[Term]
    limits: list[Limit]
    cost: RobustCost
    probabilities: torch.Tensor
    epigraph: Epigraph | None  # in place of the cost, with one more constraint for each scenario
    wishes: list[Wish]
    biology: Mapping[str, Biology]  # for each image

    @property
    def groups(self) -> Array:
        rows = [limit.rows for limit in self.limits] + [1] * (len(self.epigraph.cover) if self.epigraph else 0)
        return np.repeat(np.arange(len(rows)), rows)

    def __call__(self, doses: Array, extra: Array) -> tuple[float, Array, Pullback]:
        """The objective and the constraints' values, for `[scenario, voxel]` in per cent of the prescription."""
        views = {key: self.view(doses, key, rows) for key, rows in self._rows().items()}
        parts = {key: part for key, (part, _) in views.items()}
        leaves = {term.key: torch.from_numpy(parts[term.key]).requires_grad_() for term in self.terms}
        wishing = meanwhile(lambda: [wish(parts[wish.limit.key]) for wish in self.wishes])
        levelling = meanwhile(lambda: [limit.levels(parts[limit.key]) for limit in self.limits])
        (nominal, robust), levels, wished = self._losses(leaves), levelling(), wishing()  # plugins stay on this thread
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
            totals: dict[Key, Array] = {}
            if leaves and (factor or covered.any()):
                whole = factor * value + (robust @ torch.from_numpy(covered) if self.epigraph else 0)
                found = torch.autograd.grad(whole, list(leaves.values()), retain_graph=True, materialize_grads=True)
                totals = {key: np.require(g.numpy(), None, ["C", "W"]) for key, g in zip(leaves, found, strict=True)}

            def total(key: Key) -> Array:
                return totals[key] if key in totals else totals.setdefault(key, np.zeros_like(parts[key]))

            for limit, level, own in zip(self.limits, levels, each, strict=True):
                if own.any():
                    limit.add_gradient(total(limit.key), parts[limit.key], level, own)
            for wish, (_, add_gradient) in zip(self.wishes, wished, strict=True):
                add_gradient(total(wish.limit.key), factor)
            gradient = np.zeros_like(doses)
            for key, part in totals.items():
                views[key][1](gradient, part)
            return gradient, factor * self.epigraph.price - covered @ self.epigraph.cover if self.epigraph else extra

        price = self.epigraph.price @ extra if self.epigraph else 0
        summed = value.item() + float(price) + sum(cost for cost, _ in wished)
        return summed, np.concatenate([np.zeros(0), *constraints]), pullback

    def view(self, doses: Array, key: Key, count: int | None = None) -> tuple[Array, Callable[[Array, Array], None]]:
        """A region's dose as a goal reads it, in the first `count` scenarios on its image.

        With it comes a function that adds a gradient by that to one by the doses.
        """
        region = self.sample.regions[key.label, key.image]
        part = _take(doses[region.rows][:count], region.columns)

        def put(total: Array, gradient: Array, channel: int = 0) -> None:
            rows = total[channel * len(self.probabilities) :][region.rows]
            _put(rows, region.columns, gradient.astype(np.float32, copy=False))

        if not key.view:
            return part, put
        if key.view in EXTREMES:
            sign, extreme = (1, part.max(0)) if key.view == "highest" else (-1, part.min(0))
            shares = np.exp(np.maximum((part - extreme) * (sign / SOFTNESS_PERCENT), -20))
            whole = shares.sum(0, keepdims=True)
            return extreme + sign * SOFTNESS_PERCENT * np.log(whole), lambda total, g: put(total, shares * (g / whole))
        both = np.array([part, _take(doses[len(self.probabilities) :][region.rows][:count], region.columns)], float)
        value, *stepped = (self._with_let(key, *both + step[:, None, None]) for step in STEP_PERCENT * np.eye(3, 2, -1))

        def put_both(total: Array, gradient: Array) -> None:
            for channel, after in enumerate(stepped):
                put(total, gradient * (after - value) / STEP_PERCENT, channel)

        return value.astype(np.float32), put_both

    def _with_let(self, key: Key, percent: Array, times_let: Array) -> Array:
        biology, region = self.biology[key.image], self.sample.regions[key.label, key.image]
        gy_per_percent, percent = biology.course.dose_gy / 100, np.maximum(percent, 0)
        let = np.maximum(times_let, 0) / (percent + 0.1)
        if key.above_gy:
            above = scipy.special.expit((percent - key.above_gy / gy_per_percent) / THRESHOLD_PERCENT + 1)
            return np.asarray(PERCENT_PER_LET * let * above)
        return biology.weighted_gy(percent * gy_per_percent, let, self.sample.voxels[region.columns]) / gy_per_percent

    def matched(self, evaluation: Evaluation, doses: Array, prescription_gy: float) -> list[Limit]:
        """Its limits, each set so that its statistic of some doses equals that in their evaluation."""

        def matched(limit: Limit) -> Limit:
            histograms = evaluation.histograms(judged(limit.label, limit.goal))
            histograms = histograms if limit.goal.voxelwise else histograms[self.sample.regions[limit.key[:2]].rows]
            return limit.matching(histograms, self.view(doses, limit.key)[0], prescription_gy)

        return list(map(matched, self.limits))

    def _rows(self) -> dict[Key, int | None]:
        """For each region and view, how many scenarios anything looks at."""
        uses = [(term.key, len(term.reference)) for term in self.terms]
        uses += [(limit.key, limit.rows) for limit in (*self.limits, *(wish.limit for wish in self.wishes))]
        return {key: None if key.view in EXTREMES else rows for key, rows in sorted(uses)}

    def _losses(self, doses: dict[Key, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        nominal, robust = torch.zeros(()).double(), torch.zeros(len(self.probabilities)).double()
        for term in self.terms:
            values = term(doses[term.key])
            require(values.isfinite().all(), f"The loss '{term.name}' on {term.key.label} returned NaN or infinity.")
            if term.robust:
                rows = self.sample.regions[term.key[:2]].rows
                robust = robust + torch.nn.functional.pad(values, (rows.start, len(robust) - rows.stop))
            else:
                nominal = nominal + values[0]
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
