"""The dose of a finished plan in every scenario, and whether it meets its goals."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import numpy as np
from attrs import define, evolve, field

from steadybeam.core.contracts.job import Job
from steadybeam.core.evaluation.doses import Stream, as_beams_see, course_doses
from steadybeam.core.evaluation.dvh import dvh, goal_values, judge
from steadybeam.core.patient.scene import labelled
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.grid import Array, Grid
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Dvh, Dvhs, Evaluation, ScenarioDoses
from steadybeam.core.values.scene import Scene, Structure

KEPT_VOXELS = 60_000_000  # over all scenarios; beyond that the doses are kept on a coarser grid
DECIDING = [("ctv", Goal.parse(text)) for text in ("ctv: D98 >= 0 %", "ctv: D2 <= 1000 %")]


@define
class Worst:
    """The worst coverage and hot spot of the scenarios so far, which decides how much accuracy the next one needs."""

    scene: Scene
    prescription_gy: float
    goals: list[tuple[str, Goal]]
    _excess: Array = field(factory=lambda: np.full(len(DECIDING), -np.inf))

    def add(self, dose: Dose) -> None:
        self._excess = np.maximum(self._excess, self._excesses(dose, DECIDING))

    def stands(self, dose: Dose) -> bool:
        """Noise only widens a histogram, so a rough dose that is no new worst case and meets every goal will do."""
        robust = [(label, goal) for label, goal in self.goals if goal.robust]
        return bool((self._excesses(dose, DECIDING) < self._excess).all() and (self._excesses(dose, robust) < 0).all())

    def _excesses(self, dose: Dose, goals: list[tuple[str, Goal]]) -> Array:
        found = {label: [dvh(dose.gy, self.scene.structures[label])] for label in dict(goals)}
        beyond = [goal_values(goal, found[label], self.prescription_gy)[0] - goal.limit for label, goal in goals]
        return np.where([goal.at_least for _, goal in goals], np.negative(beyond), beyond)


def verify(job: Job, scene: Scene, plan: Plan, stream: int = Stream.VERIFY) -> Evaluation:
    config, scenarios = job.config, job.config.scenarios.scenarios()
    goals = labelled(scene, dict.fromkeys((*config.constraints, *config.checks)))
    worst = Worst(scene, config.prescription.dose_gy, goals)
    # After the nominal scenario come the harshest, so that the mild ones meet a worst case that they cannot pass.
    order = [0, *(1 + np.argsort(-np.linalg.norm(as_beams_see(job, plan)[1:], axis=1).round(), kind="stable"))]
    ordered = tuple(scenarios[number] for number in order)
    doses = course_doses(job, scene, plan, ordered, stream=stream, let=True, suffices=worst.stands)
    nominal = next(doses)
    box = _irradiated(nominal, len(scenarios))
    kept, protons, percents = np.empty((len(order), *box.shape), np.float16), [0] * len(order), [0.0] * len(order)

    def each() -> Iterator[Array]:
        for done, (number, dose) in enumerate(zip(order, chain([nominal], doses), strict=True), 1):
            kept[number] = dose.volume.within(box).values
            worst.add(dose)
            protons[number], percents[number] = dose.protons, dose.uncertainty_percent
            job.progress("Evaluating", done, len(scenarios))
            yield dose.gy

    found = histograms(each(), scene.structures)
    dvhs = {label: tuple(series[n] for n in np.argsort(order)) for label, series in found.items()}
    verdicts = [
        judge(evolve(goal, roi=label, weight=1), dvhs[label], scenarios, config.prescription.dose_gy)
        for label, goal in goals
    ]
    in_box = ScenarioDoses(box, scenarios, kept)
    return Evaluation(config.engine.name, nominal, in_box, dvhs, tuple(verdicts), tuple(protons), tuple(percents))


def histograms(doses_gy: Iterable[Array], structures: Mapping[str, Structure]) -> Dvhs:
    """From doses on the whole dose grid, taken one at a time."""

    def of(gy: Array) -> list[Dvh]:
        return [dvh(gy, structure) for structure in structures.values()]

    return dict(zip(structures, zip(*map(of, doses_gy), strict=True), strict=True))


def histograms_in_box(doses: ScenarioDoses, scene: Scene, labels: Iterable[str]) -> Dvhs:
    """The dose beyond the box counts as zero."""
    whole = (doses.volume(number).within(scene.grid).values for number in range(len(doses.gy)))
    return histograms(whole, {label: scene.structures[label] for label in labels})


def _irradiated(dose: Dose, scenarios: int) -> Grid:
    hot = dose.volume.trimmed(0.03 * float(dose.gy.max())) or dose.volume
    low, high = dose.grid.bounds_mm
    box = dose.grid.covering(np.add(hot.grid.bounds_mm, [[-10], [10]]).clip(low, high))
    coarser = (box.size * scenarios / KEPT_VOXELS) ** (1 / 3)
    return box if coarser <= 1 else box.respaced(coarser * float(np.cbrt(1000 * box.voxel_cc)))
