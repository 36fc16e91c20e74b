"""Writes a result into a new folder: all of it, or nothing."""

import json
from pathlib import Path
from typing import Any

from attrs import evolve

from steadybeam.adapters.dicom import write_case, write_dose, write_let, write_plan
from steadybeam.adapters.dicom.structures_export import write_amended
from steadybeam.adapters.disk.output import new_folder
from steadybeam.adapters.files.summary import summarise
from steadybeam.adapters.report.plan import plan_report
from steadybeam.core.evaluation.outcomes import DoseResult, PlanResult
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose


def save_plan(result: PlanResult, folder: Path | str, *, with_case: bool = False) -> dict[str, Any]:
    """Writes `summary.json` and `report.html`, and returns the summary.

    For our own plan it also writes `RP.dcm`, `RD.dcm`, `LET.dcm` and perhaps `RS.dcm`.
    """
    result.job.clock.switch("write")

    with new_folder(Path(folder)) as staging:
        case = write_case(staging / "case", result.scene.case) if with_case else result.scene.case
        if result.runs:
            if result.amended:
                case = write_amended(staging / "RS.dcm", case, result.amended)
            plan = evolve(result.plan, frame_of_reference=case.frame_of_reference)
            uid = write_plan(staging / "RP.dcm", plan, case, result.job.machine)
            _write_dose(staging, result.evaluation.nominal, case, uid)
        (staging / "report.html").write_text(plan_report(result), "utf-8")
        return _write_summary(staging, result)


def save_dose(result: DoseResult, folder: Path | str) -> dict[str, Any]:
    """Writes `RD.dcm`, `LET.dcm`, `summary.json` and each beam's `RD_beam_N.dcm`, and returns the summary."""
    result.job.clock.switch("write")
    case, plan = result.scene.case, result.plan
    with new_folder(Path(folder)) as staging:
        _write_dose(staging, result.dose, case, plan.uid)
        for beam, dose in zip(plan.beams, result.beam_doses, strict=False):
            write_dose(staging / f"RD_beam_{beam.number}.dcm", dose, case, plan.uid, beam_number=beam.number)
        return _write_summary(staging, result)


def _write_dose(folder: Path, dose: Dose, case: Case, plan_uid: str) -> None:
    write_dose(folder / "RD.dcm", dose, case, plan_uid)
    if dose.let_kev_um is not None:
        write_let(folder / "LET.dcm", dose, case, plan_uid)


def _write_summary(folder: Path, result: PlanResult | DoseResult) -> dict[str, Any]:
    summary = summarise(result)
    (folder / "summary.json").write_text(json.dumps(summary, indent=1, allow_nan=False) + "\n", "utf-8")
    return summary
