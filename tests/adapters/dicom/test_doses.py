import numpy as np
import pytest
from dicom.builders import ORIENTATIONS, Z, dose, expected, save

from steadybeam.adapters.dicom import read_dose
from steadybeam.core.errors import SteadybeamError


@pytest.mark.parametrize("z_mm", [Z, Z[::-1], [-12, -9, -6, 0, 6, 12], [12, 6, 0, -6, -9, -12]])
@pytest.mark.parametrize(("position", "absolute"), [("HFS", False), ("HFS", True), ("FFS", False), ("FFP", False)])
def test_planes_land_at_their_z(tmp_path, z_mm, position, absolute):
    found = read_dose(save(tmp_path / "RD", dose(z_mm, ORIENTATIONS[position], absolute)))
    assert found.grid.centres(2).tolist() == Z.tolist()
    np.testing.assert_allclose(found.gy, expected(found.grid) / 100, atol=1e-5)


def test_one_plane(tmp_path):
    found = read_dose(save(tmp_path / "RD", dose([6], GridFrameOffsetVector=..., NumberOfFrames=...)))
    assert found.grid.centres(2).tolist() == [6]
    np.testing.assert_allclose(found.gy, expected(found.grid) / 100, atol=1e-5)


@pytest.mark.parametrize(
    ("summation", "dose_type", "factor"),
    [("PLAN", "EFFECTIVE", 1), ("BEAM", "PHYSICAL", 1.1), ("FRACTION_SESSION", "PHYSICAL", 5.5)],
)
def test_a_dose_knows_what_it_is(tmp_path, summation, dose_type, factor):
    found = read_dose(save(tmp_path / "RD", dose(DoseSummationType=summation, DoseType=dose_type)))
    np.testing.assert_allclose(found.for_course(5, 1.1).gy, factor * expected(found.grid) / 100, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"DoseUnits": "RELATIVE"}, "no absolute dose"),
        ({"DoseType": "ERROR"}, "no absolute dose"),
        ({"PixelData": ...}, "no dose grid"),
        ({"DoseGridScaling": ...}, "DoseGridScaling"),
        ({"GridFrameOffsetVector": Z + 5}, "starts neither at zero"),
        ({"GridFrameOffsetVector": [0, 3]}, "holds 2 values, not 9"),
        ({"GridFrameOffsetVector": 0 * Z}, "at one position"),
        ({"NumberOfFrames": 10**8}, "voxels is more than the limit"),
    ],
)
def test_a_dose_that_cannot_be_placed_or_understood_is_refused(tmp_path, changes, cause):
    with pytest.raises(SteadybeamError, match=cause):
        read_dose(save(tmp_path / "RD", dose(**changes)))
