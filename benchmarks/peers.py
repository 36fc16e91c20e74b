"""steadybeam beside pyRadPlan and MCsquare, in one run: `python benchmarks/peers.py PYTHON [PART]...`.

PYTHON is an interpreter that can run the scripts in ../shared/peers. Use an idle machine. It rewrites docs/speed.md.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import references as refs
from manual import SHARED, publish, table

from steadybeam.adapters.api import planning
from steadybeam.adapters.dicom import read_dose, read_plan
from steadybeam.core.values.dose import DoseRequest
from steadybeam.plugins.engines import McLite

CASE, SITES = refs.DATA / "prostate-005", ("pelvis-005-reference", "neck-034-reference", "lung-113-reference")
MONTE_CARLO = "", "Voxel, mm", "Primaries a second", "MCsquare's", "Time to 0.5 %", "MCsquare's", "Ratio"
HEADER = ("", "steadybeam", "Peer", "Ratio", "Goal")


def peer(python, script, *arguments):
    command = [python, "-B", SHARED / "peers" / script, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def mcsquare(python, case, plan, primaries, out, threads=1, bdl=refs.PELVIS_BDL):
    options = ("--bdl", bdl, "--primaries", primaries, "--out", out, "--threads", threads)
    return peer(python, "mcsquare.py", "recalc", case, plan, *options)


def command(*arguments, program=None):
    """Runs steadybeam in a new process, and returns its wall time in seconds and its peak memory in GiB."""
    start = time.perf_counter()
    program = program or Path(sys.executable).with_name("steadybeam")
    process = subprocess.Popen([program, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, errors.decode()
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def plan_command(name, out, *options, program=None):
    rois = [part for role, roi in refs.ROIS[name].items() for part in ("--roi", f"{role}={roi}")]
    seconds, gib = command("plan", refs.DATA / name, "--out", out, *rois, *options, program=program)
    return seconds, gib, json.loads((out / "summary.json").read_text())


def optimiser(python, scratch):
    roles = (f"--{role}={refs.ROIS[CASE.name][role]}" for role in ("ctv", "bladder", "rectum"))
    theirs = peer(python, "pyradplan_robust.py", CASE, *roles)
    plan_command(CASE.name, scratch / "cold", "--set=iterations=[20, 5]", "--set=constraints=[]")  # which may compile
    seconds, gib, summary = plan_command(CASE.name, scratch / "plan")
    their_s, their_gib, timings = theirs["seconds_for_45"], theirs["peak_gib"], summary["timings_s"]
    rows = [
        (what, f"{ours:.1f} s", f"{their_s:.0f} s", f"{their_s / ours:.1f}x", goal)
        for what, ours, goal in (("Optimisation", timings["optimise"], "200x"), ("Whole command", seconds, "40x"))
    ]
    rows.append(("Peak memory", f"{gib:.2f} GiB", f"{their_gib:.1f} GiB for 9 scenarios of 45", "", "a tenth"))
    steps = ", ".join(f"{step} {spent:.1f}" for step, spent in timings.items())
    publish("speed.md", "optimiser", f"{table(HEADER, rows)}\n\nThe command's seconds: {steps}.")


def monte_carlo(python, scratch):
    publish("speed.md", "monte_carlo", table(MONTE_CARLO, [to_equal_noise(python, scratch, name) for name in SITES]))


def to_equal_noise(python, scratch, folder):
    """On MCsquare's dose grid, and by the peer script's measure of noise."""
    name, machine, target = refs.PLANS[folder]
    theirs = mcsquare(python, refs.DATA / name, refs.DATA / folder / "RP.dcm", 1e6, scratch / f"{name}.dcm")
    settings = {"rois": refs.ROIS.get(name, {"ctv": target}), **refs.AS_REFERENCES}
    job, plan = (
        planning.make_job(settings, machine=machine, calibration=refs.CALIBRATION),
        read_plan(refs.DATA / folder / "RP.dcm"),
    )
    scene, grid = job.prepare(refs.case(name), plan=plan), read_dose(scratch / f"{name}.dcm").grid
    spr, body = scene.spr, scene.body.on(scene.grid)

    def run(protons):
        with planning.threads(1):
            start, (dose,) = (
                time.process_time(),
                McLite().doses(DoseRequest(spr, job.machine, plan, grid, protons=protons, body=body)),
            )
        hot = (dose.gy > 0.8 * np.percentile(dose.gy[dose.gy > 0.1 * dose.gy.max()], 99)) & (spr.on(grid).values > 0.01)
        return (
            dose.protons,
            time.process_time() - start,
            100 * np.sqrt(np.mean(dose.noise_gy[hot] ** 2)) / dose.gy[hot].mean(),
        )

    protons, _, percent = run(2_000_000)  # which loads the kernels too
    protons, seconds, percent = run(int(protons * (percent / 0.5) ** 2))
    ours_s = seconds * (percent / 0.5) ** 2
    their_s = theirs["transport_cpu_seconds"] * (theirs["high_dose_noise_percent"] / 0.5) ** 2
    rates = f"{protons / seconds:,.0f}", f"{theirs['primaries_per_cpu_second']:,}"
    voxel = " x ".join(f"{mm:.3g}" for mm in grid.spacing_mm)
    return f"`{name}`", voxel, *rates, f"{ours_s:.1f} s", f"{their_s:,.0f} s", f"{their_s / ours_s:.0f}x"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (optimiser, monte_carlo)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[2:] or parts:
            parts[name](sys.argv[1], Path(folder))
