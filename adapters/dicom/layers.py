"""The energy layers of an ion beam, from its control points."""

from collections.abc import Iterator

import numpy as np
from attrs import evolve, frozen
from pydicom.dataset import Dataset

from steadybeam.adapters.dicom.datasets import items, number, numbers, text
from steadybeam.core.errors import require
from steadybeam.core.values.grid import Array
from steadybeam.core.values.plan import Layer, ShifterSetting

_AGAIN = "Export the plan again."


@frozen
class _Shifter:
    """One range shifter, as the control points so far have left it."""

    id: str
    setting: str = ""
    distance_mm: float | None = None
    wet_mm: float | None = None

    def after(self, item: Dataset) -> _Shifter:
        setting = text(item, "RangeShifterSetting").upper() or self.setting
        distance = number(item, "IsocenterToRangeShifterDistance")
        same_slabs = setting == self.setting or is_out(setting) or is_out(self.setting)
        wet = number(item, "RangeShifterWaterEquivalentThickness") or (self.wet_mm if same_slabs else None)
        return _Shifter(self.id, setting, self.distance_mm if distance is None else distance, wet)


def is_out(setting: str) -> bool:
    """Whether a device's setting takes it out of the beam. Vendors write OUT, or a zero for each slab."""
    return setting.upper() == "OUT" or (bool(setting) and not setting.strip("0."))


def _in_beam(shifters: list[_Shifter], snout_mm: float | None) -> tuple[ShifterSetting | None, str]:
    """The range shifter that a layer passes, or why that cannot be told."""
    inserted = [shifter for shifter in shifters if not is_out(shifter.setting)]
    if len(inserted) != 1:
        return None, "several range shifters at once" if inserted else ""
    (shifter,) = inserted
    distance = snout_mm if shifter.distance_mm is None else shifter.distance_mm
    if not shifter.setting:
        return None, f"range shifter '{shifter.id}' set neither in nor out"
    if distance is None:
        return None, f"range shifter '{shifter.id}' at no stated position"
    if shifter.wet_mm is None and shifter.setting not in ("IN", "1"):
        return None, f"range shifter '{shifter.id}' at setting '{shifter.setting}' with no stated thickness"
    require((shifter.wet_mm or 0) >= 0, f"Range shifter '{shifter.id}' has a negative thickness. {_AGAIN}")
    return ShifterSetting(shifter.id, distance, shifter.wet_mm), ""


def _control_points(beam: Dataset) -> Iterator[tuple[Layer, str]]:
    """Each as a layer of weights, with settings carried forward, and what of its range shifter is not modelled."""
    shifters = {
        number(item, "RangeShifterNumber"): _Shifter(text(item, "RangeShifterID"))
        for item in items(beam, "RangeShifterSequence")
    }
    energy, snout, xy, paintings = 0.0, None, np.zeros(0), 1
    for point in items(beam, "IonControlPointSequence"):
        energy = number(point, "NominalBeamEnergy") or energy
        snout = snout if (moved := number(point, "SnoutPosition")) is None else moved
        for item in items(point, "RangeShifterSettingsSequence"):
            key = next(iter(shifters)) if len(shifters) == 1 else number(item, "ReferencedRangeShifterNumber")
            shifters[key] = shifters.get(key, _Shifter("")).after(item)
        weights = numbers(point, "ScanSpotMetersetWeights")
        xy = numbers(point, "ScanSpotPositionMap") if "ScanSpotPositionMap" in point else xy
        paintings = max(int(number(point, "NumberOfPaintings") or paintings), 1)
        shifter, fault = _in_beam(list(shifters.values()), snout)
        yield Layer(energy, xy, weights, shifter, paintings), fault


def _close(stated: Array | float, summed: Array | float, total: float) -> Array:
    """Allows for weights in single precision, and running totals written to a few digits."""
    return np.isclose(stated, summed, rtol=1e-3, atol=1e-4 * total)


def read_layers(beam: Dataset, label: str, meterset: float | None) -> tuple[tuple[Layer, ...], list[str]]:
    """The layers, holding only spots with weight, and what in them is not modelled."""
    points = items(beam, "IonControlPointSequence")
    declared = number(beam, "NumberOfControlPoints")
    as_declared = declared in (None, len(points))
    require(as_declared, f"{label} declares {declared or 0:g} control points and lists {len(points)}. {_AGAIN}")
    parsed = list(_control_points(beam))
    sums = np.array([layer.meterset.sum() for layer, _ in parsed])
    running = np.array([number(point, "CumulativeMetersetWeight") for point in points], float)  # NaN where empty
    final = number(beam, "FinalCumulativeMetersetWeight") or float(sums.sum())
    # A control point's weights are delivered on the way to the next. Some writers count them on arrival instead.
    steps = np.diff(running, prepend=0)
    if not _close(steps, sums, final).all():
        steps = np.diff(running, append=final)
    layers: list[Layer] = []
    faults = []
    for index, (point, (layer, fault)) in enumerate(zip(points, parsed, strict=True)):
        weights = layer.meterset
        if index and steps[index] == 0 < steps[index - 1] and np.array_equal(weights, parsed[index - 1][0].meterset):
            continue  # it closes a layer, and repeats the weights where it should have zeros
        where = f"{label}, layer {len(layers) + 1} ({layer.energy_mev:g} MeV, control point {index})"
        if weights.any():
            _check_spots(layer, number(point, "NumberOfScanSpotPositions"), where)
            layers.append(evolve(layer, xy_mm=layer.xy_mm.reshape(-1, 2)[weights > 0], meterset=weights[weights > 0]))
            faults.append(fault)
        require(
            np.isnan(steps[index]) or _close(steps[index], sums[index], final),
            f"{where}: the spot weights add up to {sums[index]:g}, but CumulativeMetersetWeight grows by "
            f"{steps[index]:g}. {_AGAIN}",
        )
    total = sum(float(layer.meterset.sum()) for layer in layers)
    require(
        _close(final, total, final),
        f"{label}: the spot weights add up to {total:g}, but FinalCumulativeMetersetWeight is {final:g}. {_AGAIN}",
    )
    require(layers or not meterset, f"{label} has a meterset of {meterset} and no spot with weight. {_AGAIN}")
    if meterset == 0 or not layers:
        return (), []
    scale = 1.0 if meterset is None else meterset / final
    return tuple(evolve(layer, meterset=layer.meterset * scale) for layer in layers), list(filter(None, faults))


def _check_spots(layer: Layer, declared: float | None, where: str) -> None:
    count = len(layer.meterset)
    require(
        declared in (None, count) and len(layer.xy_mm) == 2 * count,
        f"{where} declares {declared or 0:g} spots, and lists {len(layer.xy_mm) / 2:g} positions "
        f"and {count} weights. {_AGAIN}",
    )
    require(layer.meterset.min() >= 0, f"{where} has a negative spot weight. {_AGAIN}")
    require(layer.energy_mev > 0, f"{where} has no energy. {_AGAIN}")
