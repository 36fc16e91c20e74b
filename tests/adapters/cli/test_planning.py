"""`plan`, `dose` and `evaluate` from the command line."""

import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import pytest
import references as refs
from attrs import evolve
from phantoms import phantom

from steadybeam.adapters.dicom import read_dose, write_case
from steadybeam.adapters.files import results

CONFIG = """
preset = "goals"
grid_mm = 4
iterations = [40, 20]
scenarios.list = [{}, { shift_mm = [0, 3, 0], density_percent = 3 }]
accuracy = { percent = 1, correction_percent = 2 }
"""


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    write_case(folder / "case", phantom())
    (folder / "quick.toml").write_text(CONFIG)
    return folder / "case", "--config", folder / "quick.toml"


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text())


def test_a_plan_is_written_and_recomputes_to_the_same_dose(cli, given, tmp_path):
    code, said, _ = cli("plan", *given, "--out", tmp_path / "plan", "--prescription", 36.25, "--fractions", 5)
    made, exported = summary_in(tmp_path / "plan"), tmp_path / "plan" / "RP.dcm"
    assert code == 0 and "generic" in said and "not a medical device" in said
    assert {path.name for path in exported.parent.iterdir()} == {
        "RP.dcm",
        "RD.dcm",
        "LET.dcm",
        "RD_voxelwise_min.dcm",
        "RD_voxelwise_max.dcm",
        "dvh.csv",
        "summary.json",
        "report.html",
    }
    assert made["metrics"]["ctv"]["D50"]["nominal"] == pytest.approx(36.25, abs=0.15)
    assert sum(made["timings_s"].values()) == pytest.approx(2 * made["timings_s"]["total"])
    assert str(pydicom.dcmread(exported).PatientName) not in json.dumps(made) + said

    assert cli("dose", *given, "--plan", exported, "--out", tmp_path / "dose", "--per-beam", "--set", "seed=1")[0] == 0
    planned, whole, *beams = (
        read_dose(tmp_path / name).gy
        for name in ("plan/RD.dcm", "dose/RD.dcm", "dose/RD_beam_1.dcm", "dose/RD_beam_2.dcm")
    )
    hot = planned > 30
    for other in whole, sum(beams):
        assert 0 < np.abs(other - planned)[hot].mean() < 0.7 and other.sum() == pytest.approx(planned.sum(), rel=0.005)

    assert cli("evaluate", *given, "--plan", exported, "--out", tmp_path / "check")[0] == 0
    judged = summary_in(tmp_path / "check")
    assert judged["prescription_gy"] == 36.25
    assert judged["metrics"]["ctv"]["D98"] == pytest.approx(made["metrics"]["ctv"]["D98"], abs=0.3)


def test_a_missed_goal_is_said_everywhere(cli, given, tmp_path):
    options = "--set", "checks=rectum: max <= 1 Gy", "--set", "engine=pencil-beam"
    code, said, _ = cli("plan", *given, "--out", tmp_path, *options)
    assert code == 0 and "MISSED" in said and not summary_in(tmp_path)["goals_met"]
    assert "misses the goal" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--roi", "ctv=Prostate"), "Unknown ROI 'Prostate'"),
        (("--roi", "cvt=CTV"), "Did you mean 'ctv'"),
        (("--roi", "CTV"), "ROLE=NAME"),
        (("--prescription", 60), "--fractions"),
        (("--set", "grid=3"), "Did you mean 'grid_mm'"),
        (("--machine", "absent.txt"), "absent.txt"),
        (("--preset", "prostate", "--set", "beams=[{gantry_deg=0}]"), "prostate-goals"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(cli, given, tmp_path, options, message):
    code, _, error = cli("plan", *given, "--out", tmp_path / "out", *options)
    assert code == 2 and message in error and not list(tmp_path.iterdir())


def test_no_file_that_was_given_is_ignored(cli, given, tmp_path):
    for name, text in {"empty": "# nothing yet\n", "more": 'checks = ["femur_left: mean <= 9 Gy"]'}.items():
        (tmp_path / name).write_text(text)
    for command, options, message in [
        ("plan", ("--config", tmp_path / "empty"), "is empty"),
        ("plan", ("--config", ""), "was given nothing"),
        ("plan", ("--config", tmp_path / "more", "--config", given[2]), "needs 'femur_left'"),
        ("plan", ("--machine", ""), "--machine is empty"),
        ("dose", ("--plan", "a.dcm", "--plan", "b.dcm"), "--plan was given 2 times"),
    ]:
        code, _, error = cli(command, given[0], "--out", tmp_path / "out", *options)
        assert code == 2 and message in error and not (tmp_path / "out").exists()


def test_roles_and_materials_are_shown_and_a_pencil_beam_verifies_nothing(cli, given, tmp_path):
    options = "--set", "overrides.Bladder.spr=1.04", "--set", "engine=pencil-beam"
    _, said, _ = cli("plan", *given, "--out", tmp_path, *options)
    page, listed = (tmp_path / "report.html").read_text(), "with a stopping-power ratio of 1.04"
    assert "ctv = 'CTV', bladder = 'Bladder', rectum = 'Rectum', external = 'Body'" in said
    assert listed in said and listed in page and summary_in(tmp_path)["materials"][0]["spr"] == 1.04
    assert summary_in(tmp_path)["goals_met"] and "with no Monte Carlo check" in page
    assert not any(words in text for words in ("verified", "0.00 %") for text in (said, page))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_grid_too_fine_for_the_memory_is_refused(given, tmp_path):
    command = [Path(sys.executable).with_name("steadybeam"), "plan", *given, "--out", tmp_path, "--set", "grid_mm=0.25"]
    done = subprocess.run(["sh", "-c", 'ulimit -v 8000000; exec "$@"', "sh", *command], capture_output=True, text=True)
    assert done.returncode == 2 and "Use a larger grid_mm" in done.stderr and "Traceback" not in done.stderr


def test_an_empty_target_and_a_folder_with_no_ct(cli, given, tmp_path):
    case = phantom()
    write_case(tmp_path / "case", evolve(case, rois=(evolve(case.rois[0], coverage=None), *case.rois[1:])))
    (tmp_path / "none").mkdir()
    for folder, message in ("case", "'CTV' is empty"), ("none", "CT"):
        code, _, error = cli("plan", tmp_path / folder, *given[1:], "--out", tmp_path / "out")
        assert code == 2 and message in error and not (tmp_path / "out").exists()


def test_earlier_results_are_never_touched(cli, given, tmp_path):
    (tmp_path / "RP.dcm").write_text("earlier")
    code, _, error = cli("plan", *given, "--out", tmp_path)
    assert code == 2 and "not empty" in error and (tmp_path / "RP.dcm").read_text() == "earlier"


def test_a_full_disk_leaves_nothing(cli, given, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(results, "_write_summary", full)
    code, _, error = cli("plan", *given, "--out", tmp_path / "out", "--set", "engine=pencil-beam")
    assert code == 2 and "No space left" in error and not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_with_a_message_and_no_plan(given, tmp_path):
    command = [Path(sys.executable).with_name("steadybeam"), "plan", *given, "--out", tmp_path / "out"]
    command += ["--set", "iterations=[100000]"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as running:
        assert "Optimising" in running.stderr.readline()
        running.send_signal(signal.SIGINT)
        error = running.stderr.read()
    assert running.returncode == 130 and "Interrupted" in error and "Traceback" not in error
    assert not list(tmp_path.iterdir())


def test_a_real_pelvis_is_ambiguous_until_its_rois_are_named(cli, data, tmp_path):
    code, _, error = cli("plan", data / "prostate-002", "--out", tmp_path / "out")
    assert code == 2 and "Ambiguous" in error and "--roi" in error


def test_the_default_preset_meets_its_bars_on_a_real_pelvis(cli, data, tmp_path):
    """With `pencil-beam` as the verifier, for time; benchmarks/quality.py uses the Monte Carlo engine."""
    rois = [f"--roi={role}={name}" for role, name in refs.ROIS["prostate-002"].items()]
    assert cli("plan", data / "prostate-002", "--out", tmp_path, *rois, "--set", "engine=pencil-beam")[0] == 0
    summary = summary_in(tmp_path)
    ctv = summary["metrics"]["ctv"]
    assert ctv["D98"]["min"] >= 74 and ctv["D2"]["max"] <= 79.5 and summary["goals_met"]
    assert summary["evaluation"]["scenarios"] == 45 and summary["predicted"]["ctv"]["D98"]["min"] > 73


@pytest.mark.parametrize(
    ("name", "target", "gy", "angles"),
    [("neck-034", "CTV_7000", 70, (50, 180, 310)), ("lung-113", "GTV", 60, (90, 180))],
)
def test_a_real_neck_and_lung_get_the_dose_that_their_reports_state(cli, data, tmp_path, name, target, gy, angles):
    """On four threads, coarsely. The exported plan is recomputed from the files, with other random numbers."""
    beams = ", ".join(f"{{gantry_deg={angle}}}" for angle in angles)
    settings = [f"beams=[{beams}]", "grid_mm=4", "scenarios.list=[{}]", "spots.spacing_mm=8", "accuracy.percent=1"]
    options = [data / name, f"--roi=ctv={target}", "--threads=4", *(f"--set={each}" for each in settings)]
    course = "--preset=goals", f"--prescription={gy}", f"--fractions={gy // 2}"
    assert cli("plan", *options, *course, "--out", tmp_path / "plan")[0] == 0
    assert cli("dose", *options, "--set=seed=5", "--plan", tmp_path / "plan/RP.dcm", "--out", tmp_path / "dose")[0] == 0
    made, again = summary_in(tmp_path / "plan"), summary_in(tmp_path / "dose")
    assert made["goals_met"] and again["metrics"]["ctv"]["D50"]["nominal"] == pytest.approx(gy, rel=0.005)
    assert again["metrics"]["ctv"]["D98"] == pytest.approx(made["metrics"]["ctv"]["D98"], rel=0.007)
