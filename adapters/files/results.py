"""Writes a result into a new folder: all of it, or nothing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from attrs import asdict, evolve
from pydicom.uid import generate_uid

from steadybeam.adapters.dicom import write_case, write_dose, write_let, write_plan
from steadybeam.adapters.dicom.structures_export import write_amended
from steadybeam.adapters.disk.output import new_folder
from steadybeam.adapters.files.summary import NOTICE, SUMMARY_VERSION, summarise
from steadybeam.adapters.files.tables import write_table
from steadybeam.adapters.report.comparison import SideBySide
from steadybeam.adapters.report.plan import plan_report
from steadybeam.adapters.report.plan_charts import Histograms
from steadybeam.core.compute import threads, together
from steadybeam.core.evaluation.outcomes import DoseResult, PlanResult
from steadybeam.core.evaluation.second_check import SecondCheck
from steadybeam.core.values.case import Case
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.goals import VARIABLE
from steadybeam.core.values.results import ACCUMULATED, EXTREMES

OTHER_DOSES = {
    "lowest": ("voxelwise_min", "Each voxel's lowest dose of any scenario"),
    "highest": ("voxelwise_max", "Each voxel's highest dose of any scenario"),
    VARIABLE: ("variable_rbe", "Nominal dose at a variable RBE"),
    ACCUMULATED: ("accumulated", "Mean of all images, on the reference anatomy"),
}


def save_plan(result: PlanResult, folder: Path | str, *, with_case: bool = False) -> dict[str, Any]:
    """Writes `summary.json`, `report.html`, `dvh.csv` and the voxel-wise doses, and returns the summary.

    For our own plan it also writes `RP.dcm`, `RD.dcm`, `LET.dcm` and perhaps `RS.dcm`.
    """
    result.job.clock.switch("write")
    result = evolve(result, plan=evolve(result.plan, uid=str(generate_uid()))) if result.runs else result
    with new_folder(Path(folder)) as staging, threads(result.job.config.threads):
        together(
            lambda: (staging / "report.html").write_text(plan_report(result), "utf-8"),
            lambda: _write_dicom(staging, result, with_case),
            lambda: _write_histograms(staging / "dvh.csv", result),
        )
        return _write_summary(staging, summarise(result))


def save_dose(result: DoseResult, folder: Path | str) -> dict[str, Any]:
    """Writes `RD.dcm`, `LET.dcm`, `summary.json` and each beam's `RD_beam_N.dcm`, and returns the summary."""
    result.job.clock.switch("write")
    case, plan = result.scene.case, result.plan
    with new_folder(Path(folder)) as staging:
        _write_dose(staging, result.dose, case, plan.uid)
        for beam, dose in zip(plan.beams, result.beam_doses, strict=False):
            write_dose(staging / f"RD_beam_{beam.number}.dcm", dose, case, plan.uid, beam_number=beam.number)
        return _write_summary(staging, summarise(result))


def _write_dose(folder: Path, dose: Dose, case: Case, plan_uid: str) -> None:
    write_dose(folder / "RD.dcm", dose, case, plan_uid)
    if dose.let_kev_um is not None:
        write_let(folder / "LET.dcm", dose, case, plan_uid)


def _write_dicom(folder: Path, result: PlanResult, with_case: bool) -> None:
    """Only the plan's own dose refers to it, so that no other system takes another for that."""
    case = write_case(folder / "case", result.scene.case) if with_case else result.scene.case
    evaluation, own = result.evaluation, result.evaluation.nominal
    if result.runs:
        case = write_amended(folder / "RS.dcm", case, result.amended) if result.amended else case
        plan = evolve(result.plan, frame_of_reference=case.frame_of_reference)
        if result.background:
            write_dose(folder / "RD_sum.dcm", own, case, "", comment="Sum with the dose given before")
            own = evolve(own, gy=np.maximum(own.gy - result.background.gy, 0))
        _write_dose(folder, own, case, write_plan(folder / "RP.dcm", plan, case, result.job.machine, plan.uid))
    for view, volume in {**(evaluation.extremes if len(evaluation.protons) > 1 else {}), **evaluation.more}.items():
        name, comment = OTHER_DOSES[view]
        write_dose(folder / f"RD_{name}.dcm", evolve(own, gy=volume.values), case, "", comment=comment)


def _write_histograms(path: Path, result: PlanResult) -> None:
    """For each structure and dose, the per cent of its volume that gets at least that."""
    evaluation, axes = result.evaluation, Histograms.of(result)

    def rows() -> Iterator[list[Any]]:
        for label, structure in result.scene.structures.items():
            each, (low, high) = axes.percent(evaluation.dvhs[label]), (evaluation.views[v][label] for v in EXTREMES)
            more = tuple(evaluation.views[view][label][0] for view in evaluation.more)
            others = axes.percent(low + high + more)
            table = np.column_stack([axes.doses_gy, each[0], each.min(0), each.max(0), *others])
            yield from ([structure.name, *row] for row in table[: table[:, 1:].any(1).sum() + 1].round(3).tolist())

    columns = ("nominal", "min", "max", *(OTHER_DOSES[view][0] for view in (*EXTREMES, *evaluation.more)))
    plain = all(each.name.isascii() for each in result.scene.structures.values())
    encoding = "utf-8" if plain else "utf-8-sig"  # without the mark, Excel garbles accents
    write_table(path, ["roi", "dose_gy", *(f"volume_percent_{column}" for column in columns)], rows(), encoding)


def _write_summary(folder: Path, summary: dict[str, Any]) -> dict[str, Any]:
    (folder / "summary.json").write_text(json.dumps(summary, indent=1, allow_nan=False) + "\n", "utf-8")
    return summary


def save_check(check: SecondCheck, folder: Path | str) -> dict[str, Any]:
    """Writes `summary.json` and `report.html`, and returns the summary."""
    from steadybeam.adapters.report.check import check_report

    check.result.job.clock.switch("write")
    names = ("pass_percent", "points", "dose_percent", "distance_mm", "cutoff_percent", "normalisation_gy")
    figures = {"passed": check.passed, "failures": check.failures, "notes": list(check.notes)}
    figures |= {"gamma": {name: getattr(check.gamma, name) for name in names}, "rois": list(map(asdict, check.rois))}
    with new_folder(Path(folder)) as staging:
        (staging / "report.html").write_text(check_report(check), "utf-8")
        return _write_summary(staging, summarise(check.result) | figures)


def save_comparison(comparison: SideBySide, folder: Path | str) -> dict[str, Any]:
    """Writes `summary.json` and `report.html`, and returns the summary."""
    with new_folder(Path(folder)) as staging:
        (staging / "report.html").write_text(comparison.page(), "utf-8")
        return _write_summary(staging, {"format_version": SUMMARY_VERSION, "notice": NOTICE, **comparison.summary()})
