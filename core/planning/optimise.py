"""Solver runs with corrections between them, and further runs for a plan that is found to miss a constraint."""

from functools import cached_property
from typing import Self

import numpy as np
from attrs import define, evolve, field

from steadybeam.core.compute import torch_threads
from steadybeam.core.contracts.job import Job
from steadybeam.core.contracts.operators import operator_of
from steadybeam.core.contracts.protocols import DoseOperator
from steadybeam.core.errors import require
from steadybeam.core.evaluation.doses import Stream, as_beams_see, course_doses
from steadybeam.core.evaluation.dvh import dvh, statistic
from steadybeam.core.evaluation.plan_checks import check_plan
from steadybeam.core.evaluation.verify import verify
from steadybeam.core.patient.scene import labelled
from steadybeam.core.planning.deliverable import about_limits, deliverable, survivors
from steadybeam.core.planning.problem import Model, percent_per_gy
from steadybeam.core.planning.smoother import Smoother
from steadybeam.core.planning.spots import place_spots
from steadybeam.core.values.grid import Array
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Evaluation, Prediction, Solution
from steadybeam.core.values.scene import Scene

NEGLIGIBLE = 0.03  # of the mean spot; such spots are pruned even if the machine has no minimum
HOPELESS_PERCENT = 3.0  # a constraint that is missed by more gives no plan at all
# A retry's solver runs are short, since the correction ages as the weights move. They go on until a pass is likely.
RETRY_RUNS, RETRY_ITERATIONS = 6, 25


def make_plan(job: Job, scene: Scene, prediction: Prediction | None = None) -> Plan:
    """A plan as it would be exported, without evaluating it."""
    return Optimiser.of(job, scene, prediction).plan()


@define(eq=False)
class Optimiser:
    """The spots of a case, and their weights so far."""

    job: Job
    scene: Scene
    model: Model
    notes: list[str]  # on what the beams cross
    mu: Array
    lower: Array
    upper: Array
    correction: Array | float = 0.0
    runs: list[Solution] = field(factory=list)
    limited: str = ""  # how the machine's MU limits bind, if they do

    @classmethod
    def of(cls, job: Job, scene: Scene, prediction: Prediction | None = None) -> Self:
        spots = place_spots(job, scene)
        notes = check_plan(job, scene, spots)
        with torch_threads(1):
            model = Model.of(job, scene, spots, prediction)
        mu = model.start_mu
        return cls(
            job, scene, model, notes, mu, np.zeros_like(mu), np.full_like(mu, job.machine.delivery.max_mu or np.inf)
        )

    def plan(self) -> Plan:
        """After the configured solver runs: scaled to the prescription, and within the machine's MU limits."""
        config, delivery = self.job.config, self.job.machine.delivery
        for number, iterations in enumerate(config.iterations):
            self.job.progress("Optimising", sum(config.iterations[:number]), sum(config.iterations))
            last, free_mu = number == len(config.iterations) - 1, self.mu
            if number and last:
                least = max(1.005 * delivery.min_mu, NEGLIGIBLE * self.mu.mean())  # scaling may still lower it a little
                kept = survivors(self.mu, least)
                self.lower, self.upper = np.minimum(least * kept, self.upper), np.where(kept, self.upper, 0)
            if number and config.engine != config.optimiser_engine:
                self.correct(Stream.CORRECT + number, config.accuracy.correction_percent * (1 if last else 2))
            breaches = self._solve(iterations)
        self.job.progress("Optimising", 1, 1)
        self.limited = about_limits(free_mu if number else self.mu, self.mu, delivery)
        self._check(breaches)
        return self._finished(Stream.SCALE)

    def evaluated(self) -> tuple[Plan, Evaluation]:
        """A plan and its evaluation. While that misses a constraint, the optimiser learns its error and tries again."""
        plan = self.plan()
        evaluation = latest = self._verify(plan, Stream.VERIFY)
        made_by = len(self.runs)
        for retry in range(1, self.job.config.retries + 1):
            if not self._misses(latest)[0] or not self._aim_again(latest):
                break
            other = self._finished(Stream.SCALE + retry * Stream.RETRY)
            latest = self._verify(other, Stream.VERIFY + retry * Stream.RETRY)
            if self._misses(latest) < self._misses(evaluation):
                plan, evaluation, made_by = other, latest, len(self.runs)
        del self.runs[made_by:]
        return plan, evaluation

    def correct(self, stream: int, percent: float) -> None:
        """Sets the verifying engine's dose less the operator's, `[scenario, voxel]` in per cent of the prescription."""
        job, (smoother, operator) = self.job, self._around_sample
        plan, scenarios = self.model.request.plan.with_weights(self.mu), self.model.request.scenarios
        # Scenarios that differ only by a shift along every beam cross the same tissue, and so share a correction.
        _, distinct, alike = np.unique(as_beams_see(job, plan), axis=0, return_index=True, return_inverse=True)
        difference = -percent_per_gy(job) * np.asarray(operator.forward(self.mu), np.float32)[distinct]
        with job.clock.on("monte_carlo"):
            some = tuple(scenarios[number] for number in distinct)
            for number, dose in enumerate(course_doses(job, self.scene, plan, some, stream=stream, percent=percent)):
                difference[number] += dose.gy.ravel()[smoother.voxels] * (100 / job.config.prescription.dose_gy)
                job.progress(f"Correction {len(self.runs)}", number + 1, len(some))
        self.correction = np.ascontiguousarray((smoother.matrix @ difference.T).T[alike])

    @cached_property
    def _around_sample(self) -> tuple[Smoother, DoseOperator]:
        """Only in the body: outside it, the verifying engine's dose is set to zero and the operator's is not."""
        sample, body = self.model.objective.sample, self.scene.structures["external"].voxels
        smoother = Smoother.of(self.scene.grid, sample.voxels, sample.near[np.isin(sample.near, body)])
        engine = self.job.create("engine", self.job.config.optimiser_engine)
        return smoother, operator_of(engine, self.model.request, smoother.voxels)

    def _solve(self, iterations: int) -> Array:
        """One run. Returns how far beyond its limit each of the model's constraints is, and last the linear ones."""
        config = self.job.config
        with torch_threads(1):  # its tensors are small, and the pool's threads have the cores
            problem = self.model.problem(self.mu, self.lower, self.upper, self.correction)
            run = self.job.create("solver", config.solver).solve(problem, iterations, next(reversed(self.runs), None))
            require(np.isfinite(run.weights).all(), f"Solver '{config.solver.name}' returned NaN. Check that plugin.")
            breach = problem.constraints(run.weights, problem.evaluate(run.weights)) - problem.tolerance
        self.runs.append(run)
        self.mu = (run.weights[: len(self.mu)] * self.model.unit_mu).clip(self.lower, self.upper)
        groups, limits = self.model.objective.groups, range(len(self.model.objective.limits))
        parts = [*(breach[: len(groups)][groups == number] for number in limits), breach[len(groups) :]]
        return np.array([part.max(initial=-np.inf) for part in parts])

    def _check(self, breaches: Array) -> None:
        missed = [
            f"'{limit.goal}' by {excess:.0f} % of the prescription"
            for limit, excess in zip(self.model.objective.limits, breaches[:-1], strict=True)
            if excess > HOPELESS_PERCENT
        ]
        if breaches[-1] > 0:
            missed.append(f"a linear constraint by {breaches[-1]:.1f} %")
        require(
            not missed,
            f"The constraints are infeasible or contradict each other: the best plan found misses {', '.join(missed)}. "
            f"{self.limited or 'Relax one, make it an objective, or allow more iterations.'} No plan was written.",
        )

    def _finished(self, stream: int) -> Plan:
        job, spots, prescription = self.job, self.model.request.plan, self.job.config.prescription
        with job.clock.on("monte_carlo"):
            (dose,) = course_doses(job, self.scene, spots.with_weights(self.mu), stream=stream)
        level_gy = statistic(dvh(dose.gy, self.scene.structures["ctv"]), prescription.normalise, prescription.dose_gy)
        require(
            0.5 < level_gy / prescription.dose_gy < 2,
            f"The optimised plan gives the CTV {level_gy:.1f} Gy, too far from {prescription.dose_gy:g} Gy to scale. "
            f"{self.limited or 'Check the goals and any reference doses.'}",
        )
        self.mu = deliverable(self.mu * prescription.dose_gy / level_gy, job.machine.delivery)
        return spots.with_weights(self.mu).without_empty_spots()

    def _verify(self, plan: Plan, stream: int) -> Evaluation:
        with self.job.clock.on("monte_carlo"):
            return verify(self.job, self.scene, plan, stream)

    def _misses(self, evaluation: Evaluation) -> tuple[int, float]:
        """How many constraints it misses, and by what share of their limits in all."""
        held = {evolve(goal, roi=label, weight=1) for label, goal in labelled(self.scene, self.job.config.constraints)}
        missed = [v for v in evaluation.verdicts if v.goal in held and not v.met]
        return len(missed), sum(abs(v.value - v.goal.limit) / max(v.value, v.goal.limit) for v in missed)

    def _aim_again(self, evaluation: Evaluation) -> bool:
        """Optimises with each constraint's statistic set right by an evaluation. False if fewer misses are unlikely."""
        config, doses = self.job.config, self.model.doses(self.mu) + self.correction
        objective = self.model.objective.matching(evaluation.dvhs, doses, config)
        self.model = evolve(self.model, objective=objective)
        for run in range(RETRY_RUNS):
            self.job.progress("Optimising again", run, RETRY_RUNS)
            breaches = self._solve(RETRY_ITERATIONS)
            if breaches.max() < -config.margin_percent / 2:
                break
        self.job.progress("Optimising again", 1, 1)
        pairs = zip(objective.limits, breaches[:-1], strict=True)
        missed = sum(breach > limit.caution for limit, breach in pairs if limit.goal in config.constraints)
        return bool(breaches[-1] <= 0 and missed < self._misses(evaluation)[0])
