"""The dose of a finished plan in every scenario, and whether it meets its goals."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np
from attrs import evolve, frozen

from steadybeam.core.compute import parallel_map
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.evaluation.biology import Biology
from steadybeam.core.evaluation.doses import FEWEST, Calculator, Stream, first_alike
from steadybeam.core.evaluation.dvh import dvh, goal_values, judge, pooled_error
from steadybeam.core.patient.regions import irradiated, window
from steadybeam.core.patient.warping import by_field, warped
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.grid import Array, Volume
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import ACCUMULATED, EXTREMES, Dvh, Dvhs, Evaluation, ScenarioDoses, coarsened
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import TARGET, Scene, Structure

AGAIN = 9  # times the protons go to the scenarios that decide...
MOST_AGAIN = (5, 3)  # ...and at most so many do, in each of two rounds, since the first may change which are worst
STRENGTH = 0.35  # of their denoising, which then leaves about the nominal dose's noise
DECIDING = [Goal.parse(f"{TARGET}: {text}") for text in ("D98 >= 0 %", "D2 <= 1000 %")]


@frozen(eq=False)
class Reduced:
    """What is kept of one scenario's dose."""

    dvhs: Mapping[str, Mapping[str, Dvh]]  # by view, which is empty for the dose itself, and by structure
    errors: Array  # of each goal's statistic, by the dose's noise
    protons: int
    uncertainty_percent: float


@frozen(eq=False)
class Verifier:
    """Calculates a finished plan in every scenario, and judges it."""

    calculator: Calculator
    scenarios: tuple[Scenario, ...]
    goals: Sequence[Goal]  # each on the key of a structure
    prescription_gy: float
    biology: Mapping[str, Biology]  # for each image
    progress: Progress = silent

    def __call__(self, plan: Plan, stream: int = Stream.VERIFY, background: Dose | None = None) -> Evaluation:
        """The evaluation of a plan, on top of any dose that was given before."""
        with self.calculator.clock.on("monte_carlo"):
            return self._evaluation(plan, stream, background)

    def _evaluation(self, plan: Plan, stream: int, background: Dose | None) -> Evaluation:
        """The nominal dose in full, then every scenario roughly, then again those that decide."""
        calculator, scenarios, scene = self.calculator, self.scenarios, self.calculator.scene
        self.progress("Calculating the nominal dose", 0, 1)
        (own,) = calculator.doses(plan, stream=stream, let=True)
        nominal = own.plus(background) if background else own
        room = len(scenarios) + 8 * len(scene.others)  # other images need memory too
        box = coarsened(irradiated(nominal.volume, 0.03, 10), room)
        kept, lowest, highest = np.empty((len(scenarios), *box.shape), np.float16), nominal.gy.copy(), nominal.gy.copy()
        kept[0], found = nominal.volume.within(box).values, {0: self._reduced(nominal, "")}
        real = {name for name, (image, _) in scene.others.items() if image.match}
        moving, unsummed = scene.grid.covering(irradiated(nominal.volume, 0.03, 30).bounds_mm), {*real}
        summed = nominal.gy.copy()  # over the images, with no error
        first = first_alike(plan, calculator.machine, scenarios)

        def calculate(step: str, wanted: Array, stream: int, effort: float, by: Calculator) -> None:
            def finish(task: tuple[int, Callable[[], Dose]]) -> tuple[int, Dose, Reduced]:
                dose = task[1]().plus(background) if background else task[1]()
                image = scenarios[task[0]].image
                reduced = self._reduced(dose, image)
                if image:  # on the reference anatomy
                    back = warped(dose.volume, moving, by_field(scene.others[image][0].moved_mm))
                    dose = evolve(dose, gy=nominal.gy.copy())
                    dose.gy[window(scene.grid, moving)] = back.values
                kept[task[0]] = dose.volume.within(box).values
                return task[0], dose, reduced

            numbers = [number for number in first.argsort(kind="stable").tolist() if number and wanted[number]]
            tasks = by.beside(own, plan, [scenarios[number] for number in numbers], stream, effort)
            for done, (number, dose, reduced) in enumerate(parallel_map(finish, zip(numbers, tasks, strict=False)), 1):
                np.minimum(lowest, dose.gy, out=lowest), np.maximum(highest, dose.gy, out=highest)
                found[number] = evolve(reduced, protons=dose.protons + (number in found and found[number].protons))
                if scenarios[number].image in unsummed and scenarios[number].error_free:
                    unsummed.remove(scenarios[number].image)
                    np.add(summed, dose.gy, out=summed)
                self.progress(step, done, len(numbers))

        def series(view: str = "") -> Dvhs:
            return {key: tuple(found[n].dvhs[view][key] for n in range(len(scenarios))) for key in scene.structures}

        effort = min(calculator.accuracy.percent / calculator.accuracy.other_percent, 1) ** 2
        calculate("Evaluating", first >= 0, stream + Stream.ROUGH, effort, calculator)
        if own.protons and not calculator.accuracy.protons and effort < 1 and len(scenarios) > 1:
            again = min(AGAIN * max(effort, FEWEST / own.protons), 1)
            known, gentle = first == 0, evolve(calculator, strength=STRENGTH)
            for number, most in enumerate(MOST_AGAIN, 1):
                deciding = first[self._deciding(series(), np.flatnonzero(~known).tolist())]
                known |= (worst := np.isin(first, list(dict.fromkeys(deciding))[:most]))
                calculate("Evaluating the worst again", worst, stream + Stream.ROUGH + 200 * number, again, gentle)

        extremes = dict(zip(EXTREMES, (Volume(scene.grid, lowest), Volume(scene.grid, highest)), strict=True))
        more = {name: Volume(scene.grid, gy) for name, gy in self.biology[""].views(nominal, ()).items()}
        more |= {ACCUMULATED: Volume(scene.grid, summed / (len(real) + 1))} if real else {}
        views = {name: histograms([dose.values], scene.structures) for name, dose in (extremes | more).items()}
        views |= {view: series(view) for view in found[0].dvhs if view}
        each = [found[number] for number in range(len(scenarios))]
        noise = tuple(one.protons for one in each), tuple(one.uncertainty_percent for one in each)
        doses = ScenarioDoses(box, scenarios, kept)
        whole = Evaluation(calculator.name, nominal, doses, series(), (), *noise, extremes, views, more)
        verdicts = []
        for goal, errors in zip(self.goals, np.transpose([one.errors for one in each]), strict=True):
            verdict = judge(goal, whole.histograms(goal), scenarios, self.prescription_gy)
            error = pooled_error(goal, whole.dvhs[goal.roi], errors, self.prescription_gy)
            verdicts.append(evolve(verdict, error=error))
        return evolve(whole, verdicts=tuple(verdicts))

    def _reduced(self, dose: Dose, image: str) -> Reduced:
        structures, errors = self.calculator.scene.on(image).structures, np.zeros(len(self.goals))
        if dose.noise_gy is not None and self.goals:
            named = {g.roi: structures[g.roi] for g in self.goals}
            halves = histograms([dose.gy + dose.noise_gy, dose.gy - dose.noise_gy], named)
            values = [goal_values(g, halves[g.roi], self.prescription_gy) for g in self.goals]
            errors = np.ptp(values, axis=1) / 2 * [not goal.above_gy for goal in self.goals]
        views = {"": dose.gy} | (self.biology[image].views(dose, self.goals) if self.calculator.every_let else {})
        dvhs = {view: {key: dvh(values, each) for key, each in structures.items()} for view, values in views.items()}
        return Reduced(dvhs, errors, dose.protons, dose.uncertainty_percent)

    def _deciding(self, dvhs: Dvhs, rough: Sequence[int]) -> list[int]:
        """Of the `rough` scenarios: the worst for the target, then for the hard goals nearest their limits."""
        values = (goal_values(goal, [dvhs[TARGET][number] for number in rough], 1) for goal in DECIDING if rough)
        numbers = [rough[int(pick(each))] for pick, each in zip((np.argmin, np.argmax), values, strict=False)]
        hard = (goal for goal in self.goals if goal.robust and not (goal.rank or goal.view))
        verdicts = [judge(goal, dvhs[goal.roi], self.scenarios, self.prescription_gy) for goal in hard]
        verdicts.sort(key=lambda verdict: abs(verdict.value - verdict.goal.limit) / max(verdict.goal.limit, 1))
        numbers += [self.scenarios.index(verdict.scenario) for verdict in verdicts]
        return [number for number in numbers if number in rough]


def histograms(doses_gy: Iterable[Array], structures: Mapping[str, Structure]) -> Dvhs:
    """Each structure's histograms of doses on the whole dose grid, which are taken one at a time."""
    each = ([dvh(gy, structure) for structure in structures.values()] for gy in doses_gy)
    return dict(zip(structures, zip(*each, strict=True), strict=True))


def histograms_in_box(doses: ScenarioDoses, scene: Scene, labels: Collection[str]) -> Dvhs:
    """Some structures' histograms of doses in a box, beyond which the dose counts as zero."""
    whole = (doses.volume(number).within(scene.grid).values for number in range(len(doses.gy)))
    return histograms(whole, {label: scene.structures[label] for label in scene.structures if label in labels})
