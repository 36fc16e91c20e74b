"""Every command on small and large inputs: `python benchmarks/commands.py [PART]...`. It rewrites docs/speed.md."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import references as refs
from manual import publish, table
from peers import command
from release import LUNG
from sites import neck

from steadybeam.adapters.api import planning
from steadybeam.adapters.dicom import write_case
from steadybeam.adapters.files.tables import write_table


def timed(runs):
    return {name: "{:.1f} s, {:.1f} GiB".format(*command(*arguments)) for name, arguments in runs}


def on_a_patient(folder, case, *course):
    plan = "--plan", folder / "plan" / "RP.dcm"
    yield "`inspect`", ("inspect", case)
    yield "`plan`", ("plan", case, *course, "--out", folder / "plan")
    yield "`dose`", ("dose", case, *plan, "--out", folder / "dose")
    yield "`evaluate`", ("evaluate", case, *course, *plan, "--out", folder / "evaluated")
    yield "`check`", ("check", case, *plan, "--dose", folder / "plan" / "RD.dcm", "--out", folder / "checked")
    yield "`compare`", ("compare", folder / "plan", folder / "evaluated", "--out", folder / "compared")
    yield "`gamma`", ("gamma", folder / "plan" / "RD.dcm", folder / "dose" / "RD.dcm")


def patients(folder):
    write_case(folder / "small", planning.simulated_case(77, prostate_cc=30))
    write_case(folder / "neck", neck("hn-277"))
    cases = {"A simulated prostate of 30 cc": [folder / "small"], "`lung-113`": LUNG}
    cases["`hn-277`"] = folder / "neck", "--preset=head-neck"
    columns = [timed(on_a_patient(folder / str(number), *case)) for number, case in enumerate(cases.values())]
    publish("speed.md", "commands", table(("", *cases), [(name, *(c[name] for c in columns)) for name in columns[0]]))


def measurements(folder):
    """MCsquare's single spots in water, as the options of `machine fit`."""
    spots = {mev: np.load(refs.DATA / f"mcsquare/water_{mev:03d}MeV.npz") for mev in (70, 100, 150, 200)}
    curves = [(mev, *point) for mev, s in spots.items() for point in zip(s["depth_mm"], s["idd_r40p8"], strict=True)]
    sizes = [(mev, 0, *[s["sigma_projected_mm"][0]] * 2) for mev, s in spots.items()]
    outputs = [(mev, 20, 1.602 * np.interp(20, s["depth_mm"], s["idd_r40p8"])) for mev, s in spots.items()]
    for name, header, rows in (
        ("depth-doses", ["depth_mm", "dose"], curves),
        ("spot-sizes", ["upstream_mm", "sigma_x_mm", "sigma_y_mm"], sizes),
        ("dose-per-mu", ["depth_mm", "gy_mm2_per_mu"], outputs),
    ):
        write_table(folder / f"{name}.csv", ["energy_mev", *header], rows)
        yield f"--{name}={folder / name}.csv"


def the_rest(folder):
    yield "`--help`", ("--help",)
    yield "`plugins`", ("plugins",)
    for number in range(2):
        write_case(folder / "patients" / str(number), planning.simulated_case(number, prostate_cc=30))
    yield "`batch` of two simulated prostates", ("batch", folder / "patients", "--out", folder / "batch")
    yield "`predict` of one", ("predict", folder / "patients" / "0", "--out", folder / "predicted")
    yield "`cohort` of ten", ("cohort", "--simulate=10", "--out", folder / "cohort")
    yield "`train` on it for two epochs", ("train", folder / "cohort", "--epochs=2", "--out", folder / "model")
    machine = "--chamber-radius=40.8", "--nozzle=100", "--sad", 1e7, 1e7, "--name=Refit", "--out", folder / "machine"
    yield "`machine fit` of four energies", ("machine", "fit", *measurements(folder), *machine)
    for rows in 2000, 400_000:
        command("of", "simulate", "--rows", rows, "--out", qa := folder / f"{rows}.csv")
        yield f"`of fit` on {rows:,} simulated rows", ("of", "fit", qa, "--out", folder / f"{rows}.model")
    yield (
        "`of predict` of 2,000",
        ("of", "predict", folder / "2000.model", folder / "2000.csv", "--out", folder / "p.csv"),
    )


def others(folder):
    publish("speed.md", "other_commands", table(("", "Time and memory"), timed(the_rest(folder)).items()))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (patients, others)}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
