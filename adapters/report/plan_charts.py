"""The charts of a plan's report: histograms, the solver's progress, and each beam's spots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from steadybeam.adapters.report.chart import Axis, Chart, round_step
from steadybeam.core.evaluation.outcomes import PlanResult
from steadybeam.core.values.grid import Array
from steadybeam.core.values.plan import Beam
from steadybeam.core.values.results import Dvh, Solution

MOST_DOSES = 500
MOST_ITERATIONS = 1000  # drawn
SPOT_CELLS = 32  # across a field, so that a chart's size does not depend on the number of spots


@frozen(eq=False)
class Histograms:
    """The chart of a result's histograms, which are all read at the same round doses."""

    chart: Chart
    doses_gy: Array

    @classmethod
    def of(cls, result: PlanResult) -> Histograms:
        every = (*result.evaluation.dvhs.values(), *(result.predicted_dvhs or {}).values())
        return cls.up_to(max(result.job.config.prescription.dose_gy, *(h.dose_gy[-1] for each in every for h in each)))

    @classmethod
    def up_to(cls, top_gy: float) -> Histograms:
        step_gy = round_step(top_gy / MOST_DOSES)
        doses_gy = step_gy * np.arange(int(1.02 * top_gy / step_gy) + 2)
        across = Axis.linear("Dose, Gy(RBE)", 0, float(doses_gy[-1]), 12)
        return cls(Chart(across, Axis.linear("Volume, %", 0, 102, 11), 860, 400), doses_gy)

    @property
    def data(self) -> dict[str, Any]:
        size = self.chart.width, self.chart.height
        return {"step": self.doses_gy[1], "count": len(self.doses_gy), "size": size, "top": self.chart.up.high}

    def percent(self, dvhs: Sequence[Dvh]) -> Array:
        """`[scenario, dose]`: the share of the region that gets each dose or more."""
        doses = self.doses_gy
        rows = [np.where(doses <= h.dose_gy[0], 100, np.interp(doses, h.dose_gy, h.volume_percent)) for h in dvhs]
        return np.array(rows)

    def paths(self, result: PlanResult, label: str) -> dict[str, str]:
        planned, predicted = self.percent(result.evaluation.dvhs[label]), (result.predicted_dvhs or {}).get(label)
        return {
            "band": self.chart.band(self.doses_gy, planned.min(0), planned.max(0)),
            "nominal": self.chart.line(self.doses_gy, planned[0]),
            "predicted": self.chart.line(self.doses_gy, self.percent(predicted[:1])[0]) if predicted else "",
        }


def convergence(runs: Sequence[Solution]) -> list[dict[str, Any]]:
    """The objective, and the breach if there ever was one."""
    charts = [_progress("Objective", [run.objective for run in runs])]
    if any(any(run.violation) for run in runs):
        charts.append(_progress("Worst constraint breach", [run.violation for run in runs]))
    return [chart for chart in charts if chart]


def _progress(title: str, runs: Sequence[Sequence[float]]) -> dict[str, Any]:
    values, ends = np.concatenate([np.zeros(0), *runs]), np.cumsum([len(run) for run in runs])
    known = np.flatnonzero(np.isfinite(values))
    if not len(known):
        return {}
    low, high = values[known].min(), values[known].max()
    if 0 < 10 * low < high:
        up, values = Axis.decades(title, np.log10(low), np.log10(high)), np.log10(values.clip(low))
    else:
        up = Axis.linear(title, min(low, 0), max(1.05 * high, 0))
    chart = Chart(Axis.linear("Iteration", 0, len(values)), up, 380, 190)
    drawn = np.union1d(known[:: len(known) // MOST_ITERATIONS + 1], known[-1:])
    lines = [chart.line(part + 1, values[part]) for part in np.split(drawn, np.searchsorted(drawn, ends[:-1]))]
    return {"chart": chart, "lines": lines, "breaks": chart.x(ends[:-1] + 0.5).tolist()}


def spot_map(beam: Beam) -> dict[str, Any]:
    """A beam's spots as seen from the source, summed over the layers. A disc's area goes with its meterset."""
    xy_mm = beam.xy_mm
    meterset = np.concatenate([layer.meterset for layer in beam.layers])
    middle, half = (xy_mm.min(0) + xy_mm.max(0)) / 2, np.ptp(xy_mm, axis=0).max() / 2 * 1.1 + 5
    across, up = (Axis.linear(f"{name}, mm", mm - half, mm + half) for name, mm in zip("XY", middle, strict=True))
    chart = Chart(across, up, 170, 170)
    cells = ((xy_mm - middle + half) / (2 * half) * SPOT_CELLS).astype(int) @ (SPOT_CELLS, 1)
    total, *moments = (np.bincount(cells, meterset * factor) for factor in (1, *xy_mm.T))
    x, y = (moment[total > 0] / total[total > 0] for moment in moments)
    radii = 5 * np.sqrt(total[total > 0] / (total.max() or 1))
    return {"chart": chart, "discs": np.column_stack([chart.x(x), chart.y(y), radii.round(1)]).tolist()}


def layer_bars(beam: Beam) -> dict[str, Any]:
    """A beam's meterset at each energy. Layers that repeat an energy add up."""
    energies, which = np.unique(np.round([layer.energy_mev for layer in beam.layers], 1), return_inverse=True)
    total = np.bincount(which, [layer.meterset.sum() for layer in beam.layers])
    across = Axis.linear("Energy, MeV", energies[0] - 3, energies[-1] + 3, 10)
    chart = Chart(across, Axis.linear(f"{beam.unit} in the layer", 0, 1.05 * total.max()), 560, 170)
    return {"chart": chart, "bars": "".join(chart.line([e, e], [0, t]) for e, t in zip(energies, total, strict=True))}
