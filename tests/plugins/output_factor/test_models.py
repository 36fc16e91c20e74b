"""The five predictors, on simulated machines that the bundled simulator knows nothing of."""

import gpytorch
import numpy as np
import pytest
import torch
from attrs import evolve
from other_machines import measure, rippled, sawtooth
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from steadybeam.core.contracts.protocols import Predictor
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.output_factors.validation import hold_out
from steadybeam.core.values.output_factors import Fields, Measurements
from steadybeam.plugins.output_factor import (
    Clinic,
    Empirical,
    ExponentialProcess,
    Kooy,
    PhysicsProcess,
    ShallowNet,
    clinic,
    posterior,
    shallow_net,
    steadybeam_predictors,
)

every_model = pytest.mark.parametrize("kind", steadybeam_predictors().values())


@pytest.mark.parametrize("truth", [sawtooth, rippled])
def test_the_default_is_accurate_from_190_rows(truth):
    assert hold_out(PhysicsProcess(), measure(truth, 190, 11), measure(truth, 2000, 12)).accuracy.within_2_percent >= 97


def test_the_default_nears_the_noise_and_knows_its_error_from_760_rows():
    accuracy = hold_out(PhysicsProcess(), measure(sawtooth, 760, 13), measure(sawtooth, 3000, 14)).accuracy
    assert accuracy.within_2_percent >= 99.5 and 93 <= accuracy.coverage_percent <= 97


def test_a_step_between_range_bands_stays_sharp():
    fitted = PhysicsProcess().fit(measure(rippled, 400, 15).examples)
    fields = Fields([25.9, 26.3], [7, 7], [7, 7])  # 3 % apart
    np.testing.assert_allclose(fitted.predict(fields).value, rippled(fields), rtol=0.005)


@pytest.mark.parametrize(("predictor", "error_percent"), [(ShallowNet(epochs=25), 0.9), (Empirical(), 0.85)])
def test_the_published_models_learn(predictor, error_percent):
    accuracy = hold_out(predictor, measure(sawtooth, 1000, 1), measure(sawtooth, 1000, 2)).accuracy
    assert accuracy.mean_absolute_error_percent < error_percent and 92 < accuracy.coverage_percent < 98.5


def test_kooy_recovers_its_own_formula_in_each_band():
    def truth(f):
        r = (f.range_cm - f.modulation_cm) / f.modulation_cm
        return np.where(f.range_cm < 15, 0.8 * (1 + 0.3 * r**0.5), 0.7 * (1 + 0.45 * r**0.7)) * (1 + f.range_cm / 300)

    trial = hold_out(Kooy(band_edges_cm=(15, 35)), measure(truth, 200, 1, noise=0), measure(truth, 50, 2, noise=0))
    assert trial.accuracy.largest_error_percent < 0.05


@pytest.mark.parametrize("logarithms", [True, False])
def test_gp_is_scikit_learns_exact_process_above_gpytorchs_size_for_approximate_solves(logarithms):
    train, test = measure(rippled, 820, 1), measure(rippled, 1000, 2)
    assert len(train) > gpytorch.settings.max_cholesky_size.value()
    fitted = ExponentialProcess(logarithms=logarithms).fit(train.examples)
    scale = np.log if logarithms else np.asarray
    x, y, asked = scale(train.fields.settings), scale(train.output_factor), scale(test.fields.settings)
    noise, signal, *lengths = np.exp(fitted._learned["log_parameters"])
    kernel = signal * Matern(lengths, nu=0.5) + WhiteKernel(noise, (1e-7, 1))
    value, deviation = GaussianProcessRegressor(kernel, optimizer=None).fit(x, y - y.mean()).predict(asked, True)
    ours = fitted.predict(test.fields)
    np.testing.assert_allclose(scale(ours.value), value + y.mean(), atol=1e-5)
    np.testing.assert_allclose(scale(ours.upper) - scale(ours.value), 1.96 * deviation, rtol=0.003)
    if logarithms:  # parameters learned from blocks of rows predict as well as those from the whole likelihood
        best = GaussianProcessRegressor(kernel).fit(x, y - y.mean()).predict(asked) + y.mean()
        errors = [np.abs(each - np.log(test.output_factor)).mean() for each in (np.log(ours.value), best)]
        assert errors[0] < 1.02 * errors[1]


def test_a_large_table_predicted_cell_by_cell_agrees_with_the_exact_solve(monkeypatch):
    fitted, fields = PhysicsProcess().fit(measure(sawtooth, 400, 1).examples), measure(sawtooth, 300, 2).fields
    exact = fitted.predict(fields).value
    for name, value in {"EXACT_UP_TO": 200, "NEIGHBOURHOOD": 200}.items():
        monkeypatch.setattr(posterior, name, value)
    assert 0 < np.abs(fitted.predict(fields).value / exact - 1).mean() < 0.002


def test_the_nets_jacobian_is_autograds():
    weights, x = torch.tensor(np.random.default_rng(0).normal(size=31)), torch.rand(5, 4, dtype=torch.float64)
    x[:, 3] = 1
    expected = torch.autograd.functional.jacobian(lambda w: shallow_net._net(w, x), weights)
    torch.testing.assert_close(shallow_net._jacobian(weights, x), expected)


@every_model
def test_a_saved_predictor_predicts_the_same(kind, tmp_path):
    data, fields = measure(sawtooth, 30, 1), Fields([5, 20, 39], [9, 8, 1], [1, 9, 40])
    fitted = kind().fit(data[:10].examples + data[10:].examples)
    fitted.save(tmp_path / "saved")
    before, after = fitted.predict(fields), kind().load(tmp_path / "saved").predict(fields)
    assert isinstance(fitted, Predictor) and isinstance(after, kind.output_type)
    np.testing.assert_equal([before.value, before.lower, before.upper], [after.value, after.lower, after.upper])
    assert (before.lower < before.value).all() and (before.value < before.upper).all()
    assert (before.upper / before.value).argmin() == 1


@every_model
@pytest.mark.parametrize("noise", [0, 0.005])
def test_one_setting_repeated_is_fitted(kind, noise):
    fields = Fields([16] * 20, [10] * 20, [10] * 20)
    data = Measurements(fields, np.random.default_rng(0).normal(1, noise, 20))
    assert kind().fit(data.examples).predict(fields[:1]).value == pytest.approx(1, abs=0.004)


@every_model
def test_an_unfitted_or_starved_predictor_says_so(kind):
    with pytest.raises(SteadybeamError, match="not fitted"):
        kind().predict(clinic.REFERENCE)
    with pytest.raises(SteadybeamError, match="too few"):
        kind().fit([])


@pytest.mark.parametrize("rows", [20, 190])
@pytest.mark.parametrize(("column", "factor"), [(3, 10), (3, 0.01), (3, 1.12), (0, 0.4), (1, 0.25)])
def test_one_typing_error_is_found_and_no_other_row(rows, column, factor):
    data = measure(sawtooth, rows, 5)
    table = np.column_stack([data.fields.settings, data.output_factor])
    wrong = int(np.abs(data.fields.settings - [25.5, 7, 7]).sum(axis=1).argmin())
    table[wrong, column] *= factor
    assert list(PhysicsProcess().suspects(Measurements(Fields.from_settings(table), table[:, 3]))) == [wrong]


def test_a_clean_table_has_no_suspects_and_several_errors_do_not_hide_each_other():
    data = measure(rippled, 300, 6)
    assert PhysicsProcess().suspects(data) == {}
    slips = np.ones(300)
    slips[:6] = 10, 10, 0.1, 1.2, 0.85, 1.09
    found = PhysicsProcess().suspects(evolve(data, output_factor=data.output_factor * slips))
    assert list(found) == list(range(6))
    np.testing.assert_allclose(list(found.values()), rippled(data.fields[:6]), rtol=0.02)


def test_true_measurements_at_the_edge_of_a_band_are_no_suspects():
    data = Clinic(rows=190)(seed=3)
    below, above = clinic.truth(3, Fields([13.4, 13.6], [5, 5], [6, 6]))
    assert above / below > 1.06 and 13.6 in data.fields.range_cm
    assert PhysicsProcess().suspects(data) == {}


def test_the_simulated_clinic_is_believable():
    data = Clinic()(seed=1)
    depth, width, size = data.fields.settings.T
    assert len(data) == 4231 and data.simulated and (np.diff(data.date).astype(int) >= 0).all()
    assert depth.min() >= 4 and depth.max() <= 31.5 and (width <= depth).all() and 2 <= size.min() < size.max() <= 26
    assert np.mean((depth >= 24) & (depth <= 27) & (width >= 6) & (width <= 8)) > 0.2
    assert np.std(data.output_factor / clinic.truth(1, data.fields)) == pytest.approx(0.006, rel=0.05)
    reference, wide, narrow = clinic.truth(1, Fields([16, 30, 30], [10, 8, 8], [10, 10, 3]))
    assert reference == 1 and 0.8 < narrow / wide < 0.9
    scan = clinic.truth(1, Fields(np.arange(80, 310) / 10, [4] * 230, [10] * 230))
    assert np.abs(np.diff(scan, 2)).max() > 0.01
    np.testing.assert_equal(Clinic()(seed=1).output_factor, data.output_factor)
