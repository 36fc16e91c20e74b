import json
import re

import numpy as np
import pytest
from attrs import evolve

from steadybeam.adapters.api.machine import fit_machine
from steadybeam.adapters.commissioning.files import read_measurements
from steadybeam.adapters.files.machines import load_machine
from steadybeam.adapters.files.tables import write_table
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.physics.tank import Tank
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Grid, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.measurements import DepthDose, Measurements, Output, SpotSizes
from steadybeam.core.values.plan import Beam, Layer, Plan

GY_MM2_PER_MEV_CM2_G = 1.602176634e-8
PEAK = [(0, 20), (10, 22), (20, 26), (30, 34), (36, 48), (38, 62), (39, 80), (40, 100), (41, 75), (42, 10), (43, 0)]
TABLES = {
    "curves": "energy_mev,depth_mm,dose\n" + "".join(f"70,{depth},{dose}\n" for depth, dose in PEAK),
    "spots": "energy_mev,upstream_mm,sigma_x_mm,sigma_y_mm\n70,100,4,5\n70,0,4.5,5.5\n",
    "outputs": "energy_mev,depth_mm,dose_gy,mu_per_spot,spacing_mm,field_mm\n70,20,1.5,0.5,2.5,100\n",
}


def arguments(folder, *more):
    files = zip(("--depth-doses", "--spot-sizes", "--dose-per-mu"), TABLES, strict=True)
    tables = [word for option, name in files for word in (option, folder / f"{name}.csv")]
    return "machine", "fit", *tables, "--chamber-radius", 40.8, "--out", folder / "fit", "--threads", 1, *more


@pytest.fixture
def read(tmp_path):
    def measurements(**changed):
        for name, text in (TABLES | changed).items():
            (tmp_path / f"{name}.csv").write_text(text)
        return read_measurements(*(tmp_path / f"{name}.csv" for name in TABLES), 40.8)

    return measurements


def test_mcsquares_curves_give_back_its_beam_model(cli, data, tmp_path):
    curves, spots, outputs = [], [], []
    for mev in (70, 100, 150, 200):
        water = np.load(data / f"mcsquare/water_{mev:03d}MeV.npz")
        depth_mm, reading = water["depth_mm"], water["idd_r40p8"]
        curves += [(mev, *point) for point in zip(depth_mm, 100 * reading / reading.max(), strict=True)]
        spots.append((mev, 0, *[water["sigma_projected_mm"][0]] * 2))
        outputs.append((mev, 20, 1e8 * GY_MM2_PER_MEV_CM2_G * np.interp(20, depth_mm, reading)))
    write_table(tmp_path / "curves.csv", ["energy_mev", "depth_mm", "dose"], curves)
    write_table(tmp_path / "spots.csv", ["energy_mev", "upstream_mm", "sigma_x_mm", "sigma_y_mm"], spots)
    write_table(tmp_path / "outputs.csv", ["energy_mev", "depth_mm", "gy_mm2_per_mu"], outputs)

    code, out, _ = cli(
        *arguments(tmp_path, "--nozzle", 100, "--sad", 1e7, 1e7, "--name", "Refit", "--protons", 100_000)
    )
    assert code == 0 and "fewer than three planes" in out
    found, true = load_machine(tmp_path / "fit/machine.toml"), load_machine(data / "mcsquare/BDL.txt")
    print("Nominal, mean (MeV), spread (%), protons per MU, sigma (mm)")
    for mev in range(70, 201, 10):
        ours, theirs = found.source(mev), true.source(mev)
        print(
            mev, *(f"{v:.5g}" for v in (ours.mean_mev, 100 * ours.spread_mev / mev, ours.protons_per_mu)), ours.sigma_mm
        )
        assert ours.mean_mev == pytest.approx(theirs.mean_mev, abs=0.3)
        assert ours.spread_mev == pytest.approx(theirs.spread_mev, rel=0.1)
        assert ours.protons_per_mu == pytest.approx(theirs.protons_per_mu, rel=0.02)
        assert ours.sigma_mm == pytest.approx(theirs.sigma_mm, rel=0.01)
        assert ours.divergence_rad == pytest.approx(theirs.divergence_rad, abs=2e-4)


def test_a_known_machine_with_a_halo_is_found_from_a_scanned_field_off_the_isocentre():
    """Simulated measurements. The sizes come from sampled rays, and the dose per MU from a whole field."""
    sigma = np.array([[3.0, 4.0], [8.0, 7.0]])
    angle, correlation = np.array([[0.005, 0.004], [0.012, 0.01]]), np.array([[0.3, -0.5], [0.1, 0.2]])
    row = (80.0, 81.3, 0.95, 3e6, [0.9, 0.1], sigma, angle, correlation)
    true = Machine("True", 500.0, (1500.0, 1900.0), *(np.array([value]) for value in row))
    engine, surface_mm = Registry.discover().create("engine", "mc-lite"), 150.0

    first, second = np.random.default_rng(0).normal(size=(2, 200_000, 1, 1))
    slopes = angle * (correlation * first + np.sqrt(1 - correlation**2) * second)
    planes_mm = [300, 150, 0, -150]
    sizes = SpotSizes(80, planes_mm, [(sigma * first + slopes * (500 - z)).std(0) for z in planes_mm], 0.1)

    xy_mm = np.mgrid[-40:41:4, -40:41:4].reshape(2, -1).T.astype(float)
    field = Plan((Beam(0, 0, (0, 0, 0), (Layer(80, xy_mm, np.ones(len(xy_mm))),)),))
    tank = Grid((-95, 1 - surface_mm, -95), (10, 2, 10), (20, 20, 20))
    chamber = Grid((0, 20 - surface_mm, 0), (20, 4, 20), (1, 1, 1))
    (dose,) = engine.doses(DoseRequest(Volume(tank, np.ones(tank.shape)), true, field, chamber, protons=1_000_000))
    output = Output(80, 20, dose.gy.item(), spacing_mm=4, field_mm=80)
    curve = DepthDose(80, *Tank(engine, surface_mm, 100_000).scan(true, 80, 25, 62, seed=7))

    measured = Measurements([curve], [sizes], [output], 25, surface_mm)
    options = {"name": "Found", "nozzle_mm": 500, "sad_mm": true.sad_mm, "protons": 50_000, "threads": 1}
    result = fit_machine(measured, **options)
    found = result.machine.source(80)
    assert result.met and not result.notes
    assert found.mean_mev == pytest.approx(81.3, abs=0.05)
    assert found.spread_mev == pytest.approx(0.95, rel=0.03)
    assert found.protons_per_mu == pytest.approx(3e6, rel=0.01)
    assert found.weight == pytest.approx([0.9, 0.1])
    assert found.sigma_mm == pytest.approx(sigma, rel=0.01)
    assert found.divergence_rad == pytest.approx(angle, rel=0.02)
    assert found.correlation == pytest.approx(correlation, abs=0.02)

    with pytest.raises(SteadybeamError, match="no even field"):
        fit_machine(evolve(measured, outputs=[evolve(output, spacing_mm=8)]), **options | {"protons": 10_000})

    wider = evolve(measured, outputs=[evolve(output, energy_mev=70), evolve(output, energy_mev=90)])
    result = fit_machine(wider, **options | {"protons": 10_000})
    assert result.machine.nominal_mev.tolist() == [80]
    assert "depth doses cover 80 to 80 MeV" in result.notes[0]


def test_measurements_that_no_machine_gives_fail_their_checks(cli, read, tmp_path):
    read(
        curves=TABLES["curves"].replace(",20,26", ",20,46"),
        spots=TABLES["spots"] + "70,50,6,5.2\n",
        outputs=TABLES["outputs"] + "70,20,1.65,0.5,2.5,100\n",
    )
    geometry = "--nozzle", 400, "--sad", 2000, 2000, "--name", "<b>Room", "--range-shifter", "RS=41.5"
    code, out, _ = cli(*arguments(tmp_path, *geometry, "--protons", 20_000))
    summary, page = json.loads((tmp_path / "fit/summary.json").read_text()), (tmp_path / "fit/report.html").read_text()
    assert code == 1 and "does NOT reproduce" in out and "does NOT reproduce" in page
    assert not any(row["met"] for kind in ("depth_doses", "spot_sizes", "dose_per_mu") for row in summary[kind])
    assert [row["output_percent"] for row in summary["dose_per_mu"]] == pytest.approx([5, -4.5], abs=1)
    assert "<b>" not in page
    assert load_machine(tmp_path / "fit/machine.toml").range_shifters[0].wet_mm == 41.5


def test_other_layouts_and_units_give_the_same_measurements(read):
    clean = read()
    other = read(
        curves="Depth (cm);70 MeV (%)\n" + "".join(f"{d / 10};{v}\n".replace(".", ",") for d, v in PEAK[::-1]) + "5;\n",
        spots="Energy,Downstream (cm),FWHM X (mm),FWHM Y (mm)\n70,-10,9.4193,11.7741\n70,0,10.5967,12.9515\n",
        outputs="Energy,Depth (cm),Dose (cGy),MU per spot,Spot spacing (mm),Field size (cm)\n70,2,300,1,2.5,10\n",
    )
    assert other.depth_doses[0].depth_mm == pytest.approx(clean.depth_doses[0].depth_mm)
    assert other.depth_doses[0].dose == pytest.approx(clean.depth_doses[0].dose)
    assert other.spot_sizes[0].upstream_mm.tolist() == clean.spot_sizes[0].upstream_mm.tolist() == [100, 0]
    assert other.spot_sizes[0].sigma_mm == pytest.approx(np.array([[[4, 5]], [[4.5, 5.5]]]), abs=1e-4)
    assert other.outputs == clean.outputs == (Output(70, 20, 3, 2.5, 100),)


@pytest.mark.parametrize("heading", ["70 MeV (repeat)", "70", "E80", "dose", ""])
def test_no_curve_is_passed_over(read, heading):
    with pytest.raises(SteadybeamError, match=re.escape(f"column '{heading or 'no. 3'}")):
        read(curves=f"depth_mm,70 MeV,{heading}\n" + "".join(f"{d},{v},{v}\n" for d, v in PEAK))


def test_columns_that_are_not_read_are_noted(read):
    spots = "energy_mev,upstream_mm,sigma_x_mm,sigma_y_mm,Halo share\n70,0,4,5,0.1\n"
    assert read().notes == () and "spots.csv: columns not read: 'Halo share'." in read(spots=spots).notes


@pytest.mark.parametrize(
    ("table", "old", "new", "message"),
    [
        ("curves", "depth_mm", "depth", "state the unit"),
        ("curves", "depth_mm", "depth_cm", "Check the energy and the unit"),
        ("curves", "70,42,10\n70,43,0", "70,42,50", "Scan deeper"),
        ("curves", "70,41,75\n", "", "too coarse"),
        ("curves", "70,10,", "70,20,", "each given once"),
        ("spots", "upstream_mm", "z_mm", "upstream_mm and downstream_mm"),
        ("spots", "4,5", "0.4,0.5", "Check the unit"),
        ("spots", "\n70", "\n100", "share no energy"),
        ("outputs", "dose_gy", "dose", "dose_gy or dose_cgy"),
        ("outputs", "70,20", "70,39", "plateau"),
        ("outputs", "0.5", "0", "MU of each spot"),
        ("outputs", "spacing_mm", "pitch", "or all of"),
    ],
)
def test_bad_measurements_are_named(read, table, old, new, message):
    with pytest.raises(SteadybeamError, match=message):
        read(**{table: TABLES[table].replace(old, new)})
