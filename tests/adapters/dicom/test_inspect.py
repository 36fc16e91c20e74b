import json

import numpy as np
import pydicom
import pytest
from dicom import builders as make
from phantoms import one_layer, phantom

from steadybeam.adapters.api.inspect import inspect
from steadybeam.adapters.dicom import read_case, read_plan

PLANS = [f"ion-plans/eclipse-{name}.dcm" for name in ("mono-160", "qa-pattern", "sobp")]
PLANS += ["ion-plans/raystation-range-shifter.dcm", "head-phantom/RP.dcm", "clinical-ramps/RP.dcm"]


@pytest.mark.parametrize("name", PLANS)
def test_real_plans_show_the_spots_and_mu_that_their_files_hold(cli, data, name):
    file = pydicom.dcmread(data / name)
    metersets = {
        int(b.ReferencedBeamNumber): b.BeamMeterset for b in file.FractionGroupSequence[0].ReferencedBeamSequence
    }
    code, out, _ = cli("inspect", data / name, "--json")
    assert code == 0
    spot_mu = []
    for shown, beam in zip(json.loads(out)["beams"], file.IonBeamSequence, strict=True):
        points = beam.IonControlPointSequence
        weights = np.hstack([point.ScanSpotMetersetWeights for point in points])
        assert (shown["gantry_deg"], shown["couch_deg"]) == (points[0].GantryAngle, points[0].PatientSupportAngle)
        assert (shown["layers"], shown["spots"], shown["unmodelled"]) == (len(points) / 2, (weights > 0).sum(), [])
        assert shown["meterset"] == pytest.approx(metersets[beam.BeamNumber], 1e-6)
        spot_mu += list(weights[weights > 0] * metersets[beam.BeamNumber] / beam.FinalCumulativeMetersetWeight)
    np.testing.assert_allclose(read_plan(data / name).weights, spot_mu, 1e-6)


def test_a_real_compressed_case(data):
    case = read_case(data / "head-phantom")
    image, grid = pydicom.dcmread(data / "head-phantom" / "CT090.dcm"), case.ct.grid
    index = grid.index(np.array(image.ImagePositionPatient, float))
    np.testing.assert_allclose(index, [0, 0, round(index[2])], atol=1e-3)
    hu = image.pixel_array.T * float(image.RescaleSlope) + float(image.RescaleIntercept)
    np.testing.assert_array_equal(case.ct.values[:, :, round(index[2])], hu)
    structures = pydicom.dcmread(data / "head-phantom" / "RS.dcm")
    (number,) = (roi.ROINumber for roi in structures.StructureSetROISequence if roi.ROIName == "CTV")
    (drawn,) = (roi.ContourSequence for roi in structures.ROIContourSequence if roi.ReferencedROINumber == number)
    outlines = [np.array(contour.ContourData, float).reshape(-1, 3).T for contour in drawn]
    shoelace_mm2 = abs(sum(x @ np.roll(y, 1) - y @ np.roll(x, 1) for x, y, _ in outlines)) / 2  # a hole runs backwards
    (ctv,) = (roi for roi in case.rois if roi.name == "CTV")
    assert ctv.volume_cc == pytest.approx(shoelace_mm2 * 1.5 / 1000, 1e-3)


def test_a_folder_shows_all_it_holds_and_no_patient(cli, tmp_path):
    rois = {"Prostata": make.contours(make.rectangle(), make.Z[:3]), "[red]\x1b[2J": []}
    make.save_case(tmp_path, make.ct(), make.structure_set(rois), make.plan(), make.dose())
    code, out, _ = cli("inspect", tmp_path, "--json")
    facts = json.loads(out)
    assert (code, facts["roles"], facts["problems"], facts["ct"]["shape"]) == (0, {"ctv": "Prostata"}, [], [24, 16, 9])
    assert [roi["volume_cc"] for roi in facts["rois"]] == [1.08, 0]
    assert (facts["plans"][0]["beams"][0]["spots"], facts["doses"][0]["type"]) == (3, "EFFECTIVE")
    table = cli("inspect", tmp_path)[1]
    assert all(word in table for word in ("Prostata", "1.1 cc", "[red]", "80 MU", "EFFECTIVE"))
    assert not any(word in out + table for word in ("Quixley", "7741", "\x1b"))


def test_a_folder_that_cannot_be_planned_says_why_and_shows_the_rest(cli, tmp_path):
    images = make.ct() + make.ct(SeriesInstanceUID="1.9")
    make.save_case(tmp_path, images, make.structure_set(series="1.8"), make.plan(make.beam(2)))
    code, out, _ = cli("inspect", tmp_path)
    assert code == 0
    assert all(words in out for words in ("nothing to choose between", "which it does not hold", "3 contours"))


def test_a_ct_without_a_position_is_shown_as_what_would_stop_planning(cli, tmp_path):
    structures = make.structure_set(properties={"CTV": {"REL_ELEC_DENSITY": 1.25}})
    code, out, _ = cli("inspect", make.save_case(tmp_path, make.ct(PatientPosition=""), structures))
    assert code == 0
    assert all(words in out for words in ("no stated position", "Problem: The CT has no PatientPosition", "1.25"))


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (make.ct()[0], "CT image"),
        (make.instance(pydicom.uid.RTPlanStorage), "RT Plan"),
        (make.plan(make.beam(NumberOfBlocks=1)), "cannot be calculated: it has an aperture"),
    ],
)
def test_single_files(cli, tmp_path, made, words):
    code, out, _ = cli("inspect", make.save(tmp_path / "file", made))
    assert (code, words in out) == (0, True)


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "Cannot read"), ("text", "not a DICOM"), ("", "no DICOM files")]
)
def test_what_is_no_dicom_is_an_error(cli, tmp_path, name, cause):
    (tmp_path / "text").write_text("Hello")
    code, out, error = cli("inspect", tmp_path / name)
    assert (code, out, cause in error) == (2, "", True)


def test_values_in_memory():
    assert inspect(phantom())["roles"] == {"ctv": "CTV", "bladder": "Bladder", "rectum": "Rectum", "external": "Body"}
    assert inspect(one_layer(100, [(0, 0), (1, 1)]).with_weights([0, 2]))["beams"][0]["spots"] == 1
