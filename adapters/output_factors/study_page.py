"""The comparison of output-factor models as one page."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from steadybeam.adapters.output_factors import rows
from steadybeam.adapters.report.page import COLOURS, new_figure, plain, render
from steadybeam.core.output_factors.model import describe
from steadybeam.core.output_factors.study import Study
from steadybeam.core.values.grid import Array

# Grewal et al. 2020, on a random tenth of their 4,231 measurements.
PUBLISHED = (
    ["", "gp", "shallow-net", "empirical"],
    [
        ["Within 2 % (% of rows)", "97.16", "97.64", "92.95"],
        ["Within 3 % (% of rows)", "99.76", "99.29", "97.18"],
        ["Mean absolute error (%)", "0.61", "0.69", "0.92"],
        ["Mean error (%)", "-0.03", "+0.02", "+0.43"],
        ["SD of the error (%)", "0.83", "0.95", "1.26"],
        ["Largest error (%)", "4.8", "5.6", "6.9"],
    ],
)


def study_page(study: Study, source: str = "") -> str:
    curve = next(iter(study.learning.values()))
    learning = [
        [f"{point.share_percent} %", f"{point.training_rows:,}"]
        + [f"{points[index].accuracy.within_2_percent:.1f}" for points in study.learning.values()]
        for index, point in enumerate(curve)
    ]
    tests = [
        [c.first, c.second, rows.number(c.p_error, ".2g"), rows.number(c.p_absolute_error, ".2g")]
        for c in study.comparisons
    ]
    return render(
        __package__,
        "study.jinja",
        title="Output-factor models" + (", on simulated data" if study.simulated else ""),
        study=study,
        source=source,
        fitted="; ".join(
            f"{len(data):,} for {describe(setup)}" if setup else f"{len(data):,}" for setup, data in study.groups
        ),
        last=curve[-1],
        accuracy=rows.accuracy_rows({name: trial.accuracy for name, trial in study.trials.items()}),
        published=PUBLISHED,
        sizes={size: rows.accuracy_rows(accuracies) for size, accuracies in study.by_field_size.items()},
        tests=(["Model", "Against", "p, error", "p, absolute error"], tests),
        learning=(["Share", "Training rows", *study.learning], learning),
        suspects=rows.suspect_rows(study.suspects),
        figures={
            "settings": _settings(study),
            "factors": _factors(study),
            "agreement": _agreement(study),
            "histograms": _histograms(study),
            "r": _errors_against(study, "r", "r = (R - M) / M"),
            "size": _errors_against(study, "size_cm", rows.SETTINGS[2]),
            "learning": _learning(study),
        },
    )


def _column(study: Study, name: str) -> Array:
    return np.concatenate([getattr(data.fields, name) for _, data in study.groups])


def _settings(study: Study) -> Figure:
    figure, axes = new_figure(1, 3, height_in=2.4)
    for panel, values, label in zip(axes, _column(study, "settings").T, rows.SETTINGS, strict=True):
        panel.hist(values, 24)
        panel.set(xlabel=label)
    axes[0].set(ylabel="Measurements")
    return figure


def _factors(study: Study) -> Figure:
    figure, axes = new_figure(1, 3, height_in=3.4, sharey=True)
    factors = np.concatenate([data.output_factor for _, data in study.groups])
    r, depth, size = (_column(study, name) for name in ("r", "range_cm", "size_cm"))
    views = [(r, "r = (R - M) / M", size, 2), (depth, rows.SETTINGS[0], _column(study, "modulation_cm"), 1)]
    for panel, (x, label, colour, named) in zip(axes, [*views, (size, rows.SETTINGS[2], depth, 0)], strict=True):
        figure.colorbar(panel.scatter(x, factors, 5, colour, lw=0), label=rows.SETTINGS[named], location="top")
        panel.set(xlabel=label)
    axes[0].set(ylabel="Output factor")
    return figure


def _panels(study: Study, x_label: str, y_label: str) -> tuple[Figure, list[Any]]:
    """One for each model, on shared scales."""
    count = len(study.trials)
    down = -(-count // 3)
    figure, axes = new_figure(down, min(count, 3), height_in=0.4 + 2.3 * down, sharex=True, sharey=True)
    for index, (panel, name) in enumerate(zip(axes, study.trials, strict=False)):
        panel.set_title(plain(name), size="medium")
        panel.set_prop_cycle(color=[COLOURS[index % len(COLOURS)]])
        panel.tick_params(labelbottom=True)
    for panel in axes[count:]:
        panel.remove()
    figure.supxlabel(x_label, size="medium")
    figure.supylabel(y_label, size="medium")
    return figure, axes[:count]


def _agreement(study: Study) -> Figure:
    figure, axes = _panels(study, "Measured output factor", "Predicted output factor")
    for panel, trial in zip(axes, study.trials.values(), strict=True):
        panel.plot(trial.measured, trial.predicted, ".", ms=3)
        panel.axline((trial.measured[0],) * 2, slope=1, color="grey", lw=0.6)
    return figure


def _histograms(study: Study) -> Figure:
    figure, axes = _panels(study, "Error (%)", "Test rows")
    for panel, trial in zip(axes, study.trials.values(), strict=True):
        panel.hist(trial.errors_percent.clip(-6, 6), np.linspace(-6.125, 6.125, 50))
        for limit in (-2, 2):
            panel.axvline(limit, color="grey", lw=0.6, ls="--")
    return figure


def _errors_against(study: Study, quantity: str, label: str) -> Figure:
    figure, axes = _panels(study, label, "Error (%)")
    for panel, trial in zip(axes, study.trials.values(), strict=True):
        x, errors = getattr(trial.fields, quantity), trial.errors_percent
        beyond = np.abs(errors) > 6
        panel.plot(x[~beyond], errors[~beyond], ".", ms=3)
        panel.plot(x[beyond], errors[beyond].clip(-6, 6), "x", ms=4)
        panel.axhspan(-2, 2, color="0.92", zorder=0)
    return figure


def _learning(study: Study) -> Figure:
    figure, (within, mean) = new_figure(1, 2)
    for name, points in study.learning.items():
        counts = [point.training_rows for point in points]
        within.plot(counts, [point.accuracy.within_2_percent for point in points], ".-", label=plain(name))
        mean.plot(counts, [point.accuracy.mean_absolute_error_percent for point in points], ".-")
    ticks = counts[:-2] + counts[-1:]  # the last two are too close for both labels
    within.set(ylabel="Within 2 % (% of rows)")
    mean.set(ylabel="Mean absolute error (%)", ylim=(0, None))
    for panel in (within, mean):
        panel.set(xlabel="Training rows", xscale="log")
        panel.set_xticks(ticks, map(str, ticks))
        panel.minorticks_off()
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure
