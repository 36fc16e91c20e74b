"""`summary.json`: a result's figures and how they were made. It never holds the patient's name or ID."""

from typing import Any

from steadybeam.core.contracts.options import unstructure
from steadybeam.core.evaluation.dvh import metrics, voxelwise_metrics
from steadybeam.core.evaluation.job import Job
from steadybeam.core.evaluation.outcomes import DoseResult, PlanResult, plugins_used, versions
from steadybeam.core.values.case import Case
from steadybeam.core.values.goals import VARIABLE
from steadybeam.core.values.plan import Beam
from steadybeam.core.values.results import ACCUMULATED

SUMMARY_VERSION = 1
NOTICE = "Research software, not a medical device."


def summarise(result: PlanResult | DoseResult) -> dict[str, Any]:
    job, plan, scene = result.job, result.plan, result.scene
    figures = _of_plan(result) if isinstance(result, PlanResult) else _of_dose(result)
    return {
        "format_version": SUMMARY_VERSION,
        "notice": NOTICE,
        "notes": list(result.notes),
        "simulated": scene.case.simulated,
        "machine": job.machine.label,
        "calibration": job.calibration.name,
        "dose_unit": "Gy(RBE) for the course",
        "fractions": plan.fractions,
        **figures,
        "structures": {label: {"name": s.name, "volume_cc": s.volume_cc} for label, s in scene.structures.items()},
        "materials": [
            {"roi": each.roi.name, "spr": each.spr, "source": each.source} for each in scene.medium.materials
        ],
        "spots": plan.spots,
        "layers": plan.layers,
        "delivery_time_s": job.machine.delivery_time_s(plan),
        "beams": [_beam(beam, scene.case) for beam in plan.beams],
        "components": plugins_used(result),
        "config": unstructure(job.config),
        "versions": versions(),
        "timings_s": job.clock.timings_s(),
    }


def _of_dose(result: DoseResult) -> dict[str, Any]:
    figures = _evaluation(result.job, (result.dose.protons,), (result.dose.uncertainty_percent,))
    return {"metrics": metrics(result.dvhs), "evaluation": figures}


def _of_plan(result: PlanResult) -> dict[str, Any]:
    evaluation, runs = result.evaluation, result.runs
    spread, extremes, ends = metrics(evaluation.dvhs), voxelwise_metrics(evaluation), {"D98": "min", "D2": "max"}
    figures: dict[str, Any] = {
        "prescription_gy": result.job.config.prescription.dose_gy,
        "goals_met": result.goals_met,
        "goals": [
            {"goal": str(v.goal), "value": v.value, "uncertainty": v.error, "unit": v.goal.unit, "met": v.met}
            | {"worst_scenario": v.where, "priority": v.goal.rank or None}
            for v in evaluation.verdicts
        ],
        "metrics": spread,
        "voxelwise": extremes,
        "targets": {
            result.scene.structures[label].name: {"dose_gy": gy}
            | {name: spread[label][name] | {"voxelwise": extremes[label][name][end]} for name, end in ends.items()}
            for label, gy in result.targets_gy.items()
        },
        "evaluation": _evaluation(result.job, evaluation.protons, evaluation.uncertainty_percent),
    }
    if result.prediction and result.predicted_dvhs:
        figures |= {"predicted": metrics(result.predicted_dvhs), "predicted_by": result.prediction.source}
    if VARIABLE in evaluation.views:
        figures["variable_rbe"] = metrics(evaluation.views[VARIABLE])
    if ACCUMULATED in evaluation.views:
        figures["accumulated"] = metrics(evaluation.views[ACCUMULATED])
        figures["images"] = {name: dict(image.match) for name, (image, _) in result.scene.others.items() if image.match}
    if result.expectations:
        figures["quality_check"] = {
            e.role: {"mean_gy": e.planned_gy, "predicted_gy": e.predicted_gy, "range_gy": e.range_gy}
            | {"flagged": e.flagged}
            for e in result.expectations
        }
    if runs:
        figures["solver"] = {
            "name": result.job.config.solver.name,
            "status": runs[-1].status.value,
            "iterations": sum(run.iterations for run in runs),
            "runs": [{"status": run.status.value, "iterations": run.iterations} for run in runs],
        }
    return figures


def _evaluation(job: Job, protons: tuple[int, ...], percents: tuple[float, ...]) -> dict[str, Any]:
    return {
        "engine": job.config.engine.name,
        "device": job.device.name,
        "device_note": job.device.why_not or None,
        "scenarios": len(protons),
        "protons": sum(protons),
        "uncertainty_percent": max(percents),
        "protons_by_scenario": list(protons),
        "uncertainty_percent_by_scenario": list(percents),
    }


def _beam(beam: Beam, case: Case) -> dict[str, Any]:
    shifter = next((layer.shifter.id for layer in beam.layers if layer.shifter), None)
    boluses = [case.numbered[number].name for number in sorted(beam.boluses)]
    return beam_figures(beam) | {"range_shifter": shifter, "boluses": boluses}


def beam_figures(beam: Beam) -> dict[str, Any]:
    angles = {"number": beam.number, "gantry_deg": beam.gantry_deg, "couch_deg": beam.couch_deg}
    return angles | {"layers": len(beam.layers), "spots": beam.spots, "meterset": beam.meterset}
