"""Rebuilds the tables and plots of docs/validation.md: `python benchmarks/validation.py [PART]...`.

The parts `export` and `head` need `--peers PYTHON`, an interpreter that can run ../shared/peers/mcsquare.py.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import references as refs
from manual import ROOT, publish, table
from matplotlib.figure import Figure
from peers import mcsquare

from steadybeam.adapters.api import planning
from steadybeam.adapters.dicom import read_plan
from steadybeam.adapters.files.results import save_plan
from steadybeam.core.analysis.gamma import gamma
from steadybeam.core.compute import threads

PAGE, PROTONS = "validation.md", 2_000_000


def panels(count):
    figure = Figure((3.7 * count, 2.9), layout="constrained")
    return figure, figure.subplots(1, count)


def pair(axes, x, theirs, ours, peer="MCsquare"):
    axes.plot(x[: len(theirs)], theirs, color="0.7", lw=3, label=peer)
    axes.plot(x[: len(ours)], ours, color="C0", lw=1, label="mc-lite")


def save(figure, name):
    for axes in figure.axes:
        axes.legend(*(items[:2] for items in axes.get_legend_handles_labels()), frameon=False)
    figure.savefig(ROOT / "docs" / "images" / f"{name}.png", dpi=80)


def pstar(_):
    found = {energy: refs.against_pstar(energy) for energy in (70, 100, 150, 200, 230)}
    rows = [(mev, f"{them:.2f}", f"{us:.2f}", f"{100 * (us / them - 1):+.2f}") for mev, (us, them) in found.items()]
    publish(PAGE, "pstar", table(("MeV", "PSTAR, mm", "R80, mm", "Difference, % (bar 0.5)"), rows))


def water(_):
    (figure, axes), rows = panels(3), []
    labels = {"idd": "Integrated dose, MeV cm²/g", "sigma_core_mm": "Core sigma, mm", "letd_kev_um": "LET, keV/µm"}
    for energy in (70, 100, 150, 200):
        ours, theirs = refs.in_water(energy, PROTONS)
        for each, (name, label) in zip(axes, labels.items(), strict=True):
            pair(each, theirs["depth_mm"], theirs[name][: len(ours[name])], ours[name])
            each.set(xlabel="Depth, mm", ylabel=label)
        let = 100 * np.mean(ours["letd_kev_um"] / theirs["letd_kev_um"][: len(ours["letd_kev_um"])] - 1)
        r80, worst = ours["r80_mm"] - theirs["r80_mm"], refs.worst_gamma_by_depth(ours, theirs)
        sigma = refs.worst_percent(ours, theirs, "sigma_core_mm")
        rows.append((energy, f"{r80:+.2f}", f"{worst:.2f}", f"{sigma:.1f}", f"{let:+.0f}" if np.isfinite(let) else ""))
    header = ("MeV", "R80, mm (bar 0.5)", "Depth dose: worst gamma at local 2 %/1 mm (bar 1)")
    publish(PAGE, "water", table((*header, "Core sigma: worst, % (bar 5)", "LET: mean, %"), rows))
    save(figure, "water")


def slabs(_):
    (figure, axes), rows = panels(3), []
    for each, name in zip(axes, ("bone_150MeV", "lung_150MeV", "air_190MeV"), strict=True):
        theirs, ours = refs.behind_half_slab(name, PROTONS)
        rows.append((name.replace("_", ", "), f"{gamma(theirs, ours, 2, 2).pass_percent:.2f}"))
        pair(each, theirs.grid.centres(1), *(dose.values[29:31, :, 29:31].mean((0, 2)) for dose in (theirs, ours)))
        each.set(xlabel="Depth, mm", ylabel="Dose on the axis, nGy/proton", title=rows[-1][0])
    publish(PAGE, "slabs", table(("Half slab", "Gamma 2 %/2 mm, % (bar 98)"), rows))
    save(figure, "slabs")


def row(what, bars, criterion, found):
    return what, f"{criterion} %/{criterion} mm", f"{found[0]:.2f}", f"{found[1]:+.2f}", bars


HEADER = ("Comparison", "Criteria", "Gamma, %", "Mean target dose, %", "Bars")


def plans(_):
    (figure, axes), rows, ours = panels(3), [], {folder: refs.recomputed(folder) for folder in refs.PLANS}
    wanted = [
        ("pelvis-005-reference", "MCsquare", 2, "98, 1.5", 0),
        ("clinical-ramps", "RayStation", 3, "97, 2.5", 1),
        ("clinical-ramps", "MCsquare", 3, "none", 1),
    ]
    for each, (folder, peer, criterion, bars, axis) in zip(axes, wanted, strict=True):
        (name, _, target), theirs = refs.PLANS[folder], refs.reference(refs.DATA / folder / f"RD.{peer.lower()}.dcm")
        found = refs.agreement(theirs, ours[folder], refs.case(name), target, criterion)
        rows.append(row(f"`{folder}` against {peer}", bars, criterion, found))
        line = np.tile(refs.find(refs.case(name).rois, target).coverage.grid.bounds_mm.mean(0), (200, 1))
        line[:, axis] = np.linspace(*ours[folder].grid.bounds_mm[:, axis], 200)
        pair(each, line[:, axis], theirs.at(line), ours[folder].at(line), peer)
        each.set(xlabel=f"{'xy'[axis]}, mm", ylabel="Gy(RBE)", title=folder)
    fast = refs.recomputed("pelvis-005-reference", engine="pencil-beam")
    found = refs.agreement(ours["pelvis-005-reference"], fast, refs.case("prostate-005"), "Prostata", 3)
    rows.append(row("`pencil-beam` against `mc-lite` on that pelvis", "95", 3, found))
    publish(PAGE, "plans", table(HEADER, rows))
    save(figure, "plans")


def recalculated(peers, name, target, bdl, plan_file, ours, primaries):
    with tempfile.TemporaryDirectory() as folder:
        mcsquare(peers, refs.DATA / name, plan_file, primaries, Path(folder, "RD.dcm"), threads=2, bdl=bdl)
        return refs.agreement(refs.reference(Path(folder, "RD.dcm")), ours, refs.case(name), target, 3)


def exported(peers, name, target, bdl, settings, primaries):
    result = planning.plan(refs.case(name), settings | refs.AS_REFERENCES, machine=bdl, calibration=refs.CALIBRATION)
    with tempfile.TemporaryDirectory() as folder:
        save_plan(result, out := Path(folder, "out"))
        return recalculated(peers, name, target, bdl, out / "RP.dcm", refs.reference(out / "RD.dcm"), primaries)


def export(peers):
    found = exported(peers, "prostate-002", "Prostata", refs.PELVIS_BDL, {"rois": refs.ROIS["prostate-002"]}, 3e6)
    publish(PAGE, "export", table(HEADER, [row("Our default plan for `prostate-002`", "98, 2", 3, found)]))


def head(peers):
    name, bdl = "head-phantom", refs.PLANS["clinical-ramps"][1]
    plan_file = refs.DATA / name / "RP.dcm"
    ours = planning.dose(
        refs.case(name), read_plan(plan_file), refs.AS_REFERENCES, machine=bdl, calibration=refs.CALIBRATION
    ).dose.volume
    beams = [{"gantry_deg": 80}, {"gantry_deg": 280, "couch_deg": 15}, {"gantry_deg": 50, "couch_deg": 270}]
    beams[2]["range_shifter"] = "RS_5CM"
    settings = {"preset": "goals", "beams": beams, "scenarios": {"list": [{}]}}
    found = {
        "Eclipse's three fields, behind a range shifter": recalculated(peers, name, "CTV", bdl, plan_file, ours, 2e6),
        "Our three non-coplanar beams, one behind a range shifter": exported(peers, name, "CTV", bdl, settings, 2e6),
    }
    publish(PAGE, "head", table(HEADER, [row(what, "none", 3, figures) for what, figures in found.items()]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pstar, water, slabs, plans, export, head)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--peers", help="a Python that has the peers installed")
    arguments = parser.parse_args()
    with threads():
        for name in arguments.parts:
            if name not in ("export", "head") or arguments.peers:
                parts[name](arguments.peers)
