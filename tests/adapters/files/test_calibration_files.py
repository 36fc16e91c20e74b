import numpy as np
import pytest
from attrs import evolve

from steadybeam.adapters.files.calibrations import load_calibration
from steadybeam.adapters.files.tables import write_table
from steadybeam.core.errors import SteadybeamError

CLEAN = "hu,spr\n-1000,0.001\n0,1\n100,1.09\n101,1.06\n1500,1.85\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "Scanner 2\n\nRSP;CT number\n1,85;1500\n1,06;101\n1,09;100\n1;0\n1;0\n0,001;-1000\n",
    ],
)
def test_a_calibration_reads_in_rising_order(tmp_path, text):
    (tmp_path / "generic.csv").write_text(text)
    calibration = load_calibration(tmp_path / "generic.csv")
    assert calibration.hu.tolist() == [-1000, 0, 100, 101, 1500]
    assert calibration.spr.tolist() == [0.001, 1, 1.09, 1.06, 1.85]
    assert not calibration.generic


def test_the_generic_calibration_survives_a_workbook(tmp_path):
    generic = load_calibration("generic")
    write_table(tmp_path / "ct.xlsx", ["HU", "SPR"], np.transpose([generic.hu, generic.spr]).tolist())
    assert generic.generic
    np.testing.assert_allclose(load_calibration(str(tmp_path / "ct.xlsx")).spr, generic.spr)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("101,", "100,"), "100 HU follows 100 HU"),
        (CLEAN.replace("1.09", "10.9"), "falls from 10.9"),
        (CLEAN.replace("1.85", "185"), "ratio at 1500 HU is 185"),
        (CLEAN.replace("1.85", "11.85"), "ratio at 1500 HU is 11.85.*decimal point"),
        (CLEAN.replace("1500", "150"), "ratio at 150 HU"),
        (CLEAN.replace("0.001", "0.1"), "ratio at -1000 HU"),
        (CLEAN.replace("0.001", "-0.001"), "ratio at -1000 HU"),
        (CLEAN.replace("spr", "density"), "lacks a column"),
        ("hu,spr\n0,0.001\n1000,1\n2500,1.85\n", "air is -1000 HU"),
        ("hu,spr\n0,1\n", "at least two"),
    ],
)
def test_a_wrong_calibration_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "ct.csv").write_text(text)
    with pytest.raises(SteadybeamError, match=f"ct.csv.*{message}"):
        load_calibration(tmp_path / "ct.csv")


@pytest.mark.parametrize("slip", [0.1, 10])
def test_a_slipped_point_is_refused_from_lung_to_bone(slip):
    generic = load_calibration("generic")
    for wrong in range(-900, 2001, 50):
        hu = np.unique([-1000.0, 0, wrong])
        spr = np.interp(hu, generic.hu, generic.spr)
        load_calibration(evolve(generic, hu=hu, spr=spr))
        with pytest.raises(SteadybeamError):
            load_calibration(evolve(generic, hu=hu, spr=spr * np.where(hu == wrong, slip, 1)))


def test_metals_and_spare_ct_numbers_load(tmp_path):
    (tmp_path / "ct.csv").write_text(CLEAN + "2001,5.6\n3071,3.2\n4000,11.85\n4001,0.95\n")
    assert load_calibration(tmp_path / "ct.csv").spr[-4:].tolist() == [5.6, 3.2, 11.85, 0.95]


def test_mcsquares_calibration_reads(data):
    calibration = load_calibration(data / "machines/mcsquare-calibration.csv")
    assert np.interp(0, calibration.hu, calibration.spr) == pytest.approx(1.017, abs=5e-4)
