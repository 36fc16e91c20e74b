"""What the report's scripts need, in the room that the rest of the page leaves."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import asdict
from jinja2.utils import htmlsafe_json_dumps

from steadybeam.adapters.report.packing import deflate, pack, pack_one
from steadybeam.adapters.report.plan_charts import Histograms
from steadybeam.adapters.report.plan_tables import label
from steadybeam.adapters.report.regions import ShownRegion
from steadybeam.adapters.report.slices import PLANES, centre_mm, in_focus
from steadybeam.adapters.report.washes import Wash
from steadybeam.core.compute import together
from steadybeam.core.evaluation.outcomes import PlanResult
from steadybeam.core.values.grid import Array, Volume
from steadybeam.core.values.scene import BODY

# The most that each part takes of the room. The scenarios' doses get all that is left.
SHARES = {"ct": 0.25, "wash": 0.06, "shapes": 0.08, "curves": 0.06}
MOST_FINER = 4
DATA = "<!--viewer data-->"  # a user's text is escaped, so it cannot spell this
GREY_STEP = 3
SHAPE_STEP = 1 / 15


def viewer_data(
    result: PlanResult,
    ct: Volume,
    washes: Sequence[Wash],
    regions: Sequence[ShownRegion],
    histograms: Histograms,
    room: int,
) -> dict[str, Any]:
    scenarios = result.evaluation.doses.scenarios
    telling = sorted(result.evaluation.verdicts, key=lambda verdict: (verdict.met, verdict.goal.roi != BODY))
    worst = dict.fromkeys(scenarios.index(verdict.scenario) for verdict in telling)
    finer = [number for number in worst if number][:MOST_FINER]  # which the goals link to; the others may be averaged
    wash_room = SHARES["wash"] * room
    parts = {
        "regions": lambda: _regions(result, regions, histograms, room),
        "ct": lambda: pack_one(ct, SHARES["ct"] * room, GREY_STEP),
        "washes": lambda: {wash.key: wash_data(wash, wash_room) | _spots(result, wash) for wash in washes},
        "finer": lambda: {number: pack_one(result.evaluation.doses.volume(number), wash_room) for number in finer},
    }
    data: dict[str, Any] = {
        **dict(zip(parts, together(*parts.values()), strict=True)),
        "planes": [asdict(plane) for plane in PLANES],
        "centre": centre_mm(result).tolist(),
        "prescription": result.job.config.prescription.dose_gy,
        "dvh": histograms.data,
        "label": label(result.scene.case),
        "frame": result.scene.case.frame_of_reference,
        "irradiated": in_focus(result).bounds_mm.tolist(),
    }
    data["washes"]["planned"]["finer"] = data.pop("finer")
    # A prediction is smooth, so it goes first and leaves what it does not need.
    series = [(wash.key, wash.doses) for wash in reversed(washes) if wash.doses]
    for done, (key, doses) in enumerate(series):
        numbers = {scenario: number for number, scenario in enumerate(doses.scenarios)}
        data["washes"][key]["numbers"] = [numbers.get(scenario) for scenario in scenarios]
        data["washes"][key]["doses"] = pack(doses.volume, len(numbers), (room - _size(data)) / (len(series) - done))
    return data


def with_data(page: str, data: dict[str, Any]) -> str:
    return page.replace(DATA, htmlsafe_json_dumps(data, allow_nan=False))


def data_in(page: str) -> dict[str, Any]:
    """What `with_data` put into a page; nothing if it is another page."""
    with suppress(ValueError):
        return dict(json.loads(page.partition('id="data">')[2].partition("</script>")[0]))
    return {}


def _spots(result: PlanResult, wash: Wash) -> dict[str, Any]:
    """For each of a wash's scenarios, the body's hottest voxel and each target's coldest: words, dose and place."""
    if not wash.dvhs:
        return {}
    scene = result.scene
    ends = [("Hottest in the body", [each.hottest for each in wash.dvhs[BODY]])]
    ends += [(f"Coldest in {scene.structures[key].name}", [h.coldest for h in wash.dvhs[key]]) for key in scene.targets]
    rows = ([(words, gy, scene.grid.points(np.array(voxel)).tolist()) for voxel, gy in found] for words, found in ends)
    return {"spots": list(zip(*rows, strict=True))}


def wash_data(wash: Wash, room: float) -> dict[str, Any]:
    return {
        "bands": [(band.least, band.colour) for band in wash.bands],
        "unit": wash.unit,
        "smooth": wash.smooth,
        "parts": wash.parts,
        "scenarios": wash.scenarios,
        "voxel": wash.volume and wash.volume.grid.spacing_mm,
        "volume": wash.volume and pack_one(wash.volume, room),
    }


def _regions(
    result: PlanResult, regions: Sequence[ShownRegion], histograms: Histograms, room: int
) -> list[dict[str, Any]]:
    """Every region has its band. The first have each scenario's curve too, for as long as there is room."""
    described, for_shapes, for_curves = [], SHARES["shapes"] * room, SHARES["curves"] * room
    for done, region in enumerate(regions):
        share = max(1 / (len(regions) - done), 0.25 if done < 12 else 0)  # the body is among these, and is large
        shape = pack_one(region.shape(result.scene.grid), share * for_shapes, SHAPE_STEP)
        planned = histograms.percent(result.evaluation.dvhs[region.label])
        predicted = (result.predicted_dvhs or {}).get(region.label)
        curves = {"planned": _curves(planned), "predicted": predicted and _curves(histograms.percent(predicted))}
        if _size(curves) > for_curves:
            nominal = predicted and _curves(histograms.percent(predicted[:1]))
            curves = {"planned": _curves(planned[:1]), "predicted": nominal}
        for_shapes, for_curves = for_shapes - _size(shape), for_curves - _size(curves)
        band = _curves(np.array([planned.min(0), planned.max(0)]))
        look = {"name": region.name, "colour": region.colour, "ring": region.ring, "drawn": region.drawn}
        described.append({**look, "shape": shape, "band": band, **curves})
    return described


def _curves(percent: Array) -> str:
    """In tenths of a per cent."""
    return deflate(np.rint(10 * percent).astype(np.uint16))


def _size(data: object) -> int:
    return len(json.dumps(data))
