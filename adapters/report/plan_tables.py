"""The words and numbers of a plan's report."""

import json
import re
from datetime import datetime
from typing import Any

import numpy as np
from attrs import evolve

from steadybeam.adapters.report.regions import name_of
from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.options import unstructure
from steadybeam.core.evaluation.dvh import covered, goal_values
from steadybeam.core.evaluation.outcomes import Expectation, PlanResult, plugins_used, versions
from steadybeam.core.patient.labels import labelled
from steadybeam.core.values.case import Case
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.plan import Beam
from steadybeam.core.values.results import Status, Verdict

MOST_COLUMNS = 7
MEANINGS = {
    Status.CONVERGED: "More iterations would not improve the plan.",
    Status.ITERATION_LIMIT: "It ran the iterations that the settings allow; more might still improve the plan.",
    Status.STALLED: "The plan may not be the best that these settings allow.",
    Status.INFEASIBLE: "At least one is breached in the optimiser's own dose.",
}


def label(case: Case) -> str:
    facts = patient(case)
    return " · ".join(facts[key] for key in ("Patient", "Patient ID") if key in facts)


def patient(case: Case) -> dict[str, str]:
    stated = {key: str(value or "").strip() for key, value in case.identity.items()}
    family, *others = stated.get("PatientName", "").strip("=").split("=")[0].split("^")
    name = ", ".join(filter(None, [family, " ".join(filter(None, others))]))
    facts = {
        "Patient": name or ("Simulated" if case.simulated else "Not named"),
        "Patient ID": stated.get("PatientID", ""),
        "Born": _date(stated.get("PatientBirthDate", "")),
        "CT study": _date(stated.get("StudyDate", "")),
        "Position": case.position,
    }
    return {key: value for key, value in facts.items() if value}


def _date(dicom: str) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", dicom)


def course(result: PlanResult) -> dict[str, str]:
    job, plan, prescription = result.job, result.plan, result.job.config.prescription
    levels = [f"{result.scene.structures[label].name} {gy:.4g} Gy" for label, gy in result.targets_gy.items()]
    return {
        "Prescription": f"{prescription.dose_gy:.4g} Gy(RBE) in {counted(plan.fractions, 'fraction')}, "
        f"RBE {prescription.rbe:g}",
        **({"Targets": ", ".join(levels)} if job.config.targets else {}),
        "Machine": job.machine.label,
        "CT calibration": job.calibration.name,
        "Plan": f"{counted(len(plan.beams), 'beam')}, {counted(plan.layers, 'layer')}, {counted(plan.spots, 'spot')}",
        "Delivery time": f"about {job.machine.delivery_time_s(plan):.0f} s a fraction",
    }


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def goal_rows(result: PlanResult) -> list[dict[str, Any]]:
    gy, scenarios = result.job.config.prescription.dose_gy / 100, result.evaluation.doses.scenarios
    rows = []
    for verdict in result.evaluation.verdicts:
        goal, values = verdict.goal, _values(result, verdict.goal)
        relative = goal.unit == "%" and goal.metric.kind != "V"
        nominal = _values(result, evolve(goal, voxelwise=False))[0]
        texts = f"{goal.limit:g}", _beside(nominal, goal), _beside(verdict.value, goal)
        in_gy = [f"{v * gy * goal.level:.2f} Gy" if relative else "" for v in (goal.limit, nominal, verdict.value)]
        in_gy[2] += f" ± {verdict.error * (gy * goal.level if relative else 1):.2f}" * (verdict.error > 0)
        row = {
            "name": name_of(result, goal.roi),
            "goal": f"{goal.view + ': ' if goal.needs_let else ''}{goal.metric} {'≥' if goal.at_least else '≤'}",
            "amounts": [(f"{text} {goal.unit}", absolute) for text, absolute in zip(texts, in_gy, strict=True)],
            "scenario": verdict.where if goal.robust or verdict.scenario.image else "nominal only",
            "number": scenarios.index(verdict.scenario),
            "held": f"{sum(_meets(verdict, value) for value in values)} of {len(values)}",
            "met": verdict.met,
            "rank": goal.rank,
            "view": goal.view,
        }
        rows.append(row)
    return rows


def scenario_table(result: PlanResult) -> dict[str, Any]:
    """A column for each robust goal, the missed ones first if not all fit. A cell is its text and whether it passes."""
    evaluation = result.evaluation
    robust = [verdict for verdict in evaluation.verdicts if verdict.goal.robust and not verdict.goal.voxelwise]
    chosen = sorted(robust, key=lambda verdict: verdict.met)[:MOST_COLUMNS]
    shown = [verdict for verdict in robust if verdict in chosen]
    columns = [[(_beside(v, each.goal), _meets(each, v)) for v in _values(result, each.goal)] for each in shown]
    goals = [verdict.goal for verdict in shown]
    return {
        "header": [(name_of(result, goal.roi), f"{goal.view} {goal.metric}, {goal.unit}".strip()) for goal in goals],
        "left_out": len(robust) - len(shown),
        "rows": [
            (scenario.label, [column[number] for column in columns], evaluation.uncertainty_percent[number])
            for number, scenario in enumerate(evaluation.doses.scenarios)
        ],
    }


def _values(result: PlanResult, goal: Goal) -> list[float]:
    every = result.evaluation.histograms(goal)
    some = [every[number] for number in covered(goal, result.evaluation.doses.scenarios)]
    return list(goal_values(goal, some, result.job.config.prescription.dose_gy).tolist())


def _meets(verdict: Verdict, value: float) -> bool:
    return evolve(verdict, value=value).met


def _beside(value: float, goal: Goal) -> str:
    """With as many decimals as it takes to stay on its own side of the limit."""
    side = np.sign(value - goal.limit)
    return f"{value:.{next((n for n in range(2, 9) if np.sign(round(value, n) - goal.limit) == side), 9)}f}"


def objective_table(result: PlanResult) -> tuple[list[str], list[list[str]]]:
    """What the optimiser weighed, beside the goals that it held."""
    config, scene, rows = result.job.config, result.scene, []
    for key, term in labelled(scene, config.mimic):
        rows.append([name_of(result, key), f"follows the prediction, by the loss {term.loss.name}", f"{term.weight:g}"])
    for key, goal in labelled(scene, config.objectives):
        rows.append([name_of(result, key), str(evolve(goal, weight=1)).rpartition(": ")[2], f"{goal.weight:g}"])
    rows += [["Outside the targets", "the dose falls off", f"{config.falloff_weight:g}"]] * bool(config.falloff_weight)
    return ["Structure", "Objective", "Weight"], rows if result.runs else []


def image_table(result: PlanResult) -> tuple[list[str], list[list[str]]]:
    header = ["Image", "Placed by", "Its own contours", "Similarity, before and after", "Motion, mm", "Folded, %"]
    match = "{similarity_before:.3f}, {similarity:.3f}"
    cells = "{placed}", "{own_contours}", match, "{largest_motion_mm:.1f}", "{folded_percent:.1f}"
    rows = [
        [name, *(cell.format(**image.match) or "none" for cell in cells), f"{own.target.volume_cc:.1f}"]
        for name, (image, own) in result.scene.others.items()
        if image.match
    ]
    return [*header, f"Target, cc (of {result.scene.target.volume_cc:.1f})"], rows


def expected_table(result: PlanResult) -> tuple[list[str], list[list[str]]]:
    def doses(e: Expectation) -> list[str]:
        return [f"{e.planned_gy:.1f}", f"{e.predicted_gy:.1f}", "{:.1f} to {:.1f}".format(*e.range_gy)]

    rows = [[name_of(result, e.role), "could probably be lower" * e.flagged, *doses(e)] for e in result.expectations]
    return ["Organ", "", "Planned", "Predicted", "Expected range"], rows


def beam_table(result: PlanResult) -> tuple[list[str], list[list[str]]]:
    header = ["Beam", "Range shifter", "Gantry", "Couch", "Isocentre, mm", "MeV", "Layers", "Spots"]
    return [*header, "In a spot", "In a fraction"], [_beam_row(beam) for beam in result.plan.beams]


def _beam_row(beam: Beam) -> list[str]:
    def span(values: Any, style: str) -> str:
        return f"{np.min(values):{style}}\N{EN DASH}{np.max(values):{style}}" if len(values) else ""

    shifters = dict.fromkeys(layer.shifter.id for layer in beam.layers if layer.shifter)
    return [
        beam_name(beam),
        ", ".join(shifters) or "none",
        f"{beam.gantry_deg:g}°",
        f"{beam.couch_deg:g}°",
        ", ".join(f"{mm:.1f}" for mm in beam.isocentre_mm),
        span([layer.energy_mev for layer in beam.layers], ".1f"),
        f"{len(beam.layers):,}",
        f"{beam.spots:,}",
        span(np.concatenate([np.zeros(0), *(layer.meterset for layer in beam.layers)]), ".3g"),
        f"{beam.meterset:{',.2f' if beam.unit == 'MU' else '.5g'}} {beam.unit}",
    ]


def beam_name(beam: Beam) -> str:
    return f"{beam.number}: {beam.name}" if beam.name else str(beam.number)


def provenance(result: PlanResult) -> dict[str, str]:
    evaluation, config, case = result.evaluation, result.job.config, result.scene.case
    plugins = (f"{c['name']} ({c['family']}, {c['package']} {c['version']})" for c in plugins_used(result))
    size = "{0.shape[0]} x {0.shape[1]} x {0.shape[2]} voxels of {1:.3g} x {2:.3g} x {3:.3g} mm"
    facts = {
        "Written": datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        "Dose": f"{evaluation.engine}, to water, in {counted(len(evaluation.protons), 'scenario')}",
        "Statistics": sum(evaluation.protons)
        and f"{sum(evaluation.protons):,} protons; {max(evaluation.uncertainty_percent):.2f} % a voxel of the target "
        f"in the noisiest scenario, and {evaluation.uncertainty_percent[0]:.2f} % in the nominal one",
        "Predicted by": result.prediction and result.prediction.source,
        "Preset and seed": f"{config.preset}, {config.seed}",
        "CT": size.format(case.ct.grid, *case.ct.grid.spacing_mm),
        "Dose grid": size.format(result.scene.grid, *result.scene.grid.spacing_mm),
        "Frame of reference": case.frame_of_reference,
        "Plan UID": result.plan.uid,
        "Machine in the plan": result.plan.machine_name,
        "Plugins": ", ".join(plugins),
        "Versions": ", ".join(f"{name} {version}" for name, version in versions().items()),
    }
    return {name: value for name, value in facts.items() if value}


def settings(config: Config) -> dict[str, str]:
    return {key: json.dumps(value, ensure_ascii=False) for key, value in unstructure(config).items()}
