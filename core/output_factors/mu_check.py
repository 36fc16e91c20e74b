"""The second check of one patient's monitor units."""

from typing import Literal

import numpy as np
from attrs import frozen

from steadybeam.core.errors import require
from steadybeam.core.output_factors.model import OutputFactorModel, PredictedFactors, predict
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import PatientFields, monitor_units

# The published clinic's rule: each field within 3 % of its measurement, and the weighted mean difference under 2 %.
FIELD_PERCENT, MEAN_PERCENT = 3.0, 2.0
Status = Literal["pass", "fail", "outside", "uncertain"]


@frozen(eq=False)
class MuCheck:
    patient: PatientFields
    model: OutputFactorModel
    gy_per_mu: float
    rbe: float
    tolerance_percent: float  # against the model
    prediction: PredictedFactors
    model_mu: Array
    measured_mu: Array  # NaN for a field that was not measured
    difference_percent: Array  # of the clinic's MU, or else the model's, from the measured MU, or else the model's
    status: tuple[Status, ...]
    mean_difference_percent: float | None  # of the measured fields, weighted by dose

    @property
    def mean_passed(self) -> bool:
        return self.mean_difference_percent is None or abs(self.mean_difference_percent) < MEAN_PERCENT

    @property
    def passed(self) -> bool:
        return self.mean_passed and all(status == "pass" for status in self.status)

    @property
    def advice(self) -> list[str]:
        """The outcome in sentences. They name no field, because a field's name may hold the patient's."""
        measured, status = ~np.isnan(self.measured_mu), np.array(self.status)
        whose = "model's" if self.patient.mu is None else "clinic's"
        strays = _beyond(100 * (self.model_mu / self.measured_mu - 1), self.tolerance_percent) & measured
        failed = not self.mean_passed or (_beyond(self.difference_percent, FIELD_PERCENT) & measured).any()
        far = self.patient.mu is not None and (strays & (status != "outside")).any()
        sentences = {
            f"The {whose} MU pass the 3 % / 2 % rule, and may be used.": self.passed and measured.all(),
            "The clinic's MU agree for every field.": self.passed and not measured.all(),
            f"The {whose} MU fail the 3 % / 2 % rule: use the MU from measurement, for every field.": failed,
            "The clinic's MU and the model's disagree: measure the fields that fail.": "fail" in status[~measured],
            "A field outside the measured range never passes: its MU must come from a measurement. "
            "Add that to the clinic's table and fit again.": "outside" in self.status,
            "The model is too unsure of a field to check it: measure it.": "uncertain" in self.status,
            "A measurement is far from the model too: make sure of it before using it.": far,
        }
        return [sentence for sentence, applies in sentences.items() if applies]


def check(
    model: OutputFactorModel, patient: PatientFields, gy_per_mu: float, rbe: float, tolerance_percent: float
) -> MuCheck:
    require(0 < tolerance_percent <= 10, f"A tolerance of {tolerance_percent:g} % is not above 0 and at most 10.")
    prediction = predict(model, patient.fields)
    factors = np.full(len(patient.fields), np.nan) if patient.output_factor is None else patient.output_factor
    measured = ~np.isnan(factors)
    model_mu, measured_mu = (monitor_units(patient.dose_gy, f, gy_per_mu, rbe) for f in (prediction.predicted, factors))
    checked_mu = model_mu if patient.mu is None else patient.mu
    difference = 100 * (checked_mu / np.where(measured, measured_mu, model_mu) - 1)

    def status(index: int) -> Status:
        if prediction.outside[index]:
            return "outside"
        if not measured[index] and not prediction.half_width_percent[index] <= max(tolerance_percent, FIELD_PERCENT):
            return "uncertain"
        return "fail" if _beyond(difference[index], FIELD_PERCENT if measured[index] else tolerance_percent) else "pass"

    ruled = measured & (np.isfinite(difference))
    mean = round(float(np.average(difference[ruled], weights=patient.dose_gy[ruled])), 9) if ruled.any() else None
    found = prediction, model_mu, measured_mu, difference, tuple(map(status, range(len(factors)))), mean
    return MuCheck(patient, model, gy_per_mu, rbe, tolerance_percent, *found)


def _beyond(difference_percent: Array, limit: float) -> Array:
    """Exactly the limit is within it, whatever the rounding. NaN is beyond it."""
    return np.asarray(~(np.abs(difference_percent) <= limit + 1e-9))
