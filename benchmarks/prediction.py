"""The figures of docs/model-card.md: `python benchmarks/prediction.py COHORT [PART]...`.

COHORT is the folder that the shipped networks were trained from. The real patients are read from ../shared/data.
"""

import resource
import sys
from functools import cache
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
from attrs import evolve

from steadybeam.adapters.api import planning, training
from steadybeam.adapters.dicom import read_case
from steadybeam.adapters.training.cohort_folder import read_cohort
from steadybeam.core.evaluation.dvh import statistic
from steadybeam.core.prediction.scores import mean_error, worst_d98
from steadybeam.core.values.anatomy import NominalDose
from steadybeam.core.values.cohort import Cohort, Lazy
from steadybeam.core.values.goals import Metric
from steadybeam.plugins.predictors import NominalUNet, ScenarioUNet

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from baselines import REAL, look_up_table, ring_error, shifted

DATA = Path(__file__).parents[2] / "shared" / "data"
GY = 0.77  # in one per cent of the prescription
# The preset non-robust, with twenty times the weight on the rectum, and more room to spill elsewhere.
SPARE_RECTUM = {
    "objectives": [
        "ctv: min >= 99.7 % weight 5",
        "ctv: max <= 100.3 % weight 4",
        "external: max <= 102 % weight 30",
        "rectum: max <= 0 % weight 0.01",
        "external: max <= 0 % weight 0.001",
    ],
    "spots": {"margin_mm": 8},
}
ROWS = [("ctv", "D98", np.min), ("ctv", "D2", np.max)]
ROWS += [(organ, metric, np.mean) for organ in ("rectum", "bladder") for metric in ("D10", "mean")]
ROWS += [(ring, "mean", np.mean) for ring in ("ring_0_10", "ring_10_20")]


@cache
def real():
    return {name: (read_case(DATA / name), {"rois": rois}) for name, rois in REAL.items()}


@cache
def real_examples():
    return {name: [training.example(case, None, settings)] for name, (case, settings) in real().items()}


def row(label, values):
    print(f"| {label} | " + " | ".join(v if isinstance(v, str) else f"{v:.2f}" for v in values) + " |", flush=True)


def over_patients(label, patients, measure):
    """One row for each number that `measure` names, as means over each group of patients."""
    groups = [[measure(example) for example in examples] for examples in patients.values()]
    for name in groups[0][0]:
        row(f"{label}: {name}", [np.mean([found[name] for found in group]) for group in groups])


def scores(first, second):
    def measure(example):
        anatomy, true = example.anatomy, example.percent
        nominal = first.predict(anatomy)
        doses = second.predict(NominalDose(anatomy, nominal, example.scenarios[1:]))
        alone = second.predict(evolve(example.nominal, scenarios=example.scenarios[1:]))
        return {
            "nominal error, %": mean_error(anatomy, nominal, true[0]),
            "scenario error outside the CTV, from the true nominal dose, %": outside(example, alone),
            "the same from the predicted nominal dose, %": outside(example, doses),
            "worst CTV D98, Gy": GY * worst_d98(anatomy, doses),
            "ring mean off by, %": ring_error(anatomy, doses, true[1:]).mean(),
        }

    return measure


def outside(example, doses):
    return mean_error(example.anatomy, doses, example.percent[1:], target=False)


def accuracy(cohort):
    table = look_up_table(cohort.training)

    def baselines(example):
        true, looked_up = example.percent, table(example.anatomy)
        return {
            "look-up table, nominal error, %": mean_error(example.anatomy, looked_up, true[0]),
            "look-up table shifted, scenario error, %": outside(example, shifted(looked_up, example)[1:]),
            "true nominal dose copied, %": outside(example, true[0]),
            "true nominal dose shifted, %": outside(example, shifted(true[0], example)[1:]),
            "non-robust plan's worst CTV D98, Gy": GY * worst_d98(example.anatomy, true),
        }

    patients = {f"{len(cohort.test)} simulated": cohort.test} | real_examples()
    row("", patients)
    over_patients("baseline", patients, baselines)
    for form in ("physics", "published"):
        over_patients(form, patients, scores(NominalUNet(form=form), ScenarioUNet(form=form)))


def dvh_weight(cohort):
    """The shipped scenario network, trained for another epoch with each weight of the DVH loss."""
    row("", real())
    for weight in (0, 0.3, 10):
        settings = {"scenario_predictor": {"fine_tune": True, "dvh_weight": weight, "epochs": 1}}
        done = training.train(Cohort(cohort.training), settings, kinds=["scenario"])
        over_patients(f"weight {weight}", real_examples(), scores(*done.predictors))


def compare(references):
    """Plans the real patients to each of several references, which are functions of a case and its settings."""
    row("", [f"{role} {metric} ({reduce.__name__})" for role, metric, reduce in ROWS])
    for name, (case, own) in real().items():
        settings = own | {"engine": "pencil-beam"}  # free of noise, which would hide small differences
        for label, reference in references.items():
            dvhs = planning.plan(case, settings, reference=reference(case, settings)).evaluation.dvhs
            found = [f([statistic(d, Metric.parse(metric), np.nan) for d in dvhs[role]]) for role, metric, f in ROWS]
            row(f"{name}, {label}", found)


def preference(cohort):
    """Fine-tunes on plans that spare the rectum at the bladder's cost."""
    cases = [planning.simulated_case(seed) for seed in range(10, 26)]
    usual, spared = ([training.example(case, None, s) for case in cases] for s in ({}, SPARE_RECTUM))
    for organ in ("rectum", "bladder"):
        means = [[np.average(e.percent[0], weights=e.anatomy.masks[organ]) for e in each] for each in (usual, spared)]
        row(f"training plans, mean Gy in the {organ} near the CTV: usual, spared", GY * np.mean(means, 1))
    options = {"fine_tune": True, "epochs": 10}
    tuned = training.train(Cohort(spared), {"nominal_predictor": options}, kinds=["nominal"]).predictors
    compare({"shipped": training.predict, "fine-tuned": lambda *given: training.predict(*given, predictors=tuned)})


def references(cohort):
    """Each scenario's own prediction, against the nominal prediction in all of them."""

    def nominal_only(case, settings):
        made = training.predict(case, settings)
        return evolve(made, doses=evolve(made.doses, gy=np.broadcast_to(made.doses.gy[0], made.doses.gy.shape)))

    compare({"each scenario's": training.predict, "one nominal": nominal_only})


def speed(cohort):
    """All of a patient's predictions, with the preparation of the case."""
    row("", ["wall s", "CPU s"])
    large = {"simulated, 160 cc with vesicles": (planning.simulated_case(1, prostate_cc=160, vesicles=True), {})}
    training.predict(planning.simulated_case())  # loads the kernels
    for name, (case, settings) in (real() | large).items():
        wall, cpu = perf_counter(), process_time()
        training.predict(case, settings)
        row(name, [perf_counter() - wall, process_time() - cpu])


def memory(cohort):
    """An epoch of the larger job on 500 cases, which are the cohort's over again. Run it alone."""
    many = Lazy(lambda number: cohort.training[number % len(cohort.training)], range(500))
    training.train(Cohort(many, cohort.validation), {"scenario_predictor": {"epochs": 1}}, kinds=["scenario"])
    row("peak memory, GiB", [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, dvh_weight, preference, references, speed, memory)}
    examples = read_cohort(sys.argv[1])
    for name in sys.argv[2:] or parts:
        print(f"\n{name}")
        parts[name](examples)
