"""What the medium holds, and what stops a calculation."""

import numpy as np
import pytest
from attrs import evolve
from phantoms import box, one_layer, parallel_machine, phantom, roi

from steadybeam.adapters.api import planning
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.grid import Volume
from steadybeam.core.values.machine import Delivery
from steadybeam.core.values.plan import ShifterSetting

CASE = phantom()
GRID = CASE.ct.grid
PLAN = one_layer(100, [(x, y) for x in (-4, 0, 4) for y in (-4, 0, 4)], machine_name="PARALLEL")


def dose(case=CASE, plan=PLAN, calibration="generic", machine=None, **settings):
    settings = {"preset": "goals", "engine": "pencil-beam", "grid_mm": 3, **settings}
    return planning.dose(case, plan, settings, machine=machine or parallel_machine(), calibration=calibration)


def stops_at_mm(result):
    return np.average(result.dose.grid.centres(1), weights=result.dose.gy.sum((0, 2), dtype=float) ** 8)


def with_insert(centre_mm, half_mm, hu, kind=None):
    inside = box(GRID, centre_mm, half_mm)
    drawn = [roi("Insert", GRID, inside, kind)] if kind else []
    return evolve(CASE, ct=Volume(GRID, np.where(inside >= 0.5, hu, CASE.ct.values)), rois=(*CASE.rois, *drawn))


def test_bulk_metal_stops_the_beam_until_it_is_overridden():
    case = with_insert((0, -28.8, 0), (12, 6, 12), 3071, "ORGAN")
    with pytest.raises(SteadybeamError, match="metal"):
        dose(case)
    shortened_mm = stops_at_mm(dose()) - stops_at_mm(dose(case, overrides={"Insert": {"spr": 3}}))
    assert shortened_mm == pytest.approx(24, abs=1.5)


def test_a_seed_and_metal_beside_the_beam_are_ordinary():
    assert dose(with_insert((1, -30, 0), (1.5, 1.5, 2), 3071)).dose.gy.any()
    assert stops_at_mm(dose(with_insert((-60, 0, 0), (10, 10, 10), 3071))) == pytest.approx(stops_at_mm(dose()))


def test_a_missing_external_is_derived_and_said():
    result = dose(evolve(CASE, rois=CASE.rois[:-1]))
    assert stops_at_mm(result) == pytest.approx(stops_at_mm(dose()), abs=1.2)
    assert any("derived" in note for note in result.notes)


def test_a_beam_through_a_cut_off_edge_is_refused():
    cut = GRID.part((0, 15, 0), GRID.shape)
    rois = [evolve(each, coverage=each.coverage.within(cut).trimmed()) for each in CASE.rois]
    with pytest.raises(SteadybeamError, match="cut-off edge"):
        dose(evolve(CASE, ct=CASE.ct.within(cut), rois=rois))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"plan": one_layer(55)}, "55 MeV is outside machine"),
        ({"plan": one_layer(100, shifter=ShifterSetting("RS9", 200))}, "Unknown range shifter 'RS9'"),
        ({"plan": one_layer(100, isocentre_mm=(400, 0, 0))}, "misses the patient"),
        ({"plan": evolve(PLAN, beams=(evolve(PLAN.beams[0], unmodelled=("an aperture",)),))}, "an aperture"),
        ({"plan": evolve(PLAN, frame_of_reference="1.2"), "case": evolve(CASE, frame_of_reference="1.3")}, "frame of"),
        (
            {
                "plan": one_layer(100, gantry_deg=90),
                "calibration": Calibration("short", np.array([-1000.0, 200]), np.array([0.001, 1.2])),
            },
            "calibration 'short' does not cover",
        ),
    ],
)
def test_what_cannot_be_calculated_is_named(changes, message):
    with pytest.raises(SteadybeamError, match=message):
        dose(**changes)


def beam_with(**changes):
    return evolve(PLAN, beams=(evolve(PLAN.beams[0], **changes),))


def test_source_distances_that_contradict_the_machines_are_refused():
    machine = parallel_machine(sad_mm=(2000, 2560))
    assert not any("source" in note for note in dose(plan=beam_with(sad_mm=(2010, 2550)), machine=machine).notes)
    with pytest.raises(SteadybeamError, match="source distances of 2560 and 2000 mm, and the machine 2000 and 2560"):
        dose(plan=beam_with(sad_mm=(2560, 2000)), machine=machine)


def test_the_generic_machine_stands_in_only_while_no_spot_moves_by_a_millimetre():
    assert any(
        "source distances" in note for note in dose(plan=beam_with(sad_mm=(1350, 1900)), machine="generic").notes
    )
    far = evolve(one_layer(100, [(45, 0)]).beams[0], isocentre_mm=(0, 200, 0), sad_mm=(1350, 1900))
    with pytest.raises(SteadybeamError, match="source distances"):
        dose(plan=evolve(PLAN, beams=(far,)), machine="generic")


def test_what_the_machine_could_not_deliver_is_said():
    small = parallel_machine(delivery=Delivery(field_mm=(100, 10)))
    notes = " ".join(
        dose(plan=beam_with(snout_mm=50, layers=one_layer(100, [(0, 20)]).beams[0].layers), machine=small).notes
    )
    assert "would be inside the patient" in notes and "largest field, 100 x 10 mm" in notes


def test_the_plan_supplies_a_position_that_the_ct_lacks():
    unknown, prone = evolve(CASE, position=""), evolve(PLAN, position="HFP")
    assert stops_at_mm(dose(unknown, prone)) == stops_at_mm(dose(evolve(CASE, position="HFP"), prone)) < 0
    for run in lambda: dose(unknown, evolve(PLAN, position="")), lambda: planning.plan(unknown, {"preset": "goals"}):
        with pytest.raises(SteadybeamError, match="no PatientPosition"):
            run()


def test_another_machines_plan_never_falls_back_to_the_generic_one():
    with pytest.raises(SteadybeamError, match="--machine FILE and --calibration FILE"):
        planning.dose(CASE, PLAN)
    assert any("generic" in note for note in dose(machine="generic").notes)
