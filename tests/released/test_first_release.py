"""What 0.1.0 stored still opens, and the programs in its manual still run.

The archive holds what that release wrote for a small simulated patient, with the HTML reports emptied or left out.
`expected.json` has what its models predicted then, and `manual` has the code blocks of its pages.
"""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from manual import ROOT
from programs import blocks, run_page

from steadybeam.adapters.api import output_factor as of
from steadybeam.adapters.api import planning, training
from steadybeam.adapters.api.batch import batch
from steadybeam.adapters.dicom import read_case, read_dose, read_plan
from steadybeam.adapters.files.machines import load_machine, save_machine
from steadybeam.adapters.training.cohort_folder import read_cohort
from steadybeam.adapters.training.model_folder import model_settings
from steadybeam.core.prediction.predict import configured


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("0.1.0.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_a_machine_opens_and_is_saved_the_same():
    machine = load_machine("machine.toml")
    save_machine(machine, "again.toml")
    assert (
        tomllib.loads(Path("again.toml").read_text())["energies"]
        == tomllib.loads(Path("machine.toml").read_text())["energies"]
    )
    assert (machine.name, len(machine.nominal_mev), machine.delivery.max_mu) == ("SIMULATED", 9, 50)


def test_a_plan_gets_its_dose_again_under_the_config_in_its_summary():
    summary, stored = json.loads(Path("batch/one/summary.json").read_text()), read_dose(Path("batch/one/RD.dcm"))
    plan, case = read_plan(Path("batch/one/RP.dcm")), read_case(Path("patients/one"))
    result = planning.evaluate(case, plan, summary["config"], machine="machine.toml")
    assert np.abs(result.evaluation.nominal.volume.on(stored.grid).values - stored.gy).max() < 0.02 * 60
    assert [str(v.goal) for v in result.evaluation.verdicts] == [goal["goal"] for goal in summary["goals"]]


def test_a_config_plans(cli):
    code, printed, _ = cli("plan", "patients/one", "--out", "out", "--config", "config.toml")
    assert code == 0 and "rectum = 'Rectum'" in printed
    assert json.loads(Path("out/summary.json").read_text())["metrics"]["ctv"]["D50"]["nominal"] == pytest.approx(
        60, 0.01
    )


def test_a_batch_goes_on_under_its_own_settings():
    settings = json.loads(Path("batch/one/summary.json").read_text())["config"] | {"ignored_wet_mm": None}
    (outcome,) = batch("patients", "batch", settings, machine="machine.toml", folder_names=True, workers=1).outcomes
    assert outcome.earlier and outcome.spots == 413


def test_a_cohort_goes_on(expected):
    built = training.cohort("patients", "cohort", expected["cohort_settings"], workers=1)
    assert (built.earlier, built.counts) == (1, {"training": 1})


def test_dose_models_predict_as_they_did_and_their_training_goes_on(expected):
    cohort = read_cohort("cohort")
    loaded = configured(planning.make_job(model_settings("networks")))
    resumed = training.train("cohort", expected["training_settings"], out="networks").predictors
    for nominal, scenario in (loaded, resumed):
        assert nominal.predict(cohort.training[0].anatomy).mean() == pytest.approx(expected["nominal_mean"], 1e-3)
        assert scenario.predict(cohort.training[0].nominal).mean() == pytest.approx(expected["scenario_mean"], 1e-3)
        assert "elongation" in nominal.training_domain().ranges


def test_an_output_factor_model_predicts_as_it_did(expected):
    assert of.predict(of.load("factors.model"), of.Fields([20], [8], [10])).predicted == pytest.approx(
        expected["factor"]
    )


def test_the_programs_of_its_manual_run(cli, monkeypatch, tmp_path):
    """A page whose programs today's manual still begins with is run by that manual's own test."""
    pages = sorted(Path("manual").resolve().iterdir())
    assert len(pages) == 11
    for page in pages:
        then, today = blocks(page, "python|console"), ROOT / "docs" / page.name
        if not today.exists() or blocks(today, "python|console")[: len(then)] != then:
            (folder := tmp_path / page.stem).mkdir()
            monkeypatch.chdir(folder)
            run_page(page, cli, monkeypatch)
