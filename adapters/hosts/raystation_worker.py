"""Our half of the RayStation script: it answers a request in RayStation's units, which are cm and cGy a fraction."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np
from attrs import evolve

from steadybeam.adapters.api import planning
from steadybeam.adapters.api.arrays import Layout
from steadybeam.adapters.api.planning import Context
from steadybeam.adapters.disk.output import check_free
from steadybeam.adapters.files.results import save_plan
from steadybeam.adapters.hosts.raystation import MM_PER_CM, AdapterError, Arrays, load_message, save_message
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.evaluation.job import Job
from steadybeam.core.patient.levels import choices
from steadybeam.core.values.case import Case, Roi
from steadybeam.core.values.grid import Volume
from steadybeam.core.values.plan import Beam

CGY_PER_GY = 100


def work(folder: Path, **context: Unpack[Context]) -> None:
    """Reads `request.npz`, and writes `reply.npz` beside it."""
    try:
        request, arrays = load_message(folder / "request.npz")
    except AdapterError as error:
        raise SteadybeamError(str(error)) from error
    context |= {"machine": request["machine"], "calibration": request["calibration"]}
    job, case = planning.make_job(request["settings"], **context), case_of(request, arrays)
    context["registry"] = job.registry
    unknown_there = "The generic machine matches none in RayStation. Make a machine file with `steadybeam machine`."
    require(not job.machine.generic, unknown_there)
    roles = choices(case, job.config).replace("\n", " ")
    if request["task"] == "predict":
        from steadybeam.adapters.api.training import predict

        prediction = predict(case, request["settings"], **context)
        wanted = prediction.doses.scenarios[: None if request["all_scenarios"] else 1]
        doses = {f"predicted, {s.label}": prediction.doses.volume(number) for number, s in enumerate(wanted)}
        save_message(folder / "reply.npz", *reply(job, (), doses, (roles, *prediction.notes)))
        return
    if request["report"]:
        check_free(Path(request["report"]))
    result = planning.plan(case, request["settings"], **context)
    doses = {f"nominal, by {result.evaluation.engine}": result.evaluation.nominal.volume}
    notes = (roles, *result.notes)
    if any(beam.boluses for beam in result.plan.beams):
        notes += ("The dose is with each bolus on every beam. Add them to the beams in RayStation.",)
    save_message(folder / "reply.npz", *reply(job, result.plan.beams, doses, notes))
    if request["report"]:
        save_plan(result, request["report"])


def case_of(request: dict[str, Any], arrays: Arrays) -> Case:
    layout, rois = Layout.along(arrays["ct"].shape, request["steps_mm"], request["origin_mm"]), []
    for number, stated in enumerate(request["rois"]):
        roi = Roi(stated["name"], None)
        if (voxels := arrays.get(f"roi_{number}")) is not None:
            box = Layout.of(voxels.shape, layout.grid.spacing_mm, stated["origin_mm"], "zyx")
            roi = box.roi(roi.name, voxels / np.float32(255))
        rois.append(evolve(roi, kind=stated["kind"].upper(), density_g_cc=stated["density_g_cc"]))
    hu = arrays["ct"] * np.float32(request["slope"]) + np.float32(request["intercept"])
    return layout.case(hu, rois, request["position"])


def reply(
    job: Job, beams: tuple[Beam, ...], doses: dict[str, Volume], notes: tuple[str, ...]
) -> tuple[dict[str, Any], Arrays]:
    grid, fractions = next(iter(doses.values())).grid, job.config.prescription.fractions
    header = {
        "machine": job.machine.name,
        "fractions": fractions,
        "beams": [_beam(job, beam) for beam in beams],
        "grid": {"corner_cm": _cm(grid.bounds_mm[0]), "voxel_cm": _cm(grid.spacing_mm)},
        "doses": list(doses),
        "notes": notes,
    }
    cgy = (np.ascontiguousarray(dose.values.T * (CGY_PER_GY / fractions), float) for dose in doses.values())
    return header, {f"dose_{number}": values for number, values in enumerate(cgy)}


def _cm(mm: Any) -> Any:
    return (np.asarray(mm) / MM_PER_CM).tolist()


def _beam(job: Job, beam: Beam) -> dict[str, Any]:
    shifter, layers = beam.layers[0].shifter, sorted(beam.layers, key=lambda layer: -layer.energy_mev)
    require(
        all(layer.shifter == shifter for layer in layers),
        "RayStation holds one range shifter for a whole beam. Set shifter_per_layer = false in the machine file.",
    )
    return {
        "name": beam.name,
        "gantry_deg": beam.gantry_deg,
        "couch_deg": beam.couch_deg,
        "isocentre_cm": _cm(beam.isocentre_mm),
        "snout": job.machine.delivery.snout_id,
        "spot_tune": job.machine.delivery.spot_tune_id,
        "range_shifter": shifter and shifter.id,
        "air_gap_cm": shifter and _cm(job.config.spots.air_gap_mm),
        "layers": [{"mev": ly.energy_mev, "xy_cm": _cm(ly.xy_mm), "mu": ly.meterset.tolist()} for ly in layers],
    }
