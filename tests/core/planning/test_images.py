"""Breathing phases, repeat CTs and rotations, on a simulated phantom whose motion is known."""

import json

import numpy as np
import pydicom
import pytest
from attrs import evolve
from phantoms import THREE_SCENARIOS, ball, breathed, phantom

from steadybeam.adapters.api import planning
from steadybeam.adapters.dicom import read_images, write_case
from steadybeam.adapters.files.summary import summarise
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.patient.images import registered
from steadybeam.core.patient.labels import label_of
from steadybeam.core.values.grid import Volume

CENTRE, SHIFT = (8, -4, 3), (0, 0, 9)
PLAIN = phantom()
GRID = PLAIN.ct.grid
LUNG = 700 * ball(GRID, CENTRE, 34) - 700 * ball(GRID, CENTRE, 14)
CASE = evolve(PLAIN, ct=Volume(GRID, PLAIN.ct.values - LUNG))
MOVED, TRUE = (breathed(CASE, SHIFT, CENTRE, 28, contoured)[0] for contoured in (False, True))
ROUGH = {"preset": "brain", "engine": "pencil-beam", "grid_mm": 4, "scenarios": THREE_SCENARIOS}
ROUGH |= {"iterations": [50, 20], "beams": [{"gantry_deg": 90}, {"gantry_deg": 270}], "targets": {"CTV": 60}}


def centre_mm(roi):
    return np.average(roi.coverage.grid.points(np.arange(roi.coverage.grid.size)), 0, roi.coverage.values.ravel())


def d98(result):
    return summarise(result)["metrics"]["ctv"]["D98"]["nominal"]


@pytest.fixture(scope="module")
def static():
    return planning.plan(CASE, ROUGH)


def test_a_plan_on_a_phase_with_no_contours_covers_its_true_target_where_a_static_one_fails(static):
    moving = planning.plan(CASE, ROUGH, images=[MOVED])
    assert (
        d98(planning.evaluate(TRUE, moving.plan, ROUGH))
        > 0.95 * 60
        > 5 + d98(planning.evaluate(TRUE, static.plan, ROUGH))
    )
    assert not planning.evaluate(CASE, static.plan, ROUGH, images=[MOVED]).goals_met
    summary = summarise(moving)
    assert summary["images"]["image 1"]["largest_motion_mm"] == pytest.approx(8, abs=1.5)
    assert summary["accumulated"]["ctv"]["D98"]["nominal"] > 0.95 * 60


def test_one_image_given_twice_is_planned_as_itself(static):
    twice = planning.plan(CASE, ROUGH, images=[CASE, evolve(CASE, rois=[])])
    assert np.array_equal(twice.evaluation.nominal.gy, static.evaluation.nominal.gy)


def test_contours_follow_the_anatomy_into_another_frame_and_an_image_keeps_its_own():
    away = evolve(GRID, origin_mm=tuple(np.add(GRID.origin_mm, (40, -25, 300))))
    elsewhere = evolve(MOVED, ct=Volume(away, MOVED.ct.values), frame_of_reference="1.2.3")
    case = evolve(CASE, frame_of_reference="1.2.4")
    assert centre_mm(planning.with_contours(elsewhere, case).rois[0]) == pytest.approx(centre_mm(TRUE.rois[0]), abs=2)
    (own,) = registered(CASE, [TRUE], planning.make_config())
    assert own.case.rois[0].coverage is TRUE.rois[0].coverage


def test_an_itv_holds_the_target_of_every_phase():
    settings = ROUGH | {"derived": {"ITV": {"union": ["CTV"], "over_images": True}}, "targets": {"ITV": 60}}
    settings["scenarios"] = THREE_SCENARIOS | {"on_images": False}
    job, scene = planning.make_job(settings, images=[MOVED]).staged(CASE)
    assert len(job.scenarios) == 3
    assert scene.target.volume_cc == pytest.approx((4 / 3 * np.pi * 14**3 + np.pi * 14**2 * 8) / 1000, rel=0.08)


def test_a_rotation_moves_an_organ_about_the_target():
    settings = ROUGH | {
        "scenarios": THREE_SCENARIOS | {"rotation_deg": [0, 0, 6]},
        "objectives": ["Rectum: mean <= 30 Gy"],
    }
    scene = planning.make_job(settings).staged(CASE)[1]
    organs = [own.structures[label_of(own, "Rectum")] for _, own in scene.others.values()]
    sideways = [np.average(scene.grid.points(each.voxels)[:, 0], 0, each.coverage) - CENTRE[0] for each in organs]
    assert sideways == pytest.approx([-24 * np.sin(np.radians(6)), 24 * np.sin(np.radians(6))], abs=0.2)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (evolve(MOVED, identity={"PatientID": "B"}), "another patient"),
        (evolve(MOVED, position="FFS"), "position FFS"),
        (
            evolve(MOVED, ct=Volume(GRID, np.roll(MOVED.ct.values, (48, 30), (0, 1)))),
            "registration of the image 1 failed",
        ),
        (evolve(MOVED, ct=MOVED.ct.within(GRID.part((0, 0, 0), (62, 61, 37)))), "image 1.*(lacks|show)"),
    ],
)
def test_a_wrong_image_is_named(image, message):
    with pytest.raises(SteadybeamError, match=message):
        planning.plan(evolve(CASE, identity={"PatientID": "A"}), ROUGH, images=[image])


def write_phases(folder, case, percents):
    """As a scanner saves a 4DCT: one patient and frame, a series for each phase, and no contours."""
    first = next(data for data in map(pydicom.dcmread, case.glob("*.dcm")) if data.Modality == "CT")
    for percent in percents:
        shift = (0, percent / 100, 9 * np.sin(np.pi * percent / 100) ** 2)
        write_case(phase := folder / str(percent), evolve(breathed(CASE, shift, CENTRE, 28)[0], rois=CASE.rois))
        for path in phase.glob("*.dcm"):
            data = pydicom.dcmread(path)
            data.SeriesDescription, data.PatientID = f"4D 3.0 Gated, {percent:.1f}%", first.PatientID
            data.FrameOfReferenceUID = first.FrameOfReferenceUID
            data.save_as(path) if data.Modality == "CT" else path.unlink()


def test_the_commands_take_a_4dct_and_a_ct_with_no_contours(cli, tmp_path):
    write_case(case := tmp_path / "case", CASE)
    write_phases(phases := tmp_path / "4dct", case, (0, 25, 50, 75))
    rough = ["--preset=brain", "--target=CTV=60", "--set=engine=pencil-beam", "--set=grid_mm=4"]
    rough += ["--set=scenarios.list=[{}]", "--set=iterations=[40]", "--set=beams=[{gantry_deg=90}]"]
    code, _, error = cli("plan", case, "--image", phases, "--out", tmp_path / "a", *rough)
    assert code == 0, error
    assert [*json.loads((tmp_path / "a" / "summary.json").read_text())["images"]] == [
        f"phase {n} %" for n in (25, 50, 75)
    ]
    assert "phase 50 %" in (tmp_path / "a" / "report.html").read_text()
    new = [phases / "50", "--contours-from", case, *rough]
    assert cli("evaluate", *new, "--plan", tmp_path / "a" / "RP.dcm", "--out", tmp_path / "b")[0] == 0
    assert cli("plan", *new, "--from", tmp_path / "a", "--out", tmp_path / "c")[0] == 0
    for path in (phases / "25").iterdir():
        path.unlink()
    with pytest.raises(SteadybeamError, match="phases missing, after 0 %"):
        read_images(phases)
