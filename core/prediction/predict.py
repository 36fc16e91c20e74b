"""The nominal dose from the anatomy, and each scenario's dose from the nominal one."""

from typing import Any

import numpy as np

from steadybeam.core.compute import thread_count, torch_threads
from steadybeam.core.contracts.options import Choice
from steadybeam.core.contracts.protocols import Predictor
from steadybeam.core.contracts.training import KnowsDomain
from steadybeam.core.errors import require
from steadybeam.core.evaluation.job import Job
from steadybeam.core.prediction.examples import anatomy_of
from steadybeam.core.prediction.scores import target_level
from steadybeam.core.values.anatomy import VOXEL_MM, Anatomy, NominalDose
from steadybeam.core.values.grid import Array, Volume
from steadybeam.core.values.results import Prediction, ScenarioDoses
from steadybeam.core.values.scene import Scene

Predictors = tuple[Predictor[Anatomy, Array], Predictor[NominalDose, Array]]
BATCH = 15  # scenarios between reports of progress


def predict(job: Job, scene: Scene, predictors: Predictors | None = None) -> Prediction:
    """Every scenario's predicted dose in Gy(RBE), in a box around the CTV on the scene's lattice.

    `predictors` that were fitted in memory take the place of the configured ones.
    """
    config, scenarios = job.config, job.scenarios
    first, second = predictors or configured(job)
    seen = scene if config.grid_mm == VOXEL_MM else job.changed(grid_mm=VOXEL_MM).prepare(scene.case)
    anatomy = anatomy_of(seen, job.beams(seen), job.machine)
    domains = [each.training_domain() for each in (first, second) if isinstance(each, KnowsDomain)]
    notes = [note for domain in domains for note in domain.check(anatomy, scenarios)]

    box = scene.grid.covering(anatomy.grid.bounds_mm)
    gy = np.empty((len(scenarios), *box.shape), np.float32 if scene is seen else np.float16)
    with torch_threads(thread_count()):
        job.progress("Predicting", 0, len(scenarios))
        nominal = _checked(first.predict(anatomy), anatomy.grid.shape, config.nominal_predictor)
        median = target_level(anatomy, nominal)
        require(
            80 < median < 125,
            f"Predictor '{config.nominal_predictor.name}' gives the CTV {median:.0f} % of the prescription, so it is "
            "not trained for this case. Train it for longer, or use a preset that needs no networks.",
        )
        nominal = nominal * np.float32(100 / median)
        gy_per_percent = config.prescription.dose_gy / target_level(anatomy, nominal, config.prescription.normalise)
        gy[0] = Volume(anatomy.grid, nominal * gy_per_percent).interpolated(box).values
        for start in range(1, len(scenarios), BATCH):
            some = scenarios[start : start + BATCH]
            doses = second.predict(NominalDose(anatomy, nominal, some))
            for number, dose in enumerate(_checked(doses, (len(some), *nominal.shape), config.scenario_predictor)):
                gy[start + number] = Volume(anatomy.grid, dose * gy_per_percent).interpolated(box).values
            job.progress("Predicting", start + len(some), len(scenarios))
    gy *= scene.body.on(scene.grid).within(box).values > 0

    source = f"{config.nominal_predictor.name} and {config.scenario_predictor.name}"
    source += f", trained on {domains[0].cohort}" if domains else ""
    return Prediction(ScenarioDoses(box, scenarios, gy), source, tuple(dict.fromkeys(notes)))


def configured(job: Job) -> Predictors:
    config = job.config
    return _predictor(job, config.nominal_predictor, Anatomy), _predictor(job, config.scenario_predictor, NominalDose)


def _predictor(job: Job, choice: Choice, reads: type) -> Any:
    made = job.create("predictor", choice)
    require(
        made.input_type is reads,
        f"Predictor '{choice.name}' reads {made.input_type.__name__}, and this place needs one that reads "
        f"{reads.__name__}. See 'steadybeam plugins'.",
    )
    return made


def _checked(percent: Array, shape: tuple[int, ...], choice: Choice) -> Array:
    require(
        np.shape(percent) == shape and np.isfinite(percent).all(),
        f"Predictor '{choice.name}' returned NaN, infinity or an array of the wrong shape. Check that plugin or model.",
    )
    return np.maximum(percent, 0)
