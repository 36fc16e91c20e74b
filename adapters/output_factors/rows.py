"""Output-factor results as rows of text, for the terminal and the pages alike, and as JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from attrs import asdict, astuple

from steadybeam.core.output_factors.model import OutputFactorModel, Suspect
from steadybeam.core.output_factors.mu_check import MuCheck
from steadybeam.core.output_factors.study import Study
from steadybeam.core.output_factors.validation import Accuracy

Rows = tuple[list[str], list[list[str]]]  # the header, and the rest
SETTINGS = ["Range (cm)", "Modulation (cm)", "Field size (cm)"]
STATUS = {"pass": "Pass", "fail": "FAIL", "outside": "OUTSIDE", "uncertain": "UNCERTAIN"}
STATISTICS = {
    "rows": ("Rows tested", ","),
    "within_2_percent": ("Within 2 % (% of rows)", ".2f"),
    "within_3_percent": ("Within 3 % (% of rows)", ".2f"),
    "mean_absolute_error_percent": ("Mean absolute error (%)", ".2f"),
    "mean_error_percent": ("Mean error (%)", "+z.2f"),
    "sd_percent": ("SD of the error (%)", ".2f"),
    "largest_error_percent": ("Largest error (%)", ".1f"),
    "rmse": ("RMSE", ".4f"),
    "r_squared": ("R squared", ".4f"),
    "coverage_percent": ("In the 95 % interval (% of rows)", ".1f"),
}


def number(value: float | None, spelling: str) -> str:
    return "-" if value is None or np.isnan(value) else format(value, spelling)


def accuracy_rows(columns: Mapping[str, Accuracy]) -> Rows:
    rows = [[label, *(number(getattr(a, key), f) for a in columns.values())] for key, (label, f) in STATISTICS.items()]
    return ["", *columns], rows


def validations(model: OutputFactorModel) -> dict[str, Accuracy]:
    return {name: found for name, found in (("At random", model.at_random), ("By date", model.by_date)) if found}


def suspect_rows(suspects: Iterable[Suspect]) -> Rows:
    rows = [
        [str(row), *(f"{cm:.4g}" for cm in settings), f"{factor:g}", f"{expected:.3f}"]
        for row, *settings, factor, expected in map(astuple, suspects)
    ]
    return ["Row", *SETTINGS, "Output factor", "Expected"], rows


def check_rows(check: MuCheck) -> Rows:
    columns = {"Clinic's MU": check.patient.mu, "Model's MU": check.model_mu, "Measured MU": check.measured_mu}
    shown = {name: mu for name, mu in columns.items() if mu is not None and not np.isnan(mu).all()}
    cells = [[number(each, ".1f") for each in mu] for mu in shown.values()]
    cells += [[number(each, "+z.2f") for each in check.difference_percent]]
    rows = zip(check.patient.names, (STATUS[status] for status in check.status), *cells, strict=True)
    return ["Field", "Result", *shown, "Difference (%)"], list(map(list, rows))


def model_summary(model: OutputFactorModel) -> dict[str, Any]:
    return {
        "version": 1,
        "model": {"name": model.choice.name, **model.choice.options},
        "simulated": model.simulated,
        "setups": [{**part.setup, "rows": len(part.measured)} for part in model.parts],
        "suspects": list(map(asdict, model.suspects)),
        "at_random": model.at_random and asdict(model.at_random),
        "by_date": model.by_date and asdict(model.by_date),
    }


def check_summary(check: MuCheck) -> dict[str, Any]:
    """A check as plain data. Fields go by row, so that it holds no name."""
    columns = {
        "row": check.patient.fields.rows,
        "status": np.array(check.status),
        "outside": check.prediction.outside,
        "predicted": check.prediction.predicted,
        "model_mu": check.model_mu,
        "measured_mu": check.measured_mu,
        "difference_percent": check.difference_percent,
    }
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return {
        **model_summary(check.model),
        "passed": check.passed,
        "columns": asdict(check.patient.reading),
        "gy_per_mu": check.gy_per_mu,
        "rbe": check.rbe,
        "tolerance_percent": check.tolerance_percent,
        "mean_difference_percent": check.mean_difference_percent,
        "fields": [{key: v if v == v else None for key, v in zip(columns, row, strict=True)} for row in rows],
    }


def study_summary(study: Study) -> dict[str, Any]:
    return {
        "version": 1,
        "simulated": study.simulated,
        "columns": asdict(study.reading),
        "seed": study.seed,
        "suspects": list(map(asdict, study.suspects)),
        "accuracy": {name: asdict(trial.accuracy) for name, trial in study.trials.items()},
        "by_field_size": {size: {n: asdict(a) for n, a in row.items()} for size, row in study.by_field_size.items()},
        "t_tests": list(map(asdict, study.comparisons)),
        "learning": {name: list(map(asdict, points)) for name, points in study.learning.items()},
    }
