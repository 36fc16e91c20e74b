"""Dose-volume histograms with partial volumes, and the one rule by which statistics are read from them."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve

from steadybeam.core.compute import kernel
from steadybeam.core.values.goals import Goal, Metric
from steadybeam.core.values.grid import Array
from steadybeam.core.values.results import EXTREMES, Dvh, Dvhs, Evaluation, Verdict
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import Structure

BINS = 2000
REPORTED = ("D98", "D95", "D50", "D10", "D2", "D0.03cc", "mean")


def dvh(dose_gy: Array, structure: Structure) -> Dvh:
    """A structure's histogram of a dose on the whole grid. The bins span its own doses, so its extremes are exact."""
    values = dose_gy.ravel().take(structure.voxels).astype(np.float32, copy=False)
    coldest, hottest = ((int(structure.voxels[end]), float(values[end])) for end in (values.argmin(), values.argmax()))
    bins, total = _binned(values, structure.coverage, coldest[1], hottest[1])
    above, doses_gy = np.append(bins[::-1].cumsum()[::-1], 0), np.linspace(coldest[1], hottest[1], BINS + 1)
    volume_cc, mean_gy = above[0] * structure.voxel_cc, float(total / above[0])
    return Dvh(doses_gy, 100 * above / above[0], volume_cc, mean_gy, coldest, hottest)


@kernel
def _binned(values: Array, weights: Array, low: float, high: float) -> tuple[Array, float]:
    """The weight in each bin, and the weighted sum. Neighbours add to bins of their own, so as not to wait in turn."""
    bins, total, per_gy = np.zeros((BINS, 4)), 0.0, (BINS - 0.01) / max(high - low, 1e-12)
    for voxel in range(len(values)):
        bins[np.uint32(min(max(int((values[voxel] - low) * per_gy), 0), BINS - 1)), voxel & 3] += weights[voxel]
        total += np.float64(values[voxel]) * weights[voxel]
    return bins.sum(1), total


def statistic(histogram: Dvh, metric: Metric, prescription_gy: float) -> float:
    """One figure from a histogram: in Gy, or for `V` in per cent of the region."""
    match metric.kind:
        case "D":
            percent = metric.at if metric.unit == "%" else 100 * metric.at / histogram.volume_cc
            return float(np.interp(percent, histogram.volume_percent[::-1], histogram.dose_gy[::-1]))
        case "V":
            gy = metric.at if metric.unit == "Gy" else metric.at * prescription_gy / 100
            percent = float(np.interp(gy, histogram.dose_gy, histogram.volume_percent))
            return 100.0 if gy <= histogram.dose_gy[0] else percent
        case "gEUD":
            middles_gy, most_gy = (histogram.dose_gy[1:] + histogram.dose_gy[:-1]) / 2, max(histogram.dose_gy[-1], 1e-9)
            mean = -np.diff(histogram.volume_percent) / 100 @ np.maximum(middles_gy / most_gy, 1e-6) ** metric.at
            return float(most_gy * mean ** (1 / metric.at))
        case "mean":
            return histogram.mean_gy
        case _:
            return float(histogram.dose_gy[-1 if metric.kind == "max" else 0])


def goal_values(goal: Goal, histograms: Sequence[Dvh], prescription_gy: float) -> Array:
    """The goal's statistic, in the goal's unit, in each of the histograms."""
    prescription_gy *= goal.level
    values = np.array([statistic(h, goal.metric, prescription_gy) for h in histograms])
    if goal.unit == "cc":
        return np.asarray(values * [each.volume_cc / 100 for each in histograms])
    return np.asarray(values * (100 / prescription_gy if goal.unit == "%" and goal.metric.kind != "V" else 1))


def judged(label: str, goal: Goal) -> Goal:
    """A goal as a verdict has it: on a structure's key, and with nothing that is for the optimiser alone."""
    return evolve(goal, roi=label, weight=1, loss="")


def covered(goal: Goal, scenarios: Sequence[Scenario]) -> list[int]:
    """The numbers of the scenarios that a goal holds in. A nominal one holds on every image."""
    return [0] if goal.voxelwise else [n for n, scenario in enumerate(scenarios) if goal.robust or scenario.error_free]


def judge(goal: Goal, histograms: Sequence[Dvh], scenarios: Sequence[Scenario], prescription_gy: float) -> Verdict:
    numbers = covered(goal, scenarios)
    values = goal_values(goal, [histograms[number] for number in numbers], prescription_gy)
    worst = int(values.argmin() if goal.at_least else values.argmax())
    return Verdict(goal, float(values[worst]), scenarios[numbers[worst]])


def pooled_error(goal: Goal, histograms: Sequence[Dvh], errors: Array, prescription_gy: float) -> float:
    """Over its five worst scenarios: one's halves say little, and those with less dose there understate it."""
    values = goal_values(goal, histograms, prescription_gy)
    return float(np.sqrt(np.mean(errors[np.argsort(values if goal.at_least else -values)[:5]] ** 2)))


def metrics(dvhs: Dvhs) -> dict[str, dict[str, dict[str, float]]]:
    """`[structure][statistic][nominal | min | max | mean]` over the scenarios, in Gy."""

    def spread(histograms: Sequence[Dvh], metric: Metric) -> dict[str, float]:
        values = [statistic(h, metric, np.nan) for h in histograms]
        return {"nominal": values[0], "min": min(values), "max": max(values), "mean": float(np.mean(values))}

    return {label: {name: spread(own, Metric.parse(name)) for name in REPORTED} for label, own in dvhs.items()}


def voxelwise_metrics(evaluation: Evaluation) -> dict[str, dict[str, dict[str, float]]]:
    """`[structure][statistic][min | max]`: of each voxel's lowest dose, and of its highest."""
    low, high = (evaluation.views[view] for view in EXTREMES)
    both = metrics({label: low[label] + high[label] for label in low})
    return {k: {name: {e: gy[e] for e in ("min", "max")} for name, gy in each.items()} for k, each in both.items()}
