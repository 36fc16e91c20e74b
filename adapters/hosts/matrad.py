"""matRad's .mat files. Its cubes are (y, x, z), and its doses and weights are for one fraction."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve, frozen

from steadybeam.adapters.api.arrays import Layout
from steadybeam.adapters.disk.output import new_folder
from steadybeam.adapters.files import results
from steadybeam.adapters.hosts.matfiles import cells, file_bytes, read_variables
from steadybeam.adapters.hosts.matrad_beams import KINDS, as_head_first_supine, steering, weights_of
from steadybeam.core.commissioning.base_data import Kernel, machine_from_kernels
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.evaluation.outcomes import PlanResult
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import Case, Roi
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.results import Prediction

FORMAT_VERSION = 1
OLD_TABLE = "ct.hlut is not a table of rising HU and relative densities, so it is not used."
RESULT_FILE = "matrad.mat"


@frozen(eq=False)
class Patient:
    case: Case
    layout: Layout  # of the CT's cube
    calibration: Calibration | None  # `ct.hlut`, where the file has it


def read_patient(path: Path | str) -> Patient:
    """A patient from a file with `ct` and `cst`. Objectives are not read."""
    ct, cst = read_variables(Path(path), "ct", "cst")
    with _expecting(path, "ct and cst"):
        require("cubeHU" in ct, f"The ct in '{path}' has no cubeHU. Open it in a current matRad, and save it again.")
        cubes = ct["cubeHU"].ravel() if ct["cubeHU"].dtype == object else [ct["cubeHU"]]
        require(len(cubes) == 1, f"The ct in '{path}' has {len(cubes)} phases. Keep the one to plan on.")
        layout, stated = _layout(ct, cubes[0].shape), ct.get("dicomInfo")
        case = layout.case(cubes[0], [_roi(layout, cubes[0].shape, *row[1:4]) for row in cst])
        case = as_head_first_supine(case, stated.get("PatientPosition") if isinstance(stated, dict) else None)
        calibration = _calibration(np.asarray(ct.get("hlut", ()), float))
        unusable = [OLD_TABLE] if np.size(ct.get("hlut", ())) and not calibration else []
        return Patient(evolve(case, notes=(*case.notes, *unusable)), layout, calibration)


def read_machine(path: Path | str) -> Machine:
    """A machine from base data such as protons_Generic.mat, so that matRad's own engine can recompute the plan."""
    (machine,) = read_variables(Path(path), "machine")
    with _expecting(path, "machine"):
        meta, kernels = machine["meta"], []
        require(meta["radiationMode"] == "protons", f"'{path}' is for {meta['radiationMode']}. Give a proton machine.")
        for entry in machine["data"]:
            focus = entry["initFocus"][0] if isinstance(entry["initFocus"], list) else entry["initFocus"]
            depth_mm = entry["depths"].ravel() + entry["offset"].item()
            curve = entry["Z"].ravel()
            kernels.append(Kernel(entry["energy"].item(), depth_mm, curve, focus["dist"][0], focus["sigma"][0]))
        distances_mm = (float(np.ravel(meta.get(key, 0))[0]) for key in ("SAD", "BAMStoIsoDist", "fitAirOffset"))
        sad_mm, nozzle_mm, fitted_air_mm = distances_mm
        name = re.sub(r"^protons_", "", Path(path).stem)  # matRad loads its base data by this
        made = machine_from_kernels(name[:16].strip(), sad_mm, nozzle_mm, fitted_air_mm, kernels)
        return evolve(made, host_name=name)


def plan_variables(result: PlanResult, patient: Patient) -> dict[str, Any]:
    """`ct`, `pln`, `stf` and `resultGUI`, as matRad 3.1 and later hold them."""
    plan, dose = result.plan, result.evaluation.nominal
    stf, effective = steering(plan, result.job.machine), patient.layout.array(dose.volume, "F") / plan.fractions
    pln = {
        "radiationMode": "protons",
        "machine": stf[0]["machine"],
        "numOfFractions": plan.fractions,
        "bioModel": "constRBE",
        "multScen": "nomScen",
        "propDoseCalc": {"useGivenEqDensityCube": True, "ignoreOutsideDensities": False},
        "propStf": {
            "gantryAngles": [beam.gantry_deg for beam in plan.beams],
            "couchAngles": [beam.couch_deg for beam in plan.beams],
            "isoCenter": [beam.isocentre_mm for beam in plan.beams],
            "numOfBeams": len(plan.beams),
            "bixelWidth": stf[0]["bixelWidth"],
        },
    }
    cubes = {"RBExDose": effective, "physicalDose": effective / result.job.config.prescription.rbe}
    doses = {"w": weights_of(stf)[:, None], **cubes}
    return {"ct": _ct(result, patient), "pln": pln, "stf": stf, "resultGUI": doses, **_about(result.notes)}


def prediction_variables(prediction: Prediction, fractions: int, patient: Patient) -> dict[str, Any]:
    """`resultGUI` with the nominal dose on the CT's grid, and `predicted` with every scenario's on its own."""
    doses, grid = prediction.doses, prediction.doses.grid
    cubes = [gy.transpose(1, 0, 2).astype(np.float32) / fractions for gy in doses.gy]
    predicted = {
        "RBExDose": cells(cubes, (-1, 1)),
        "shift": [scenario.shift_mm for scenario in doses.scenarios],
        "densityPercent": [[scenario.density_percent] for scenario in doses.scenarios],
        "doseGrid": {
            **{name: grid.centres(axis) for axis, name in enumerate("xyz")},
            "resolution": dict(zip("xyz", grid.spacing_mm, strict=True)),
            "dimensions": cubes[0].shape,
        },
    }
    nominal = {"RBExDose": patient.layout.array(doses.volume(0), "F") / fractions}
    return {"resultGUI": nominal, "predicted": predicted, **_about(prediction.notes)}


def save_plan(result: PlanResult, patient: Patient, folder: Path | str) -> None:
    """`matrad.mat`, beside all that `steadybeam plan` writes."""
    result.job.clock.switch("write")
    content = file_bytes(plan_variables(result, patient))
    with new_folder(Path(folder)) as staging:
        results.save_plan(result, staging)
        (staging / RESULT_FILE).write_bytes(content)


def save_prediction(prediction: Prediction, fractions: int, patient: Patient, folder: Path | str) -> None:
    with new_folder(Path(folder)) as staging:
        (staging / RESULT_FILE).write_bytes(file_bytes(prediction_variables(prediction, fractions, patient)))


def _ct(result: PlanResult, patient: Patient) -> dict[str, Any]:
    """With the stopping powers that the plan was made on. Left to itself, matRad would take them from its own table."""
    grid, calibration = patient.layout.grid, result.job.calibration
    spr, hu = (patient.layout.array(volume, "F") for volume in (result.scene.spr, patient.case.ct))
    return {
        "cube": cells([spr], (1, 1)),
        "cubeHU": cells([hu], (1, 1)),
        "cubeDim": hu.shape,
        "numOfCtScen": 1,
        "hlut": np.column_stack([calibration.hu, calibration.spr]),
        "resolution": dict(zip("xyz", grid.spacing_mm, strict=True)),
        **{name: grid.centres(axis) for axis, name in enumerate("xyz")},
    }


def _about(notes: tuple[str, ...]) -> dict[str, Any]:
    return {"steadybeam": {"formatVersion": FORMAT_VERSION, "notes": cells(notes, (len(notes), 1))}}


@contextmanager
def _expecting(path: Path | str, what: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise SteadybeamError(f"'{path}' does not hold matRad's {what}: {fault}. Save it again from matRad.") from error


def _layout(ct: dict[str, Any], shape: tuple[int, ...]) -> Layout:
    """Without `ct.x`, `ct.y` and `ct.z`, the first voxel lies where matRad_getWorldAxes puts it."""
    spacing_mm = np.array([ct["resolution"][axis].item() for axis in "xyz"], float)
    counts, info = np.array(shape)[[1, 0, 2]], ct.get("dicomInfo")
    if not all(np.size(ct.get(axis, ())) for axis in "xyz"):
        stated = info.get("ImagePositionPatient") if isinstance(info, dict) else None
        return Layout.of(shape, spacing_mm, -counts / 2 * spacing_mm if stated is None else stated.ravel(), "yxz")
    for axis, count, step_mm in zip("xyz", counts, spacing_mm, strict=True):
        centres = ct[axis].ravel().astype(float)
        require(
            len(centres) == count and np.allclose(centres, centres[0] + step_mm * np.arange(count), 0, step_mm / 10),
            f"ct.{axis} does not rise in {count} steps of ct.resolution.{axis}, as the cube in (y, x, z) order needs. "
            "Import the CT into matRad again, on an even grid.",
        )
    return Layout.of(shape, spacing_mm, [ct[axis].flat[0] for axis in "xyz"], "yxz")


def _roi(layout: Layout, shape: tuple[int, ...], name: str, kind: str, phases: Array) -> Roi:
    index = (phases.flat[0] if phases.dtype == object and phases.size else phases).ravel()
    mask = np.zeros(layout.grid.size, bool)
    in_ct = ((index >= 1) & (index <= len(mask)) & (index % 1 == 0)).all()
    require(in_ct, f"'{name}' lists voxels that the ct does not have. Use the cst that belongs to this ct.")
    mask[index.astype(np.intp) - 1] = True
    return layout.roi(str(name), mask.reshape(shape, order="F"), KINDS.get(kind.upper(), ""))


def _calibration(hlut: Array) -> Calibration | None:
    """None for no table, and for one in the form that matRad's old phantoms have."""
    if hlut.ndim != 2 or hlut.shape[1] != 2 or len(hlut) < 2:
        return None
    hu, spr = hlut.T
    usable = (np.diff(hu) > 0).all() and hu[0] < -500 and ((spr >= 0) & (spr < 12)).all()
    return Calibration("ct.hlut", hu, spr) if usable else None
