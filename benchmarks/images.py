"""Breathing and biology on real anatomy: `python benchmarks/images.py`. It rewrites those tables of docs/results.md.

The breathing is simulated, by deforming `lung-113` with a known field. Times are of the CPU, on one thread.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import references as refs
from attrs import evolve
from manual import ROOT, publish, table
from sites import LUNG

from steadybeam.adapters.api import planning
from steadybeam.adapters.files.summary import summarise
from steadybeam.core.patient.images import registered
from steadybeam.core.patient.roles import find

sys.path.append(str(ROOT / "tests"))
from phantoms import breathed

ITV = LUNG | {
    "derived": {f"I{name}": {"union": [name], "over_images": True} for name in LUNG["targets"]},
    "targets": {"IGTV": 60, "IGTVn": 54},
    "scenarios": {"on_images": False},
}


def phase(number, contoured=False):
    """Of ten. The tumour moves by 15 mm, and comes back another way."""
    case, angle = refs.case("lung-113"), np.pi * number / 10
    shift_mm = np.array([2, 4, -14.3]) * np.sin(angle) ** 2 + np.array([0, 1, 0]) * np.sin(2 * angle)
    centre_mm = find(case.rois, "GTV").coverage.grid.bounds_mm.mean(0)
    return breathed(case, shift_mm, centre_mm, (70, 70, 90), contoured, phase_percent=10.0 * number)


def registration():
    case, (true, origin) = refs.case("lung-113"), phase(5, contoured=True)
    (image,) = registered(case, [evolve(true, rois=[])], planning.make_config(LUNG))
    lungs = find(true.rois, "Lungs").coverage
    points = lungs.grid.points(np.flatnonzero(lungs.values > 0.5))
    found = origin(points) + np.column_stack([each.at(origin(points)) for each in image.moved_mm])
    a, b = (find(each.rois, "GTV").coverage.within(case.ct.grid).values > 0.5 for each in (true, image.case))
    error_mm, dice = np.linalg.norm(found - points, axis=1).mean(), 2 * (a & b).sum() / (a.sum() + b.sum())
    return f"For 15 mm of motion, the mean error in the lungs is {error_mm:.1f} mm, and the tumour's Dice {dice:.2f}."


def planned(settings, images):
    """In a process of its own, so that the peak memory is its own."""
    case, start = refs.case("lung-113"), time.process_time()
    result = planning.plan(case, settings, images=images)
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return result.plan, result.goals_met, time.process_time() - start, peak_gib


def breathing():
    truths = [refs.case("lung-113"), *(phase(number, contoured=True)[0] for number in range(1, 10))]
    phases = [evolve(each, rois=[]) for each in truths[1:]]
    for name, settings, images in (("One image", LUNG, []), ("Ten phases", LUNG, phases), ("ITV", ITV, phases)):
        with ProcessPoolExecutor(1, get_context("forkserver")) as alone:
            plan, met, seconds, peak_gib = alone.submit(planned, settings, images).result()
        nominal = LUNG | {"scenarios": {"list": [{}]}, "accuracy": {"percent": 1}}
        found = [summarise(planning.evaluate(true, plan, nominal)) for true in truths]
        d98 = np.min([[100 * t["D98"]["min"] / t["dose_gy"] for t in each["targets"].values()] for each in found], 0)
        lungs_gy = np.mean([each["metrics"]["lungs"]["mean"]["nominal"] for each in found])
        yield (
            name,
            "yes" if met else "no",
            f"{d98[0]:.1f} / {d98[1]:.1f}",
            f"{lungs_gy:.1f}",
            f"{seconds:.0f}",
            f"{peak_gib:.1f}",
        )


def biology():
    """The phantom's brainstem touches the target."""
    case, plain = refs.case("head-phantom"), {"preset": "brain", "threads": 1}
    variable, rows = plain | {"rbe_model": "mcnamara"}, []
    goal = {"extra_priorities": [["brainstem: D2 <= 45 Gy nominal variable-rbe"]]}
    planning.plan(case, plain | {"engine": "pencil-beam", "iterations": [20], "constraints": []})  # loads the kernels
    for name, settings in ("`brain`", plain), ("With that goal", variable | goal):
        start, result = time.process_time(), planning.plan(case, settings)
        seconds, found = time.process_time() - start, summarise(planning.evaluate(case, result.plan, variable))
        d2, (target,) = found["variable_rbe"]["brainstem"]["D2"], found["targets"].values()
        figures = d2["nominal"], d2["max"], 100 * target["D98"]["min"] / target["dose_gy"]
        rows.append((name, *(f"{value:.1f}" for value in figures), f"{seconds:.0f}"))
    return table(("", "Its D2, nominal", "Worst", "The target's worst D98, %", "Time, s"), rows)


if __name__ == "__main__":
    publish("results.md", "biology", biology())
    publish("results.md", "registration", registration())
    header = "Planned on", "Its own goals met", "Worst phase's D98, %", "Lungs' mean, Gy", "Time, s", "Memory, GiB"
    publish("results.md", "breathing", table(header, list(breathing())))
