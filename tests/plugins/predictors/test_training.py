import errno
import json
from pathlib import Path

import numpy as np
import pytest
from attrs import evolve

from steadybeam.adapters.api import training
from steadybeam.adapters.training.model_folder import model_settings
from steadybeam.core.contracts.saved import load_arrays, save_arrays
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.cohort import Cohort, Lazy
from steadybeam.plugins.predictors import SHIPPED, NominalUNet, ScenarioUNet


def tiny(**options):
    options = {"widths": [4, 4], "epochs": 3, **options}
    return {"nominal_predictor": options, "scenario_predictor": options, "threads": 1}


def weights(folder):
    return [(folder / f"{kind}.safetensors").read_bytes() for kind in ("nominal", "scenario")]


@pytest.fixture(scope="module")
def trained(balls, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    return folder, training.train(balls, tiny(form="published"), out=folder)


def test_a_saved_model_carries_all_that_rebuilds_it(trained, balls):
    folder, done = trained
    anatomy, options = balls.test[0].anatomy, model_settings(folder)["nominal_predictor"]
    loaded = NominalUNet(model=options["model"])  # by default of another form and width
    assert np.array_equal(loaded.predict(anatomy), done.predictors[0].predict(anatomy))
    assert loaded.training_domain().ranges["volume"] == pytest.approx(
        4 / 3 * np.pi * np.array([0.8, 1.4]) ** 3, rel=0.1
    )
    curves = json.loads((folder / "training.json").read_text())["loss"]
    assert [len(curves[kind]["validation"]) for kind in ("nominal", "scenario")] == [3, 3]
    assert "4 simulated patients" in (folder / "report.html").read_text("utf-8")


def test_after_a_full_disk_the_run_resumes_exactly(trained, balls, tmp_path, monkeypatch):
    written, write = [], Path.write_bytes

    def filling(path, content):
        written.append(write(path, content[: 100 if len(written) == 9 else None]))
        if len(written) == 10:  # the scenario network's second checkpoint
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SteadybeamError, match=r"No space left.*Earlier work is intact"):
        patch.setattr(Path, "write_bytes", filling)
        training.train(balls, tiny(form="published"), out=tmp_path)
    with pytest.raises(SteadybeamError, match="unfinished"):
        model_settings(tmp_path)

    steps = []
    training.train(balls, tiny(form="published"), out=tmp_path, progress=lambda *step: steps.append(step))
    assert steps[0] == ("Training the scenario network", 5, 12)
    assert weights(tmp_path) == weights(trained[0])
    assert not list(tmp_path.glob(".*"))


def test_a_folder_with_one_network_retrained_holds_the_other_too(trained, balls, tmp_path):
    settings = model_settings(trained[0])
    settings["nominal_predictor"] |= {"fine_tune": True, "epochs": 1}
    training.train(balls, settings, kinds=["nominal"], out=tmp_path)
    assert all(Path(options["model"]).parent == tmp_path for options in model_settings(tmp_path).values())
    assert [new == old for new, old in zip(weights(tmp_path), weights(trained[0]), strict=True)] == [False, True]


def test_other_settings_leave_an_earlier_run_alone(trained, balls):
    before = weights(trained[0])
    with pytest.raises(SteadybeamError, match="other settings"):
        training.train(balls, tiny(seed=1), out=trained[0])
    assert weights(trained[0]) == before


def test_the_weights_of_the_best_epoch_are_kept(balls):
    """Trained toward a dose that validation does not have, the network only gets worse."""
    data = [(example.anatomy, example.percent[0] + 200) for example in balls.training]
    anatomy = balls.validation[0].anatomy
    first, *_, last = NominalUNet(widths=(4, 4), epochs=3).train(data, [(anatomy, balls.validation[0].percent[0])])
    assert np.argmin(last.validation_loss) == 0 and last.training_loss[2] < last.training_loss[0]
    assert np.array_equal(last.best.predict(anatomy), first.best.predict(anatomy))


def test_fine_tuning_learns_a_preference(balls):
    def spared(example):
        return evolve(example, percent=example.percent * (1 - 0.6 * example.anatomy.masks["rectum"]))

    settings = {"nominal_predictor": {"fine_tune": True, "epochs": 4, "organ_dropout": 0}, "threads": 1}
    tuned = training.train(Cohort(Lazy(spared, balls.training)), settings, kinds=["nominal"]).predictors[0]
    anatomy = balls.test[0].anatomy

    def rectum_to_bladder(network):
        dose = network.predict(anatomy) * (anatomy.distance_mm < 10)
        return (dose * anatomy.masks["rectum"]).sum() / (dose * anatomy.masks["bladder"]).sum()

    assert rectum_to_bladder(tuned) < 0.8 * rectum_to_bladder(NominalUNet())
    assert tuned.training_domain().patients == NominalUNet().training_domain().patients + 4


def test_loss_terms_come_from_the_settings(balls):
    def first_loss(**options):
        done = training.train(Cohort(balls.training[:1]), tiny(epochs=1, **options), kinds=["nominal"])
        return done.runs["nominal"].training_loss[0]

    spatial, both = first_loss(dvh_weight=0), first_loss(dvh_weight=1)
    assert first_loss(dvh_weight=2) - both == pytest.approx(both - spatial, rel=1e-3) and both > spatial
    assert first_loss(dvh_weight=0, organ_losses=[{"roi": "rectum", "loss": "mean-dose"}]) > spatial
    assert first_loss(dvh_weight=0, mixed_precision=True) == pytest.approx(spatial, rel=0.02)
    with pytest.raises(SteadybeamError, match="spatial"):
        first_loss(spatial_loss="spacial")


def test_mixed_beam_arrangements_are_refused(balls):
    first, second = balls.training[:2]
    turned = evolve(second, anatomy=evolve(second.anatomy, directions=np.array([[0, 1.0, 0], [0, -1.0, 0]])))
    with pytest.raises(SteadybeamError, match="different beam arrangements"):
        training.train(Cohort([first, turned]), tiny())


def test_damaged_newer_and_swapped_model_files_are_refused(tmp_path):
    shipped, path = SHIPPED / "nominal-physics.safetensors", tmp_path / "nominal.safetensors"
    header, arrays = load_arrays(shipped, "nominal dose model", 1)
    path.write_bytes(shipped.read_bytes()[:-100])
    with pytest.raises(SteadybeamError, match="truncated"):
        NominalUNet().load(path)
    save_arrays(path, header["kind"], 3, header | {"version": 3}, arrays)
    with pytest.raises(SteadybeamError, match="newer version"):
        NominalUNet().load(path)
    with pytest.raises(SteadybeamError, match="holds a nominal dose model"):
        ScenarioUNet().load(shipped)
