"""Reading an RT Ion Plan. It needs no machine, and what no engine models is listed, not refused."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from attrs import evolve
from pydicom.dataset import Dataset

from steadybeam.adapters.dicom.datasets import PLAN, items, number, numbers, open_file, scan, text
from steadybeam.adapters.dicom.layers import is_out, read_layers
from steadybeam.core.commissioning.delivery import shown_by
from steadybeam.core.errors import require
from steadybeam.core.limits import check_size
from steadybeam.core.values.case import POSITIONS
from steadybeam.core.values.machine import Delivery
from steadybeam.core.values.plan import Beam, Plan

_DEVICES = {
    "an aperture": ("NumberOfBlocks", "IonBlockSequence"),
    "a compensator": ("NumberOfCompensators", "IonRangeCompensatorSequence"),
    "a wedge": ("NumberOfWedges", "IonWedgeSequence"),
    "a ripple filter or range modulator": ("NumberOfRangeModulators", "RangeModulatorSequence"),
}
_TILTS = {
    "a pitched couch": "TableTopPitchAngle",
    "a rolled couch": "TableTopRollAngle",
    "an eccentric couch rotation": "TableTopEccentricAngle",
    "a pitched gantry": "GantryPitchAngle",
}
_MOVEMENTS = {
    "a gantry that turns during delivery (an arc)": "GantryAngle",
    "a couch that turns during delivery": "PatientSupportAngle",
    "an isocentre that moves during delivery": "IsocenterPosition",
}
CALIBRATED_BY = ". CT calibration in steadybeam: "  # ends RTPlanDescription, before the name
_IMAGING = ("SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM")


def find_plans(folder: Path) -> list[Path]:
    """The RT Ion Plans in and below a folder, one of each set of copies."""
    return [file.path for file in scan(folder).distinct(PLAN)]


def read_plan(path: Path) -> Plan:
    """The beams that deliver dose, with their spots' metersets for one fraction. Set-up beams are left out.

    A plan that states no patient position gets an empty one, which stands for its CT's.
    """
    with open_file(path, PLAN).reading() as data:
        return _plan(data)


def read_delivery(path: Path) -> tuple[str, Delivery]:
    """A machine's name, and what one of its plans shows it to deliver: the machine itself may allow more."""
    with open_file(path, PLAN).reading() as data:
        plan = _plan(data)
        shown, scanned = shown_by(plan), {beam.number for beam in plan.beams if beam.layers}
        beams = [beam for beam in items(data, "IonBeamSequence") if number(beam, "BeamNumber") in scanned]
        return plan.machine_name, evolve(
            shown,
            snout_id=next((text(snout, "SnoutID") for snout in items(beams[0], "SnoutSequence")), ""),
            spot_tune_id=text(items(beams[0], "IonControlPointSequence")[0], "ScanSpotTuneID") or shown.spot_tune_id,
            support_id=text(beams[0], "PatientSupportID") or shown.support_id,
            shifter_offset_mm=next(_shifter_offsets_mm(beams), 0.0),
        )


def _shifter_offsets_mm(beams: list[Dataset]) -> Iterator[float]:
    for point in (point for beam in beams for point in items(beam, "IonControlPointSequence")):
        for item in items(point, "RangeShifterSettingsSequence"):
            shifter_mm, snout_mm = number(item, "IsocenterToRangeShifterDistance"), number(point, "SnoutPosition")
            if shifter_mm and snout_mm and not is_out(text(item, "RangeShifterSetting")):
                yield round(shifter_mm - snout_mm, 2)


def is_setup(beam: Dataset) -> bool:
    return text(beam, "TreatmentDeliveryType") in _IMAGING


def _plan(data: Dataset) -> Plan:
    listed, groups = items(data, "IonBeamSequence"), items(data, "FractionGroupSequence")
    require(listed, "The plan has no beams. Export it with its beams.")
    points = items(data, "IonBeamSequence", "IonControlPointSequence")
    check_size("spots", sum(number(point, "NumberOfScanSpotPositions") or 0 for point in points) / 2)  # listed twice
    metersets = _metersets(data)
    treating = [beam for beam in listed if not is_setup(beam)]
    setups = {number(s, "PatientSetupNumber"): text(s, "PatientPosition") for s in items(data, "PatientSetupSequence")}
    used = {setups.get(number(beam, "ReferencedPatientSetupNumber"), "") for beam in treating} - {""}
    positions = sorted(used or set(setups.values()) - {""}) or [""]
    machines = list(dict.fromkeys(text(beam, "TreatmentMachineName") for beam in treating)) or [""]
    fractions = int(number(groups[0], "NumberOfFractionsPlanned") or 0) if groups else 0
    faults = {
        "several fraction groups": len(groups) > 1,
        "no stated number of fractions": fractions < 1,
        "beams for several patient positions": len(positions) > 1,
        f"the patient position {positions[0]}": positions[0] not in ("", *POSITIONS),
    }
    shared = tuple(fault for fault, found in faults.items() if found)
    levels = _levels(data)
    beams = [_beam(beam, metersets.get(number(beam, "BeamNumber"))) for beam in treating]
    return Plan(
        beams=tuple(evolve(b, unmodelled=b.unmodelled + shared) for b in beams if b.layers or b.unmodelled),
        fractions=max(fractions, 1),
        machine_name=", ".join(filter(None, machines)),
        position=positions[0],
        frame_of_reference=text(data, "FrameOfReferenceUID"),
        prescription_gy=max((gy for gy, _ in levels), default=None),
        uid=text(data, "SOPInstanceUID"),
        calibration_name=text(data, "RTPlanDescription").partition(CALIBRATED_BY)[2],
        levels_gy=levels,
    )


def _metersets(data: Dataset) -> dict[float | None, float | None]:
    """By beam number."""
    keys = [number(beam, "BeamNumber") for beam in items(data, "IonBeamSequence")]
    require(len(set(keys) - {None}) == len(keys), "Its beams do not each have their own number. Export it again.")
    metersets = {}
    for item in items(data, "FractionGroupSequence", "ReferencedBeamSequence"):
        key, meterset = number(item, "ReferencedBeamNumber"), number(item, "BeamMeterset")
        require(key in keys, f"It gives a meterset to beam {key or 0:g}, which it does not hold. Export it again.")
        require((meterset or 0) >= 0, f"Beam {key or 0:g} has a negative meterset. Export the plan again.")
        metersets[key] = meterset
    return metersets


def _levels(data: Dataset) -> tuple[tuple[float, int | None], ...]:
    """The doses to targets, each with the ROI that it names. A dose at a point counts only where no volume has one."""
    dosed = (item for item in items(data, "DoseReferenceSequence") if number(item, "TargetPrescriptionDose"))
    targets = [item for item in dosed if text(item, "DoseReferenceType") == "TARGET"]
    volumes = [item for item in targets if text(item, "DoseReferenceStructureType") in ("SITE", "VOLUME")]
    stated = ((number(it, "TargetPrescriptionDose"), number(it, "ReferencedROINumber")) for it in volumes or targets)
    return tuple((gy or 0, None if roi is None else int(roi)) for gy, roi in stated)


def _beam(data: Dataset, meterset: float | None) -> Beam:
    key, points = int(data.BeamNumber), items(data, "IonControlPointSequence")
    first, scanned = points[0] if points else Dataset(), text(data, "ScanMode").startswith("MODULATED")
    layers, faults = read_layers(data, f"Beam {key}", meterset) if scanned else ((), [])
    if layers or (not scanned and meterset != 0):
        faults += _unmodelled(data, points, meterset)
    isocentre, sad_mm = numbers(first, "IsocenterPosition"), numbers(data, "VirtualSourceAxisDistances").tolist()
    return Beam(
        gantry_deg=number(first, "GantryAngle") or 0.0,
        couch_deg=number(first, "PatientSupportAngle") or 0.0,
        isocentre_mm=isocentre if len(isocentre) == 3 else (0, 0, 0),
        layers=layers,
        name=text(data, "BeamName"),
        number=key,
        unit=text(data, "PrimaryDosimeterUnit"),
        unmodelled=tuple(dict.fromkeys(faults)),
        boluses=_boluses(data),
        snout_mm=number(first, "SnoutPosition"),
        sad_mm=(sad_mm[0], sad_mm[-1]) if sad_mm and min(sad_mm) > 0 else None,
    )


def _boluses(beam: Dataset) -> frozenset[int]:
    stated = (number(item, "ReferencedROINumber") for item in items(beam, "ReferencedBolusSequence"))
    return frozenset(int(key) for key in stated if key is not None)


def _unmodelled(beam: Dataset, points: list[Dataset], meterset: float | None) -> Iterator[str]:
    if (particle := text(beam, "RadiationType")) != "PROTON":
        yield f"particles other than protons ({particle or 'not stated'})"
    if not (mode := text(beam, "ScanMode")).startswith("MODULATED"):
        yield f"no spot scanning (ScanMode {mode or 'not stated'})"
    if text(beam, "ModulatedScanModeType") in ("LINEAR", "MIXED"):
        yield "line scanning"
    if meterset is None:
        yield "no stated meterset"
    if (unit := text(beam, "PrimaryDosimeterUnit")) not in ("MU", "NP"):
        yield f"a meterset in neither MU nor protons ({unit or 'not stated'})"
    if text(beam, "PatientSupportType") == "CHAIR":
        yield "a treatment chair"
    yield from (device for device, (count, listed) in _DEVICES.items() if number(beam, count) or items(beam, listed))
    if items(beam, "IonBeamLimitingDeviceSequence"):
        yield "a collimator"
    if number(beam, "NumberOfRangeShifters") and not items(beam, "RangeShifterSequence"):
        yield "a range shifter with no ID"
    if (number(beam, "NumberOfBoli") or 0) > len(_boluses(beam)):
        yield "a bolus with no ROI"
    if _scatters(beam):
        yield "a scatterer"
    for fault, keyword in _TILTS.items():
        if any(abs(((number(point, keyword) or 0) + 180) % 360 - 180) > 0.01 for point in points):
            yield fault
    for fault, keyword in _MOVEMENTS.items():
        stated = [numbers(point, keyword) for point in points]
        if not stated or len(stated[0]) != (3 if keyword == "IsocenterPosition" else 1):
            yield f"no {keyword}"
        elif any(len(values) and np.abs(values - stated[0]).max() > 0.01 for values in stated):
            yield fault


def _scatters(beam: Dataset) -> bool:
    """Scanning magnets are listed among the spreading devices too, and a scatterer may be out."""
    settings = items(beam, "IonControlPointSequence", "LateralSpreadingDeviceSettingsSequence")
    for device in items(beam, "LateralSpreadingDeviceSequence"):
        key = number(device, "LateralSpreadingDeviceNumber")
        own = [item for item in settings if number(item, "ReferencedLateralSpreadingDeviceNumber") == key]
        out = own and all(is_out(text(item, "LateralSpreadingDeviceSetting")) for item in own)
        if text(device, "LateralSpreadingDeviceType") != "MAGNET" and not out:
            return True
    return False
