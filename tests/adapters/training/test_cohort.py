"""Cohorts from folders of simulated patients, as a clinic would export its own."""

import os
import shutil
import socket
import subprocess
import sys
import tomllib
from importlib.util import find_spec

import numpy as np
import pytest
from attrs import evolve
from phantoms import phantom

from steadybeam.adapters.api import planning, training
from steadybeam.adapters.dicom import write_case, write_plan
from steadybeam.adapters.files.machines import load_machine
from steadybeam.adapters.training.cohort_folder import read_cohort
from steadybeam.adapters.training.example_file import load_example
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.prediction.scores import target_level
from steadybeam.core.values.cohort import SPLITS, split_of
from steadybeam.plugins.predictors import NominalUNet

ROUGH = """
iterations = [20]
spots.spacing_mm = 6
scenarios.list = [{}, { shift_mm = [0, 5, 0] }]
threads = 1
"""
SETTINGS = tomllib.loads(ROUGH)
NAMES = ("Abara", "Quill", "Moss", "Zorn", "Ives", "Umber")


def write(folder, radius_mm, person=None, lacks=None):
    case = phantom(radius_mm=radius_mm)
    identity = {"PatientName": f"{folder.name}^Ann", "PatientID": f"{person or folder.name}-17"}
    return write_case(folder, evolve(case, rois=[roi for roi in case.rois if roi.name != lacks], identity=identity))


def plan(folder, case, **settings):
    settings = {**SETTINGS, "preset": "non-robust", "engine": "pencil-beam", "scenarios": {"list": [{}]}, **settings}
    write_plan(folder / "RP.dcm", planning.plan(case, settings).plan, case, load_machine("generic"))


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """Three to keep, of which two are one person, and three to leave out."""
    folder = tmp_path_factory.mktemp("patients")
    plan(folder / "Abara", write(folder / "Abara", 10), prescription={"dose_gy": 36.25, "fractions": 5})
    write(folder / "Quill", 11)
    write(folder / "Umber", 12, person="Quill")
    write(folder / "Moss", 10, lacks="Rectum")
    plan(folder / "Ives", write(folder / "Ives", 10), beams=[{"gantry_deg": 0}])
    write(folder / "Zorn", 10)
    image = sorted((folder / "Zorn").rglob("CT*"))[5]
    image.rename(image.with_name("CT.Zorn.dcm")).write_bytes(image.with_name("CT.Zorn.dcm").read_bytes()[:3000])
    return folder


@pytest.fixture(scope="module")
def built(patients, tmp_path_factory):
    out = tmp_path_factory.mktemp("built") / "cohort"
    return out, training.cohort(patients, out, SETTINGS, workers=1)


def test_what_is_left_out_is_listed_with_the_reason(built):
    left_out = built[1].left_out
    assert left_out.keys() == {"Moss", "Ives", "Zorn"}
    assert "rectum" in left_out["Moss"] and "beam arrangement" in left_out["Ives"] and "CT.Zorn" in left_out["Zorn"]


def test_no_file_holds_a_name(built):
    for path in built[0].iterdir():
        assert not any(name.encode() in path.name.encode() + path.read_bytes() for name in NAMES)


def test_prescriptions_are_normalised_and_one_person_is_in_one_split(built):
    cohort = read_cohort(built[0])
    assert (len(cohort.training), len(cohort.validation)) == (1, 2)
    for example in (*cohort.training, *cohort.validation):
        assert target_level(example.anatomy, example.percent[0]) == pytest.approx(100, abs=0.1)
    assert [sum(split_of(number) == split for number in range(100)) for split in SPLITS] == [80, 10, 10]


def test_a_rerun_rebuilds_only_what_is_missing_or_damaged(cli, patients, built, tmp_path):
    out = shutil.copytree(built[0], tmp_path / "cohort")
    (tmp_path / "rough.toml").write_text(ROUGH)
    lost, cut, kept = sorted(out.glob("*.safetensors"))
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:5000])
    written = kept.stat().st_mtime_ns
    code, _, error = cli("train", out, "--out", tmp_path / "model")
    assert code == 2 and "unfinished" in error and not (tmp_path / "model").exists()

    code, said, _ = cli("cohort", patients, "--out", out, "--workers", 1, "--config", tmp_path / "rough.toml")
    assert code == 0 and "3 cases (1 from an earlier run)" in said and "Left out Moss" in said
    assert kept.stat().st_mtime_ns == written
    assert all(path.read_bytes() == (built[0] / path.name).read_bytes() for path in (lost, cut))
    code, _, error = cli("cohort", patients, "--out", out, "--workers", 1)
    assert code == 2 and "other settings" in error


def test_a_full_disk_stops_the_run_and_keeps_earlier_work(patients, built, tmp_path, monkeypatch):
    def full(path, content):
        path.touch()
        raise OSError(28, "No space left on device")

    out = shutil.copytree(built[0], tmp_path / "cohort")
    next(out.glob("*.safetensors")).unlink()
    before = sorted(out.iterdir())
    monkeypatch.setattr("pathlib.Path.write_bytes", full)
    with pytest.raises(SteadybeamError, match="No space left"):
        training.cohort(patients, out, SETTINGS, workers=1)
    assert sorted(out.iterdir()) == before


def test_dask_workers_build_the_same_examples(needs, patients, built, tmp_path):
    needs(find_spec("distributed"), "dask.distributed")
    for name in ("Abara", "Moss"):
        shutil.copytree(patients / name, tmp_path / "patients" / name)
    done = training.cohort(tmp_path / "patients", tmp_path / "cohort", SETTINGS, workers=2)
    (path,) = (tmp_path / "cohort").glob("*.safetensors")
    assert done.left_out.keys() == {"Moss"}
    assert np.array_equal(load_example(path).percent, load_example(built[0] / path.name).percent)


def test_two_processes_under_torchrun_train_as_one_does_with_a_batch_of_two(built, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (tmp_path / "main.py").write_text("from steadybeam.adapters.cli import main\nmain()")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", tmp_path / "main.py"]
    train = ["train", built[0], "--out", tmp_path / "two", "--only", "nominal", "--epochs", "3", "--threads", "1"]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    tiny = ["--set", "nominal_predictor.widths=[4, 4]"]
    subprocess.run([*torchrun, *train, *tiny], env=os.environ | loopback, check=True, timeout=300)

    cohort, two = read_cohort(built[0]), NominalUNet().load(tmp_path / "two" / "nominal.safetensors")
    anatomy = cohort.validation[0].anatomy

    def gap(batch):
        settings = {"nominal_predictor": {"widths": [4, 4], "epochs": 3, "batch": batch}}
        one = training.train(cohort, settings, kinds=["nominal"]).predictors[0]
        return np.abs(one.predict(anatomy) - two.predict(anatomy)).max()

    assert gap(2) < 0.1 * gap(1)
