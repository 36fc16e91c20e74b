"""Writes a result into a new folder: all of it, or nothing."""

import json
from pathlib import Path

from attrs import evolve

from steadybeam.adapters.dicom import write_case, write_dose, write_let, write_plan
from steadybeam.adapters.dicom.structures_export import write_amended
from steadybeam.adapters.disk.output import new_folder
from steadybeam.adapters.files.summary import summarise
from steadybeam.core.evaluation.outcomes import DoseResult, PlanResult
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose


def save_plan(result: PlanResult, folder: Path | str, *, with_case: bool = False) -> None:
    """`summary.json` and `report.html`; for our own plan also `RP.dcm`, `RD.dcm`, `LET.dcm` and perhaps `RS.dcm`."""
    result.job.clock.switch("write")
    from steadybeam.adapters.report.plan import plan_report

    with new_folder(Path(folder)) as staging:
        case = write_case(staging / "case", result.scene.case) if with_case else result.scene.case
        if result.runs:
            if result.amended:
                case = write_amended(staging / "RS.dcm", case, result.amended)
            plan = evolve(result.plan, frame_of_reference=case.frame_of_reference)
            uid = write_plan(staging / "RP.dcm", plan, case, result.job.machine)
            _write_dose(staging, result.evaluation.nominal, case, uid)
        (staging / "report.html").write_text(plan_report(result), "utf-8")
        _write_summary(staging, result)


def save_dose(result: DoseResult, folder: Path | str) -> None:
    """`RD.dcm`, `LET.dcm`, `summary.json`, and `RD_beam_N.dcm` for each beam that was asked for."""
    result.job.clock.switch("write")
    case, plan = result.scene.case, result.plan
    with new_folder(Path(folder)) as staging:
        _write_dose(staging, result.dose, case, plan.uid)
        for beam, dose in zip(plan.beams, result.beam_doses, strict=False):
            write_dose(staging / f"RD_beam_{beam.number}.dcm", dose, case, plan.uid, beam_number=beam.number)
        _write_summary(staging, result)


def _write_dose(folder: Path, dose: Dose, case: Case, plan_uid: str) -> None:
    write_dose(folder / "RD.dcm", dose, case, plan_uid)
    if dose.let_kev_um is not None:
        write_let(folder / "LET.dcm", dose, case, plan_uid)


def _write_summary(folder: Path, result: PlanResult | DoseResult) -> None:
    (folder / "summary.json").write_text(json.dumps(summarise(result), indent=1, allow_nan=False) + "\n", "utf-8")
