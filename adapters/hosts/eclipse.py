"""Eclipse, through the objects that PyESAPI hands out. It has not met a real installation.

Call these from the thread that made the application. Nothing here saves, or changes a plan that was there before.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from steadybeam.adapters.api.arrays import Layout
from steadybeam.adapters.dicom.identity import STRUCTURE_SET
from steadybeam.adapters.dicom.layers import is_out
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.patient.contours.drawings import Drawing, place
from steadybeam.core.patient.stack import Plane, Stack
from steadybeam.core.values.case import DEVICES, Case, Roi
from steadybeam.core.values.grid import Array, Volume
from steadybeam.core.values.plan import Beam, Plan

LONGEST_ID = 13
PER_GY = {"Gy": 1, "cGy": 100}
PROBE = 1_000_000  # a stored value large enough to show the scale to many digits


def read_case(structure_set: Any) -> Case:
    """A structure set and its CT as a case, with the identity that lets an exported plan be imported.

    Assigned CT values are written into the CT, except that a couch's or a bolus's become that ROI's material.
    """
    image, patient = structure_set.Image, structure_set.Patient
    shape, steps_mm, origin_mm = _geometry(image)
    planes = [Plane(origin_mm + k * steps_mm[2], steps_mm[[1, 0]], (shape[1], shape[0])) for k in range(shape[2])]
    layout, stack = Layout.along(shape, steps_mm, origin_mm), Stack.of(planes)
    rois, notes, assigned = [], [], []
    for structure in structure_set.Structures:
        named = Roi(structure.Id, None, structure.DicomType or "", number=getattr(structure, "ROINumber", None))
        roi, remarks = place(Drawing(named, "", _contours(structure, shape[2]), []), stack, "")
        is_assigned, assigned_hu = structure.GetAssignedHU(0.0)  # Python.NET returns an `out` argument
        rois.append(evolve(roi, hu=assigned_hu) if is_assigned and roi.kind in DEVICES else roi)
        notes += remarks
        if is_assigned and roi.kind not in DEVICES:
            assigned.append((roi, assigned_hu))
            notes.append(f"ROI '{roi.name}' has {assigned_hu:g} HU assigned in Eclipse, which replaced the CT's.")
    hu, zero = image.np_array_like(), image.VoxelToDisplayValue(0)
    hu *= (image.VoxelToDisplayValue(1000) - zero) / 1000
    hu += zero
    position = "".join(filter(str.isupper, str(image.ImagingOrientation)))  # HeadFirstSupine is HFS
    case = layout.case(hu, rois, position)
    for roi, assigned_hu in sorted(assigned, key=lambda pair: -pair[0].volume_cc):  # the smaller one wins
        if roi.coverage:
            case.ct.values[...] += roi.coverage.within(layout.grid).values * (assigned_hu - case.ct.values)
    identity = {
        "PatientID": patient.Id,
        "PatientName": f"{patient.LastName}^{patient.FirstName}",
        "StudyInstanceUID": image.Series.Study.UID,
        STRUCTURE_SET: structure_set.UID,
    }
    return evolve(case, frame_of_reference=image.FOR, identity=identity, notes=tuple(notes))


def write_dose(
    course: Any, structure_set: Any, plan_id: str, dose: Volume, *, prescription_gy: float, fractions: int, unit: str
) -> Any:
    """A new plan with no beams, which shows a dose in Gy(RBE) for the course. `unit` is the site's, Gy or cGy."""
    import pyesapi

    require(unit in PER_GY, f"`unit` is the one that Eclipse is set to, 'Gy' or 'cGy', not {unit!r}.")
    require(0 < len(plan_id) <= LONGEST_ID, f"A plan's ID has 1 to {LONGEST_ID} characters, unlike '{plan_id}'.")
    is_free = all(plan.Id.casefold() != plan_id.casefold() for plan in course.PlanSetups)
    require(is_free, f"The course already has a plan '{plan_id}', which is left as it is. Choose another ID.")
    plan = course.AddExternalPlanSetup(structure_set)
    try:
        plan.Id = plan_id
        plan.SetPrescription(fractions, pyesapi.DoseValue(prescription_gy / fractions * PER_GY[unit], unit), 1.0)
        _fill(pyesapi, plan.CreateEvaluationDose(), dose, prescription_gy)
    except BaseException:
        course.RemovePlanSetup(plan)
        raise
    return plan


def check_plan(ion_plan: Any, plan: Plan) -> None:
    """Reads back a plan that was imported from our RP.dcm, and raises an error that names any difference."""
    beams = [beam for beam in ion_plan.IonBeams if not beam.IsSetupField]
    _compare("the number of fractions", ion_plan.NumberOfFractions or 0, plan.fractions, 0)
    _compare("the number of beams", len(beams), len(plan.beams), 0)
    for theirs, ours in zip(sorted(beams, key=lambda beam: beam.BeamNumber), plan.beams, strict=True):
        _check_beam(theirs, ours)


def _xyz(vector: Any) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z


def _geometry(image: Any) -> tuple[tuple[int, int, int], Array, Array]:
    """The shape, steps and origin of an image or a dose."""
    directions = np.array([_xyz(image.XDirection), _xyz(image.YDirection), _xyz(image.ZDirection)])
    steps_mm = directions * [[image.XRes], [image.YRes], [image.ZRes]]
    return (image.XSize, image.YSize, image.ZSize), steps_mm, np.array(_xyz(image.Origin))


def _contours(structure: Any, planes: int) -> list[Array]:
    """PyESAPI's masks would ask Eclipse once for each pixel of a slice, and lose the partial voxels."""
    if structure.IsEmpty or not structure.HasSegment:
        return []
    outlines = (outline for plane in range(planes) for outline in structure.GetContoursOnImagePlane(plane))
    return [np.array([_xyz(point) for point in outline]) for outline in outlines if len(outline) >= 3]


def _fill(pyesapi: Any, evaluation: Any, dose: Volume, prescription_gy: float) -> None:
    layout = Layout.along(*_geometry(evaluation))
    zero, probe = evaluation.VoxelToDoseValue(0), evaluation.VoxelToDoseValue(PROBE)
    per_gy = (PER_GY | {"%": 100 / prescription_gy}).get(probe.UnitAsString, np.nan)
    step_gy, gy = (probe.Dose - zero.Dose) / PROBE / per_gy, layout.array(dose)
    require(
        zero.Dose == 0 and gy.max() / 2**31 < step_gy <= prescription_gy / 1000,
        f"Eclipse stores this dose in steps of {probe.Dose / PROBE:g} {probe.UnitAsString}, which cannot hold it. "
        "Import RD.dcm instead.",
    )
    low, high = layout.grid.bounds_mm + np.outer((-1, 1), layout.grid.spacing_mm)
    hot = dose.trimmed(prescription_gy / 2)
    covered = not hot or ((hot.grid.bounds_mm >= low) & (hot.grid.bounds_mm <= high)).all()
    require(covered, "Eclipse's dose grid does not cover the dose. Check that the dose belongs to this structure set.")
    stored = np.rint(gy.astype(float) / step_gy).astype(int)
    for index in range(stored.shape[2]):
        plane = pyesapi.Array.CreateInstance(pyesapi.Int32, *stored.shape[:2])
        used = np.nonzero(stored[:, :, index])
        for i, j, value in np.column_stack([*used, stored[:, :, index][used]]).tolist():
            plane[i, j] = value
        evaluation.SetVoxels(index, plane)
    _compare("the dose (Gy)", evaluation.np_array_like() / per_gy, gy, step_gy + 1e-4 * prescription_gy)


def _check_beam(theirs: Any, ours: Beam) -> None:
    points, of = list(theirs.IonControlPoints), f"of beam {ours.number}"
    angles = np.array([points[0].GantryAngle - ours.gantry_deg, points[0].PatientSupportAngle - ours.couch_deg])
    _compare(f"the gantry or couch angle {of}", (angles + 180) % 360, [180, 180], 0.05)
    _compare(f"the isocentre {of}", _xyz(theirs.IsocenterPosition), ours.isocentre_mm, 0.05)
    shifters = {layer.shifter.id for layer in ours.layers if layer.shifter}
    same = {shifter.Id for shifter in theirs.RangeShifters} == shifters
    require(same, f"Eclipse holds another range shifter than was planned in beam {ours.number}. Do not use this plan.")
    _check_devices(theirs, ours)
    mu_per_weight = theirs.Meterset.Value / (points[-1].MetersetWeight or np.nan)
    spots = ((point.NominalBeamEnergy, spot) for point in points for spot in point.FinalSpotList if spot.Weight > 0)
    read = [(mev, spot.Position.x, spot.Position.y, spot.Weight * mu_per_weight) for mev, spot in spots]
    planned = [
        (layer.energy_mev, *xy, mu) for layer in ours.layers for xy, mu in zip(layer.xy_mm, layer.meterset, strict=True)
    ]
    _compare(f"the number of spots {of}", len(read), len(planned), 0)
    found, wanted = _in_order(read), _in_order(planned)
    _compare(f"an energy {of}", found[:, 0], wanted[:, 0], 0.01)
    _compare(f"a spot position {of}", found[:, 1:3], wanted[:, 1:3], 0.05)
    _compare(f"a spot's MU {of}", found[:, 3], wanted[:, 3], 1e-3 * wanted[:, 3])


def _check_devices(theirs: Any, ours: Beam) -> None:
    """The boluses, the snout, and each layer's range shifter. A control point that states none keeps the last."""
    of, settings, found = f"of beam {ours.number}", list[Any](), []
    _compare(f"the number of boluses {of}", len(list(theirs.Boluses)), len(ours.boluses), 0)
    for point in theirs.IonControlPoints:
        settings = list(point.RangeShifterSettings) or settings
        inserted = [each for each in settings if not is_out(str(each.RangeShifterSetting))]
        if ours.snout_mm:
            _compare(f"the snout's position {of}", point.SnoutPosition, ours.snout_mm, 0.5)
        if any(spot.Weight > 0 for spot in point.FinalSpotList):
            found.append((len(inserted), sum(each.IsocenterToRangeShifterDistance for each in inserted)))
    planned = [(1, layer.shifter.distance_mm) if layer.shifter else (0, 0) for layer in ours.layers]
    _compare(f"the number of layers {of}", len(found), len(planned), 0)
    _compare(f"a range shifter's setting {of}", [n for n, _ in found], [n for n, _ in planned], 0)
    _compare(f"a range shifter's distance {of}", found, planned, 0.5)


def _in_order(spots: Sequence[tuple[float, ...]]) -> Array:
    """Eclipse may scan a layer in another order."""
    table = np.array(spots)
    return np.asarray(table[np.lexsort(table[:, :3].round(2).T[::-1])])


def _compare(what: str, found: Any, wanted: Any, tolerance: Any) -> None:
    difference = np.abs(np.subtract(found, wanted))
    if not np.all(difference <= tolerance):
        raise SteadybeamError(f"Read back from Eclipse, {what} is off by {difference.max():.4g}. Do not use this plan.")
