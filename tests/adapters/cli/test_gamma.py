import json

import numpy as np
import pytest
from dicom import builders as make
from matplotlib.image import imread

from steadybeam.adapters.api.gamma import gamma
from steadybeam.adapters.dicom import read_stored_dose
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Grid


@pytest.fixture
def dose(tmp_path):
    """A file of one dose everywhere."""

    def saved(gy, **changes):
        made = make.dose(gy=lambda points: np.full(points.shape[:2], gy), **changes)
        return make.save(tmp_path / f"{made.SOPInstanceUID}.dcm", made)

    return saved


def test_every_rate_comes_with_its_criteria(cli, dose):
    assert cli("gamma", dose(10), dose(10.15))[1] == (
        "Gamma pass rate 100.00 % of 3,456 points (3 %/3 mm, global, cut-off 10 %, normalisation 10 Gy); "
        "mean gamma 0.50.\n"
    )
    options = "--dose-percent", 1, "--distance-mm", 2, "--cutoff-percent", 20, "--local", "--normalisation-gy", 40
    facts = json.loads(cli("gamma", dose(10), dose(10.15), *options, "--json")[1])
    assert facts["criteria"] == "1 %/2 mm, local, cut-off 20 %, normalisation 40 Gy"
    assert (facts["pass_percent"], facts["mean"]) == (0, pytest.approx(1.5, 1e-4))


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize(
    ("gy", "kind", "cure"),
    [
        (10, {"DoseType": "PHYSICAL"}, ["--rbe", 1.1]),
        (2.2, {"DoseSummationType": "FRACTION_SESSION"}, ["--fractions", 5]),
        (2.2, {"DoseSummationType": "FRACTION"}, ["--fractions", 5]),
        (2, {"DoseSummationType": "FRACTION_SESSION", "DoseType": "PHYSICAL"}, ["--rbe", 1.1, "--fractions", 5]),
        (11, {"DoseSummationType": "BEAM"}, ["--scale", 1]),
        (11, {"FrameOfReferenceUID": "1.9"}, ["--same-frame"]),
    ],
)
def test_a_mismatch_is_refused_until_its_conversion_is_stated(cli, dose, gy, kind, cure, swap):
    files = [dose(11), dose(gy, **kind)][:: -1 if swap else 1]
    code, out, error = cli("gamma", *files)
    assert (code, out) == (2, "")
    assert all(option in error for option in cure[::2])
    facts = json.loads(cli("gamma", *files, *cure, "--json")[1])
    assert (facts["mean"], facts["normalisation_gy"]) == pytest.approx((0, 11), abs=1e-4)


def test_one_conversion_does_not_excuse_another(cli, dose):
    code, _, error = cli("gamma", dose(11), dose(10, DoseType="PHYSICAL"), "--scale", 1.1, "--fractions", 1)
    assert (code, "--rbe 1.1" in error) == (2, True)


def test_only_an_roi(cli, dose, tmp_path):
    drawn = {"Box": make.contours(make.rectangle(-9.75, 2.25, 35, 45), make.Z[:2])}
    case = make.save_case(tmp_path / "case", make.ct(), make.structure_set(drawn))
    assert f"of {8 * 5 * 2} points" in cli("gamma", dose(1), dose(1), "--case", case, "--roi", "box")[1]


def test_maps(cli, dose, tmp_path):
    for name in ("map.dcm", "map.png"):
        assert cli("gamma", dose(10), dose(10.45), "--map", tmp_path / name)[0] == 0
    np.testing.assert_allclose(read_stored_dose(tmp_path / "map.dcm").volume.values, 1.5, 1e-4)
    red = np.abs(imread(tmp_path / "map.png")[..., 0] - imread(tmp_path / "map.png")[..., 2]) > 0.3
    assert red.mean() > 0.2
    before = (tmp_path / "map.dcm").read_bytes()
    code, _, error = cli("gamma", dose(10), dose(10), "--map", tmp_path / "map.dcm")
    assert (code, "already exists" in error, (tmp_path / "map.dcm").read_bytes()) == (2, True, before)


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"DoseUnits": "RELATIVE"}, [], "no absolute dose"),
        ({"ImagePositionPatient": [500, 0, 0]}, [], "do not overlap"),
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.2"}, [], "not an RT Dose"),
        ({}, ["--rbe", 0], "positive number"),
        ({}, ["--roi", "CTV"], "go together"),
        ({}, ["--map", "map.jpg"], ".dcm or a .png"),
    ],
)
def test_bad_input(cli, dose, changes, options, cause):
    code, _, error = cli("gamma", dose(1), dose(1, **changes), *options)
    assert (code, cause in error) == (2, True)


def test_doses_in_memory():
    fraction = Dose(Grid((0, 0, 0), (1, 2, 3), (4, 3, 2)), np.full((4, 3, 2), 2.0))
    with pytest.raises(SteadybeamError, match=r"--rbe 1\.1.*--fractions N"):
        gamma(fraction.for_course(5, 1.1), fraction)
    found = gamma(fraction.for_course(5, 1.1), fraction, rbe=1.1, fractions=5)
    assert (found.gamma.pass_percent, len(found.notes)) == (100, 2)
