"""Every script in examples/ runs, with coarse settings laid over its own and small patients in place of large ones."""

import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hosts import eclipse_double, patients, raystation_double
from hosts.matrad_patients import matrad_variables, pyradplan_patient
from hosts.strict import Strict
from scipy.io import loadmat, savemat

from steadybeam.adapters.api import planning
from steadybeam.adapters.files.machines import save_machine
from steadybeam.adapters.hosts import raystation, raystation_worker
from steadybeam.core.contracts.config import configure

EXAMPLES = Path(__file__).parents[2] / "examples"
COARSE = {key: value for key, value in patients.COARSE.items() if key != "preset"}


@pytest.fixture
def run(request, tmp_path, monkeypatch, capsys):
    """The script that the test is named after."""
    monkeypatch.setattr(planning, "configure", lambda *given, default: configure(*given, COARSE, default=default))
    monkeypatch.chdir(tmp_path)
    save_machine(patients.MACHINE, Path("gantry1.toml"))

    def run(*arguments, **modules):
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr("sys.argv", ["example", *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{request.node.name.removeprefix('test_')}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def numbers(pattern, text):
    return [float(number) for number in re.findall(pattern, text)]


def test_no_script_is_left_out():
    assert {f"test_{script.stem}" for script in EXAMPLES.glob("*.py")} < set(globals())


def test_plan_from_arrays(run):
    assert numbers(r"CTV: (\d+) Gy", run()) == pytest.approx([60], abs=1)


def test_predict_doses(run):
    assert numbers(r"CTV (\d+) Gy", run()) == pytest.approx([77] * 3, abs=3)


def test_own_component(run):
    printed = run()
    assert "failed" not in printed
    assert "with the cost mean-variance" in printed


@patients.PYRADPLAN_WARNINGS
def test_with_pyradplan(run, needs, monkeypatch):
    needs(find_spec("pyRadPlan"), "pyRadPlan")
    monkeypatch.setattr("pyRadPlan.load_tg119", lambda: pyradplan_patient(*patients.ARRAYS))
    assert numbers(r"([\d.]+) Gy a fraction", run()) == pytest.approx([2 / 1.1] * 2, rel=0.05)


def test_with_matrad(run, needs):
    needs(spec := find_spec("pyRadPlan"), "pyRadPlan")
    savemat("patient.mat", matrad_variables(*patients.ARRAYS))
    run("patient.mat", Path(spec.origin).parent / "data" / "machines" / "protons_Generic.mat", "out")
    gy = loadmat("out/matrad.mat", simplify_cells=True)["resultGUI"]["RBExDose"].transpose(1, 0, 2)
    assert gy[patients.MASKS["CTV"]].mean() == pytest.approx(2, rel=0.03)


def test_in_raystation(run, monkeypatch):
    def work(command, **_):
        raystation_worker.work(Path(command[-1]))
        return Strict(returncode=0, stdout=b"")

    monkeypatch.setattr("subprocess.run", work)
    case = raystation_double.Case(*patients.ARRAYS)
    current = {"Case": case, "Examination": case.Examinations[0]}
    assert "Dose 'Robust s00'" in run(connect=Strict(get_current=current.get), steadybeam_raystation=raystation)
    assert len(case.TreatmentPlans["Robust"].BeamSets[0].Beams) == 2


def test_in_eclipse(run, monkeypatch):
    course, calls = eclipse_double.Course(), []
    patient = Strict(
        CoursesLot={"C1": course}.get,
        StructureSetsLot={"CT_1": eclipse_double.structure_set(*patients.ARRAYS)}.get,
        BeginModifications=lambda: calls.append(("begin", len(course.PlanSetups))),
    )
    app = Strict(
        OpenPatientById={"SIM-1": patient}.get,
        SaveModifications=lambda: calls.append(("save", len(course.PlanSetups))),
        Dispose=lambda: calls.append("dispose"),
    )
    monkeypatch.setattr(eclipse_double, "CustomScriptExecutable", Strict(CreateApplication=lambda _: app), False)
    run("SIM-1", "C1", "CT_1", "gantry1.toml", "generic", "out", pyesapi=eclipse_double)
    assert calls == [("begin", 1), ("save", 2), "dispose"]
    assert course.PlanSetups[1].Dose.np_array_like().max() == pytest.approx(60, rel=0.25)
    assert Path("out/RP.dcm").is_file()
