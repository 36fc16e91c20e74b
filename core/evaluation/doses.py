"""A plan's dose as users see it: RBE-weighted, for the course, and zero outside the body."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import reduce
from itertools import islice

import numpy as np
from attrs import evolve

from steadybeam.core.contracts.job import Job
from steadybeam.core.contracts.protocols import DoseEngine
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Array
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.request import DoseRequest
from steadybeam.core.values.scenarios import NOMINAL, Scenario
from steadybeam.core.values.scene import Scene


class Stream(IntEnum):
    """Each use of the engine has its own random numbers; corrections count on from the last."""

    VERIFY = 0
    SCALE = 1
    CORRECT = 2
    RETRY = 1_000_003  # added for each further try at a plan


def as_beams_see(job: Job, plan: Plan) -> Array:
    """For each scenario, its shifts across the beams in mm, and last its density error in per cent."""
    across = np.vstack([BeamFrame.of(beam, plan.position, job.machine.sad_mm).axes[:2] for beam in plan.beams])
    seen = [(*(across @ s.shift_mm), s.density_percent) for s in job.config.scenarios.scenarios()]
    return np.asarray(np.round(seen, 1) + 0)  # which makes minus zero plain zero


def course_doses(
    job: Job,
    scene: Scene,
    plan: Plan,
    scenarios: tuple[Scenario, ...] = (NOMINAL,),
    *,
    stream: int = Stream.VERIFY,
    percent: float | None = None,
    let: bool = False,
    suffices: Callable[[Dose], bool] | None = None,
) -> Iterator[Dose]:
    """From the verifying engine, one scenario at a time. A dose that `suffices` may have the lesser accuracy."""
    config, name = job.config, job.config.engine.name
    engine = job.create("engine", config.engine)
    if not isinstance(engine, DoseEngine):
        raise SteadybeamError(f"Engine '{name}' has no `doses`, so it cannot verify. Set it as optimiser_engine.")
    ctv, body = scene.structures.get("ctv"), scene.structures["external"].on(scene.grid).values > 0

    def for_users(dose: Dose) -> Dose:
        require(dose.grid == scene.grid, f"Engine '{name}' returned a dose on another grid than was asked for.")
        course = dose.for_course(plan.fractions, config.prescription.rbe)
        require(np.isfinite(course.gy.sum()), f"Engine '{name}' returned NaN or infinity. Check that plugin.")
        np.multiply(course.gy, body, out=course.gy)
        return evolve(course, let_kev_um=None if dose.let_kev_um is None else dose.let_kev_um * body)

    def complete(request: DoseRequest) -> Iterator[Dose]:
        count = 0
        for dose in islice(engine.doses(request), len(scenarios)):
            count += 1
            yield for_users(dose)
        require(count == len(scenarios), f"Engine '{name}' returned {count} doses for {len(scenarios)} scenarios.")

    request = DoseRequest(
        scene.spr,
        job.machine,
        plan,
        scene.grid,
        scenarios,
        seed=1000 * config.seed + stream,
        uncertainty_percent=percent or config.accuracy.percent,
        protons=config.accuracy.protons,
        focus=ctv.voxels[ctv.coverage >= ctv.coverage.max() / 2] if ctv else None,
        let=let,
    )
    requests = _by_boluses(request, scene)
    if suffices and len(requests) == 1:
        rough_percent = config.accuracy.other_percent
        requests = [evolve(requests[0], rough_percent=rough_percent, suffices=lambda d: suffices(for_users(d)))]
    for parts in zip(*map(complete, requests), strict=True):
        yield reduce(Dose.plus, parts)


def _by_boluses(request: DoseRequest, scene: Scene) -> list[DoseRequest]:
    """An engine sees one medium, so beams that refer to different boluses go to it in separate requests."""
    plan, requests = request.plan, []
    for number, boluses in enumerate(dict.fromkeys(beam.boluses for beam in plan.beams)):
        part = evolve(plan, beams=tuple(beam for beam in plan.beams if beam.boluses == boluses))
        protons = request.protons and max(round(request.protons * part.spots / max(plan.spots, 1)), 1)
        spr, seed = scene.medium.spr[boluses], request.seed + 100 * number
        requests.append(evolve(request, spr=spr, plan=part, protons=protons, seed=seed))
    return requests
