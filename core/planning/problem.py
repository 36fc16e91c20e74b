"""A planning problem: spots, sampled voxels, an operator, and what is asked of the dose."""

from collections.abc import Iterable
from itertools import product
from typing import Self

import numpy as np
import scipy
import torch
from attrs import evolve, frozen

from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.linear import Compiled
from steadybeam.core.contracts.operators import operator_of
from steadybeam.core.contracts.problem import LinearConstraints, Point, Problem
from steadybeam.core.contracts.protocols import DoseOperator, EpigraphCost
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.contracts.sections import Prescription
from steadybeam.core.errors import require
from steadybeam.core.evaluation.biology import Biology
from steadybeam.core.patient.labels import is_organ_limit, labelled, required_label
from steadybeam.core.planning.objective import Objective
from steadybeam.core.planning.priorities import wishes_for
from steadybeam.core.planning.sample import Sample
from steadybeam.core.planning.stacked import operator_for
from steadybeam.core.planning.terms import Limit, Term
from steadybeam.core.planning.uniform_fields import UniformFields
from steadybeam.core.values.dose import Dose, DoseRequest
from steadybeam.core.values.goals import Goal, dose_limit_percent
from steadybeam.core.values.grid import Array
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Prediction
from steadybeam.core.values.scenarios import largest_shift_mm
from steadybeam.core.values.scene import BODY, Scene, Structure

NORMALISED_WITHIN_PERCENT = 0.03
UNIT_POWER = 0.25  # heavy spots, at the far end of each ray, take larger steps


@frozen(eq=False)
class PlanningProblem:
    config: Config
    request: DoseRequest
    engine: object  # the one that gives the operator
    operator: DoseOperator
    objective: Objective
    linear: Compiled | None
    means: dict[str, str]  # the region of each ROI whose mean dose a linear constraint uses
    background: Array | float  # in each sampled voxel, the per cent that it has from a dose given before
    start_mu: Array
    unit_mu: Array  # each spot's variable counts in this, which evens out the objective's curvature
    fields: UniformFields | None

    @classmethod
    def of(
        cls,
        scene: Scene,
        request: DoseRequest,
        config: Config,
        registry: Registry,
        prediction: Prediction | None = None,
        background: Dose | None = None,
    ) -> Self:
        """The problem for the spots and the scenarios of a request. A `background` lies on the scene's grid."""
        plan, prescription = request.plan, config.prescription
        goals = labelled(scene, (*config.objectives, *config.constraints, *config.wishes))
        labels = {*scene.targets, *(label for label, _ in (*labelled(scene, config.mimic), *goals))}
        labels |= {BODY} if config.falloff_weight else set()
        hard = [pair for pair in labelled(scene, config.constraints) if is_organ_limit(scene, *pair)]
        held = [label for label, goal in hard if not _is_hot_spot(goal, prescription)]
        labels |= scene.structures.keys() if config.linear else set()
        sample = Sample.of(scene, request, labels, held)
        engine = registry.create("engine", config.optimiser_engine)
        operator = operator_for(engine, request, scene, sample, {label for label, goal in goals if goal.needs_let})

        start_mu, target = _start(plan), sample.regions[scene.targets[0], ""]
        percent = prescription.percent_per_gy * float(operator.forward(start_mu)[0, target.columns] @ target.weight)
        require(percent > 0, f"Engine '{config.optimiser_engine.name}' returned NaN or no dose in the target.")
        given = background.gy.ravel()[sample.voxels] * np.float32(100 / prescription.dose_gy) if background else 0.0
        left = 100 - float(np.broadcast_to(given, sample.voxels.shape)[target.columns] @ target.weight)
        require(left > 1, "The dose that was given before already reaches the prescription. Prescribe their sum.")
        start_mu *= left / percent

        used: dict[str, str] = {}

        def mean_rows(roi: str) -> Array:
            require(not scene.others, "A linear limit on a mean dose is for one image. Make it one of the constraints.")
            used[roi] = required_label(scene, roi, "A linear constraint")
            rows = _mean_gy_per_mu(engine, request, scene.structures[used[roi]])
            return np.asarray(rows * prescription.fractions * prescription.rbe)

        linear = None
        if config.linear:
            linear = Compiled.of([registry.create("constraint", choice) for choice in config.linear], plan, mean_rows)
            linear.check_feasible(request.machine.delivery.max_mu)
        objective = _objective(scene, sample, request, config, registry, prediction)
        unit_mu = start_mu.mean() * (start_mu / start_mu.mean()) ** UNIT_POWER
        fields = UniformFields.of(scene, request, config, engine, sample) if config.uniform_fields else None
        return cls(config, request, engine, operator, objective, linear, used, given, start_mu, unit_mu, fields)

    def doses(self, mu: Array) -> Array:
        """The operator's `[scenario, voxel]`, in per cent of the prescription."""
        doses = np.asarray(self.operator.forward(mu * self.config.prescription.percent_per_gy), np.float32)
        name = self.config.optimiser_engine.name
        require(np.isfinite(doses.sum()), f"Engine '{name}' returned NaN or infinity. Check that plugin.")
        return doses

    def for_solver(self, mu: Array, lower_mu: Array, upper_mu: Array, correction: Array | float) -> Problem:
        """The problem over the spots' variables, followed by any that the cost's epigraph adds."""
        spots, epigraph, margin = len(mu), self.objective.epigraph, self.config.margin_percent
        extras, offset = len(epigraph.price) if epigraph else 0, correction + self.background

        def evaluate(x: Array) -> Point:
            value, constraints, pullback = self.objective(self.doses(x[:spots] * self.unit_mu) + offset, x[spots:])
            uneven, by_fields = self.fields(x[:spots] * self.unit_mu) if self.fields else (0, 0)

            def gradient(factor: float, factors: Array) -> Array:
                by_dose, by_extra = pullback(factor, factors)
                by_mu = self.operator.adjoint(by_dose) * self.config.prescription.percent_per_gy + factor * by_fields
                require(np.isfinite(by_mu).all(), "A loss, cost or engine returned a NaN gradient. Check the plugins.")
                return np.append(by_mu * self.unit_mu, by_extra)

            return Point(value + uneven, constraints, gradient)

        start, lower, upper = (
            np.append(values / self.unit_mu, np.full(extras, extra))
            for values, extra in ((mu.clip(lower_mu, upper_mu), 0), (lower_mu, 0), (upper_mu, np.inf))
        )
        if epigraph:
            start[spots:] = epigraph.cheapest(evaluate(start).constraints[-len(epigraph.cover) :])
        linear = None
        if self.linear:
            rows = self.linear.on_mu(self._mean_corrections_gy(offset), self.start_mu)
            matrix = rows.matrix @ scipy.sparse.diags_array(self.unit_mu, shape=(spots, spots + extras))
            linear = LinearConstraints(matrix.tocsr(), rows.limit - margin)
        return Problem(evaluate, start, lower, upper, linear, margin, self.objective.groups)

    def _mean_corrections_gy(self, correction: Array | float) -> Array:
        sample = self.objective.sample
        count = len(self.request.scenarios)
        whole = np.broadcast_to(np.atleast_2d(correction)[:count], (count, len(sample.voxels)))
        regions = [sample.regions[label, ""] for label in self.means.values()]
        percent = np.ravel([whole[:, region.columns] @ region.weight for region in regions])
        return percent * self.config.prescription.dose_gy / 100


def _is_hot_spot(goal: Goal, prescription: Prescription) -> bool:
    """A limit above the prescription, which only voxels near a target can reach."""
    return goal.metric.kind in ("D", "max") and dose_limit_percent(goal, prescription.dose_gy) > 100


def _mean_gy_per_mu(engine: object, request: DoseRequest, structure: Structure) -> Array:
    """`[scenario, spot]`, over all of the structure's voxels."""
    operator, weight = operator_of(engine, request, structure.voxels), structure.coverage / structure.coverage.sum()
    return np.array([operator.adjoint(np.outer(one, weight)) for one in np.eye(len(request.scenarios), dtype="f")])


def _start(plan: Plan) -> Array:
    """Along each ray, the weights of a spread-out Bragg peak: they fall as the root of the way from its far end."""
    weights = []
    for beam in plan.beams:
        seen: dict[bytes, int] = {}
        for layer in beam.layers:
            for xy_mm in layer.xy_mm:
                before = seen[xy_mm.tobytes()] = seen.get(xy_mm.tobytes(), -1) + 1
                weights.append((before + 1) ** 0.45 - before**0.45)
    return np.array(weights)


def _objective(
    scene: Scene,
    sample: Sample,
    request: DoseRequest,
    config: Config,
    registry: Registry,
    prediction: Prediction | None,
) -> Objective:
    dose_gy, scenarios = config.prescription.dose_gy, request.scenarios

    def limits(goals: Iterable[Goal], images: Iterable[str] = scene.every) -> list[Limit]:
        pairs = product(labelled(scene, goals), images)
        return [Limit.of(goal, label, image, sample.regions[label, image], dose_gy) for (label, goal), image in pairs]

    terms = [Term.aiming(registry, config, limit) for limit in limits(config.objectives)]
    terms = [term if term.robust else evolve(term, weight=term.weight / len(scene.every)) for term in terms]
    if prediction:
        predicted = prediction.doses.at(scene.grid.points(sample.voxels)) * np.float32(100 / dose_gy)
        found = (
            Term.mimicking(registry, t, label, sample.regions[label, ""], predicted)
            for label, t in labelled(scene, config.mimic)
        )
        terms += filter(None, found)
    if config.falloff_weight:
        terms.append(Term.falling_off(scene, sample, largest_shift_mm(scenarios), config.falloff_weight))
    held = [evolve(limit.tightened(config.margin_percent), required=True) for limit in limits(config.constraints)]
    ranked = [limit.tightened(config.margin_percent) for limit in limits(config.wishes)]
    wishes = wishes_for(scene, sample, ranked, held)
    if held or wishes or config.linear:  # scaling the plan afterwards would break them
        least = 100 - NORMALISED_WITHIN_PERCENT
        level = Goal(scene.targets[0], config.prescription.normalise, True, least, "%", robust=False)
        held += limits([level, evolve(level, at_least=False, limit=100 + NORMALISED_WITHIN_PERCENT)], [""])
    require(terms or held, "There is nothing to optimise. Give objectives or constraints, or a preset that has them.")
    cost = registry.create("cost", config.cost)
    probabilities = np.array([scenario.probability for scenario in scenarios])
    epigraph = cost.epigraph(probabilities) if isinstance(cost, EpigraphCost) and len(scenarios) > 1 else None
    biology = Biology.on_each(scene, config, registry)
    return Objective(sample, terms, held, cost, torch.from_numpy(probabilities), epigraph, wishes, biology)
