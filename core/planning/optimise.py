"""Solver runs with corrections between them, and further runs for a plan that is found to miss a constraint."""

from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import define, evolve, field

from steadybeam.core.compute import parallel_map, torch_threads
from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.protocols import Progress, Solver, silent
from steadybeam.core.errors import require
from steadybeam.core.evaluation.doses import Calculator, Stream, first_alike
from steadybeam.core.evaluation.dvh import dvh, judged, statistic
from steadybeam.core.evaluation.verify import Verifier
from steadybeam.core.planning.deliverable import about_limits, deliverable, kept_by_rounding, worth_keeping
from steadybeam.core.planning.priorities import HOLDING, REACHING, Wish, passes
from steadybeam.core.planning.problem import PlanningProblem
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Delivery
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Evaluation, Solution
from steadybeam.core.values.scenarios import Scenario

NEGLIGIBLE = 0.03  # of the mean spot; such spots are pruned even if the machine has no minimum
HOPELESS_PERCENT = 3.0  # a constraint that is missed by more gives no plan at all
CONFLICT_PERCENT = 1.0  # with priorities, a breach that stays above this is a conflict, and coverage gives way
# A retry's solver runs are short, since the correction ages as the weights move. They go on until a pass is likely.
RETRY_RUNS, RETRY_ITERATIONS = 6, 25


@define(eq=False)
class Optimiser:
    """The weights of a plan's spots so far, and the steps that improve them."""

    problem: PlanningProblem
    solver: Solver
    calculator: Calculator  # corrects the operator between runs, and scales the finished plan
    mu: Array  # the starting weights, at first
    background: Dose | None = None  # the dose that the plan comes on top of
    progress: Progress = silent
    checkpoint: Callable[[Plan], None] | None = None
    warm_start: bool = False  # the weights are those of a finished plan, and take the place of the first run
    lower: Array = field(init=False)
    upper: Array = field(init=False)
    correction: Array | float = 0.0
    runs: list[Solution] = field(factory=list)
    limited: str = ""  # how the machine's MU limits bind, if they do
    warm: Solution | None = None  # the last run, if its problem had the same constraints

    def __attrs_post_init__(self) -> None:
        self.lower, self.upper = np.zeros_like(self.mu), np.full_like(self.mu, self.delivery.max_mu or np.inf)

    @property
    def config(self) -> Config:
        return self.problem.config

    @property
    def delivery(self) -> Delivery:
        return self.problem.request.machine.delivery

    def plan(self) -> Plan:
        """After the configured solver runs: scaled to the prescription, and within the machine's MU limits."""
        config, delivery = self.config, self.delivery
        first = int(self.warm_start and len(config.iterations) > 2)
        for number, iterations in list(enumerate(config.iterations))[first:]:
            self.progress("Optimising", sum(config.iterations[:number]), sum(config.iterations))
            last, free_mu = number == len(config.iterations) - 1, self.mu
            if number == first + 1 and (config.spots.dropped_percent or config.spots.most):
                self.upper = np.where(worth_keeping(self.problem.request.plan, self.mu, config.spots), self.upper, 0)
                self.mu = self.mu.clip(None, self.upper)
            if number and last:
                least = max(1.005 * delivery.min_mu, NEGLIGIBLE * self.mu.mean())  # scaling may still lower it a little
                kept = kept_by_rounding(self.mu, least)
                self.lower, self.upper = np.minimum(least * kept, self.upper), np.where(kept, self.upper, 0)
            if number and config.engine != config.optimiser_engine:
                self.correct(Stream.CORRECT + number, every_scenario=last)
            breaches = self._run(iterations, 0 if last else CONFLICT_PERCENT)
            if config.priorities and number == max(len(config.iterations) - 2, 0):
                for wishes in passes(self._wishes, both=not config.mimic):  # a prediction has the trade-offs
                    self._change(wishes=wishes)
                    breaches = self._solve(iterations)
        self.progress("Optimising", 1, 1)
        self.limited = about_limits(free_mu if number else self.mu, self.mu, delivery)
        self._check(breaches)
        return self._finished(Stream.SCALE)

    def evaluated(self, verifier: Verifier) -> tuple[Plan, Evaluation]:
        """A plan and its evaluation. While that misses a constraint, the optimiser learns its error and tries again."""
        plan = self.plan()
        evaluation = latest = verifier(plan, Stream.VERIFY, self.background)
        made_by = len(self.runs)
        for retry in range(1, self.config.retries + 1):
            if not self._misses(latest)[0] or not self._aim_again(latest):
                break
            other = self._finished(Stream.SCALE + retry * Stream.RETRY)
            latest = verifier(other, Stream.VERIFY + retry * Stream.RETRY, self.background)
            if self._misses(latest) < self._misses(evaluation):
                plan, evaluation, made_by = other, latest, len(self.runs)
        del self.runs[made_by:]
        return plan, evaluation

    def correct(self, stream: int, every_scenario: bool) -> None:
        """Sets the verifying engine's dose less the operator's, `[scenario, voxel]` in per cent of the prescription.

        While the weights still have far to move, the difference with no error serves for all on an image.
        """
        request, calculator, accuracy = self.problem.request, self.calculator, self.config.accuracy
        plan, voxels = request.plan.with_weights(self.mu).without_empty_spots(), self.problem.objective.sample.voxels
        percent = accuracy.correction_percent * (1 if every_scenario else 2)
        seen = [each if every_scenario else Scenario(image=each.image) for each in request.scenarios]
        first = first_alike(plan, request.machine, seen)  # these share a correction
        distinct, effort = np.unique(first), min(percent / accuracy.other_percent, 1) ** 2

        def sampled(task: Callable[[], Dose]) -> list[Array]:
            gy = (dose := task()).gy.ravel()[voxels]
            return [gy] if dose.let_kev_um is None else [gy, gy * dose.let_kev_um.ravel()[voxels]]

        with calculator.clock.on("monte_carlo"):
            (nominal,) = calculator.doses(plan, stream=stream, percent=percent)
            some, found = [request.scenarios[number] for number in distinct], []
            tasks = calculator.beside(nominal, plan, some, stream + Stream.ROUGH, effort)
            for channels in parallel_map(sampled, tasks):
                found.append(channels)
                self.progress(f"Correction {stream - Stream.CORRECT}", len(found), len(distinct))
        own = self.problem.doses(self.mu).reshape(-1, len(first), len(voxels))
        per_gy = np.float32(100 / self.config.prescription.dose_gy)
        difference = np.swapaxes(found, 0, 1)[: len(own)] * per_gy - own[:, distinct]
        self.correction = difference[:, np.searchsorted(distinct, first)].reshape(-1, len(voxels))

    def _run(self, iterations: int, allowed: float) -> Array:
        """A solver run. With priorities, coverage that conflicts with a limit then gives way, as little as it can."""
        breaches = self._solve(iterations)
        for _ in range(2 if self.config.priorities else 0):
            breaches = self._solve(iterations) if breaches.max() > allowed else breaches
        return self._give_way(breaches, iterations) if self.config.priorities and breaches.max() > allowed else breaches

    def _give_way(self, breaches: Array, iterations: int) -> Array:
        limits, wishes = self.problem.objective.limits, self.problem.objective.wishes
        binding = zip(limits, breaches > -self.config.margin_percent, strict=False)
        given_up = [limit for limit, binds in binding if binds and limit.required and limit.goal.at_least]
        if not given_up:
            return breaches
        self.warm, kept = None, [limit for limit in limits if limit not in given_up]
        self._change(limits=kept, wishes=[Wish(limit, None, 1, REACHING) for limit in given_up])
        self._solve(2 * iterations)
        coverage, dose = self._wishes()
        held = (evolve(wish, price=2 * HOLDING).held(dose(wish)) for wish in coverage)
        self._change(wishes=[*coverage, *held, *wishes])  # the volume that is given up must not go cold
        return self._solve(iterations)

    def _change(self, **parts: Any) -> None:
        self.problem = evolve(self.problem, objective=evolve(self.problem.objective, **parts))

    def _doses(self) -> Array:
        return np.asarray(self.problem.doses(self.mu) + self.correction + self.problem.background)

    def _wishes(self) -> tuple[list[Wish], Callable[[Wish], Array]]:
        objective, doses = self.problem.objective, self._doses()
        return objective.wishes, lambda wish: objective.view(doses, wish.limit.key)[0]

    def _solve(self, iterations: int) -> Array:
        """One run. Returns how far beyond its limit each of the model's constraints is, and last the linear ones."""
        config = self.config
        with torch_threads(1):  # its tensors are small, and the pool's threads have the cores
            problem = self.problem.for_solver(self.mu, self.lower, self.upper, self.correction)
            run = self.solver.solve(problem, iterations, self.warm)
            require(np.isfinite(run.weights).all(), f"Solver '{config.solver.name}' returned NaN. Check that plugin.")
            breach = problem.constraints(run.weights, problem.evaluate(run.weights)) - problem.tolerance
        self.runs, self.warm = [*self.runs, run], run
        self.mu = (run.weights[: len(self.mu)] * self.problem.unit_mu).clip(self.lower, self.upper)
        if self.checkpoint:
            self.checkpoint(self.problem.request.plan.with_weights(self.mu))
        groups, limits = self.problem.objective.groups, range(len(self.problem.objective.limits))
        parts = [*(breach[: len(groups)][groups == number] for number in limits), breach[len(groups) :]]
        return np.array([part.max(initial=-np.inf) for part in parts])

    def _check(self, breaches: Array) -> None:
        pairs = zip(self.problem.objective.limits, breaches[:-1], strict=True)
        missed = [f"'{limit.goal}' by {by:.0f} % of the prescription" for limit, by in pairs if by > HOPELESS_PERCENT]
        if breaches[-1] > 0:
            missed.append(f"a linear constraint by {breaches[-1]:.1f} %")
        require(
            not missed,
            f"The constraints are infeasible or contradict each other: the best plan found misses {', '.join(missed)}. "
            f"{self.limited or 'Relax one, make it an objective, or allow more iterations.'} No plan was written.",
        )

    def _finished(self, stream: int) -> Plan:
        """Scaled to the prescription by the verifying engine's dose, and rounded to what the machine delivers."""
        spots, prescription = self.problem.request.plan, self.config.prescription
        percent = self.config.accuracy.correction_percent
        (dose,) = self.calculator.doses(spots.with_weights(self.mu), stream=stream, percent=percent)

        def level_gy(gy: Array) -> float:
            return statistic(dvh(gy, self.calculator.scene.target), prescription.normalise, prescription.dose_gy)

        given_gy = level_gy(self.background.gy) if self.background else 0
        own_gy = level_gy(dose.gy + self.background.gy if self.background else dose.gy) - given_gy
        require(
            0.5 < own_gy / (prescription.dose_gy - given_gy) < 2,
            f"The optimised plan gives the target {given_gy + own_gy:.1f} Gy, too far from {prescription.dose_gy:g} Gy "
            f"to scale. {self.limited or 'Check the goals and any reference doses.'}",
        )
        self.mu = deliverable(self.mu * (prescription.dose_gy - given_gy) / own_gy, self.delivery, self.limited)
        return spots.with_weights(self.mu).without_empty_spots()

    def _misses(self, evaluation: Evaluation) -> tuple[int, float]:
        """How many constraints it misses, and by what share of their limits in all."""
        held = {judged(limit.label, limit.goal) for limit in self.problem.objective.limits if limit.required}
        missed = [v for v in evaluation.verdicts if v.goal in held and not v.met]
        return len(missed), sum(abs(v.value - v.goal.limit) / max(v.value, v.goal.limit) for v in missed)

    def _aim_again(self, evaluation: Evaluation) -> bool:
        """Optimises with each constraint's statistic set right by an evaluation. False if fewer misses are unlikely."""
        config = self.config
        self._change(limits=self.problem.objective.matched(evaluation, self._doses(), config.prescription.dose_gy))
        before = self._misses(evaluation)[0]

        def missed() -> set[Goal]:
            pairs = zip(self.problem.objective.limits, breaches[:-1], strict=True)
            return {judged(each.label, each.goal) for each, breach in pairs if each.required and breach > each.caution}

        for run in range(RETRY_RUNS):
            self.progress("Optimising again", run, RETRY_RUNS)
            if (breaches := self._solve(RETRY_ITERATIONS)).max() < -config.margin_percent / 2:
                break
        if config.priorities and any(not goal.at_least for goal in missed()):
            breaches = self._give_way(breaches, 2 * RETRY_ITERATIONS)
        self.progress("Optimising again", 1, 1)
        return bool(breaches[-1] <= 0 and len(missed()) < before)
