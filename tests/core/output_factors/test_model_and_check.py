import numpy as np
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from other_machines import measure, sawtooth

from steadybeam.adapters.api import output_factor as of
from steadybeam.adapters.api.output_factor import Fields, Measurements, PatientFields
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.output_factors.measured_region import outside
from steadybeam.core.output_factors.validation import Trial, date_splits, random_splits

PROSTATE = Fields([25.5, 25.2], [7, 7], [7, 7.2])


def test_accuracy_by_hand():
    measured, predicted = np.array([1, 1, 2, 2.0]), np.array([1.01, 0.975, 2.08, 2])
    found = Trial(np.ones((4, 3)), measured, predicted, np.array([1, 1, 0, 1])).accuracy
    assert (found.within_2_percent, found.within_3_percent, found.coverage_percent) == (50, 75, 75)
    assert (found.mean_absolute_error_percent, found.mean_error_percent) == pytest.approx((1.875, 0.625))
    assert (found.largest_error_percent, found.rmse**2, found.r_squared) == pytest.approx((4, 0.00178125, 0.992875))


@given(st.lists(st.none() | st.integers(0, 12), min_size=15, max_size=60))
def test_no_split_tests_what_it_fits(days):
    data = evolve(measure(sawtooth, len(days), 0), date=days)
    folds = list(random_splits(data, 5, 1000, 0))
    assert sorted(row for _, test in folds for row in test.fields.rows) == list(data.fields.rows)
    assert all(sorted([*train.fields.rows, *test.fields.rows]) == list(data.fields.rows) for train, test in folds)
    assert all(train.date.max() < test.date.min() for train, test in date_splits(data, 1000))


def test_validation_by_date_shows_a_change_in_the_machine(clinic):
    changed = evolve(clinic, output_factor=clinic.output_factor * np.where(np.arange(190) >= 152, 1.05, 1))
    fitted = of.fit(changed, keep_suspects=True)
    assert fitted.by_date.mean_error_percent < -1 and abs(fitted.at_random.mean_error_percent) < 0.3


def test_outliers_are_tested_though_never_fitted():
    clinic = of.simulate(60, seed=3)
    latest = np.arange(60) == clinic.date.argmax()
    data = evolve(clinic, output_factor=clinic.output_factor * np.where(latest, 2, 1))
    fitted, study = of.fit(data, "empirical"), of.evaluate(data, ["empirical"])
    assert fitted.rows == 59 and fitted.at_random.rows == study.trials["empirical"].accuracy.rows == 60
    for accuracy in (fitted.at_random, fitted.by_date, study.trials["empirical"].accuracy):
        assert accuracy.largest_error_percent == pytest.approx(50, abs=3)
    for train, _ in (*random_splits(data, 5, 60, 0, [1, 2]), *date_splits(data, 60, [1, 2])):
        assert not {1, 2} & set(train.fields.rows)


def test_a_mistyped_row_neither_spoils_a_model_nor_widens_the_measured_range(clinic):
    table = np.vstack([np.column_stack([clinic.fields.settings, clinic.output_factor]), [2.5, 7, 7, 1.27]])
    typed, clean = (
        of.fit(d, "empirical", validate=False) for d in (Measurements(Fields.from_settings(table), table[:, 3]), clinic)
    )
    assert [suspect.row for suspect in typed.suspects] == [191]
    np.testing.assert_equal(of.predict(typed, PROSTATE).predicted, of.predict(clean, PROSTATE).predicted)
    assert "range was measured from" in of.predict(typed, Fields([2.6], [2], [7])).flags[0]


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ((25, 7, 7), ""),
        ((26.1, 7, 7), "range was"),
        ((25, 9, 7), "modulation was"),
        ((25, 7, 3), "field size was"),
        ((8, 8, 15), "modulation / range"),
        ((17, 6, 10), "no similar field"),
        ((25, 7, 16), "no similar field"),
    ],
)
def test_outside_means_beyond_or_between_the_measured_fields(setting, reason):
    measured = Fields([24, 26, 8, 9], [6, 8, 4, 5], [6, 8, 15, 17])
    (found,) = outside(measured, Fields.from_settings(np.array([setting])))
    assert found.startswith(reason) and bool(found) == bool(reason)


def test_each_room_has_its_own_model(clinic, tmp_path):
    rooms = np.array(["Room A", "B", "room  a", "b"])[np.arange(190) % 4]
    factors = clinic.output_factor * np.where(np.arange(190) % 2, 1.1, 1)
    data = Measurements(evolve(clinic.fields, setup={"room": rooms, "snout": [10] * 190}), factors)
    of.save(of.fit(data, validate=False), tmp_path / "rooms")
    fitted = of.load(tmp_path / "rooms")
    asked = Fields([25.5] * 3, [7] * 3, [7] * 3, {"room": ["ROOM A", "B", "C"]})
    answer = of.predict(fitted, asked)
    assert answer.predicted[1] / answer.predicted[0] == pytest.approx(1.1, abs=0.01)
    assert np.isnan(answer.predicted[2]) and "never measured" in answer.flags[2]
    assert of.check(fitted, PatientFields(asked[2:], [1], [70]), gy_per_mu=0.01).status == ("outside",)
    with pytest.raises(SteadybeamError, match="Add a column 'room'"):
        of.predict(fitted, PROSTATE)
    with pytest.raises(SteadybeamError, match=r"Rows 2, 4.*are 10 for room 'b'.*--pool"):
        of.fit(data[:20])
    assert len(of.fit(data[:20], "kooy", pool=True, validate=False).parts) == 1


def test_mu_by_hand_and_never_from_a_default_calibration(model):
    answer = of.predict(model, PROSTATE, dose_gy=2.2, gy_per_mu=0.008)
    np.testing.assert_allclose(answer.mu, 250 / answer.predicted)
    for given_, message in (({"dose_gy": 2}, "no default"), ({"dose_gy": 2, "gy_per_mu": 1}, "1 cGy per MU is 0.01")):
        with pytest.raises(SteadybeamError, match=message):
            of.predict(model, PROSTATE, **given_)


def test_suggested_fields_teach_more_than_the_next_patients():
    data, test = measure(sawtooth, 55, 1), measure(sawtooth, 1000, 2, noise=0)
    suggested = of.suggest(of.fit(data[:40], validate=False), 15)
    assert (np.diff([100] + [s.variance_left_percent for s in suggested]) < 0).all()
    chosen = np.vstack([data.fields.settings[:40], [(s.range_cm, s.modulation_cm, s.size_cm) for s in suggested]])
    noise, errors = data.output_factor / sawtooth(data.fields), []
    for fields in (Fields.from_settings(chosen), data.fields):
        fitted = of.fit(Measurements(fields, sawtooth(fields) * noise), validate=False)
        errors.append(np.std(of.predict(fitted, test.fields).predicted / test.output_factor))
    assert errors[0] < errors[1]


@pytest.mark.parametrize(("off", "status"), [(0, "pass"), (3, "pass"), (-3, "pass"), (3.05, "fail"), (-3.05, "fail")])
def test_the_clinics_mu_against_the_models(model, off, status):
    mu = 100 / of.predict(model, PROSTATE).predicted * [1, 1 + off / 100]
    result = of.check(model, PatientFields(PROSTATE, [1.1, 1.1], mu), gy_per_mu=0.01)
    assert (result.status, result.passed) == (("pass", status), status == "pass")
    np.testing.assert_allclose(result.difference_percent, [0, off], atol=1e-9)


@pytest.mark.parametrize(
    ("off", "doses", "passed"),
    [
        ((2.9, -2.9), (1, 1), True),
        ((3.1, -2), (1, 1), False),
        ((2.5, 2.5), (1, 1), False),
        ((-2, -2), (1, 1), False),
        ((2.8, 0), (3, 1), False),
        ((2.8, 0), (1, 3), True),
    ],
)
def test_the_3_and_2_per_cent_rule(model, off, doses, passed):
    mu = np.array(doses) / (1.1 * 1.25 * 0.01) * (1 + np.array(off) / 100)
    result = of.check(model, PatientFields(PROSTATE, doses, mu, [1.25, 1.25]), gy_per_mu=0.01)
    assert result.passed == passed and ("use the MU from measurement" in result.advice[0]) != passed
    assert result.mean_difference_percent == pytest.approx(np.average(off, weights=doses), abs=1e-6)


def test_without_the_clinics_mu_the_rule_judges_the_models(model):
    factors = of.predict(model, PROSTATE).predicted
    for scale, passed in ((1.01, True), (1.025, False)):
        patient = PatientFields(PROSTATE, [1, 1], output_factor=factors * scale)
        assert of.check(model, patient, gy_per_mu=0.01).passed == passed
    with pytest.raises(SteadybeamError, match="nothing to check"):
        PatientFields(PROSTATE, [1, 1], output_factor=[1.2, np.nan])


@given(st.floats(32, 39), st.floats(2, 25), st.floats(2, 26), st.booleans())
def test_a_field_outside_never_passes_however_well_it_agrees(model, depth, width, size, measured):
    fields = Fields([depth], [width], [size])
    answer = of.predict(model, fields, dose_gy=1, gy_per_mu=0.01)
    patient = PatientFields(fields, [1], answer.mu, answer.predicted if measured else None)
    result = of.check(model, patient, gy_per_mu=0.01)
    assert (result.passed, result.status) == (False, ("outside",))


def test_a_model_too_unsure_passes_nothing(clinic):
    rough = of.fit(clinic, "kooy", validate=False)
    answer = of.predict(rough, PROSTATE, dose_gy=1, gy_per_mu=0.01)
    assert answer.flags[0].startswith("uncertain")
    assert of.check(rough, PatientFields(PROSTATE, [1, 1], answer.mu), gy_per_mu=0.01).status == ("uncertain",) * 2
    with pytest.raises(SteadybeamError, match="default model"):
        of.suggest(rough)


def test_a_saved_model_is_the_same_and_a_damaged_or_newer_one_is_refused(model, model_file, tmp_path):
    loaded, content = of.load(model_file), model_file.read_bytes()
    np.testing.assert_equal(of.predict(loaded, PROSTATE).upper, of.predict(model, PROSTATE).upper)
    assert (loaded.rows, loaded.simulated, loaded.choice) == (model.rows, True, model.choice)
    for changed, message in (
        (content[:-9], "truncated"),
        (content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "damaged"),
        (content.replace(b'version\\": 1', b'version\\": 9', 1), "newer"),
    ):
        (tmp_path / "bad").write_bytes(changed)
        with pytest.raises(SteadybeamError, match=message):
            of.load(tmp_path / "bad")
