"""Results side by side. Each is known by its summary and by what its report's scripts read, so no CT is needed."""

import math
from itertools import product
from typing import Any

import numpy as np
from attrs import frozen

from steadybeam.adapters.report.page import render
from steadybeam.adapters.report.plan_charts import Histograms
from steadybeam.adapters.report.slices import PLANES
from steadybeam.adapters.report.viewer import wash_data, with_data
from steadybeam.adapters.report.washes import OPACITY, Wash, difference_bands, dose_bands
from steadybeam.core.errors import require
from steadybeam.core.values.scene import BODY

MOST_RESULTS = 6
DASHES = ("", "7 4", "2 3", "10 3 2 3", "14 5", "1 6")
SHOWN = {"D98": "min", "D50": "max", "D2": "max", "D0.03cc": "max", "mean": "max"}  # with the end that is the worst


@frozen(eq=False)
class Entry:
    name: str
    summary: dict[str, Any]
    data: dict[str, Any]  # see `viewer_data`

    @property
    def by_name(self) -> dict[str, Any]:
        """Its statistics by ROI name: a role may be played by another ROI in another result."""
        return {self.summary["structures"][key]["name"]: each for key, each in self.summary["metrics"].items()}

    @property
    def goals(self) -> dict[str, Any]:
        return {goal["goal"]: goal for goal in self.summary["goals"]}

    def is_like(self, other: Entry) -> bool:
        """Whether both lie on one patient's images."""
        volumes_cc = [each.summary["structures"][BODY]["volume_cc"] for each in (self, other)]
        if all(frames := [each.data.get("frame") for each in (self, other)]):
            return bool(frames[0] == frames[1])
        return math.isclose(*volumes_cc, rel_tol=0.01)


@frozen(eq=False)
class SideBySide:
    """Differences are each result less the first."""

    entries: tuple[Entry, ...]

    def __attrs_post_init__(self) -> None:
        count = len(self.entries)
        require(1 < count <= MOST_RESULTS, f"Compare from 2 to {MOST_RESULTS} results, not {count}.")

    @property
    def notes(self) -> list[str]:
        first, *others = self.entries
        unlike = [entry.name for entry in others if not entry.is_like(first)]
        notes = [f"'{name}' is on other images than '{first.name}': its dose is not shown." for name in unlike]
        for key in ("prescription_gy", "machine", "calibration"):
            differ = any(e.summary[key] != first.summary[key] for e in others)
            notes += [f"The results have different {key.removesuffix('_gy')}s."] * differ
        own, *sets = (entry.summary["config"]["scenarios"] for entry in self.entries)
        if any(each.get(key, value) != value for each in sets for key, value in own.items()):  # versions differ in keys
            notes.append("The results have different scenarios, so their worst cases are not alike.")
        return notes + ["The patient is simulated."] * any(e.summary["simulated"] for e in self.entries)

    def summary(self) -> dict[str, Any]:
        first = self.entries[0].by_name
        kept = "goals_met", "goals", "metrics", "structures", "spots", "prescription_gy"

        def less_first(roi: str, own: dict[str, Any]) -> dict[str, Any]:
            return {name: {end: gy - first[roi][name][end] for end, gy in ends.items()} for name, ends in own.items()}

        return {
            "notes": self.notes,
            "results": [{"name": e.name, **{key: e.summary[key] for key in kept}} for e in self.entries],
            "differences": {
                e.name: {roi: less_first(roi, own) for roi, own in e.by_name.items() if roi in first}
                for e in self.entries[1:]
            },
        }

    def goal_table(self) -> tuple[list[str], list[list[str]]]:
        def cell(goal: dict[str, Any] | None) -> str:
            if not goal:
                return "not set"
            verdict = "pass" if goal["met"] else "not reached" if goal.get("priority") else "FAIL"
            return f"{goal['value']:.2f} {goal['unit']} {verdict}"

        goals = dict.fromkeys(goal for entry in self.entries for goal in entry.goals)
        rows = [[goal, *(cell(entry.goals.get(goal)) for entry in self.entries)] for goal in goals]
        rows += [[key.capitalize(), *(f"{e.summary[key]:,}" for e in self.entries)] for key in ("spots", "layers")]
        rows += [[k.title(), *(e.summary["evaluation"][k] for e in self.entries)] for k in ("engine", "scenarios")]
        rows += [["Machine", *(entry.summary["machine"] for entry in self.entries)]]
        return ["Goal, in its worst scenario", *(entry.name for entry in self.entries)], rows

    def statistics_table(self) -> tuple[list[str], list[list[str]]]:
        every, rows = [entry.by_name for entry in self.entries], []
        for roi, (name, worst) in product(dict.fromkeys(roi for each in every for roi in each), SHOWN.items()):
            ends = "nominal", worst
            gy = np.array([[each[roi][name][end] if roi in each else np.nan for end in ends] for each in every])
            cells = ["{:.1f} ({:.1f})".format(*own) for own in gy]
            cells += ["{:+z.1f} ({:+z.1f})".format(*own) for own in gy[1:] - gy[0]]
            rows.append([roi, name, *("" if "nan" in cell else cell for cell in cells)])
        names = [entry.name for entry in self.entries]
        return ["Structure", "", *names, *(f"{name} less {names[0]}" for name in names[1:])], rows

    def page(self) -> str:
        first, washes = self.entries[0], list[Wash]()
        top_gy = max(e.data["dvh"]["step"] * (e.data["dvh"]["count"] - 1) for e in self.entries)
        axes, gy = Histograms.up_to(top_gy / 1.02), first.data["prescription"] / 100
        bare: list[Any] = [dict(region, series=[]) for region in first.data["regions"]]
        data: dict[str, Any] = first.data | {"dvh": axes.data, "washes": {}, "regions": bare}
        for number, entry in enumerate(self.entries):
            own = {region["name"]: region for region in entry.data["regions"]}
            for region in (region for region in data["regions"] if region["name"] in own):
                curves = {key: own[region["name"]][key] for key in ("band", "planned")}
                region["series"].append(curves | {"of": entry.name, "dash": DASHES[number], "dvh": entry.data["dvh"]})
            if entry.is_like(first):
                washes.append(Wash(f"r{number}", entry.name, "The nominal dose.", dose_bands(gy)))
                packed = entry.data["washes"]["planned"]["volume"]
                data["washes"][f"r{number}"] = wash_data(washes[-1], 0) | {"volume": packed}
            if number and entry.is_like(first):
                title = f"{entry.name} less {first.name}"
                about, parts = "The difference of the nominal doses.", (f"r{number}", "r0")
                washes.append(Wash(f"d{number}", title, about, difference_bands(gy), parts=parts))
                data["washes"][f"d{number}"] = wash_data(washes[-1], 0)
        regions = [region | {"drawn": region.get("drawn", n < 12)} for n, region in enumerate(data["regions"])]
        shown: dict[str, Any] = {
            "comparison": self,
            "washes": washes,
            "regions": regions,
            "dvh": axes.chart,
            "dashes": DASHES,
            "label": ", ".join(dict.fromkeys(e.data["label"] for e in self.entries if "label" in e.data)),
        }
        title = "Comparison of plans"
        page = render(__package__, "comparison.jinja", title=title, planes=PLANES, opacity=OPACITY, **shown)
        return with_data(page, data)
