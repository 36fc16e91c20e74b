"""Plans that a machine can deliver, and exports from which another system gets the same dose."""

import numpy as np
import pydicom
import pytest
from attrs import evolve
from phantoms import QUICK, box, phantom, roi

from steadybeam.adapters.api import planning
from steadybeam.adapters.api.machine import import_machine
from steadybeam.adapters.dicom import read_case, read_delivery, read_plan, write_case, write_plan
from steadybeam.adapters.files.machines import load_machine, save_machine
from steadybeam.adapters.files.results import save_plan
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.physics.generic import generic_machine
from steadybeam.core.values.grid import Volume

CASE = phantom()
GRID = CASE.ct.grid
FAST = QUICK | {"engine": "pencil-beam", "scenarios": {"list": [{}]}, "iterations": [20, 10]}
FRONT = {"beams": [{"gantry_deg": 0}]}  # meets the skin at y = -60


def machine(**delivery):
    generic = generic_machine()
    return evolve(generic, name="ROOM", delivery=evolve(generic.delivery, **delivery))


def plan(case=CASE, on=None, **settings):
    return planning.plan(case, FAST | settings, machine=on)


def exported(result, tmp_path):
    write_plan(tmp_path / "RP.dcm", result.plan, result.scene.case, result.job.machine)
    return pydicom.dcmread(tmp_path / "RP.dcm").IonBeamSequence


def test_spots_stay_in_the_field_and_a_target_that_does_not_fit_needs_more_isocentres():
    assert max(np.abs(layer.xy_mm).max() for layer in plan(on=machine(field_mm=(34, 34))).plan.beams[0].layers) <= 17
    narrow = machine(field_mm=(100, 24))
    with pytest.raises(SteadybeamError, match=r"does not fit the largest field .* 100 x 24 mm.* isocentre_mm"):
        plan(on=narrow)
    lower, upper = ({"gantry_deg": 90, "isocentre_mm": [8, -4, z]} for z in (-5, 11))
    with pytest.raises(SteadybeamError, match="part of the target lies beyond"):
        plan(on=narrow, beams=[lower])
    both = plan(on=narrow, beams=[lower, upper])
    assert both.goals_met and all(np.abs(ly.xy_mm[:, 1]).max() <= 12 for b in both.plan.beams for ly in b.layers)


def test_the_isocentre_moves_to_the_middle_of_targets_that_fit_only_from_there():
    nodes = roi("Nodes", GRID, box(GRID, (8, -4, -30), (6, 6, 6)))  # with the CTV, from z = -36 to 17
    result = plan(
        evolve(CASE, rois=(*CASE.rois, nodes)), machine(field_mm=(100, 62)), extra_objectives="Nodes: min >= 50 Gy"
    )
    assert result.plan.beams[0].isocentre_mm == pytest.approx((8, -4, -9.5), abs=2)


@pytest.mark.parametrize(("parked_mm", "expected_mm"), [(40, 76 + 50), (300, 300)])
def test_the_snout_backs_away_from_the_patient(parked_mm, expected_mm, tmp_path):
    left, _ = exported(plan(on=machine(snout_position_mm=parked_mm)), tmp_path)
    assert left.IonControlPointSequence[0].SnoutPosition == pytest.approx(expected_mm, abs=2)


def test_a_range_shifter_sits_at_its_offset_behind_a_snout_that_keeps_the_air_gap(tmp_path):
    result = plan(phantom(target_mm=(8, -30, 3)), machine(shifter_offset_mm=43), spots={"air_gap_mm": 20}, **FRONT)
    point = exported(result, tmp_path)[0].IonControlPointSequence[0]
    assert point.SnoutPosition == pytest.approx(30 + 20, abs=2)
    assert point.RangeShifterSettingsSequence[0].IsocenterToRangeShifterDistance == pytest.approx(
        point.SnoutPosition + 43
    )


def test_import_learns_the_offset_and_the_field_from_a_clinics_plans(data, tmp_path):
    plans = [data / "ion-plans" / name for name in ("eclipse-qa-pattern.dcm", "raystation-range-shifter.dcm")]
    small = load_machine(data / "machines" / "BDL_DCPT.txt")
    small = evolve(small, delivery=evolve(small.delivery, field_mm=(100, 400)))
    save_machine(import_machine(small, plans), tmp_path / "machine.toml")
    delivery = load_machine(tmp_path / "machine.toml").delivery
    assert (delivery.shifter_offset_mm, delivery.field_mm) == (43, (240, 400))
    with pytest.raises(SteadybeamError, match="source distances of 2000 and 2560 mm"):
        import_machine(data / "machines" / "BDL_default_DN_RangeShifter.txt", plans)


def test_mu_limits_are_learnt_for_one_painting(tmp_path):
    once = plan(on=machine())
    painted = [evolve(b, layers=tuple(evolve(layer, paintings=4) for layer in b.layers)) for b in once.plan.beams]
    exported(evolve(once, plan=evolve(once.plan, beams=tuple(painted))), tmp_path)
    _, delivery = read_delivery(tmp_path / "RP.dcm")
    assert (delivery.min_mu, delivery.max_mu) == pytest.approx(np.quantile(once.plan.weights, (0, 1)) / 4)
    assert read_plan(tmp_path / "RP.dcm").weights == pytest.approx(once.plan.weights, rel=1e-5)


@pytest.mark.parametrize("constraints", [["ctv: D98 >= 95 %", "ctv: D2 <= 105 %"], []])
@pytest.mark.parametrize(("limits", "named"), [({"max_mu": 0.03}, "max_mu = 0.03"), ({"min_mu": 45}, "min_mu = 45")])
def test_mu_limits_that_leave_no_plan_are_named(constraints, limits, named):
    with pytest.raises(SteadybeamError, match=named):
        plan(on=machine(**limits), constraints=constraints)


def difference_gy(result, folder, out, **settings):
    """From the dose of the exported plan, on the CT in a folder and the structure set that the plan refers to."""
    wanted = pydicom.dcmread(out / "RP.dcm").ReferencedStructureSetSequence[0].ReferencedSOPInstanceUID
    (path,) = (path for path in folder.rglob("RS.dcm") if pydicom.dcmread(path).SOPInstanceUID == wanted)
    again = planning.dose(read_case(path), read_plan(out / "RP.dcm"), FAST | settings).dose.volume
    points_mm = result.scene.grid.points(result.scene.structures["ring_0_10"].voxels)
    return np.abs(again.at(points_mm) - result.evaluation.nominal.volume.at(points_mm)).mean()


def test_a_plan_through_a_mask_comes_with_a_structure_set_that_has_it(tmp_path):
    masked = evolve(CASE, ct=Volume(GRID, CASE.ct.values + 1000 * box(GRID, (0, -67.2, 0), (50, 3.6, 40))))
    write_case(tmp_path, masked)
    result = plan(read_case(tmp_path), overrides={"Bladder": {"spr": 1.2}}, **FRONT)
    save_plan(result, tmp_path / "out")
    assert difference_gy(result, tmp_path, tmp_path / "out", ignored_wet_mm=0) < 0.1

    drawn, amended = (pydicom.dcmread(folder / "RS.dcm") for folder in (tmp_path, tmp_path / "out"))
    assert list(amended.ROIContourSequence[:4]) == list(drawn.ROIContourSequence)
    assert all(contour.ContourImageSequence for contour in amended.ROIContourSequence[4].ContourSequence)
    assert len(read_case(tmp_path).rois) == 4  # a result inside the case's folder makes it no less clear


def test_a_bolus_is_exported_on_the_beams(tmp_path):
    bolus = evolve(roi("Bolus", GRID, box(GRID, (0, -64.8, 0), (40, 4.8, 40.5)), "BOLUS"), spr=1.0, number=12)
    result = plan(evolve(CASE, rois=(bolus, *CASE.rois)), **FRONT)
    save_plan(result, tmp_path, with_case=True)
    (beam,) = pydicom.dcmread(tmp_path / "RP.dcm").IonBeamSequence
    assert (beam.NumberOfBoli, beam.ReferencedBolusSequence[0].ReferencedROINumber) == (1, 12)
    assert not (tmp_path / "RS.dcm").exists()
    assert difference_gy(result, tmp_path, tmp_path) < 1


def test_a_derived_external_is_exported(tmp_path):
    save_plan(plan(evolve(CASE, rois=CASE.rois[:3])), tmp_path)
    data = pydicom.dcmread(tmp_path / "RS.dcm")
    assert [item.RTROIInterpretedType for item in data.RTROIObservationsSequence] == [
        "CTV",
        "ORGAN",
        "ORGAN",
        "EXTERNAL",
    ]
    assert (
        pydicom.dcmread(tmp_path / "RP.dcm").ReferencedStructureSetSequence[0].ReferencedSOPInstanceUID
        == data.SOPInstanceUID
    )
