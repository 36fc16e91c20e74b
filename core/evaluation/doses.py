"""A plan's dose as users see it: RBE-weighted, for the course, and zero outside the body."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import cache, cached_property, partial, reduce
from itertools import chain, compress, groupby, islice
from typing import Self

import numpy as np
from attrs import Factory, evolve, frozen

from steadybeam.core.compute import Clock, meanwhile
from steadybeam.core.contracts.protocols import DoseEngine
from steadybeam.core.contracts.sections import AccuracySettings
from steadybeam.core.devices import Device
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.evaluation.denoising import denoised
from steadybeam.core.patient.regions import common, window
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.values.dose import Dose, DoseRequest
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scenarios import NOMINAL, Scenario, largest_shift_mm
from steadybeam.core.values.scene import Scene

FEWEST = 300_000  # protons in a scenario: noise that is common to a whole small target cannot be told from dose
ON_AN_IMAGE, IMAGE_STREAM = 4, 10_000_019  # times as many protons go to an image's scenario with no error
PLAIN_PERCENT = 1.0  # the most for a scenario whose noise stays in
AROUND_MM = 20.0  # of the beams, within which the scenarios are calculated; beyond, they have the nominal dose


class Stream(IntEnum):
    """Each use of the engine has its own random numbers; corrections count on from the last."""

    VERIFY = 0
    SCALE = 1
    CORRECT = 2
    ROUGH = 500  # added for the scenarios after the nominal one, and again for each repeat of one
    RETRY = 1_000_003  # added for each further try at a plan


def first_alike(plan: Plan, machine: Machine, scenarios: Sequence[Scenario]) -> Array:
    """For each scenario, the first that crosses the same tissue, as it differs only by a shift along every beam."""
    across = np.vstack([BeamFrame.of(beam, plan.position, machine.sad_mm).axes[:2] for beam in plan.beams])
    seen = [(*(across @ each.shift_mm).round(1), each.density_percent, each.image) for each in scenarios]
    return np.array([seen.index(each) for each in seen])


@frozen(eq=False)
class Calculator:
    """The verifying engine, on one patient."""

    engine: DoseEngine
    name: str
    scene: Scene
    machine: Machine
    rbe: float
    accuracy: AccuracySettings
    seed: int
    clock: Clock
    fast: DoseEngine | None = None  # predicts how scenarios differ, so that their noise can be taken out
    every_let: bool = False  # whether each dose must come with its LET
    device: Device = Factory(Device)
    strength: float = 1.0  # of the denoising

    def __attrs_post_init__(self) -> None:
        verifies = isinstance(self.engine, DoseEngine)
        require(verifies, f"Engine '{self.name}' has no `doses`, so it cannot verify. Set it as optimiser_engine.")
        require(
            "let" in getattr(self.engine, "offers", ()) or not self.every_let,
            f"Engine '{self.name}' offers no LET for each scenario, which a variable RBE or a goal on LET needs.",
        )

    @cached_property
    def _fast(self) -> Self:
        """With a clock of its own, since it may run on any thread."""
        assert self.fast
        return evolve(self, engine=self.fast, clock=Clock(), every_let=False, device=Device())

    def doses(
        self,
        plan: Plan,
        scenarios: tuple[Scenario, ...] = (NOMINAL,),
        *,
        stream: int = Stream.VERIFY,
        percent: float | None = None,
        let: bool = False,
        box: Grid | None = None,
    ) -> Iterator[Dose]:
        """Each scenario's dose in turn, to an uncertainty of `percent`: on the dose grid, or in a box of it."""
        grid, inside = box or self.scene.grid, self.scene.inside
        body, seed = inside.values[window(self.scene.grid, grid)], 1000 * self.seed + stream
        percent, let = percent or self.accuracy.percent, let or self.every_let
        wanted = percent, self.accuracy.protons, self._focus(grid), let, self.every_let, self.device.name
        request = DoseRequest(self.scene.spr, self.machine, plan, grid, scenarios, seed, *wanted, body=inside)

        def for_users(dose: Dose) -> Dose:
            require(dose.grid == grid, f"Engine '{self.name}' returned a dose on another grid than was asked for.")
            course = dose.for_course(plan.fractions, self.rbe)
            require(np.isfinite(course.gy.sum()), f"Engine '{self.name}' returned NaN or infinity. Check that plugin.")
            require(dose.let_kev_um is not None or not self.every_let, f"Engine '{self.name}' returned no LET.")
            np.multiply(course.gy, body, out=course.gy)
            return evolve(course, let_kev_um=None if dose.let_kev_um is None else dose.let_kev_um * body)

        for parts in zip(*map(self._answers, _by_boluses(request, self.scene)), strict=True):
            yield reduce(Dose.plus, map(for_users, parts))

    def beside(
        self, nominal: Dose, plan: Plan, scenarios: Sequence[Scenario], stream: int, effort: float
    ) -> Iterator[Callable[[], Dose]]:
        """For each scenario, a function that gives its dose, and that may run on any thread.

        Each gets the share `effort` of the nominal dose's protons, if their noise can be taken out.
        """
        protons = self.accuracy.protons or round(max(effort * nominal.protons, min(FEWEST, nominal.protons)))
        percent = min(nominal.uncertainty_percent / effort**0.5, PLAIN_PERCENT) or None
        quiet = self.fast and self.accuracy.denoise and nominal.noise_gy is not None
        for number, (image, group) in enumerate(groupby(scenarios, lambda scenario: scenario.image)):
            own, some = evolve(self, scene=self.scene.on(image)), tuple(evolve(each, image="") for each in group)
            start, seed = nominal, stream + IMAGE_STREAM * number
            if image:  # its own dose with no error, which the others are predicted from
                more = self.accuracy.protons or min(ON_AN_IMAGE * protons, nominal.protons)
                (start,) = (own._with(more) if quiet else own).doses(plan, stream=seed + 1, percent=percent)
            if quiet:
                yield from own._with(protons)._denoised(start, plan, some, seed)
            else:
                doses = own.doses(plan, tuple(each for each in some if each != NOMINAL), stream=seed, percent=percent)
                yield from (partial(evolve, start if each == NOMINAL else next(doses)) for each in some)

    def _with(self, protons: int) -> Self:
        return evolve(self, accuracy=evolve(self.accuracy, protons=protons))

    def _denoised(
        self, nominal: Dose, plan: Plan, scenarios: Sequence[Scenario], stream: int
    ) -> Iterator[Callable[[], Dose]]:
        """Of scenarios in a row that are alike, only the first has protons. The fast engine tells how they differ."""
        box, every = self._around(plan, largest_shift_mm(scenarios)), (NOMINAL, *scenarios)
        part, focus = window(self.scene.grid, box), self._focus(box)
        is_new = np.diff(first_alike(plan, self.machine, every)) != 0
        fast = (dose.gy for dose in self._fast.doses(plan, every, box=box))
        fast_gy = meanwhile(partial(next, fast))
        rough = self.doses(plan, tuple(compress(scenarios, is_new)), stream=stream, box=box)
        rough = chain(list(islice(rough, int(is_new.any()))), rough)  # which sets it up beside the fast one

        def quiet(dose: Dose, own_gy: Array | None = None) -> Dose:
            guides = [] if own_gy is None else [nominal.gy[part] - fast_gy(), own_gy - fast_gy()]
            return denoised(dose, fast_gy(), guides, self.scene.inside.values[part], focus, self.strength)

        def whole(first: Callable[[], Dose], more_gy: Array, shared: bool) -> Dose:
            found, gy, noise_gy, let = first(), nominal.gy.copy(), np.zeros_like(nominal.gy), None
            if self.every_let and nominal.let_kev_um is not None:
                (let := nominal.let_kev_um.copy())[part] = found.let_kev_um
            gy[part], noise_gy[part] = np.maximum(found.gy + more_gy, 0), found.noise_gy
            found = evolve(found, protons=0) if shared else found
            return evolve(found, grid=nominal.grid, gy=gy, noise_gy=noise_gy, let_kev_um=let)

        first, first_gy = cache(lambda: quiet(nominal.within(box))), fast_gy()
        for scenario, new, own_gy in zip(scenarios, is_new, fast, strict=False):
            if new:
                first, first_gy = cache(partial(quiet, next(rough), own_gy)), own_gy
            yield partial(whole, first, own_gy - first_gy, not new and scenario != NOMINAL)

    def _around(self, plan: Plan, shift_mm: float) -> Grid:
        """The part of the dose grid that the beams pass through."""
        grid, coarse = self.scene.grid, self.scene.grid.respaced(5)
        frames = ((BeamFrame.of(beam, plan.position, self.machine.sad_mm), beam) for beam in plan.beams if beam.spots)
        crossed = np.any([frame.covers(coarse, beam.xy_mm, AROUND_MM + shift_mm) for frame, beam in frames], 0)
        box = Volume(coarse, crossed * self.scene.inside.on(coarse).values).trimmed()
        return (box and common(grid, box.grid)) or grid

    def _focus(self, box: Grid) -> Array | None:
        if not self.scene.targets:
            return None
        inside = np.zeros(self.scene.grid.shape, bool)
        inside.ravel()[self.scene.target.core(0.5)] = True
        found = np.flatnonzero(inside[window(self.scene.grid, box)])
        return found if len(found) else None

    def _answers(self, request: DoseRequest) -> Iterator[Dose]:
        doses, wanted = iter(self.engine.doses(request)), len(request.scenarios)
        for count in range(wanted):
            with self.clock.on("monte_carlo"):
                dose = next(doses, None)
            if dose is None:
                raise SteadybeamError(f"Engine '{self.name}' returned {count} doses for {wanted} scenarios.")
            self.device.record(dose.device)
            yield dose


def _by_boluses(request: DoseRequest, scene: Scene) -> list[DoseRequest]:
    """An engine sees one medium, so beams that refer to different boluses go to it in separate requests."""
    plan, requests = request.plan, []
    for number, boluses in enumerate(dict.fromkeys(beam.boluses for beam in plan.beams)):
        part = evolve(plan, beams=tuple(beam for beam in plan.beams if beam.boluses == boluses))
        protons = request.protons and max(round(request.protons * part.spots / max(plan.spots, 1)), 1)
        spr, seed = scene.medium.spr[boluses], request.seed + 100 * number
        requests.append(evolve(request, spr=spr, plan=part, protons=protons, seed=seed))
    return requests
