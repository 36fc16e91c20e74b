"""The nominal dose from the anatomy, and each scenario's dose from the nominal one."""

from typing import Any

import numpy as np
from attrs import evolve

from steadybeam.core.compute import thread_count, torch_threads
from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.options import Choice
from steadybeam.core.contracts.protocols import Predictor
from steadybeam.core.contracts.training import KnowsDomain
from steadybeam.core.errors import require
from steadybeam.core.evaluation.job import Job
from steadybeam.core.evaluation.outcomes import Expectation, PlanResult
from steadybeam.core.evaluation.verify import histograms_in_box
from steadybeam.core.patient.labels import labelled
from steadybeam.core.prediction.examples import anatomy_of
from steadybeam.core.prediction.scores import target_level
from steadybeam.core.values.anatomy import VOXEL_MM, Anatomy, NominalDose
from steadybeam.core.values.grid import Array, Volume
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.results import Dvhs, Prediction, ScenarioDoses
from steadybeam.core.values.scene import BODY, TARGET, Scene

Predictors = tuple[Predictor[Anatomy, Array], Predictor[NominalDose, Array]]
EXPECTED_WITHIN = 0.05  # of the prescription plus the predicted mean; see docs/model-card.md
BATCH = 15  # scenarios between reports of progress


def predict(
    job: Job, scene: Scene, predictors: Predictors | None = None, plan: Plan | None = None, nominal_only: bool = False
) -> Prediction:
    """Every scenario's predicted dose in Gy(RBE), in the predictors' box on the scene's lattice.

    `predictors` that were fitted in memory take the place of the configured ones, and a `plan`'s beams likewise.
    """
    config, scenarios = job.config, tuple(scenario for scenario in job.scenarios if not scenario.image)
    scenarios, (first, second) = scenarios[: 1 if nominal_only else None], predictors or configured(job)
    seen = scene if config.grid_mm == VOXEL_MM else job.changed(grid_mm=VOXEL_MM).prepare(scene.case, plan)
    anatomy = anatomy_of(seen, plan or job.beams(seen), job.machine, getattr(first, "sees_all", False))
    domains = [each.training_domain() for each in (first, second) if isinstance(each, KnowsDomain)]
    notes = [note for domain in domains for note in domain.check(anatomy, scenarios)]

    box = scene.grid.covering(anatomy.grid.bounds_mm)
    gy = np.empty((len(scenarios), *box.shape), np.float32 if scene is seen else np.float16)
    with torch_threads(thread_count()), job.device.in_force():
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
    gy *= scene.inside.within(box).values > 0

    source = f"{config.nominal_predictor.name} and {config.scenario_predictor.name}"
    source += f", trained on {domains[0].cohort}" if domains else ""
    return Prediction(ScenarioDoses(box, scenarios, gy), source, tuple(dict.fromkeys(notes)))


def predicted_histograms(prediction: Prediction, scene: Scene, config: Config) -> Dvhs:
    """Of what is mimicked or has a goal. The body reaches beyond the prediction."""
    labels = {label for label, _ in (*labelled(scene, config.mimic), *labelled(scene, config.goals))}
    return histograms_in_box(prediction.doses, scene, labels - {BODY})


def with_quality_check(result: PlanResult) -> PlanResult:
    """A result with the doses that the networks expect of its beams, and the organs that get clearly more."""
    job, scene, course_gy = result.job, result.scene, result.job.config.prescription.dose_gy
    with job.clock.on("predict"):
        first, _ = predictors = configured(job)
        prediction = predict(job, scene, predictors, result.plan, nominal_only=True)
    known = first.training_domain().organs if isinstance(first, KnowsDomain) else scene.roles
    organs = [role for role in scene.roles if role in known and role in scene.structures and role not in (TARGET, BODY)]
    dvhs, rows = histograms_in_box(prediction.doses, scene, [*scene.targets, *organs]), []
    for role in organs:
        planned_gy, predicted_gy = result.evaluation.dvhs[role][0].mean_gy, dvhs[role][0].mean_gy
        rows.append(Expectation(role, planned_gy, predicted_gy, EXPECTED_WITHIN * (course_gy + predicted_gy)))
    note = "'{}' could probably be spared more: its mean is {:.1f} Gy, and {:.1f} Gy is predicted."
    notes = [note.format(scene.structures[r.role].name, r.planned_gy, r.predicted_gy) for r in rows if r.flagged]
    checked = evolve(result, prediction=prediction, predicted_dvhs=dvhs, expectations=tuple(rows))
    return evolve(checked, notes=(*notes, *result.notes, *prediction.notes))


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
