"""Several targets, derived ROIs, priorities, chosen beams and voxel-wise doses, on simulated phantoms."""

import json
import tomllib

import numpy as np
import pydicom
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from phantoms import THREE_SCENARIOS, ball, box, phantom, roi

from steadybeam.adapters.api import planning
from steadybeam.adapters.api.plugins import preset_text
from steadybeam.adapters.dicom import read_dose, write_case
from steadybeam.adapters.files.summary import summarise
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.patient.derived import with_derived
from steadybeam.core.patient.levels import doses_in
from steadybeam.core.patient.roles import assign
from steadybeam.core.values.case import Roi
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.grid import Volume
from steadybeam.core.values.scenarios import ScenarioSettings

CASE = phantom()
GRID, BODY = CASE.ct.grid, CASE.rois[-1]
ROUGH = {"engine": "pencil-beam", "grid_mm": 4, "scenarios": THREE_SCENARIOS, "iterations": [60, 30, 20]}
NECK = ROUGH | {"preset": "head-neck", "beams": [{"gantry_deg": 0}, {"gantry_deg": 90}, {"gantry_deg": 270}]}


def case_of(**shapes):
    return evolve(CASE, rois=[*(roi(name, GRID, shape) for name, shape in shapes.items()), BODY])


HIGH, LOW = ball(GRID, (-18, 0, 0), 11), box(GRID, (0, 0, 0), (36, 15, 15))
LEVELS = case_of(CTV_7000=HIGH, CTV_5600=LOW)


def gy(result, label, statistic, which="nominal"):
    return summarise(result)["metrics"][label][statistic][which]


def test_the_command_plans_and_exports_each_level_and_evaluate_reads_them_back(cli, tmp_path):
    write_case(tmp_path / "case", LEVELS)
    rough = ["--set=engine=pencil-beam", "--set=grid_mm=4", "--set=scenarios.list=[{}, {shift_mm=[0, 3, 0]}]"]
    (tmp_path / "own.toml").write_text(cli("presets", "head-neck")[1])
    code, said, _ = cli(
        "plan", tmp_path / "case", "--config", tmp_path / "own.toml", "--out", out := tmp_path / "a", *rough
    )
    assert code == 0 and "'CTV_7000' 70 Gy, 'CTV_5600' 56 Gy, in 35 fractions" in said and "Not found: spinal" in said
    summary = json.loads((out / "summary.json").read_text())
    assert summary["goals_met"] and [target["dose_gy"] for target in summary["targets"].values()] == [70, 56]
    assert all(each["D98"]["min"] >= 0.95 * each["dose_gy"] for each in summary["targets"].values())
    dose = read_dose(out / "RD.dcm").volume
    assert np.median(dose.at([(x, y, 0) for x in range(10, 34, 3) for y in (-8, 0, 8)])) == pytest.approx(56.5, abs=1.6)
    levels = pydicom.dcmread(out / "RP.dcm").DoseReferenceSequence
    assert [(each.TargetPrescriptionDose, each.ReferencedROINumber) for each in levels] == [(70, 1), (56, 2)]
    low, high = (read_dose(out / f"RD_voxelwise_{end}.dcm").gy for end in ("min", "max"))
    assert (low <= dose.values + 0.01).all() and (dose.values <= high + 0.01).all() and (high - low).max() > 5
    assert cli("evaluate", tmp_path / "case", "--plan", out / "RP.dcm", "--out", tmp_path / "b", *rough)[0] == 0
    judged = json.loads((tmp_path / "b" / "summary.json").read_text())["targets"]
    assert judged["CTV_5600"]["D98"] == pytest.approx(summary["targets"]["CTV_5600"]["D98"], abs=0.05)


@pytest.mark.parametrize(
    ("name", "doses"),
    [("CTV_7000", [70]), ("CTV 59,4Gy", [59.4]), ("CTV2_5425", [54.25]), ("ctv70gy/35", [70]), ("CTV 2", [])],
)
def test_a_name_gives_its_dose(name, doses):
    assert doses_in(name) == doses


@pytest.mark.parametrize(
    ("case", "settings", "message"),
    [
        (LEVELS, {"targets": {"CTV_6300": 63}}, "Unknown ROI 'CTV_6300'"),
        (LEVELS, {"targets": {"CTV_7000": 70, "ctv_7000": 60}}, "two dose levels"),
        (case_of(**{"CTV 1": HIGH, "CTV 2": LOW}), {}, "No dose can be read from the name of 'CTV 1', 'CTV 2'"),
        (LEVELS, {"prescription": {"fractions": 1}}, "dose per fraction of 70"),
        (LEVELS, {"targets": {"CTV_7000": 2}}, "dose per fraction of 0.057"),
        (LEVELS, {"derived": {"a": {"union": "b"}, "b": {"union": "a"}}}, "circular: a needs b needs a"),
        (LEVELS, {"derived": {"a": {"union": "CTV_7000", "less": "CTV_5600"}}}, "'a' is empty"),
        (LEVELS, {"beams": [{"gantry_deg": 0, "targets": "CTV_7000"}]}, "No beam treats 'CTV_5600'"),
    ],
)
def test_bad_levels_and_derived_rois_are_named(case, settings, message):
    with pytest.raises(SteadybeamError, match=message):
        planning.plan(case, NECK | settings)


def test_a_refused_case_is_told_its_preset():
    case = case_of(CTV_7000=HIGH, CTV_5600=LOW, Parotid_L=HIGH, Larynx=HIGH)
    with pytest.raises(SteadybeamError, match=r"Ambiguous.*fits --preset head-neck\.$"):
        planning.plan(case)


def test_real_spellings_find_their_organs_and_parts_do_not():
    names = {
        "Brain Stem": "brainstem", "Moelle épinière": "spinal_cord", "Parotid (L)": "parotid_left",
        "Parotide D": "parotid_right", "Mandibule": "mandible", "Mouth/CaviteOral": "oral_cavity",
        "Œsophage": "oesophagus", "OpticNrv_L": "optic_nerve_left", "OpticChiasm": "chiasm",
        "Glnd_Submand_R": "submandibular_right", "Musc_Constrict": "constrictors",
        "Spinal Cord +2mm": None, "Parotid(R) - CTV": None, "Larynx_opt": None,
    }  # fmt: skip
    naming = planning.make_config({"preset": "head-neck"}).naming
    found = assign([Roi(name, BODY.coverage) for name in names], {}, naming)
    assert {each.name: role for role, (each,) in found.items()} == {name: role for name, role in names.items() if role}


@pytest.mark.parametrize("name", ["head-neck", "lung", "brain", "prostate"])
def test_a_printed_preset_is_the_preset(name):
    printed, own = (planning.make_config(each) for each in (tomllib.loads(preset_text(name)), {"preset": name}))
    assert printed == own and all(goal.optional for goal in printed.goals)


@given(st.floats(-8, 12))
def test_a_margin_gives_the_larger_ball(margin_mm):
    config = planning.make_config({"derived": {"grown": {"union": "ctv", "margin_mm": margin_mm}}})
    radius_mm = np.cbrt(with_derived(CASE, config).rois[-1].volume_cc * 750 / np.pi)
    assert radius_mm == pytest.approx(14 + margin_mm, abs=0.7)


def test_derived_rois_have_the_volumes_of_their_boxes_and_can_be_targets():
    case = case_of(A=box(GRID, (-10, 0, 0), (20, 12, 12)), B=box(GRID, (10, 0, 0), (20, 12, 12)))
    derived = {
        "any": {"union": ["A", "B"]},
        "both": {"union": "A", "within": "B"},
        "rest": {"union": "any", "less": "A"},
    }
    settings = {key: value for key, value in NECK.items() if key != "iterations"}  # the goals need the preset's own
    result = planning.plan(case, settings | {"derived": derived, "targets": {"rest": 60}})
    found = {each.name: each.volume_cc for each in result.scene.structures.values()}
    assert [found[name] for name in derived] == pytest.approx([34.56, 11.52, 11.52], rel=0.04)
    assert result.scene.target.name == "rest" and result.goals_met


BETWEEN = case_of(
    CTV=ball(GRID, (0, 0, 0), 14), A=box(GRID, (35, 0, 0), (9, 18, 18)), B=box(GRID, (-35, 0, 0), (9, 18, 18))
)


def ranked(*priorities, **settings):
    beams = [{"gantry_deg": 90}, {"gantry_deg": 270}]
    return planning.plan(
        BETWEEN,
        NECK
        | {"targets": {"CTV": 70}, "beams": beams, "priorities": priorities, "iterations": [300, 40, 30]}
        | settings,
    )


def test_the_first_organ_is_spared_as_if_alone_and_the_second_gets_its_limit_first():
    a, b = (f"{name}: mean <= 60 Gy nominal" for name in "AB")
    alone, first, second = (gy(ranked(*order), "A", "mean") for order in ([a], [a, b], [b, a]))
    assert first < alone + 2 and second > first + 5
    limited = ranked(a, "B: mean <= 20 Gy nominal")
    assert gy(limited, "B", "mean") == pytest.approx(19.7, abs=0.6) and limited.goals_met


def test_an_organs_hard_limit_wins_and_the_result_says_what_was_given_up():
    case = case_of(CTV_7000=ball(GRID, (0, 0, 0), 16), SpinalCord=box(GRID, (0, 18, 0), (4, 4, 30)))
    result = planning.plan(case, NECK)
    assert gy(result, "spinal_cord", "D0.03cc", "max") <= 45 and not result.goals_met
    (note,) = (note for note in result.notes if "given up" in note)
    assert "spinal_cord: D0.03cc <= 45 Gy" in note and "CTV_7000" in note
    assert result.evaluation.extremes["lowest"].at([(0, -8, 0), (9, -3, 0), (0, -3, 9)]).min() > 0.94 * 70


def test_a_voxelwise_goal_is_held_on_each_voxels_lowest_dose():
    settings = NECK | {"scenarios": {"count": 28, "shift_mm": 3}}
    case = case_of(CTV_7000=ball(GRID, (0, 0, 0), 16))
    usual, held = (
        planning.plan(case, settings | more) for more in ({}, {"extra_constraints": "ctv: D98 >= 96 % voxelwise"})
    )
    before, after = (summarise(result)["targets"]["CTV_7000"]["D98"] for result in (usual, held))
    assert before["voxelwise"] < min(before["min"], 0.96 * 70) <= after["voxelwise"] + 0.3 and held.goals_met
    errors = ScenarioSettings(3.0, count=28).scenarios()[1:]
    assert len(errors) == 28 and all(s.density_percent and np.isclose(np.linalg.norm(s.shift_mm), 3) for s in errors)


@given(st.permutations(["voxelwise", "weight 2", "loss Own-Loss"]))
def test_a_goals_words_come_in_any_order(words):
    assert str(Goal.parse(f"a: D2 <= 3 Gy {' '.join(words)}")) == "a: D2 <= 3 Gy voxelwise weight 2 loss Own-Loss"


def with_metal(case, inside):
    return evolve(case, ct=Volume(GRID, np.where(inside >= 0.5, 3071, case.ct.values)))


def test_spots_avoid_a_filling_and_a_target_that_metal_hides_is_refused():
    case = case_of(CTV_7000=ball(GRID, (0, 0, 0), 16))
    result = planning.plan(with_metal(case, box(GRID, (0, -35, 0), (5, 5, 5))), NECK)
    assert result.goals_met and np.abs(result.plan.beams[0].xy_mm).max(1).min() > 5
    with pytest.raises(SteadybeamError, match=r"No beam can reach .*metal"):
        planning.plan(with_metal(case, box(GRID, (0, -35, 0), (9, 5, 9))), NECK | {"beams": [{"gantry_deg": 0}]})


def test_chosen_beams_keep_out_of_an_organ_and_take_the_short_way():
    case = case_of(GTV=ball(GRID, (-40, 0, 0), 12), Lungs=box(GRID, (-40, -38, 0), (40, 18, 30)))
    result = planning.plan(case, ROUGH | {"preset": "lung", "targets": {"GTV": 60}, "auto_beams": {"count": 2}})
    first, second = (beam.gantry_deg for beam in result.plan.beams)
    assert 150 <= first <= second - 30 <= 260 and result.goals_met


def test_mirrored_beams_share_a_shifter_unless_only_the_shallow_layers_need_it():
    case = case_of(CTV_7000=ball(GRID, (45, -12, 0), 14))
    settings = NECK | {"beams": [{"gantry_deg": 80}, {"gantry_deg": 280}], "iterations": [30]}
    generic = planning.make_job().machine
    fixed = evolve(generic, delivery=evolve(generic.delivery, shifter_per_layer=False))
    assert all(
        layer.shifter for beam in planning.plan(case, settings, machine=fixed).plan.beams for layer in beam.layers
    )
    near, far = ([bool(ly.shifter) for ly in beam.layers] for beam in planning.plan(case, settings).plan.beams)
    assert not any(far) and any(near) and near == sorted(near) and not near[0]


def test_uniform_fields_are_each_even():
    def unevenness(**settings):
        result = ranked("A: mean <= 60 Gy nominal", **settings)
        doses = planning.dose(BETWEEN, result.plan, ROUGH | {"rois": {"ctv": "CTV"}}, per_beam=True).beam_doses
        return max(
            np.abs(np.percentile(d.gy.ravel()[result.scene.target.core(0.9)], (5, 95)) / 35 - 1).max() for d in doses
        )

    assert unevenness(uniform_fields=True) < 0.08 and unevenness() > 0.3


def test_weak_spots_are_dropped_at_little_cost():
    kept, dropped = (planning.plan(LEVELS, NECK | {"spots": {"dropped_percent": percent}}) for percent in (0, 3))
    assert dropped.plan.spots < 0.95 * kept.plan.spots and dropped.plan.layers < kept.plan.layers and dropped.goals_met
    assert planning.plan(LEVELS, NECK | {"spots": {"most": 900}}).plan.spots <= 900
