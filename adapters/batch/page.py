"""A batch as one table and one box plot."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from steadybeam.adapters.batch.outcomes import Batch, PatientOutcome
from steadybeam.adapters.report.page import COLOURS, new_figure, plain, render

CAPTION = "Gy(RBE) for the course, in each statistic's worst scenario"


def batch_table(batch: Batch) -> tuple[list[str], list[list[str]]]:
    names = _present(batch)
    rows = [[o.label, o.status, *(f"{gy[1]:.1f}" if (gy := _gy(o, n)) else "" for n in names)] for o in batch.outcomes]
    summaries: dict[str, Callable[[Any], Any]] = {"Lowest": np.min, "Median": np.median, "Highest": np.max}
    if len(batch.outcomes) - len(batch.failed) > 1:
        rows += [[word, "", *(f"{f(_spread(batch, n)[:, 1]):.1f}" for n in names)] for word, f in summaries.items()]
    return ["Patient", "Status", *names], rows


def verdict(batch: Batch) -> str:
    total, earlier = len(batch.outcomes), sum(outcome.earlier for outcome in batch.outcomes)
    failed = len(batch.failed)
    before = f" ({earlier} by an earlier run)" if earlier else ""
    return f"Planned {total - failed} of {total}{before}. Missed a goal: {_missed(batch)}. Failed: {failed}."


def batch_page(batch: Batch) -> str:
    state = "fail" if batch.failed or _missed(batch) else "pass"
    table, figure = (*batch_table(batch), CAPTION), _box_plot(batch) if _present(batch) else None
    shown: dict[str, Any] = {"batch": batch, "state": state, "verdict": verdict(batch)}
    shown |= {"table": table, "figure": figure}
    return render(__package__, "batch.jinja", title="Batch of proton plans", **shown)


def _missed(batch: Batch) -> int:
    return sum(outcome.goals_met is False for outcome in batch.outcomes)


def _gy(outcome: PatientOutcome, name: str) -> tuple[float, float] | None:
    """Nominal, and in the worst scenario."""
    role, statistic = name.rsplit(" ", 1)
    values = outcome.metrics.get(role, {}).get(statistic)
    return (values["nominal"], values["min" if statistic == "D98" else "max"]) if values else None


def _spread(batch: Batch, name: str) -> Any:
    return np.array([gy for outcome in batch.outcomes if (gy := _gy(outcome, name))])


def _present(batch: Batch) -> list[str]:
    return [name for pair in batch.headlines if len(_spread(batch, name := " ".join(pair)))]


def _box_plot(batch: Batch) -> Any:
    names = _present(batch)
    rows = math.ceil(len(names) / 6)
    figure, panels = new_figure(rows, min(len(names), 6), height_in=3 * rows)
    for panel in panels[len(names) :]:
        panel.remove()
    for panel, name in zip(panels, names, strict=False):
        gy = _spread(batch, name)
        median = {"color": COLOURS[1]}
        panel.boxplot(gy, tick_labels=["nominal", "worst"], widths=0.6, showfliers=False, medianprops=median)
        panel.plot(np.linspace(-0.15, 0.15, len(gy))[:, None] + [1, 2], gy, ".", color=COLOURS[0], alpha=0.6)
        panel.set_title(f"{plain(name)}\nn = {len(gy)}", fontsize=9)
        panel.tick_params(labelsize=8)
        panel.ticklabel_format(axis="y", useOffset=False)
    panels[0].set_ylabel("Gy(RBE)")
    return figure
