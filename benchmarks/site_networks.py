"""The neck networks on held-out patients: `python benchmarks/site_networks.py FOLDER [PART]...`.

FOLDER is that of sites.py. It rewrites those tables of docs/model-card.md.
"""

import sys
from itertools import islice
from pathlib import Path

import numpy as np
from manual import publish, table
from sites import HELD_OUT, NECK, NECKS, PAROTIDS, mean_gy, neck, planned, span

from steadybeam.adapters.api import planning, training
from steadybeam.adapters.files.summary import summarise
from steadybeam.adapters.training.example_file import load_example, save_example
from steadybeam.core.evaluation.dvh import dvh, statistic
from steadybeam.core.prediction.scores import D98, region
from steadybeam.core.values.anatomy import NominalDose
from steadybeam.core.values.cohort import Cohort
from steadybeam.core.values.scenarios import ScenarioSettings
from steadybeam.plugins.predictors import NominalUNet, ScenarioUNet

MIMIC, FAST = NECK | {"preset": "head-neck-mimic"}, {"engine": "pencil-beam"}
NOMINAL = {"scenarios": {"list": [{}]}}
HEADER = "", "Measured", "Bar"
FIRST, PAROTIDS_RANK, REST = ([f"{goal} optional" for goal in rank] for rank in planning.make_config(NECK).priorities)


def by_distance(example):
    """For each voxel, a number for its distances to the targets, highest first, in steps of 3 mm."""
    anatomy = example.anatomy
    away = [region(anatomy, key).distance_mm(anatomy.grid, 45) for key in anatomy.levels]
    away += away[-1:] * (3 - len(away))
    return np.ravel_multi_index([(mm.clip(-3, 44) // 3 + 1).astype(int) for mm in away[:3]], (17,) * 3)


def accuracy(folder):
    examples = [training.example(neck(name), planned(folder, name)[0], NECK | NOMINAL) for name in HELD_OUT]
    dosed = [example.percent[0] > 10 for example in examples]
    keys = [by_distance(example)[where] for example, where in zip(examples, dosed, strict=True)]
    truths = [example.percent[0][where].astype(float) for example, where in zip(examples, dosed, strict=True)]
    sums = np.array([[np.bincount(k, w, 17**3) for w in (t, None)] for k, t in zip(keys, truths, strict=True)])
    errors, looked_up, parotids, d98 = [], [], [], []
    for number, example in enumerate(examples):
        anatomy, (total, count) = example.anatomy, sums.sum(0) - sums[number]
        nominal = NominalUNet(form="site").predict(anatomy)
        errors.append(np.abs(nominal[dosed[number]] - truths[number]).mean())
        looked_up.append(np.abs((total / count.clip(1))[keys[number]] - truths[number]).mean())
        gy = max(t["dose_gy"] for t in planned(folder, HELD_OUT[number])[1]["targets"].values())
        off = (nominal - example.percent[0]) * gy / 100
        parotids += [abs(np.average(off, weights=anatomy.masks[key])) for key in PAROTIDS if key in anatomy.masks]
        if number < 6:
            errors_of = ScenarioSettings(3.0, 3.0, 21).scenarios()[1:]
            doses = ScenarioUNet(form="site").predict(NominalDose(anatomy, nominal, errors_of))
            for key, share in anatomy.levels.items():
                d98.append(min(statistic(dvh(dose, region(anatomy, key)), D98, 0) for dose in doses) / share)
    rows = [
        ("Mean absolute error where the dose is over 10 %, in %", span(errors), "<= 4"),
        ("That of a look-up table of distance to each target", span(looked_up), "twice as much"),
        ("Error of a parotid's mean, on average, Gy", f"{np.mean(parotids):.1f}", "<= 4"),
        ("Each target's predicted D98 in its worst scenario, % (six patients)", span(d98), ">= 95"),
    ]
    publish("model-card.md", "site_accuracy", table(HEADER, rows))


def mimicking(folder):
    pairs = [[planned(folder, name, settings)[1] for settings in (MIMIC, NECK)] for name in HELD_OUT[:8]]
    off = [mean_gy(a, key) - mean_gy(b, key) for a, b in pairs for key in PAROTIDS if key in a["metrics"]]
    seconds = np.array([[s["timings_s"]["predict"] + s["timings_s"]["optimise"] for s in pair] for pair in pairs])
    rows = [
        ("Mimicked plans with every hard goal met", f"{sum(a['goals_met'] for a, _ in pairs)} of {len(pairs)}", "all"),
        ("A parotid's mean, less that by priorities, Gy", span(off), "within 1.5"),
        (
            "Time to predict and optimise, as a share of that by priorities",
            span(np.divide(*seconds.T), ".2f"),
            "<= 0.7",
        ),
    ]
    publish("model-card.md", "site_mimicking", table(HEADER, rows))


def quality_check(folder):
    def checked(name, plan):
        settings = NECK | FAST | NOMINAL | {"quality_check": True}
        return summarise(planning.evaluate(neck(name), plan, settings))["quality_check"]

    false, found = [], []
    for number, name in enumerate(HELD_OUT[2:8]):
        good, side = checked(name, planned(folder, name)[0]), PAROTIDS[number % 2]
        false.append(any(organ["flagged"] for organ in good.values()))
        if side in good:
            ranks = [FIRST, [goal for goal in PAROTIDS_RANK if side not in goal], REST]
            careless = checked(name, planning.plan(neck(name), NECK | FAST | {"priorities": ranks}).plan)[side]
            found += [careless["flagged"]] * (careless["mean_gy"] >= good[side]["mean_gy"] + 5)
            print(name, good, careless, flush=True)
    rows = [
        ("Flagged, of parotids left out of the goals at a cost of 5 Gy", f"{sum(found)} of {len(found)}", ">= 80 %"),
        ("Good plans with any organ flagged", f"{sum(false)} of {len(false)}", "<= 10 %"),
    ]
    publish("model-card.md", "site_check", table(HEADER, rows))


def fine_tuning(folder):
    def with_larynx(names, count):
        return list(islice((case for case in map(neck, names) if any(r.name == "Larynx" for r in case.rois)), count))

    def larynx_gy(case, settings):
        return mean_gy(summarise(planning.plan(case, settings | FAST)), "larynx")

    ranks = [FIRST, [goal for goal in REST if "larynx" in goal], PAROTIDS_RANK, [g for g in REST if "larynx" not in g]]
    first, others = NECK | {"priorities": ranks}, [name for name in NECKS if name not in HELD_OUT]
    paths = [folder / f"larynx-{number}.safetensors" for number in range(15)]
    for path, case in zip(paths, with_larynx(others, 15), strict=True):
        if not path.exists():
            save_example(path, training.example(case, None, first | NOMINAL))
    examples = list(map(load_example, paths))
    start = {"nominal_predictor": {"fine_tune": True, "epochs": 15}, "threads": 1}
    training.train(Cohort(examples, preset="head-neck"), start, kinds=["nominal"], out=folder / "larynx")
    tuned = MIMIC | {"nominal_predictor": {"model": str(folder / "larynx" / "nominal.safetensors")}}
    gy = np.mean([[larynx_gy(case, s) for s in (MIMIC, tuned, first)] for case in with_larynx(HELD_OUT, 3)], 0)
    text = (
        f"The larynx's mean is {gy[0]:.1f} Gy before and {gy[1]:.1f} Gy after, and {gy[2]:.1f} Gy by those priorities"
    )
    publish("model-card.md", "site_tuning", f"{text}: {(gy[0] - gy[1]) / (gy[0] - gy[2]):.0%} of the way.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, mimicking, quality_check, fine_tuning)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
