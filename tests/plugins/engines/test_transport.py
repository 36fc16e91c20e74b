"""Both engines against hand-worked geometry and invariants."""

import gc
import weakref

import numpy as np
import pytest
from phantoms import box, one_layer, parallel_machine

from steadybeam.core.compute import threads
from steadybeam.core.physics import water
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Grid, Volume
from steadybeam.core.values.machine import RangeShifter
from steadybeam.core.values.plan import ShifterSetting
from steadybeam.core.values.scenarios import NOMINAL, Scenario
from steadybeam.plugins.engines import McLite, PencilBeam
from steadybeam.plugins.engines.mc_lite import simulation

GRID = Grid((-59, -59, -59), (2, 2, 2), (60, 60, 60))
WATER = Volume(GRID, np.ones(GRID.shape, np.float32))
POINTS = GRID.points(np.arange(GRID.size))
FIELD = [(x, y) for x in range(-12, 13, 4) for y in range(-12, 13, 4)]
both = pytest.mark.parametrize("engine", [McLite(), PencilBeam()], ids=["mc-lite", "pencil-beam"])


def dose(engine, plan, spr=WATER, machine=None, **request):
    request = {"protons": 100_000, **request}
    return next(engine.doses(DoseRequest(spr, machine or parallel_machine(), plan, GRID, **request)))


def peak_mm(gy):
    return np.average(POINTS, 0, np.maximum(gy.ravel() - 0.85 * gy.max(), 0))


# A 100 MeV spot at IEC gantry (X, Y) = (10, 20) peaks about 76.3 mm into the cube, so 16.3 mm beyond its centre.
@both
@pytest.mark.parametrize(
    ("position", "gantry_deg", "couch_deg", "expected_mm"),
    [
        ("HFS", 0, 0, (10, 16.3, 20)),
        ("HFS", 90, 0, (-16.3, 10, 20)),  # from the patient's left
        ("HFS", 180, 0, (-10, -16.3, 20)),
        ("HFS", 90, 270, (-20, 10, -16.3)),  # from the vertex
        ("HFS", 0, 90, (20, 16.3, -10)),
        ("FFS", 90, 0, (16.3, 10, -20)),
        ("HFP", 0, 0, (-10, -16.3, 20)),
        ("HFDL", 0, 0, (16.3, -10, 20)),  # the right side is up
    ],
)
def test_a_spot_lands_where_iec_61217_says(engine, position, gantry_deg, couch_deg, expected_mm):
    plan = one_layer(100, [(10, 20)], gantry_deg, couch_deg, position=position)
    assert peak_mm(dose(engine, plan).gy) == pytest.approx(expected_mm, abs=1.2)


@both
def test_an_oblique_divergent_spot_from_an_offset_isocentre(engine):
    machine = parallel_machine(sad_mm=(500, 1000))
    found = peak_mm(dose(engine, one_layer(100, [(0, 30)], 30, 0, (5, -20, -8)), machine=machine).gy)
    beyond_mm = 76.3 - 40 / np.cos(np.radians(30))
    expected = np.add((5, -20, -8), (-beyond_mm / 2, beyond_mm * 3**0.5 / 2, 30 * (1 + beyond_mm / 1000)))
    assert found == pytest.approx(expected, abs=1.2)


@both
def test_nearly_all_of_the_energy_is_deposited(engine):
    """Neutrons and binding take a few per cent at 100 MeV, and some of the halo leaves the cube."""
    mev = dose(engine, one_layer(100)).gy.sum() * 8 / water.GY_PER_MEV_MM3
    assert 94.5 < mev < 99


@both
def test_a_scenario_is_a_patient_who_really_moved_and_is_denser(engine):
    spr = 1 + 0.7 * box(GRID, (8, -30, 0), (8, 10, 40))
    plan, scenario = one_layer(100, FIELD), Scenario((4, 0, -6), 3)
    moved = Volume(Grid(np.add(GRID.origin_mm, (4, 0, -6)), GRID.spacing_mm, GRID.shape), 1.03 * spr)
    expected = np.roll(dose(engine, plan, moved, protons=400_000).gy, (-2, 3), (0, 2))
    found = dose(engine, plan, Volume(GRID, spr), scenarios=(scenario,), protons=400_000).gy
    unmoved = dose(engine, plan, Volume(GRID, spr)).gy
    assert np.abs(found - expected).sum() < 0.03 * expected.sum() < 0.2 * np.abs(unmoved - expected).sum()


@both
def test_a_range_shifter_shortens_the_range_and_its_gap_widens_the_spot(engine):
    machine = parallel_machine(range_shifters=(RangeShifter("RS", 40),))

    def behind(gap_mm):
        gy = dose(engine, one_layer(110, shifter=ShifterSetting("RS", 60 + gap_mm)), machine=machine).gy
        entrance = gy[:, 1].sum(1)
        return GRID.centres(1)[gy.sum((0, 2)).argmax()] + 60, entrance.sum() / entrance.max() * 2 / (2 * np.pi) ** 0.5

    (near_mm, narrow_mm), (far_mm, wide_mm) = behind(20), behind(250)
    assert (near_mm, far_mm) == pytest.approx([91.4 - 40 - 1] * 2, abs=1.5)  # PSTAR's range at 110 MeV is 91.4 mm
    highland_rad = 14.1 / 175 * (40 / 430) ** 0.5 * (1 + np.log10(40 / 430) / 9)  # pv is 175 MeV on average
    assert narrow_mm < 3.6 and wide_mm == pytest.approx(np.hypot(3, highland_rad * 267), rel=0.15)


def test_a_seed_gives_one_dose_on_any_number_of_threads():
    def run(count, seed=0):
        with threads(count):
            return dose(McLite(), one_layer(90, FIELD), protons=700_000, seed=seed).gy

    assert np.array_equal(run(1), run(3)) and not np.array_equal(run(1), run(1, seed=1))


def test_the_stated_uncertainty_is_reached_and_is_the_spread_over_seeds():
    plan, spr = one_layer(100, FIELD), Volume(GRID, 1 + 0.7 * box(GRID, (8, -30, 0), (8, 10, 40)))
    focus = np.flatnonzero(box(GRID, (0, -4, 0), (10, 8, 10)))
    doses = [dose(McLite(), plan, spr, protons=None, uncertainty_percent=0.6, focus=focus, seed=n) for n in range(8)]
    values, stated = np.array([d.gy.ravel()[focus] for d in doses]), [d.uncertainty_percent for d in doses]
    assert max(stated) <= 0.6
    assert 100 * values.var(0, ddof=1).mean() ** 0.5 / values.mean() == pytest.approx(np.mean(stated), rel=0.2)


def test_let_rises_from_the_stopping_power_at_the_entrance_to_the_end_of_the_range():
    found = dose(McLite(), one_layer(100), let=True)
    let = (found.gy * found.let_kev_um).sum((0, 2))[:39] / found.gy.sum((0, 2))[:39]
    assert 0.729 < let[0] < 1.1 and let[-1] > 6  # PSTAR: 0.729 keV/µm at 100 MeV


def test_the_operator_gives_the_engines_dose_at_any_voxels():
    spr = Volume(GRID, 1 + 0.7 * box(GRID, (8, -30, 0), (8, 10, 40)))
    request = DoseRequest(spr, parallel_machine(), one_layer(100, FIELD, 20), GRID, (NOMINAL, Scenario((3, 0, 2), -3)))
    voxels = np.flatnonzero(box(GRID, (0, 0, 4), (12, 20, 6)))
    expected = np.array([each.gy.ravel()[voxels] for each in PencilBeam().doses(request)])
    found = PencilBeam().operator(request, voxels).forward(request.plan.weights)
    assert found == pytest.approx(expected, abs=0.005 * float(expected.max()))


def test_one_spike_in_the_pilot_run_does_not_set_the_number_of_protons(monkeypatch):
    plan, run = one_layer(100, FIELD), simulation._run
    focus = np.flatnonzero(box(GRID, (0, -4, 0), (10, 8, 10)))

    def spiked(*arguments):
        halves, count = run(*arguments)
        if arguments[-1] == (0, 0):
            halves[0, focus[0], 0] *= 20
        return halves, count

    usual = dose(McLite(), plan, protons=None, uncertainty_percent=2, focus=focus)
    monkeypatch.setattr(simulation, "_run", spiked)
    found = dose(McLite(), plan, protons=None, uncertainty_percent=2, focus=focus)
    # The pilot reads some 30 %, which asks for 200 times the protons. Diluted by 20 times, the spike has gone.
    assert found.uncertainty_percent <= 2 and found.protons < 45 * usual.protons


@pytest.mark.parametrize("centre_mm", [(0, 50, 0), (45, 0, 45)], ids=["beyond the range", "in the halo"])
def test_a_focus_that_the_plan_does_not_treat_gives_way_to_the_high_dose(centre_mm):
    untreated = np.flatnonzero(box(GRID, centre_mm, (6, 6, 6)))
    found, plain = (
        dose(McLite(), one_layer(100, FIELD), protons=None, uncertainty_percent=2, focus=focus)
        for focus in (untreated, None)
    )
    assert (found.protons, found.uncertainty_percent) == (plain.protons, plain.uncertainty_percent)
    assert 0.1 < found.uncertainty_percent <= 2


@pytest.mark.parametrize("gantry_deg", [0, 25, 205])
def test_thin_matter_far_before_the_dose_grid_slows_only_the_protons_that_cross_it(gantry_deg):
    """A sheet of 1.5 mm covers half of the field, 100 mm before the grid, in which protons leap to the water."""
    wide, side = Grid((-159, -179, -59), (2, 2, 2), (160, 180, 60)), np.sign(np.cos(np.radians(gantry_deg)))
    slope = np.tan(np.radians(gantry_deg))
    bare = box(wide, (0, side * 15, 0), (60, 45, 60))
    sheet = 0.75 * box(wide, (side * 161 * slope + 40, -side * 161, 0), (40, 1, 60))

    body = Volume(wide, bare)

    def mev(spr, x_mm):
        gy = dose(McLite(), one_layer(90, [(side * x_mm, 0)], gantry_deg), Volume(wide, spr + 0.001), body=body).gy
        return (gy * body.on(GRID).values).sum(dtype=float) * 8 / water.GY_PER_MEV_MM3

    lost_mev = [mev(bare, x_mm) - mev(bare + sheet, x_mm) for x_mm in (-15, 15)]
    path_mm = 1.5 / abs(np.cos(np.radians(gantry_deg)))
    assert lost_mev == pytest.approx([0, 0.789 * path_mm], abs=0.2)  # PSTAR: 0.789 MeV/mm at 90 MeV


def test_the_air_that_was_found_around_a_body_serves_only_that_medium_and_dies_with_it():
    body, plan = box(GRID, (0, 35, 0), (40, 25, 40)), one_layer(105, FIELD, 0, isocentre_mm=(0, 20, 0))
    bare, plated = (
        Volume(GRID, np.maximum(body + share * box(GRID, (0, -30, 0), (60, 6, 60)), water.AIR_SPR)) for share in (0, 1)
    )
    shared, machine = Volume(GRID, body), parallel_machine()
    before, after, alone = (
        dose(McLite(), plan, spr, machine, protons=20_000, body=own).gy
        for spr, own in ((bare, shared), (plated, shared), (plated, Volume(GRID, body)))
    )
    assert np.array_equal(after, alone)
    assert not np.array_equal(before, after)
    medium = weakref.ref(plated)
    del shared, plated
    gc.collect()
    assert medium() is None


@pytest.mark.parametrize("gantry_deg", [0, 40])
def test_leaps_over_the_air_leave_the_dose_in_the_body_as_it_is(gantry_deg):
    """Behind a range shifter, through a plate and a gap of air to a block. With no `body`, every step is taken."""
    body = box(GRID, (0, 35, 0), (40, 25, 40))
    spr = Volume(GRID, np.maximum(body + box(GRID, (0, -50, 0), (60, 2, 60)), water.AIR_SPR))
    machine = parallel_machine(range_shifters=(RangeShifter("RS", 40.0),))
    plan = one_layer(105, FIELD, gantry_deg, isocentre_mm=(0, 20, 0), shifter=ShifterSetting("RS", 200))
    stepped, leapt = (
        dose(McLite(), plan, spr, machine, protons=500_000, body=own) for own in (None, Volume(GRID, body))
    )
    gap = np.s_[:, 15:25]
    assert leapt.gy[gap].sum() < 0.8 * stepped.gy[gap].sum()
    stepped, leapt = stepped.gy * body, leapt.gy * body
    assert leapt.sum() == pytest.approx(stepped.sum(), rel=0.002)
    for axes in (0, 2), (1, 2), (0, 1):
        assert leapt.sum(axes) == pytest.approx(stepped.sum(axes), abs=0.012 * float(stepped.sum(axes).max()))
