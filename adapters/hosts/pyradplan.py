"""pyRadPlan's `ct`, `cst` and `pln` in; its `stf`, weights and images out. Needs the extra `pyradplan`."""

from typing import Any, Unpack

import numpy as np
import SimpleITK as sitk
from attrs import frozen
from pyRadPlan import validate_stf
from pyRadPlan.ct import default_hlut
from pyRadPlan.machines import load_from_name, validate_machine

from steadybeam.adapters.api import planning
from steadybeam.adapters.api.arrays import Layout
from steadybeam.adapters.api.planning import Context
from steadybeam.adapters.hosts.matrad_beams import KINDS, as_head_first_supine, steering, weights_of
from steadybeam.core.commissioning.base_data import Kernel, machine_from_kernels
from steadybeam.core.contracts.config import Settings, merge
from steadybeam.core.errors import require
from steadybeam.core.evaluation.outcomes import PlanResult
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import Case
from steadybeam.core.values.grid import Array, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.results import Prediction


@frozen(eq=False)
class Planned:
    """Ready for `calc_dose_forward(ct, cst, stf, pln, weights)`. Doses follow `pln.dose_convention`."""

    pln: Any  # a copy of the one given, with the beams and the prescription that were planned
    stf: Any
    weights: Array
    rbe_x_dose: Any  # a SimpleITK image on the CT's grid
    physical_dose: Any
    result: PlanResult


@frozen(eq=False)
class Predicted:
    prediction: Prediction  # its `doses.scenarios` and `notes`
    _ct: Any
    _divisor: int

    def rbe_x_dose(self, scenario: int = 0) -> Any:
        """A SimpleITK image on the CT's grid, made on request: all scenarios at once would take gigabytes."""
        return _image(self.prediction.doses.volume(scenario), self._divisor, self._ct)


def plan(ct: Any, cst: Any, pln: Any, settings: Settings | None = None, **context: Unpack[Context]) -> Planned:
    """`pln` gives the beams, prescription, machine and calibration; `settings` and keywords are laid over it."""
    result = planning.plan(read_case(ct, cst), _settings(pln, settings), **_context(pln, context))
    beams, prescription = result.plan.beams, result.job.config.prescription
    # Outside the body is air to us. pyRadPlan can do the same only if the body is among its contours.
    densities = {"ignore_outside_densities": result.scene.body.name in (v.name for v in cst.vois)}
    densities["use_given_eq_density_cube"] = False
    stf = steering(result.plan, result.job.machine)
    weights = weights_of(stf)
    geometry = {
        "gantry_angles": [beam.gantry_deg for beam in beams],
        "couch_angles": [beam.couch_deg for beam in beams],
        "iso_center": np.array([beam.isocentre_mm for beam in beams]),
    }
    planned = {
        "num_of_fractions": prescription.fractions,
        "prescribed_dose": prescription.dose_gy,
        "prop_stf": pln.prop_stf | geometry | densities,
        "prop_dose_calc": pln.prop_dose_calc | densities,
    }
    effective = _image(result.evaluation.nominal.volume, _fractions(pln, prescription.fractions), ct)
    steered = validate_stf({"beams": [beam | densities for beam in stf]})
    physical = effective * (1 / prescription.rbe)
    return Planned(pln.model_copy(update=planned), steered, weights, effective, physical, result)


def predict(ct: Any, cst: Any, pln: Any, settings: Settings | None = None, **context: Unpack[Context]) -> Predicted:
    """The networks' doses, with the arguments of `plan`."""
    from steadybeam.adapters.api import training

    settings, context = _settings(pln, settings), _context(pln, context)
    fractions = planning.make_job(settings, **context).config.prescription.fractions
    return Predicted(training.predict(read_case(ct, cst), settings, **context), ct, _fractions(pln, fractions))


def read_case(ct: Any, cst: Any) -> Case:
    require(ct.cube_hu.GetDimension() == 3, "The CT has several phases. Give the one to plan on.")
    layout = _layout(ct.cube_hu)
    rois = [
        _layout(voi.mask).roi(voi.name, sitk.GetArrayViewFromImage(voi.mask) > 0, KINDS.get(voi.voi_type, ""))
        for voi in cst.vois
    ]
    case = layout.case(sitk.GetArrayViewFromImage(ct.cube_hu), rois)
    return as_head_first_supine(case, ct.dicom_info and ct.dicom_info.patient_position)


def read_machine(pln: Any) -> Machine:
    own = load_from_name("protons", pln.machine) if isinstance(pln.machine, str) else validate_machine(pln.machine)
    require(own.has_pb_kernels, f"Machine '{own.name}' has no pencil-beam kernels. Give one of ours, as `machine=`.")
    kernels = (
        Kernel(float(mev), kernel.depths + kernel.offset, kernel.idd, own.foci[mev][0].dist, own.foci[mev][0].sigma)
        for mev, kernel in own.pb_kernels.items()
    )
    return machine_from_kernels(own.name, own.sad, own.bams_to_iso_dist, own.fit_air_offset, kernels)


def read_calibration(pln: Any) -> Calibration:
    """The table that its pencil beam would use."""
    hlut = pln.prop_dose_calc.get("hlut")
    table = np.array(default_hlut() if hlut is None else hlut, float)
    hu, spr = table[table[:, 0].argsort()].T
    return Calibration("pyRadPlan's hlut", hu, spr)


def _layout(image: Any) -> Layout:
    steps_mm = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T
    return Layout.along(image.GetSize()[::-1], steps_mm[::-1], image.GetOrigin())


def _image(dose: Volume, divisor: int, ct: Any) -> Any:
    image = sitk.GetImageFromArray(_layout(ct.cube_hu).array(Volume(dose.grid, dose.values / divisor)))
    image.CopyInformation(ct.cube_hu)
    return image


def _fractions(pln: Any, fractions: int) -> int:
    """What a course dose is divided by."""
    return fractions if pln.dose_convention == "per_fraction" else 1


def _context(pln: Any, given: Context) -> Context:
    require(pln.radiation_mode == "protons", f"The plan is for {pln.radiation_mode}. steadybeam plans only protons.")
    machine, calibration = given.get("machine"), given.get("calibration")
    return {**given, "machine": machine or read_machine(pln), "calibration": calibration or read_calibration(pln)}


def _settings(pln: Any, given: Settings | None) -> Settings:
    given = given or {}
    prescription = {"rbe": getattr(pln.bio_model, "rbe", 1.1)}
    if not {"dose_gy", "fractions"} & set(given.get("prescription", ())):  # one alone is refused, not completed
        prescription |= {"dose_gy": pln.prescribed_dose, "fractions": pln.num_of_fractions}
    return merge({"prescription": prescription, **_beams(pln.prop_stf)}, given)


def _beams(stated: dict[str, Any]) -> Settings:
    gantry_deg = np.ravel(stated.get("gantry_angles", ())).tolist()
    couch_deg = np.ravel(stated.get("couch_angles", [0] * len(gantry_deg))).tolist()
    given_mm = stated.get("iso_center")
    centres_mm = np.reshape(() if given_mm is None else given_mm, (-1, 3)).tolist() or [None]
    centres_mm *= len(gantry_deg) if len(centres_mm) == 1 else 1
    paired = len(gantry_deg) == len(couch_deg) == len(centres_mm)
    require(paired, "pln.prop_stf needs a couch angle for each gantry angle, and one isocentre or one for each.")
    beams = [
        {"gantry_deg": gantry, "couch_deg": couch} | ({"isocentre_mm": centre} if centre else {})
        for gantry, couch, centre in zip(gantry_deg, couch_deg, centres_mm, strict=True)
    ]
    return {"beams": beams} if beams else {}
