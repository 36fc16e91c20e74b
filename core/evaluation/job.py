"""A run's settings and models. Only the pipelines take a `Job`: they hand each step the values that it uses."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from attrs import Factory, evolve, field, frozen

from steadybeam.core.compute import Clock, parallel_map
from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.options import Choice
from steadybeam.core.contracts.protocols import DoseEngine, OperatorEngine, Progress, silent
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.devices import Device
from steadybeam.core.evaluation.biology import Biology
from steadybeam.core.evaluation.doses import Calculator
from steadybeam.core.evaluation.dvh import judged
from steadybeam.core.evaluation.verify import Verifier
from steadybeam.core.patient.images import furthest_apart, over_images, registered, rotated, with_image
from steadybeam.core.patient.labels import labelled
from steadybeam.core.patient.levels import with_levels
from steadybeam.core.patient.scene import aimed_beams, prepare
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import Case
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scenarios import Scenario, crossed
from steadybeam.core.values.scene import Scene

ROOM_MM = 10.0  # around the body, for it to move in


@frozen(eq=False)
class Job:
    config: Config
    machine: Machine
    calibration: Calibration
    registry: Registry = field(repr=False)
    progress: Progress = silent
    clock: Clock = Factory(Clock)
    checkpoint: Callable[[Plan], None] | None = None  # gets the spots and their weights after each solver run
    images: tuple[Case, ...] = ()  # of the same patient
    on_images: tuple[Scenario, ...] = ()  # once they are `staged`
    device: Device = Factory(Device)

    @cached_property
    def scenarios(self) -> tuple[Scenario, ...]:
        every = self.config.scenarios.scenarios() + self.on_images
        total = sum(scenario.probability for scenario in every) if self.on_images else 1
        return tuple(evolve(scenario, probability=scenario.probability / total) for scenario in every)

    def changed(self, **settings: Any) -> Self:
        """The same job with some other values in its config."""
        return evolve(self, config=evolve(self.config, **settings))

    def create(self, family: str, choice: Choice) -> Any:
        return self.registry.create(family, choice)

    def levelled(self, case: Case, plan: Plan | None = None) -> Self:
        """The job with the targets and the prescription that it has for a case."""
        return evolve(self, config=with_levels(self.config, case, plan))

    def prepare(self, case: Case, plan: Plan | None = None, needs_target: bool = True) -> Scene:
        return prepare(case, self.config, self.machine, self.calibration, self.scenarios, plan, needs_target)

    def staged(self, case: Case, plan: Plan | None = None) -> tuple[Self, Scene]:
        """The job with a case's dose levels and every scenario, and the scene with every image."""
        settings, device = self.config.scenarios, Device()
        device.choose(self.config.device, self.create("engine", self.config.engine), self.config.engine.name)
        if self.images:
            self.progress("Registering", 0, 1)
        case, images = over_images(case, registered(case, self.images, self.config), self.config)
        job, images = self.levelled(case, plan), images if settings.on_images else []
        given = job.config, self.machine, self.calibration, job.scenarios, plan
        scene = prepare(case, *given, room_mm=ROOM_MM if images or np.any(settings.rotation_deg) else 0)
        images += rotated(scene, settings.rotation_deg)
        waiting, grid = (images.pop(0) for _ in range(len(images))), scene.grid  # each is let go as it is done
        for image, own in parallel_map(lambda image: (image, prepare(image.case, *given, grid=grid)), waiting):
            scene = with_image(scene, image, own)
        on_images = crossed(settings.scenarios(), list(scene.others), furthest_apart(scene), settings.per_image)
        return evolve(job, on_images=on_images, device=device), scene

    def beams(self, scene: Scene) -> Plan:
        return aimed_beams(scene, self.config, self.machine, self.calibration)

    def calculator(self, scene: Scene) -> Calculator:
        config, engine = self.config, self.create("engine", self.config.engine)
        rbe, fast = config.prescription.rbe, self.create("engine", config.optimiser_engine)
        fast = fast if isinstance(fast, DoseEngine) and isinstance(fast, OperatorEngine) else None
        self.device.choose(config.device, engine, config.engine.name)
        given = engine, config.engine.name, scene, self.machine, rbe, config.accuracy, config.seed, self.clock
        return Calculator(*given, fast, config.every_let, self.device)

    def verifier(self, scene: Scene) -> Verifier:
        lists = (self.config.constraints, self.config.checks, self.config.wishes)
        goals = tuple(dict.fromkeys(judged(label, goal) for goals in lists for label, goal in labelled(scene, goals)))
        biology, dose_gy = Biology.on_each(scene, self.config, self.registry), self.config.prescription.dose_gy
        return Verifier(self.calculator(scene), self.scenarios, goals, dose_gy, biology, self.progress)
