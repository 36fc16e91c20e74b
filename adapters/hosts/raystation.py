"""steadybeam in RayStation. Research software, not a medical device; this has not met a real installation.

Fill in the settings below, and run this file as a script with the patient and the planning CT open. It needs only
NumPy and Python 3.6: steadybeam does the work in another process. It adds a new plan, reads it back and compares.
It never changes a plan that was there before, and never saves.
"""

# ruff: noqa: B905, UP006, UP035, UP045  (newer forms fail on Python 3.6)
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

STEADYBEAM = "steadybeam"  # the full path of the command, in its own Python environment
MACHINE = ""  # a steadybeam machine file, whose machine has the name that RayStation knows it by
CALIBRATION = ""  # a CSV file with columns hu and spr
NAME = "steadybeam"  # of the new plan
TASK = "plan"  # or "predict", for the predicted dose alone
SETTINGS: Dict[str, Any] = {}  # as in a config file, such as {"rois": {"ctv": "Prostate"}}
BEAM_SET: Dict[str, Any] = {}  # what your AddNewBeamSet needs besides, such as {"RbeModelName": "Constant 1.1"}

FORMAT_VERSION = 1
MM_PER_CM = 10.0
LONGEST_NAME = 16
ENDS = {"HF": "HeadFirst", "FF": "FeetFirst"}
SIDES = {"S": "Supine", "P": "Prone", "DL": "DecubitusLeft", "DR": "DecubitusRight"}
Arrays = Dict[str, Any]


class AdapterError(Exception):
    """The message names the cause and the cure."""


def run(
    case: Any,
    examination: Any,
    name: str,
    *,
    machine: str,
    calibration: str,
    settings: Optional[Dict[str, Any]] = None,
    task: str = "plan",
    all_scenarios: bool = False,
    report: Optional[str] = None,
    beam_set_keywords: Optional[Dict[str, Any]] = None,
    steadybeam: str = STEADYBEAM,
) -> List[str]:
    """Adds a plan with its dose or, for the task "predict", an empty plan with predicted doses. Returns the notes.

    `report` is a new folder for the plan's report. `beam_set_keywords` go to AddNewBeamSet, such as RbeModelName.
    """
    _check(task in ("plan", "predict"), f"The task is 'plan' or 'predict', not {task!r}.")
    _check(machine and calibration, "Name the machine file and the CT calibration that match RayStation's.")
    _check(0 < len(name) <= LONGEST_NAME - 4, f"The name needs 1 to {LONGEST_NAME - 4} characters, unlike '{name}'.")
    _check_free(case, [name])
    patient, arrays = read_patient(case, examination)
    request = dict(patient, task=task, settings=settings or {}, all_scenarios=all_scenarios)
    request.update(machine=str(machine), calibration=str(calibration), report=report and str(report))
    reply, doses = _hand_over(steadybeam, request, arrays)
    names = [f"{name} s{number:02}" for number in range(len(doses))]
    _check_free(case, names)

    def new_plan(label: str) -> Tuple[Any, Any]:
        return _add_plan(case, examination, label, reply, beam_set_keywords or {})

    try:
        _, beam_set = new_plan(name)
        for beam in reply["beams"]:
            _add_beam(beam_set, beam)
        for beam in reply["beams"]:
            _check_beam(beam_set.Beams[beam["name"]], beam)
        for number, label in enumerate(names):
            cgy, grid = doses[f"dose_{number}"], reply["grid"]
            if hasattr(case, "AddCustomEvaluationDose"):
                written = _add_evaluation_dose(case, examination, beam_set, label, grid, cgy)
            else:  # older versions hold a foreign dose only as a beam set's own, so it gets one with no beams
                written = _set_fraction_dose(*new_plan(label), grid, cgy)
            _check_dose(written, grid, cgy)
    except Exception as error:
        raise AdapterError(f"{error}\nPlan '{name}' is unfinished. Delete it, or close without saving.") from error
    return list(reply["notes"]) + [f"Dose '{label}': {what}." for label, what in zip(names, reply["doses"])]


def read_patient(case: Any, examination: Any) -> Tuple[Dict[str, Any], Arrays]:
    """The CT and the ROIs, in mm and [z, y, x], with no name or ID."""
    stack = examination.Series[0].ImageStack
    slices_cm = np.array(list(stack.SlicePositions), float)
    counts = np.array([stack.NrPixels.x, stack.NrPixels.y, len(slices_cm)], int)
    even_cm = np.linspace(slices_cm[0], slices_cm[-1], counts[2])
    _check(
        counts[2] > 1 and np.allclose(slices_cm, even_cm, 0, 0.01),
        "The CT's slices are not evenly spaced. Export the case as DICOM, and use `steadybeam plan`.",
    )
    directions = np.array([_xyz(stack.RowDirection), _xyz(stack.ColumnDirection), _xyz(stack.SliceDirection)])
    steps_cm = directions * [[stack.PixelSize.x], [stack.PixelSize.y], [even_cm[1] - even_cm[0]]]
    # Whether Corner is a voxel's edge or its centre is not documented. The middle of the image is the same either way.
    box_cm = np.array([_xyz(corner) for corner in stack.GetBoundingBox()])
    voxel_cm, size_cm = np.abs(steps_cm).sum(0), counts.dot(np.abs(steps_cm))
    _check(
        (np.abs(np.ptp(box_cm, axis=0) - size_cm) <= 1.1 * voxel_cm).all(),
        "The CT does not fill its bounding box, so it cannot be placed. Export it as DICOM, and use `steadybeam plan`.",
    )
    scale = stack.ConversionParameters
    stored = np.ascontiguousarray(stack.PixelData, np.uint8).view("<i2" if scale.PixelRepresentation else "<u2")
    arrays, rois = {"ct": stored.reshape(counts[::-1])}, []
    geometries = case.PatientModel.StructureSets[examination.Name].RoiGeometries
    for number, roi in enumerate(case.PatientModel.RegionsOfInterest):
        density = roi.RoiMaterial.OfMaterial.MassDensity if roi.RoiMaterial else None
        rois.append({"name": roi.Name, "kind": str(roi.Type), "density_g_cc": density and float(density)})
        if geometries[roi.Name].HasContours():
            first_cm, arrays[f"roi_{number}"] = _voxels(geometries[roi.Name], box_cm.mean(0) - size_cm / 2, voxel_cm)
            rois[-1]["origin_mm"] = (MM_PER_CM * first_cm).tolist()
    patient = {
        "origin_mm": (MM_PER_CM * (box_cm.mean(0) - (counts - 1).dot(steps_cm) / 2)).tolist(),
        "steps_mm": (MM_PER_CM * steps_cm[::-1]).tolist(),
        "slope": float(scale.RescaleSlope),
        "intercept": float(scale.RescaleIntercept),
        "position": str(examination.PatientPosition),
        "rois": rois,
    }
    return patient, arrays


def save_message(path: Path, header: Dict[str, Any], arrays: Arrays) -> None:
    np.savez(str(path), header=np.array(json.dumps(dict(header, version=FORMAT_VERSION))), **arrays)


def load_message(path: Path) -> Tuple[Dict[str, Any], Arrays]:
    with np.load(str(path), allow_pickle=False) as file:
        arrays = dict(file)
    header = json.loads(str(arrays.pop("header")))
    _check(
        header["version"] == FORMAT_VERSION,
        "The RayStation script and steadybeam are of different versions. Renew it with `steadybeam raystation script`.",
    )
    return header, arrays


def _check(condition: Any, message: str) -> None:
    if not condition:
        raise AdapterError(message)


def _xyz(point: Any) -> List[float]:
    return [point.x, point.y, point.z]


def _point(values: Any) -> Dict[str, Any]:
    return dict(zip("xyz", np.asarray(values).tolist()))


def _call_either(method: Any, spellings: Sequence[Dict[str, Any]], **keywords: Any) -> None:
    """Keywords differ between versions, and RayStation's errors have no types that tell why a call failed."""
    errors = []
    for spelling in spellings:
        try:
            method(**spelling, **keywords)
            return
        except Exception as error:
            errors.append(str(error))
    raise AdapterError("RayStation refused: " + " And with other keywords: ".join(errors))


def _voxels(geometry: Any, lattice_cm: Any, voxel_cm: Any) -> Tuple[Any, Any]:
    """The first centre and the coverage, from 0 to 255, of a box around an ROI on the CT's lattice."""
    index = (np.array([_xyz(corner) for corner in geometry.GetBoundingBox()]) - lattice_cm) / voxel_cm
    start = np.floor(index.min(0)) - 1
    corner_cm, counts = lattice_cm + start * voxel_cm, (np.ceil(index.max(0)) + 1 - start).astype(int)
    flat = geometry.GetRoiGeometryAsVoxels(
        Corner=_point(corner_cm), VoxelSize=_point(voxel_cm), NrVoxels=_point(counts)
    )
    return corner_cm + voxel_cm / 2, np.asarray(flat, np.uint8).reshape(counts[::-1])


def _hand_over(steadybeam: str, request: Dict[str, Any], arrays: Arrays) -> Tuple[Dict[str, Any], Arrays]:
    # RayStation's Python settings would make the other interpreter load the wrong libraries.
    environment = {key: value for key, value in os.environ.items() if not key.upper().startswith("PYTHON")}
    with tempfile.TemporaryDirectory() as folder:
        save_message(Path(folder, "request.npz"), request, arrays)
        try:
            done = subprocess.run(
                [str(steadybeam), "raystation", "work", folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=dict(environment, PYTHONIOENCODING="utf-8"),
            )
        except OSError as error:
            raise AdapterError(f"Cannot start '{steadybeam}': {error}. Give the command's full path.") from error
        _check(done.returncode == 0, "steadybeam stopped. " + done.stdout.decode("utf-8", "replace")[-2000:])
        return load_message(Path(folder, "reply.npz"))


def _evaluation_doses(case: Any) -> List[Any]:
    fractions = case.TreatmentDelivery.FractionEvaluations
    return [dose for each in fractions for image in each.DoseOnExaminations for dose in image.DoseEvaluations]


def _check_free(case: Any, names: Sequence[str]) -> None:
    taken = {str(getattr(item, "Name", "")).lower() for item in [*case.TreatmentPlans, *_evaluation_doses(case)]}
    for name in names:
        _check(name.lower() not in taken, f"The case already has a '{name}', which is left as it is. Use another name.")


def _add_plan(
    case: Any, examination: Any, name: str, reply: Dict[str, Any], keywords: Dict[str, Any]
) -> Tuple[Any, Any]:
    position, comment = str(examination.PatientPosition), " ".join(["By steadybeam, for research.", *reply["notes"]])
    plan = case.AddNewPlan(PlanName=name, Comment=comment, ExaminationName=examination.Name, AllowDuplicateNames=False)
    return plan, plan.AddNewBeamSet(
        Name=name,
        ExaminationName=examination.Name,
        MachineName=reply["machine"],
        Modality="Protons",
        TreatmentTechnique="ProtonPencilBeamScanning",
        PatientPosition=ENDS[position[:2]] + SIDES[position[2:]],
        NumberOfFractions=reply["fractions"],
        CreateSetupBeams=False,
        **keywords,
    )


def _add_beam(beam_set: Any, beam: Dict[str, Any]) -> None:
    _call_either(
        beam_set.CreatePBSIonBeam,
        [{"SpotTuneId": beam["spot_tune"]}, {}],
        Name=beam["name"],
        GantryAngle=beam["gantry_deg"],
        CouchRotationAngle=beam["couch_deg"],
        IsocenterData=beam_set.CreateDefaultIsocenterData(Position=_point(beam["isocentre_cm"])),
        SnoutId=beam["snout"],
        RangeShifter=beam["range_shifter"],
        MinimumAirGap=beam["air_gap_cm"],
        MetersetRateSetting="",
    )
    added, total_mu = beam_set.Beams[beam["name"]], sum(sum(layer["mu"]) for layer in beam["layers"])
    _check(str(added.PrimaryDosimeterUnit) == "MonitorUnit", "RayStation's machine counts particles, and ours MU.")
    shares = [np.array(layer["mu"]) / total_mu for layer in beam["layers"]]
    for layer, share in zip(beam["layers"], shares):
        x_cm, y_cm = np.array(layer["xy_cm"]).T.copy()
        added.AddEnergyLayerWithSpots(Energy=layer["mev"], SpotPositionsX=x_cm, SpotPositionsY=y_cm, SpotWeights=share)
    for segment, share in zip(_segments(added), shares):  # last, since a change of layers may renormalise them all
        segment.Spots.Weights = share
        segment.RelativeWeight = float(share.sum())
    added.BeamMU = total_mu


def _segments(beam: Any) -> List[Any]:
    """From the highest energy down, as our layers are."""
    return sorted(beam.Segments, key=lambda segment: -segment.NominalEnergy)


def _compare(what: str, found: Any, wanted: Any, absolute: float, relative: float = 0) -> None:
    same = np.shape(found) == np.shape(wanted) and np.allclose(found, wanted, relative, absolute)
    _check(same, f"Read back from RayStation, {what} is not what was written.")


def _check_beam(added: Any, beam: Dict[str, Any]) -> None:
    of, segments = f"of beam '{beam['name']}'", _segments(added)
    angles = [beam["gantry_deg"], beam["couch_deg"]]
    _compare(f"an angle {of}", [added.GantryAngle, added.CouchRotationAngle], angles, 0.05)
    _compare(f"the isocentre {of}", _xyz(added.Isocenter.Position), beam["isocentre_cm"], 0.005)
    _compare(f"the range shifter {of}", (added.RangeShifterId or None) == beam["range_shifter"], True, 0)
    _compare(f"an energy {of}", [s.NominalEnergy for s in segments], [layer["mev"] for layer in beam["layers"]], 0.01)
    for segment, layer in zip(segments, beam["layers"]):
        _compare(f"the spot tune {of}", segment.Spots.SpotTuneId == beam["spot_tune"], True, 0)
        _compare(f"a spot position {of}", [[p.x, p.y] for p in segment.Spots.Positions], layer["xy_cm"], 0.005)
        _compare(f"a spot's MU {of}", added.BeamMU * np.array(list(segment.Spots.Weights)), layer["mu"], 0, 1e-3)


def _add_evaluation_dose(case: Any, examination: Any, beam_set: Any, name: str, grid: Dict[str, Any], cgy: Any) -> Any:
    case.AddCustomEvaluationDose(
        Name=name,
        ExaminationName=examination.Name,
        ReferencedBeamSet=beam_set,
        DoseGridNumberOfVoxels=_point(cgy.shape[::-1]),
        DoseGridVoxelSize=_point(grid["voxel_cm"]),
        DoseGridCorner=_point(grid["corner_cm"]),
        FractionDoseValues=cgy.ravel(),
        IsRbeDose=True,
    )
    found = [dose for dose in _evaluation_doses(case) if getattr(dose, "Name", "") == name]
    _check(len(found) == 1, f"RayStation does not list the dose '{name}' that was added.")
    return found[0]


def _set_fraction_dose(plan: Any, beam_set: Any, grid: Dict[str, Any], cgy: Any) -> Any:
    corner, voxel, counts = _point(grid["corner_cm"]), _point(grid["voxel_cm"]), _point(cgy.shape[::-1])
    owner = beam_set if hasattr(beam_set, "UpdateDoseGrid") else plan  # up to 10A, the plan has the grid
    owner.UpdateDoseGrid(Corner=corner, VoxelSize=voxel, NumberOfVoxels=counts)
    spellings = [{"Dose": cgy.ravel()}, {"Array": cgy.ravel()}]
    _call_either(beam_set.FractionDose.SetDoseValues, spellings, CalculationInfo="steadybeam")
    return beam_set.FractionDose


def _check_dose(written: Any, grid: Dict[str, Any], cgy: Any) -> None:
    stored = written.InDoseGrid
    found = [_xyz(stored.Corner), _xyz(stored.VoxelSize)]
    _compare("the dose grid", found, [grid["corner_cm"], grid["voxel_cm"]], 1e-4)
    _compare("the dose", np.asarray(written.DoseValues.DoseData), cgy, 1e-4 * float(cgy.max()))


def main() -> None:
    from connect import get_current  # type: ignore[import-not-found]

    case, examination = get_current("Case"), get_current("Examination")
    files: Dict[str, Any] = {"machine": MACHINE, "calibration": CALIBRATION, "steadybeam": STEADYBEAM}
    for note in run(case, examination, NAME, task=TASK, settings=SETTINGS, beam_set_keywords=BEAM_SET, **files):
        print(note)


if __name__ == "__main__":
    main()
