import numpy as np
import pytest
from dicom import builders as make
from dicom.builders import GRID, Z, assert_plain, changed, contours, ct, expected, rectangle, save, structure_set
from pydicom import uid

from steadybeam.adapters.dicom import read_case, read_dose
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.evaluation.dvh import dvh
from steadybeam.core.values.scene import Structure

CORONAL, DERIVED = [1, 0, 0, 0, 0, -1], ["DERIVED", "SECONDARY", "OTHER"]


def centroid(roi):
    return np.average(roi.coverage.grid.points(np.arange(roi.coverage.grid.size)), 0, roi.coverage.values.ravel())


@pytest.mark.parametrize("position", make.ORIENTATIONS)
def test_an_asymmetric_phantom_has_one_dvh_in_all_positions(read, tmp_path, position):
    ell = [(-9.75, 35), (2.25, 35), (2.25, 39), (-6.75, 39), (-6.75, 47), (-9.75, 47)]  # 12 x 4 and 3 x 8 mm
    case = read(ct(position=position), structure_set({"CTV": contours(ell, Z[1:4])}))
    dose = read_dose(save(tmp_path / "dose", make.dose(orientation=make.ORIENTATIONS[position])))
    assert_plain(case)
    assert (case.position, dose.grid) == (position, GRID)
    coverage = case.rois[0].coverage.within(GRID).values.ravel()
    histogram = dvh(dose.gy, Structure("", np.flatnonzero(coverage), coverage[coverage > 0], GRID.voxel_cc))
    assert histogram.volume_cc == pytest.approx(72 * 9 / 1000)
    by_hand = make.ramp(np.array([(-9, 36, -9), (-5.25, 39, -6), (-7.5, 46, -3)])) / 100
    assert (histogram.dose_gy[0], histogram.mean_gy, histogram.dose_gy[-1]) == pytest.approx(by_hand)


def test_patient_position_says_nothing_of_array_order(read):
    case = read(ct(position="FFP", orientation=make.ORIENTATIONS["HFS"]))
    assert_plain(case)
    assert case.position == "FFP"


def test_mixed_gaps_keep_their_true_positions(read):
    z_mm = [-12, -6, 0, 3, 6, 9, 15, 21]
    case = read(ct(z_mm), structure_set({"fine": contours(rectangle(), [3, 6]), "coarse": contours(rectangle(), [15])}))
    assert case.ct.grid.centres(2).tolist() == list(range(-12, 22, 3))
    np.testing.assert_allclose(case.ct.values, expected(case.ct.grid))
    assert [centroid(roi)[2] for roi in case.rois] == pytest.approx([4.5, 15])
    assert [roi.volume_cc for roi in case.rois] == pytest.approx([0.72, 0.72])
    assert not any("missing" in note for note in case.notes)


@pytest.mark.parametrize("drawn", [Z[2:7], np.delete(Z, 4)[2:6]])
def test_a_missing_slice_is_named_and_moves_nothing(read, drawn):
    case = read(ct(np.delete(Z, 4)), structure_set({"CTV": contours(rectangle(), drawn)}))
    assert_plain(case)
    assert "missing a slice around z = 0 mm" in case.notes[0]
    assert case.rois[0].volume_cc == pytest.approx(120 * 15 / 1000)


def interleaved(*offsets_mm):
    return np.sort(np.add.outer(offsets_mm, Z).ravel())


@pytest.mark.parametrize("offsets_mm", [(0, 0.5), (0, 1), (0, 2.6), (0, 0.5, 1.5)])
def test_an_roi_on_interleaved_slices_holds_3_mm_for_each_plane_of_a_stack(read, offsets_mm):
    planes = {f"{n} on {offset}": Z[1 : 1 + n] + offset for n in (1, 2, 3, 7) for offset in offsets_mm[:2]}
    planes |= {f"{n} on all": interleaved(*offsets_mm)[3 : 3 + n * len(offsets_mm)] for n in (1, 2, 6)}
    rois = {name: contours(rectangle(), z_mm) for name, z_mm in planes.items()}
    case = read(ct(interleaved(*offsets_mm)), structure_set(rois))
    assert [roi.volume_cc for roi in case.rois] == pytest.approx([0.36 * int(name[0]) for name in rois], 1e-4)
    (note,) = case.notes
    assert f"in {len(offsets_mm)} interleaved stacks" in note


def test_rois_on_every_other_slice_hold_for_two_however_few_their_planes(read):
    case = read(ct(interleaved(0, 1.5)), structure_set({str(n): contours(rectangle(), Z[1:][:n]) for n in (1, 2, 3)}))
    assert [roi.volume_cc for roi in case.rois] == pytest.approx([0.36, 0.72, 1.08])


@pytest.mark.parametrize(
    ("z_mm", "missing_mm"),
    [
        (np.setdiff1d(interleaved(0, 0.5), [0]), [0]),
        (np.setdiff1d(interleaved(0, 1), [4]), [4]),
        (np.setdiff1d(interleaved(0, 0.5), [0, 0.5]), [0, 0.5]),
        (np.union1d(Z, Z[:5] + 1), []),  # one stack is shorter
        (np.setdiff1d(np.arange(-21, 16, 3), [-15, -6, 3]), [-15, -6, 3]),  # every third: no interleaving
    ],
)
def test_only_a_slice_that_its_own_stack_lacks_is_missing(read, z_mm, missing_mm):
    case = read(ct(z_mm), structure_set({"A": contours(rectangle(), np.intersect1d(Z[1:8], z_mm))}))
    assert [float(note.split()[9]) for note in case.notes if "missing" in note] == missing_mm
    assert case.rois[0].volume_cc == pytest.approx(120 * 21 / 1000)


@pytest.mark.parametrize("name", ["0", "z"])
@pytest.mark.parametrize(
    "changes",
    [
        {"ImageOrientationPatient": CORONAL, "PatientPosition": "FFS", "FrameOfReferenceUID": "1.9"},
        {"ImageOrientationPatient": [1, 0, 0, 0, 0.9848, 0.1736], "RescaleType": "PCT"},
        {"ImageOrientationPatient": CORONAL, **dict.fromkeys(["ImagePositionPatient", "RescaleSlope"], ...)},
        {"Rows": 8, **dict.fromkeys(["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"], ...)},
        {"ImageType": DERIVED, "ImagePositionPatient": ..., "PatientPosition": ...},
        {"PixelSpacing": [1, 1]},
        {"ImagePositionPatient": [0, 0, 0]},
    ],
)
def test_a_stray_image_in_the_series_is_left_out(tmp_path, name, changes):
    save(make.save_case(tmp_path, ct(), structure_set()) / name, *ct([0], **changes))
    case = read_case(tmp_path)
    assert_plain(case)
    assert (case.position, case.frame_of_reference) == ("HFS", make.FRAME)
    assert case.notes == ("Images in the CT's series that do not fit its stack of slices were left out: 1.",)


@pytest.mark.parametrize("unstated", ["", ...])
@pytest.mark.parametrize(("stating", "position"), [(0, ""), (2, "FFP")])
def test_the_position_is_that_of_the_slices_that_state_one(read, unstated, stating, position):
    images = ct(Z[stating:], PatientPosition=unstated) + ct(Z[:stating], PatientPosition="FFP")
    assert read(images).position == position


@pytest.mark.parametrize(("units", "notes"), [("HU", 0), ("", 0), ("Hounsfield Unit", 0), ("US", 1)])
def test_units_that_mean_hu_are_read(read, units, notes):
    case = read(ct(RescaleType=units, RescaleIntercept=-2024))
    assert (case.ct.values[0, 0, 0], len(case.notes)) == (-1000, notes)


@pytest.mark.parametrize("named", [make.SERIES, "1.8"])
def test_the_series_in_hu_is_read_from_among_maps_and_single_images(read, named):
    others = ct(SeriesInstanceUID="1.9", RescaleType="ED", RescaleSlope=2) + ct([0], SeriesInstanceUID="1.7")
    assert_plain(read(others + ct(), structure_set(series=named)))
    with pytest.raises(SteadybeamError, match="not in HU"):
        read(others + ct(), structure_set(series="1.9"))


def test_positions_rounded_by_the_scanner_are_even(read):
    case = read(ct(np.round(1.25 * np.arange(9), 1)), structure_set({}))
    assert case.ct.grid.spacing_mm[2] == 1.25
    assert not case.notes


def test_identical_repeats_are_dropped(read):
    case = read(ct() + ct(Z[3:5]))
    assert_plain(case)
    assert case.notes == ("Repeated CT slices were dropped: 2.",)


def sheared():
    return [changed(one, ImagePositionPatient=[-21, 30 + 0.2 * z, z]) for one, z in zip(ct(), Z, strict=True)]


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (lambda: ct(ImageOrientationPatient=[1, 0, 0, 0, 0.9848, 0.1736]), "tilted"),
        (sheared, "tilted"),
        (lambda: ct() + ct(Z[3:4], RescaleIntercept=-1000), "different slices at one position"),
        (lambda: ct([*Z[:2], *Z[6:]]), "missing between z = -9 and 6 mm"),
        (lambda: ct(Z[:1]), "only one slice"),
        (lambda: ct(RescaleSlope=...), "RescaleSlope"),
        (lambda: ct(Z[:5]) + ct(Z[5:], PatientPosition="FFS"), "differ in PatientPosition"),
        (lambda: ct(Z[:8]) + ct(Z[8:], ImagePositionPatient=...), "ImagePositionPatient holds 0 values"),
        (lambda: ct() + ct(PixelSpacing=[1, 1], ImageType=DERIVED), "as two stacks would"),
        (lambda: ct() + ct(Z[-3:] + 9, PixelSpacing=[1, 1]), "as two stacks would"),
        (lambda: ct() + ct(ImageOrientationPatient=CORONAL), "as two stacks would"),
        (lambda: ct(RescaleType="ED", SeriesNumber=4), "series 4 is not in HU: its RescaleType is 'ED'"),
        (lambda: ct(Z[:8]) + ct(Z[8:], RescaleType="Z_EFF"), "RescaleType is 'Z_EFF'"),
        (lambda: ct(RescaleType="HU_MOD"), "RescaleType is 'HU_MOD'"),
        (lambda: [make.multi_frame(ct(), RescaleType="EDW")], "RescaleType is 'EDW'"),
        (lambda: [make.multi_frame(ct(RescaleType="MGML"))], "RescaleType is 'MGML'"),
        (lambda: ct(RescaleType="US"), "RescaleType is 'US'.*no air"),
        (lambda: ct(PatientPosition="SITTING"), "Unknown patient position"),
        (lambda: ct(PixelSpacing=[0, 1]), "spacing"),
        (lambda: ct(Z[:5]) + ct(Z[5:], Rows=8), "differ in size"),
        (lambda: ct(Rows=60000, Columns=60000), "voxels is more than the limit"),
    ],
)
def test_a_ct_that_cannot_be_trusted_is_refused(read, images, cause):
    with pytest.raises(SteadybeamError, match=cause):
        read(images())


def test_each_slice_is_rescaled_in_floats(read):
    stored = np.full((16, 24), 40000, "<u2").tobytes()
    images = [changed(one, PixelData=stored, RescaleSlope=0.5 * (n + 1)) for n, one in enumerate(ct())]
    assert read(images).ct.values[5, 5].tolist() == [20000 * n - 1024 for n in range(1, 10)]


@pytest.mark.parametrize(("padding", "declared"), [(-2000, ...), (-2000, -2000), (4095, 4095)])
def test_padding_is_air(read, padding, declared):
    stored = np.full((16, 24), 1024, "<i2")
    stored[:, :3], stored[8, 12] = padding, 4095
    hu = read(ct(PixelData=stored.tobytes(), PixelRepresentation=1, PixelPaddingValue=declared)).ct.values
    assert (hu[:3] == -1000).all()
    assert (hu[3, 0, 0], hu[12, 8, 0]) == (0, 3071)


@pytest.mark.parametrize(
    "syntax",
    [uid.RLELossless, uid.JPEG2000Lossless, uid.DeflatedExplicitVRLittleEndian, uid.ImplicitVRLittleEndian],
)
def test_transfer_syntaxes(read, syntax):
    stored = np.random.default_rng(0).integers(0, 3000, (64, 72), "<u2")  # enough pixels to be left on disk at first
    images = ct(Rows=64, Columns=72, PixelData=stored.tobytes())
    for image in images:
        if syntax.is_compressed:
            image.compress(syntax)
        image.file_meta.TransferSyntaxUID = syntax
    np.testing.assert_array_equal(read(images).ct.values[:, :, 4], stored.T - 1024.0)


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEGExtended12Bit, uid.HTJ2KLossless])
def test_the_other_decoders_are_installed(syntax):
    from pydicom.pixels import get_decoder

    assert get_decoder(syntax).is_available


@pytest.mark.parametrize("compressed", [False, True])
def test_a_multi_frame_ct_is_read_by_its_frames_geometry(read, compressed):
    whole = make.multi_frame(ct(np.random.default_rng(0).permutation(Z), "HFP"))
    if compressed:
        whole.compress(uid.RLELossless)
    assert_plain(read([whole]))


def test_a_case_is_found_among_everything_else(tmp_path):
    for index, image in enumerate(ct()[1:]):
        save(tmp_path / "deep" / "er" / f"IM{index}{['', '.ima', '.1', '.txt'][index % 4]}", image)
    bare = ct()[0]
    del bare.file_meta
    bare.save_as(tmp_path / "no header", implicit_vr=True)
    scout = ct(Z[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    second = ct(SeriesInstanceUID="1.9", RescaleIntercept=0)
    make.save_case(tmp_path, second + scout, structure_set(), structure_set(), make.dose(), make.plan())
    (tmp_path / "notes.dcm").write_text("Not DICOM")
    (tmp_path / "empty").touch()
    case = read_case(tmp_path)
    assert_plain(case)
    assert case.notes == ("Of 2 CT series, the one that goes with the structure set was read.",)


def test_one_of_two_structure_sets_is_chosen_by_its_path(tmp_path):
    make.save_case(tmp_path, ct(), structure_set())
    other = save(tmp_path / "other.dcm", structure_set({"Other": []}, SOPInstanceUID="1.9"))
    with pytest.raises(SteadybeamError, match="Several structure sets"):
        read_case(tmp_path)
    assert [roi.name for roi in read_case(other).rois] == ["Other"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (lambda: [structure_set()], "holds no CT"),
        (ct, "holds no RT Structure Set"),
        (lambda: [*ct(), structure_set(frame="1.9")], "another frame of reference"),
        (lambda: [*ct(), *ct(SeriesInstanceUID="1.9"), structure_set(series="1.8")], "nothing to choose between"),
    ],
)
def test_a_folder_that_is_no_case_is_refused(tmp_path, files, cause):
    with pytest.raises(SteadybeamError, match=cause):
        read_case(make.save_case(tmp_path / "patient" / "study", files()))


def test_notes_name_no_file_since_files_are_named_after_patients(tmp_path):
    folder = make.save_case(tmp_path / "Quixley", ct(), structure_set())
    save(folder / "RS.Quixley.dcm", structure_set(frame="1.9"))
    (folder / "Quixley.dcm").write_bytes(bytes(128) + b"DICM" + b"Quixley")
    notes = read_case(folder).notes
    assert len(notes) == 2
    assert "Quixley" not in str(notes)
