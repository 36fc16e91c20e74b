"""A plan as an RT Ion Plan: unapproved, and marked for research."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from steadybeam.adapters.dicom.export import RESEARCH, dataset, fitted, header, now, reference, save
from steadybeam.adapters.dicom.identity import STRUCTURE_SET, completed
from steadybeam.adapters.dicom.plan import CALIBRATED_BY
from steadybeam.adapters.disk.output import new_file
from steadybeam.core.errors import require
from steadybeam.core.physics.pencil import Pencil
from steadybeam.core.values.case import Case, Roi
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam, Layer, Plan


def write_plan(path: Path, plan: Plan, case: Case, machine: Machine, new_uid: str = "") -> str:
    """Write the spots that have weight, and return the SOPInstanceUID, which is new."""
    identity = completed(case)
    same_frame = plan.frame_of_reference in ("", case.frame_of_reference, identity["FrameOfReferenceUID"])
    require(same_frame, "The plan is in another frame of reference than the case. Export it with its own case.")
    for beam in plan.beams:
        require(not beam.unmodelled, f"Beam {beam.number} has {', '.join(beam.unmodelled)}, which an export loses.")
    require((plan.weights >= 0).all(), "Cannot export spot weights that are negative or not numbers.")
    beams = plan.without_empty_spots().beams
    require(beams, "Cannot export a plan that has no spot with weight.")
    distinct = len({beam.number for beam in beams}) == len(beams)
    numbered = [(beam.number if distinct else index, beam) for index, beam in enumerate(beams, 1)]
    group = dataset(
        FractionGroupNumber=1,
        NumberOfFractionsPlanned=plan.fractions,
        NumberOfBeams=len(beams),
        NumberOfBrachyApplicationSetups=0,
        ReferencedBeamSequence=[dataset(ReferencedBeamNumber=n, BeamMeterset=beam.meterset) for n, beam in numbered],
    )
    date, time = now()
    elements = header(identity, case.simulated, uid.RTIonPlanStorage, "RTPLAN") | {
        "SOPInstanceUID": new_uid or uid.generate_uid(),
        "RTPlanLabel": "RESEARCH",
        "RTPlanName": "steadybeam research plan",
        "RTPlanDescription": _description(plan, machine),
        "RTPlanDate": date,
        "RTPlanTime": time,
        "PlanIntent": "RESEARCH",
        "RTPlanGeometry": "PATIENT" if STRUCTURE_SET in identity else "TREATMENT_DEVICE",
        "FractionGroupSequence": [group],
        "PatientSetupSequence": [dataset(PatientSetupNumber=1, PatientPosition=plan.position or case.position)],
        "IonBeamSequence": [_beam(n, beam, machine) for n, beam in numbered],
        "ApprovalStatus": "UNAPPROVED",
    }
    if STRUCTURE_SET in identity:
        elements["ReferencedStructureSetSequence"] = [reference(uid.RTStructureSetStorage, identity[STRUCTURE_SET])]
    if levels := plan.levels_gy or ([(plan.prescription_gy, None)] if plan.prescription_gy else []):
        rois = case.numbered if STRUCTURE_SET in identity else {}
        elements["DoseReferenceSequence"] = [_level(n, *level, rois) for n, level in enumerate(levels, 1)]
    with new_file(Path(path)) as staging:
        save(staging, elements)
    return str(elements["SOPInstanceUID"])


def _level(number: int, dose_gy: float, roi: int | None, rois: Mapping[int, Roi]) -> Dataset:
    """A target's dose, with its ROI if the structure set has that."""
    drawn = rois.get(roi) if roi is not None else None
    return dataset(
        DoseReferenceNumber=number,
        DoseReferenceStructureType="VOLUME" if drawn else "SITE",
        DoseReferenceDescription=f"{fitted(drawn.name, 50) if drawn else 'Target'}, Gy(RBE)",
        DoseReferenceType="TARGET",
        TargetPrescriptionDose=dose_gy,
        **({"ReferencedROINumber": roi} if drawn else {}),
    )


def _description(plan: Plan, machine: Machine) -> str:
    generic = ". Made for a generic machine that does not exist" if machine.generic else ""
    return RESEARCH + generic + (CALIBRATED_BY + fitted(plan.calibration_name, 255) if plan.calibration_name else "")


def _beam(number: int, beam: Beam, machine: Machine) -> Dataset:
    shifters = list(dict.fromkeys(layer.shifter.id for layer in beam.layers if layer.shifter))
    points = [dataset(ControlPointIndex=i, **point) for i, point in enumerate(_control_points(beam, machine, shifters))]
    item = dataset(
        BeamNumber=number,
        BeamName=fitted(beam.name or f"Beam {number}"),
        BeamType="STATIC",
        RadiationType="PROTON",
        ScanMode="MODULATED",
        ModulatedScanModeType="STATIONARY",
        TreatmentMachineName=fitted(machine.name, 16),
        TreatmentDeliveryType="TREATMENT",
        PrimaryDosimeterUnit=beam.unit,
        VirtualSourceAxisDistances=machine.sad_mm,
        ReferencedPatientSetupNumber=1,
        PatientSupportType="TABLE",
        PatientSupportID=fitted(machine.delivery.support_id, 16),
        NumberOfWedges=0,
        NumberOfCompensators=0,
        NumberOfBoli=len(beam.boluses),
        NumberOfBlocks=0,
        NumberOfRangeShifters=len(shifters),
        NumberOfLateralSpreadingDevices=2,
        LateralSpreadingDeviceSequence=[
            dataset(LateralSpreadingDeviceNumber=n, LateralSpreadingDeviceID=name, LateralSpreadingDeviceType="MAGNET")
            for n, name in enumerate(("MagnetX", "MagnetY"), 1)
        ],
        NumberOfRangeModulators=0,
        FinalCumulativeMetersetWeight=beam.meterset,
        NumberOfControlPoints=len(points),
        IonControlPointSequence=points,
    )
    if machine.delivery.snout_id:
        item.SnoutSequence = [dataset(SnoutID=fitted(machine.delivery.snout_id, 16))]
    if beam.boluses:
        item.ReferencedBolusSequence = [dataset(ReferencedROINumber=roi) for roi in sorted(beam.boluses)]
    if shifters:
        item.RangeShifterSequence = [
            dataset(RangeShifterNumber=n, RangeShifterID=fitted(name, 16), RangeShifterType="BINARY")
            for n, name in enumerate(shifters, 1)
        ]
    return item


def _control_points(beam: Beam, machine: Machine, shifters: list[str]) -> Iterator[dict[str, Any]]:
    """Two for each layer: one that holds its weights, and one of zeros that closes it."""
    running = [0.0, *np.cumsum([layer.meterset.sum() for layer in beam.layers[:-1]]), beam.meterset]
    for index, layer in enumerate(beam.layers):
        spots = {
            "NominalBeamEnergy": layer.energy_mev,
            "ScanSpotTuneID": fitted(machine.delivery.spot_tune_id, 16),
            "ScanningSpotSize": _spot_size_mm(machine, layer.energy_mev),
            "NumberOfScanSpotPositions": len(layer.meterset),
            "ScanSpotPositionMap": layer.xy_mm,
            "NumberOfPaintings": layer.paintings,
        }
        changes = {} if index else _geometry(beam, machine)
        if shifters and (not index or layer.shifter != beam.layers[index - 1].shifter):
            changes["RangeShifterSettingsSequence"] = list(_shifter_settings(beam, layer, machine, shifters))
        yield spots | changes | {"CumulativeMetersetWeight": running[index], "ScanSpotMetersetWeights": layer.meterset}
        yield spots | {"CumulativeMetersetWeight": running[index + 1], "ScanSpotMetersetWeights": 0 * layer.meterset}


def _spot_size_mm(machine: Machine, energy_mev: float) -> Array:
    """The core's full width at half maximum along X and Y, in air at the isocentre."""
    pencil = Pencil.of(machine, energy_mev)
    return np.asarray(np.sqrt(8 * np.log(2) * pencil.moments[pencil.weight.argmax(), :, 0]))


def _geometry(beam: Beam, machine: Machine) -> dict[str, Any]:
    delivery = machine.delivery
    carrying = [layer.shifter.distance_mm - delivery.shifter_offset_mm for layer in beam.layers if layer.shifter]
    return {
        "GantryAngle": beam.gantry_deg % 360,
        "GantryRotationDirection": "NONE",
        "GantryPitchAngle": 0,
        "GantryPitchRotationDirection": "NONE",
        "BeamLimitingDeviceAngle": 0,
        "BeamLimitingDeviceRotationDirection": "NONE",
        "PatientSupportAngle": beam.couch_deg % 360,
        "PatientSupportRotationDirection": "NONE",
        "TableTopPitchAngle": 0,
        "TableTopPitchRotationDirection": "NONE",
        "TableTopRollAngle": 0,
        "TableTopRollRotationDirection": "NONE",
        "TableTopVerticalPosition": None,
        "TableTopLongitudinalPosition": None,
        "TableTopLateralPosition": None,
        "IsocenterPosition": beam.isocentre_mm,
        "LateralSpreadingDeviceSettingsSequence": [
            dataset(
                ReferencedLateralSpreadingDeviceNumber=number,
                LateralSpreadingDeviceSetting="IN",
                IsocenterToLateralSpreadingDeviceDistance=distance_mm,
                LateralSpreadingDeviceWaterEquivalentThickness=0,
            )
            for number, distance_mm in enumerate(machine.sad_mm, 1)
        ],
        "SnoutPosition": beam.snout_mm or min(carrying, default=delivery.snout_position_mm),
    }


def _shifter_settings(beam: Beam, layer: Layer, machine: Machine, shifters: list[str]) -> Iterator[Dataset]:
    """One that is out still has its place."""
    for number, name in enumerate(shifters, 1):
        setting = next(each.shifter for each in (layer, *beam.layers) if each.shifter and each.shifter.id == name)
        item = dataset(ReferencedRangeShifterNumber=number, IsocenterToRangeShifterDistance=setting.distance_mm)
        item.RangeShifterSetting = "IN" if setting == layer.shifter else "OUT"
        if setting == layer.shifter:
            item.RangeShifterWaterEquivalentThickness = setting.wet_mm or machine.shifter(setting).wet_mm
        yield item
