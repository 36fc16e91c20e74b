"""What a beam crosses: the CT outside the body, materials, couches and boluses. Thicknesses are worked by hand."""

import numpy as np
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from phantoms import box, one_layer, parallel_machine, roi

from steadybeam.adapters.api import planning
from steadybeam.adapters.files.summary import summarise
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import Case, Roi
from steadybeam.core.values.grid import Grid, Volume

GRID = Grid((-119, -99, -39), (2, 2, 2), (120, 100, 40))
WIDE = GRID.part((-20, -20, 0), (140, 120, 40))  # reaches 40 mm beyond the CT's sides
LINEAR = Calibration("linear", np.array([-1000.0, 3000]), np.array([0.0, 4]))
JOB = planning.make_job({"grid_mm": 8}, calibration=LINEAR)
FIELD = [(x, y) for x in (-4, 0, 4) for y in (-4, 0, 4)]
BACK = one_layer(110, FIELD, 180)  # flies towards -y, and meets the body at y = 40


def slab(y_from, y_to, half_mm=110, grid=GRID):
    return box(grid, (0, (y_from + y_to) / 2, 0), (half_mm, (y_to - y_from) / 2, 40))


BODY = slab(-40, 40, 40)


def drawn(name, kind, y_from, y_to, half_mm=110, **material):
    whole = Volume(WIDE, slab(y_from, y_to, half_mm, WIDE))
    return Roi(name, whole.within(GRID).trimmed(), kind, whole=whole.trimmed(), **material)


def case(*rois, shows=0.0, external=BODY, **stated):
    """A block of water, and the stopping powers that the CT `shows` besides."""
    body = evolve(roi("Body", GRID, external, "EXTERNAL"), **stated)
    return Case(Volume(GRID, np.float32(1000 * (BODY + shows) - 1000)), [body, *rois])


def dose(patient, plan=BACK, **settings):
    settings = {"preset": "goals", "engine": "pencil-beam", "grid_mm": 2, "threads": 1, **settings}
    return planning.dose(patient, plan, settings, machine=parallel_machine(), calibration=LINEAR)


def wet_mm(scene):
    """Along the central axis, beyond the block's 80 mm."""
    line = scene.spr.within(WIDE).values[80, :, 20]
    return float(2 * line[line > 0.002].sum()) - 80


def extra_mm(patient, plan=BACK, **settings):
    return wet_mm(dose(patient, plan, **settings).scene)


def peak_y_mm(dose):
    return np.average(dose.grid.centres(1), weights=dose.gy.sum((0, 2), dtype=float) ** 12)


def says(result, *words):
    return any(all(word in note for word in words) for note in result.notes)


SHORT = one_layer(90, FIELD, 180)  # stops in the block


@pytest.mark.parametrize("engine", ["pencil-beam", "mc-lite"])
def test_a_mask_in_the_ct_shortens_the_range_and_is_said(engine):
    bare, masked = (
        dose(case(shows=shows), SHORT, engine=engine, accuracy={"protons": 50_000})
        for shows in (0, 1.2 * slab(46, 56, 30))
    )
    assert peak_y_mm(masked.dose) - peak_y_mm(bare.dose) == pytest.approx(12, abs=0.5)
    assert says(masked, "12.0 mm", "counts") and not says(bare, "outside")


def test_foam_counts_and_the_noise_of_air_does_not():
    noise = np.random.default_rng(0).normal(0, 0.02, GRID.shape).clip(-0.024) * (BODY == 0)
    assert extra_mm(case(shows=noise)) == pytest.approx(0, abs=0.2)
    assert extra_mm(case(shows=0.06 * slab(44, 94))) == pytest.approx(3, abs=0.1)


def test_ignored_wet_mm_takes_it_for_air_up_to_that_thickness():
    patient = case(shows=slab(46, 53.5))
    result = dose(patient, ignored_wet_mm=8)
    assert wet_mm(result.scene) == pytest.approx(0, abs=0.01) and says(result, "7.5 mm", "taken for air")
    with pytest.raises(SteadybeamError, match=r"7\.5 mm .* outside the External"):
        dose(patient, ignored_wet_mm=7)
    contoured = evolve(patient, rois=(*patient.rois, drawn("Mask", "FIXATION", 46, 53.5)))
    assert extra_mm(contoured, ignored_wet_mm=0) == pytest.approx(7.5, abs=0.01)


@given(st.floats(44, 125), st.floats(0.2, 5), st.floats(0.2, 5), st.booleans())
def test_a_shell_and_its_core_keep_their_thickness_wherever_they_lie(start, shell_mm, core_mm, nested):
    """In one voxel or over several, in the CT or beyond it, with the core drawn beside the shell or within it."""
    end = start + shell_mm + core_mm + 4
    shell = drawn("Shell", "", start, end if nested else start + shell_mm, spr=0.7)
    core = drawn("Core", "", start + shell_mm, end, spr=0.1)
    scene = JOB.prepare(case(shell, core), needs_target=False)
    assert wet_mm(scene) == pytest.approx(0.7 * shell_mm + 0.1 * (core_mm + 4), abs=0.12)


def test_a_material_beside_the_skin_takes_nothing_from_the_body():
    body = slab(-40, 40.8, 40)
    patient = case(drawn("Pad", "", 40.8, 46, 30), shows=body - BODY, external=body)
    assert extra_mm(patient, overrides={"Pad": {"spr": 1.5}}) == pytest.approx(0.8 + 1.5 * 5.2, abs=0.02)


MODEL = drawn("CouchSurface", "SUPPORT", 60, 76, spr=0.25)
MASK = slab(42, 44, 30)


def test_a_couch_model_replaces_the_cts_couch_under_it_and_not_the_mask():
    scanner = 0.4 * slab(60, 70) + slab(88, 92)  # a flat top, and the cradle that it lies on
    assert extra_mm(case(MODEL, shows=scanner + MASK)) == pytest.approx(4 + 2, abs=0.01)
    assert extra_mm(case(MODEL, shows=MASK)) == pytest.approx(4 + 2, abs=0.01)


@pytest.mark.parametrize(
    ("y_mm", "choices"),
    [
        ((46, 56), {"model": 4, "ct": 3, "both": 7}),  # the CT's couch lies over the model...
        ((80, 90), {"model": 4, "ct": 3, "both": 7}),  # ...or under it...
        ((54, 64), {"model": 4, "ct": 3, "both": 5.8}),  # ...or sticks out of it
    ],
)
def test_a_couch_model_that_is_not_where_the_cts_couch_is_stops_until_one_is_chosen(y_mm, choices):
    patient = case(MODEL, shows=0.3 * slab(*y_mm))
    with pytest.raises(SteadybeamError, match=r"'CouchSurface'.*couch=model, couch=ct or couch=both"):
        dose(patient)
    assert {choice: extra_mm(patient, couch=choice) for choice in choices} == pytest.approx(choices, abs=0.01)
    assert dose(patient, one_layer(80, FIELD, 90)).dose.gy.any()


def test_contouring_the_cts_couch_does_not_make_it_count_beside_a_model():
    patient = case(MODEL, drawn("CT couch", "SUPPORT", 80, 90), shows=0.3 * slab(80, 90))
    with pytest.raises(SteadybeamError, match="couch=model"):
        dose(patient)
    assert extra_mm(patient, couch="model") == pytest.approx(4, abs=0.01)


def test_a_board_with_a_material_lies_on_the_cts_couch():
    board = drawn("Base board", "SUPPORT", 44, 50, spr=0.5)
    assert extra_mm(case(board, shows=slab(44, 50) + 0.3 * slab(50, 70))) == pytest.approx(3 + 6, abs=0.01)


@pytest.mark.parametrize("y_mm", [(60, 76), (104, 120)], ids=["in air", "beyond the CT"])
def test_a_support_that_nothing_gives_a_material_stops_the_beam(y_mm):
    patient = case(drawn("Couch", "SUPPORT", *y_mm))
    with pytest.raises(SteadybeamError, match="support 'Couch', which has no material"):
        dose(patient)
    assert extra_mm(patient, overrides={"Couch": {"off": True}}) == pytest.approx(0, abs=0.01)


LUNG = -0.75 * slab(0, 30, 30)


def test_a_placeholder_density_on_every_roi_changes_nothing():
    organs = [drawn(name, "ORGAN", 0, 30, 30, electron_density=1) for name in ("Lung", "Lobe")]
    result = dose(case(*organs, shows=LUNG, electron_density=1))
    assert wet_mm(result.scene) == pytest.approx(-22.5, abs=0.01) and says(result, "placeholder")
    with pytest.raises(SteadybeamError, match="'Couch'"):  # nor does it make 16 mm of water of a couch
        dose(case(*organs, drawn("Couch", "SUPPORT", 60, 76, electron_density=1), electron_density=1))


@pytest.mark.parametrize(
    ("organ", "body"),
    [
        ({"electron_density": 1}, {}),
        ({}, {"electron_density": 1}),
        ({"electron_density": 3.7}, {"electron_density": 0.25}),
        ({"density_g_cc": 1}, {"density_g_cc": 1}),
    ],
)
def test_a_density_that_disagrees_with_the_ct_in_a_beam_stops_it(organ, body):
    patient = case(drawn("Lung", "ORGAN", 0, 30, 30, **organ), shows=LUNG, **body)
    with pytest.raises(SteadybeamError, match=r"the CT disagrees with an? (electron )?density"):
        dose(patient)
    off = {name: {"off": True} for name in ("Lung", "Body")}
    assert extra_mm(patient, overrides=off) == pytest.approx(-22.5, abs=0.01)
    assert extra_mm(patient, overrides=off | {"Lung": {"spr": 1}}) == pytest.approx(0, abs=0.01)


def test_a_density_that_agrees_or_lies_beside_the_beam_is_left():
    agrees, beside = drawn("A", "ORGAN", 0, 30, electron_density=1.04, half_mm=30), box(GRID, (30, 0, 0), (6, 20, 20))
    result = dose(case(agrees, evolve(roi("B", GRID, beside), electron_density=0.3)))
    assert wet_mm(result.scene) == pytest.approx(0, abs=0.01) and says(result, "'A', 'B'", "not applied")


@pytest.mark.parametrize(
    ("kind", "material"),
    [("FIXATION", {"electron_density": 0.5}), ("SUPPORT", {"hu": -500}), ("ORGAN", {"spr": 0.5})],
)
def test_a_material_that_is_meant_is_applied_listed_and_can_be_switched_off(kind, material):
    patient = case(drawn("Insert", kind, 50, 60, **material))
    result = dose(patient)
    assert wet_mm(result.scene) == pytest.approx(5, abs=0.01) and says(result, "'Insert'", "0.5")
    assert [(each["roi"], each["spr"]) for each in summarise(result)["materials"]] == [("Insert", 0.5)]
    off = dose(patient, overrides={"Insert": {"off": True}})
    assert wet_mm(off.scene) == pytest.approx(0, abs=0.01) and says(off, "'Insert'", "switched off")


@pytest.mark.parametrize("settings", [{}, {"ignored_wet_mm": 8}])
def test_a_hole_in_the_external_keeps_its_tissue_and_gets_dose(settings):
    solid, holed = (dose(case(shows=LUNG, external=e), **settings) for e in (BODY, BODY - slab(0, 30, 30)))
    assert np.array_equal(solid.dose.gy, holed.dose.gy) and says(holed, "holes with 144 cc")


def test_a_derived_external_closes_an_open_airway():
    airway = box(GRID, (0, -20, 0), (8, 22, 10)) * BODY
    result = dose(evolve(case(shows=-airway), rois=()), one_layer(70, FIELD))
    assert result.scene.structures["external"].volume_cc == pytest.approx(512, rel=0.01)
    assert result.dose.volume.at([0, -20, 0]) > 0


def wearing(*boluses, gantry_deg=180):
    return evolve(one_layer(90, FIELD, gantry_deg).beams[0], boluses=frozenset(boluses))


@pytest.mark.parametrize("scanned", [False, True])
def test_a_bolus_is_in_the_beams_that_refer_to_it_and_no_others(scanned):
    bolus = drawn("Bolus", "BOLUS", 40, 50, 30, number=7, spr=None if scanned else 1)
    patient = case(bolus, shows=scanned * slab(40, 50, 30))
    without, with_it, both = (
        dose(patient, evolve(SHORT, beams=beams)) for beams in [(wearing(),), (wearing(7),), (wearing(), wearing(7))]
    )
    assert peak_y_mm(without.dose) == pytest.approx(peak_y_mm(dose(case(), SHORT).dose), abs=0.05)
    assert peak_y_mm(with_it.dose) - peak_y_mm(without.dose) == pytest.approx(10, abs=0.3)
    assert both.dose.gy == pytest.approx(without.dose.gy + with_it.dose.gy, abs=0.01 * float(both.dose.gy.max()))
    assert says(without, "does not refer to the bolus 'Bolus'") and not says(with_it, "does not refer")


@pytest.mark.parametrize(
    ("rois", "message"),
    [
        ([], "ROI number 7, which the structure set lacks"),
        ([Roi("Bolus", None, "BOLUS", spr=1, number=7)], "ROI number 7"),
        ([drawn("Liver", "ORGAN", 0, 9, 9, number=7)], "ROI number 7"),
        ([drawn("Bolus", "BOLUS", 40, 50, 30, number=7)], "bolus 'Bolus', which has no material"),
    ],
)
def test_a_bolus_that_is_missing_or_has_no_material_stops_the_run(rois, message):
    with pytest.raises(SteadybeamError, match=message):
        dose(case(*rois), evolve(SHORT, beams=(wearing(7),)))
