"""What each host adapter adds to the time of a plan: `python benchmarks/adapters.py [PRESET]`.

One simulated pelvis, with a CT of clinical size, is planned once. Each adapter then makes its whole round trip with
that result standing in for the planning. RayStation's and Eclipse's sides are the tests' doubles, whose own time is
counted too. Last comes `steadybeam plugins`.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyRadPlan
from attrs import evolve
from scipy.io import savemat

from steadybeam.adapters.api import planning
from steadybeam.adapters.api.arrays import case_from_arrays, dose_to_array
from steadybeam.adapters.files.machines import save_machine
from steadybeam.adapters.hosts import eclipse, matfiles, matrad, pyradplan, raystation, raystation_worker
from steadybeam.core.physics.generic import generic_machine
from steadybeam.core.values.grid import Grid, Volume

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "adapters"))
from hosts import eclipse_double, raystation_double
from hosts.matrad_patients import matrad_variables, pyradplan_patient
from hosts.strict import Strict

SHAPE, SPACING_MM = (512, 512, 100), np.array([0.98, 0.98, 2.5])
MACHINE = evolve(generic_machine(), name="GANTRY1")


def patient():
    case = planning.simulated_case()
    grid = Grid(case.ct.grid.bounds_mm.mean(0) - SPACING_MM * SHAPE / 2, SPACING_MM, SHAPE)
    hu = (Volume(case.ct.grid, case.ct.values + 1000).on(grid).values - 1000).round()
    masks = {roi.name: roi.coverage.on(grid).values > 0.5 for roi in case.rois}
    return hu, SPACING_MM, np.array(grid.origin_mm), masks, {roi.name: roi.kind for roi in case.rois}


def timed(function, *arguments, **keywords):
    wall, cpu = time.perf_counter(), time.process_time()
    value = function(*arguments, **keywords)
    return value, time.perf_counter() - wall, time.process_time() - cpu


def round_trips(arrays, result, folder):
    """Each is yielded once the host's side is ready."""
    dose, prescription = result.evaluation.nominal.volume, result.job.config.prescription

    def by_arrays():
        case_from_arrays(*arrays[:4], axes="xyz")
        dose_to_array(dose, SHAPE, *arrays[1:3], axes="xyz")

    yield "Arrays", by_arrays

    given = *pyradplan_patient(*arrays), pyRadPlan.IonPlan(radiation_mode="protons", machine="Generic")
    yield "pyRadPlan", lambda: pyradplan.plan(*given)

    savemat(folder / "patient.mat", matrad_variables(*arrays), do_compression=True)
    yield (
        "matRad",
        lambda: matfiles.file_bytes(matrad.plan_variables(result, matrad.read_patient(folder / "patient.mat"))),
    )

    def work(command, **_):
        raystation_worker.work(Path(command[-1]))
        return Strict(returncode=0, stdout=b"")

    case, models = raystation_double.Case(*arrays), {"machine": folder / "machine.toml", "calibration": "generic"}
    save_machine(MACHINE, models["machine"])
    with patch("subprocess.run", work):
        yield "RayStation", lambda: raystation.run(case, case.Examinations[0], "New", **models)

    def by_eclipse():
        eclipse.read_case(structure_set)
        stated = {"prescription_gy": prescription.dose_gy, "fractions": prescription.fractions, "unit": "Gy"}
        eclipse.write_dose(eclipse_double.Course(grid=dose.grid), structure_set, "New", dose, **stated)

    structure_set = eclipse_double.structure_set(*arrays)
    with patch.dict(sys.modules, pyesapi=eclipse_double):
        yield "Eclipse", by_eclipse


def listing_s():
    def once():
        before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("steadybeam"), "plugins"], capture_output=True, check=True)
        return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return np.median([once() for _ in range(5)], axis=0)


def main(preset="prostate"):
    arrays = patient()
    case = case_from_arrays(*arrays[:4], axes="xyz", kinds=arrays[4], simulated=True)
    result, plan_wall, plan_cpu = timed(planning.plan, case, {"preset": preset}, machine=MACHINE)
    print("| | Wall (s) | CPU (s) | Of the plan's wall time | Of its CPU time |\n|---|---|---|---|---|")
    print(f"| The plan, preset `{preset}` | {plan_wall:.1f} | {plan_cpu:.1f} | | |")
    with tempfile.TemporaryDirectory() as folder, patch.object(planning, "plan", lambda *_, **__: result):
        for name, trip in round_trips(arrays, result, Path(folder)):
            _, wall, cpu = timed(trip)
            print(
                f"| {name} | {wall:.1f} | {cpu:.1f} | {100 * wall / plan_wall:.1f} % | {100 * cpu / plan_cpu:.1f} % |"
            )
    print("| `steadybeam plugins`, median of 5 | {:.2f} | {:.2f} | | |".format(*listing_s()))


if __name__ == "__main__":
    main(*sys.argv[1:])
