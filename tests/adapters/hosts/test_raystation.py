"""Against a double. None of this has met a real installation."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hosts import patients
from hosts import raystation_double as double
from hosts.patients import COURSE, HU, KINDS, MASKS, ORIGIN, SETTINGS, SPACING
from hosts.strict import Strict

from steadybeam.adapters.hosts import raystation, raystation_worker
from steadybeam.adapters.hosts.raystation import AdapterError
from steadybeam.core.errors import SteadybeamError

COMMAND = Path(sys.executable).with_name("steadybeam")


def its_case(version=double.Case, **changes):
    return version(**{"hu": HU, "spacing_mm": SPACING, "origin_mm": ORIGIN, "masks": MASKS, "kinds": KINDS} | changes)


@pytest.fixture(scope="module")
def replies():
    return {}


@pytest.fixture
def run(machine_file, monkeypatch, replies):
    """With the worker in this process, which answers each request once."""

    def work(command, **_):
        folder = Path(command[-1])
        key = repr(raystation.load_message(folder / "request.npz")[0])
        if key not in replies:
            try:
                raystation_worker.work(folder)
            except SteadybeamError as error:
                return subprocess.CompletedProcess(command, 2, str(error).encode())
            replies[key] = (folder / "reply.npz").read_bytes()
        (folder / "reply.npz").write_bytes(replies[key])
        return subprocess.CompletedProcess(command, 0, b"")

    def run(case, name="New", **changes):
        monkeypatch.setattr(raystation, "subprocess", Strict(**vars(subprocess) | {"run": work}))
        keywords = {"machine": machine_file, "calibration": "generic", "settings": SETTINGS} | changes
        return raystation.run(case, case.Examinations[0], name, **keywords)

    return run


def spot_table(beam_set):
    return patients.in_order(
        (b.GantryAngle, b.CouchRotationAngle, 10 * c.x, 10 * c.y, 10 * c.z, s.NominalEnergy, 10 * p.x, 10 * p.y, mu)
        for b in beam_set.Beams
        for c in [b.Isocenter.Position]
        for s in b.Segments
        for p, mu in zip(s.Spots.Positions, b.BeamMU * s.Spots.Weights, strict=True)
    )


def evaluation_doses(case):
    return case.TreatmentDelivery.FractionEvaluations[0].DoseOnExaminations[0].DoseEvaluations


def assert_same_dose(theirs, ours):
    grid, cgy = theirs.InDoseGrid, theirs.DoseValues.DoseData
    z, y, x = np.indices(cgy.shape) + 0.5
    corner, size = (np.array([vector.x, vector.y, vector.z]) for vector in (grid.Corner, grid.VoxelSize))
    wanted_gy = ours.at(10 * (corner + size * np.stack([x, y, z], -1)))
    np.testing.assert_allclose(cgy / 100 * COURSE["fractions"], wanted_gy, atol=0.02)
    assert cgy.max() == pytest.approx(300, rel=0.25)


def test_the_script_is_python_3_6_with_numpy_alone():
    tree = ast.parse(Path(raystation.__file__).read_text("ascii"), feature_version=(3, 6))
    nodes = list(ast.walk(tree))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert imported == {"connect", "json", "numpy", "os", "pathlib", "subprocess", "tempfile", "typing"}
    # These parse on 3.6, and fail only when they run.
    assert not {node.arg for node in nodes if isinstance(node, ast.keyword)} & {"strict", "capture_output", "text"}
    assert not {node.attr for node in nodes if isinstance(node, ast.Attribute)} & {"removeprefix", "removesuffix"}
    assert not any(isinstance(node, ast.BitOr) for node in nodes)
    subscripted = {getattr(node.value, "id", "") for node in nodes if isinstance(node, ast.Subscript)}
    assert not subscripted & {"dict", "list", "set", "tuple", "type"}


def test_the_written_script_plans_in_another_process(cli, from_arrays, machine_file, tmp_path, monkeypatch):
    script, case = tmp_path / "plan.py", its_case()
    assert cli("raystation", "script", "--out", script)[0] == 0
    filled = {"STEADYBEAM": str(COMMAND), "MACHINE": str(machine_file), "CALIBRATION": "generic", "SETTINGS": SETTINGS}
    text = "".join(f"{name} = {value!r}\n" for name, value in filled.items()) + "FORMAT_VERSION ="
    script.write_text(script.read_text().replace("FORMAT_VERSION =", text, 1))
    current = {"Case": case, "Examination": case.Examinations[0]}
    monkeypatch.setitem(sys.modules, "connect", Strict(get_current=current.__getitem__))
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))  # RayStation's own, which would stop our interpreter
    runpy.run_path(str(script), run_name="__main__")

    assert [plan.Name for plan in case.TreatmentPlans] == ["Approved", "steadybeam"]
    (beam_set,) = case.TreatmentPlans[1].BeamSets
    patients.assert_same_spots(spot_table(beam_set), from_arrays.plan)
    assert [beam.RangeShifterId for beam in beam_set.Beams] == ["GENERIC_RS", None]
    assert beam_set.FractionationPattern.NumberOfFractions == COURSE["fractions"]
    assert_same_dose(*evaluation_doses(case), from_arrays.evaluation.nominal.volume)
    assert cli("raystation", "script", "--out", script)[0] == 2


@pytest.mark.parametrize("storage", [{}, {"signed": True, "corner_is_edge": True}, {"position": "FFS"}])
def test_its_case_is_ours_however_it_is_stored(storage):
    case = its_case(**storage)
    found = raystation_worker.case_of(*raystation.read_patient(case, case.Examinations[0]))
    patients.assert_same_case(found, patients.case(storage.get("position", "HFS")))
    assert {roi.name: roi.kind for roi in found.rois} == KINDS


def test_a_material_and_an_undrawn_roi_come_along():
    case = its_case(masks=MASKS | {"Bladder": HU > 5000}, densities={"Rectum": 0.0, "CTV": 1.05})
    rois = raystation_worker.case_of(*raystation.read_patient(case, case.Examinations[0])).rois
    assert [(roi.density_g_cc, bool(roi.coverage)) for roi in rois[:3]] == [(1.05, True), (0, True), (None, False)]


def test_an_older_version_gets_the_dose_in_a_plan_of_its_own(run, from_arrays):
    case = its_case(double.OlderCase)
    run(case, beam_set_keywords={"RbeModelName": "Constant 1.1"})
    planned, shown = (case.TreatmentPlans[name].BeamSets[0] for name in ("New", "New s00"))
    patients.assert_same_spots(spot_table(planned), from_arrays.plan)
    assert_same_dose(shown.FractionDose, from_arrays.evaluation.nominal.volume)


def test_angles_are_from_0_to_360_and_the_report_is_kept(run, tmp_path):
    case = its_case()
    run(case, settings=SETTINGS | {"beams": [{"gantry_deg": -80, "couch_deg": -10}]}, report=tmp_path / "report")
    (beam,) = case.TreatmentPlans["New"].BeamSets[0].Beams
    assert (beam.GantryAngle, beam.CouchRotationAngle) == (280, 350)
    assert (tmp_path / "report" / "report.html").is_file()


def test_predicted_doses_lie_where_ours_do(run, predicted):
    case = its_case()
    notes = run(case, task="predict", settings=patients.PREDICT, all_scenarios=True)
    assert not case.TreatmentPlans["New"].BeamSets[0].Beams
    assert notes[-1] == "Dose 'New s02': predicted, z -3.0 mm."
    for number, dose in enumerate(evaluation_doses(case)):
        assert_same_dose(dose, predicted.doses.volume(number))


def lose_a_layer(beam):
    beam.Segments.pop()


def round_an_energy(beam):
    vars(beam.Segments[0])["NominalEnergy"] += 0.3


def mirror_the_spots(beam):
    for place in beam.Segments[-1].Spots.Positions:
        vars(place)["y"] *= -1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lose_a_layer, "an energy"),
        (round_an_energy, "an energy"),
        (mirror_the_spots, "a spot position"),
        (lambda beam: vars(beam).update(BeamMU=beam.BeamMU * 1.01), "a spot's MU"),
        (lambda beam: vars(beam).update(CouchRotationAngle=345), "an angle"),
        (lambda beam: vars(beam).update(RangeShifterId=None), "the range shifter"),
        (lambda beam: vars(beam.Isocenter.Position).update(z=0), "the isocentre"),
        (lambda beam: vars(beam.Segments[1].Spots).update(SpotTuneId="4.0"), "the spot tune"),
    ],
    ids=range(8),
)
def test_a_beam_that_raystation_changes_is_found_out(run, monkeypatch, fault, message):
    def create(self, **keywords):
        if self.Beams:
            fault(self.Beams[0])
        self._create("1", **keywords)

    monkeypatch.setattr(double.BeamSet, "CreatePBSIonBeam", lambda self, SpotTuneId, **rest: create(self, **rest))
    with pytest.raises(AdapterError, match=f"{message} of beam .* not what was written.\nPlan 'New' is unfinished"):
        run(its_case())


def test_a_dose_that_raystation_changes_is_found_out(run, monkeypatch):
    stored = double.dose
    monkeypatch.setattr(double, "dose", lambda *given, **rest: stored(*given[:3], given[3][::-1], **rest))
    with pytest.raises(AdapterError, match="the dose is not what was written"):
        run(its_case())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "APPROVED"}, "already has a 'APPROVED', which is left as it is"),
        ({"name": "far too long a name"}, "1 to 12 characters"),
        ({"machine": ""}, "Name the machine file"),
        ({"machine": "generic"}, "matches none in RayStation"),
        ({"task": "optimise"}, "'plan' or 'predict'"),
        ({"settings": SETTINGS | {"rois": {"ctv": "CVT"}}}, "steadybeam stopped. Unknown ROI 'CVT'"),
    ],
)
def test_a_refusal_leaves_the_case_as_it_was(run, changes, message):
    case = its_case()
    with pytest.raises(AdapterError, match=message):
        run(case, **changes)
    assert len(case.TreatmentPlans) == 1


def test_a_second_run_leaves_the_first(run):
    case = its_case()
    run(case)
    with pytest.raises(AdapterError, match="already has a 'New'"):
        run(case)
    assert (len(case.TreatmentPlans), len(evaluation_doses(case))) == (2, 1)


def test_uneven_slices_and_a_missing_command_are_named(tmp_path):
    case, keywords = its_case(), {"machine": "m.toml", "calibration": "generic", "steadybeam": tmp_path / "absent"}
    with pytest.raises(AdapterError, match=r"Cannot start.*full path"):
        raystation.run(case, case.Examinations[0], "New", **keywords)
    case.Examinations[0].Series[0].ImageStack.SlicePositions[5] += 0.1
    with pytest.raises(AdapterError, match="not evenly spaced"):
        raystation.run(case, case.Examinations[0], "New", **keywords)


def test_a_script_of_another_version_is_refused(cli, tmp_path):
    np.savez(tmp_path / "request.npz", header=np.array('{"version": 99}'))
    code, _, error = cli("raystation", "work", tmp_path)
    assert code == 2
    assert "Renew it with `steadybeam raystation script`" in error
