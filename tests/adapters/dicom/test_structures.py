import numpy as np
import pytest
from dicom.builders import Z, changed, contours, ct, rectangle, structure_set
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from pydicom import uid

from steadybeam.adapters.api.planning import make_job
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.patient.contours.filling import fill
from steadybeam.core.patient.contours.repeats import distinct

OUTER, HOLE, ISLAND = rectangle(-18, 9, 33, 57), rectangle(-12, 3, 39, 51), rectangle(-6, -3, 43, 47)
KEYHOLE = [*OUTER, OUTER[0], HOLE[0], *HOLE[::-1]]


@pytest.fixture
def drawn(read):
    """The one ROI of some contours, and the case's notes."""

    def roi_and_notes(*listed, **options):
        case = read(None, structure_set({"A": [one for some in listed for one in some]}, **options))
        return case.rois[0], " ".join(case.notes)

    return roi_and_notes


@given(st.lists(st.tuples(st.floats(-2, 8), st.floats(-2, 9)), min_size=3, max_size=8))
def test_coverage_agrees_with_counting_points_inside(corners):
    fine = (np.indices((6 * 40, 7 * 40)).reshape(2, -1).T + 0.5) / 40
    counted = Path(corners).contains_points(fine).reshape(6, 40, 7, 40).mean((1, 3))
    np.testing.assert_allclose(fill([np.array(corners)], (6, 7)), counted, atol=0.07)


@pytest.mark.parametrize(
    ("outlines", "kind", "mm2"),
    [
        ([OUTER, HOLE], "CLOSED_PLANAR", 648 - 180),
        ([HOLE[::-1], OUTER, ISLAND], "CLOSED_PLANAR", 648 - 180 + 12),
        ([OUTER, HOLE], "CLOSEDPLANAR_XOR", 648 - 180),
        ([KEYHOLE], "CLOSED_PLANAR", 648 - 180),
        ([ISLAND, rectangle(6, 9, 33, 35)], "CLOSED_PLANAR", 12 + 6),
        ([OUTER, OUTER], "CLOSED_PLANAR", 648),
        ([OUTER, OUTER[::-1], [*OUTER, OUTER[0]], [*OUTER, (-18, 40)]], "CLOSEDPLANAR_XOR", 648),
        ([OUTER * 2], "CLOSED_PLANAR", 648),  # twice round
        ([OUTER, HOLE, OUTER[::-1]], "CLOSED_PLANAR", 648 - 180),
        ([OUTER, HOLE, HOLE[::-1], OUTER], "CLOSED_PLANAR", 648 - 180),
        ([KEYHOLE, KEYHOLE[::-1]], "CLOSED_PLANAR", 648 - 180),
        ([OUTER, OUTER[:3]], "CLOSEDPLANAR_XOR", 324),  # in one box, and no repeat
        ([rectangle(0.1, 0.5, 40, 40.5)], "CLOSED_PLANAR", 0.2),
    ],
)
def test_holes_islands_and_specks_have_their_true_volume(drawn, outlines, kind, mm2):
    roi, _ = drawn(*(contours(outline, Z[2:4], kind) for outline in outlines))
    assert roi.volume_cc == pytest.approx(mm2 * 6 / 1000, abs=1e-4)


@pytest.mark.parametrize(
    ("z_mm", "length_mm"),
    [
        (Z + 0.3, 27),  # a little off the slices
        ([Z[0] - 0.6], 3),
        (Z[[1, 2, 6]], 9),  # in two parts
        (Z[:8:2] + 3, 24),  # on every other slice
        (np.arange(-5, 5), 10),  # on finer planes
        (np.arange(-9, 9, 5), 20),  # on coarser planes
        ([0, -0.0, 0.015, 3, 2.8], 6),  # repeated
        ([1, 1.05, 4, 4.05], 6),
    ],
)
def test_contours_off_the_slices_keep_their_length(drawn, z_mm, length_mm):
    roi, notes = drawn(contours(rectangle(), z_mm))
    assert roi.volume_cc == pytest.approx(120 * length_mm / 1000)
    assert not notes


@pytest.mark.parametrize(
    ("outline", "z_mm", "in_ct_mm3", "whole_mm3", "words"),
    [
        (rectangle(right=40), [9, 12, 15, 18], 242.5 * 6, 500 * 12, "past x = 14.25 and z = 13.5 mm"),
        (rectangle(front=70, back=75), Z, 0, 60 * 27, "past y = 61 mm"),  # a couch below the field of view
        (rectangle(), [-27, -22, -17, -12, -9], 120 * 6, 120 * 22, "past z = -13.5 mm"),  # coarser beyond the end
        (rectangle(), [6, 12, 18, 24], 120 * 10.5, 120 * 24, "counts in full"),
        (rectangle(), [20, 21, 22], 0, 120 * 3, "counts in full"),
        (rectangle(), [0, 99], 120 * 3, 120 * 6, "counts in full"),  # in two parts
        (rectangle(right=9000), [0], 242.5 * 3, 5252.5 * 3, "counts up to 500 mm beyond"),
    ],
)
def test_what_lies_beyond_the_ct_is_kept_and_named(drawn, outline, z_mm, in_ct_mm3, whole_mm3, words):
    roi, notes = drawn(contours(outline, z_mm))
    assert roi.volume_cc == pytest.approx(in_ct_mm3 / 1000)
    assert (roi.coverage is None) == (in_ct_mm3 == 0)
    assert roi.whole.values.sum() * roi.whole.grid.voxel_cc == pytest.approx(whole_mm3 / 1000, 2e-3)
    assert words in notes


def test_an_roi_that_fills_the_ct_does_not_reach_beyond_it(drawn):
    roi, notes = drawn(contours(rectangle(-21.8, 14.3, 29, 61), Z[::2]))
    assert (roi.whole, notes, roi.volume_cc) == (None, "", pytest.approx(36 * 32 * 27 / 1000))


@pytest.mark.parametrize("keyhole", [False, True])
@pytest.mark.parametrize("wall_mm", [0.1, 0.23, 1])
def test_a_shell_thinner_than_a_voxel_keeps_its_volume(drawn, wall_mm, keyhole):
    inner = rectangle(-18 + wall_mm, 9 - wall_mm, 33 + wall_mm, 57 - wall_mm)
    outlines = [[*OUTER, OUTER[0], inner[0], *inner[::-1]]] if keyhole else [OUTER, inner]
    roi, _ = drawn(*(contours(outline, [0]) for outline in outlines))
    assert roi.volume_cc == pytest.approx((102 * wall_mm - 4 * wall_mm**2) * 3 / 1000, 1e-3)
    assert roi.coverage.at([-18, 44, 0]) * 1.5 == pytest.approx(min(wall_mm, 0.75), 1e-3)


@given(st.integers(3, 200), st.integers(0, 199), st.sampled_from([1, -1]), st.integers(1, 4), st.floats(0, 1))
def test_a_repeat_is_known_however_it_is_listed_and_a_thin_ring_is_none(count, start, sense, decimals, share):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = 31.237 * rays
    denser = np.insert(outline, 1, outline[0] + share * (outline[1] - outline[0]), 0)
    repeat = np.roll(denser, start, 0)[::sense].round(decimals)
    assert [len(one) for one in distinct([outline, repeat, outline - 0.1 * rays])] == [count, count]


def test_an_roi_listed_twice_counts_once(read):
    structures = structure_set()
    structures.ROIContourSequence.append(structure_set().ROIContourSequence[0])
    assert read(None, structures).rois[0].volume_cc == pytest.approx(120 * 9 / 1000)


def test_contours_in_sagittal_planes(drawn):
    listed = contours(rectangle(), [0, 0])
    for contour, x in zip(listed, (0, 1.5), strict=True):
        changed(contour, ContourData=np.insert(np.array(rectangle(36, 46, -6, 6), float), 0, x, 1))
    assert drawn(listed)[0].volume_cc == pytest.approx(10 * 12 * 3 / 1000)


def test_names_follow_their_numbers_past_empty_rois_points_and_lines(read):
    rois = {
        "Empty": [],
        "PTV 54/30#": contours(rectangle(), Z[:1]),
        "Marker": contours([(0, 40)], [0], "POINT"),
        "Wire": contours(rectangle(), [0], "OPEN_PLANAR"),
        "a\\b <script>": contours(rectangle(), Z[:2]),
    }
    case = read(None, structure_set(rois, kinds={"PTV 54/30#": "PTV"}))
    assert [roi.name for roi in case.rois] == list(rois)
    assert [roi.volume_cc for roi in case.rois] == pytest.approx([0, 0.36, 0, 0, 0.72])
    assert [roi.number for roi in case.rois] == [40, 37, 34, 31, 28]
    assert [roi.kind for roi in case.rois] == ["ORGAN", "PTV", "ORGAN", "ORGAN", "ORGAN"]
    assert ["Marker" in case.notes[0], "Wire" in case.notes[1]] == [True, True]


@pytest.mark.parametrize(
    ("rois", "cause"),
    [
        ({"CTV": []}, "The target 'CTV' is empty"),
        (dict.fromkeys(["CTV", "Prostate"], contours(rectangle(), Z[2:4])), "ctv could be 'CTV' or 'Prostate'"),
    ],
)
def test_an_empty_or_ambiguous_target_is_read_and_then_refused(read, rois, cause):
    case = read(None, structure_set(rois))
    with pytest.raises(SteadybeamError, match=cause):
        make_job({"preset": "goals"}).prepare(case)


def test_a_contour_over_64_kb_is_read_from_un(read):
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = (10 * np.column_stack([np.cos(angles), np.sin(angles)]) + (-3, 45)).round(6)
    structures = structure_set({"A": contours(circle, [0])})
    assert structures.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    with pytest.warns(UserWarning, match="changed from 'DS' to 'UN'"):
        case = read(None, structures)
    assert case.rois[0].volume_cc == pytest.approx(np.pi * 0.3, 1e-3)


@pytest.mark.parametrize(
    ("stated", "spr"),
    [
        ({"REL_STOP_RATIO": 1.3, "REL_MASS_DENSITY": 2, "REL_ELEC_DENSITY": 1.9}, 1.3),
        ({"REL_MASS_DENSITY": 4.51}, 3.2),  # titanium
        ({"REL_ELEC_DENSITY": 2.343, "MEAN_EXCI_ENERGY": 166}, 2.106),  # aluminium, by hand from Bethe's formula
    ],
)
def test_a_material_in_the_structure_set_reaches_the_stopping_powers(read, stated, spr):
    rois = {"Body": contours(OUTER, Z), "Implant": contours(HOLE, Z[2:7])}
    case = read(None, structure_set(rois, kinds={"Body": "EXTERNAL"}, properties={"Implant": stated}))
    medium = make_job().prepare(case, needs_target=False).spr
    assert medium.at([-4.5, 44, 0]) == pytest.approx(spr, 1e-3)
    assert medium.at([-16.5, 36, -12]) < 1.1


@pytest.mark.parametrize(
    ("stated", "kept"),
    [
        ({"REL_ELEC_DENSITY": 1.0}, (None, None, 1.0)),
        ({"REL_ELEC_DENSITY": 6.7}, (None, None, 6.7)),
        ({"REL_ELEC_DENSITY": 1.1, "REL_MASS_DENSITY": 1.2}, (None, 1.2, None)),
    ],
)
def test_an_electron_density_alone_is_no_stopping_power(drawn, stated, kept):
    roi, notes = drawn(contours(HOLE, Z), properties={"A": stated})
    assert (roi.spr, roi.density_g_cc, roi.electron_density, notes) == (*kept, "")


def test_an_roi_that_cannot_be_placed_is_refused_only_if_the_dose_depends_on_it(drawn):
    tilted = [changed(contours(HOLE, [0])[0], ContourData=[0, 40, 0, 5, 40, 3, 5, 50, 6, 0, 50, 3])]
    roi, notes = drawn(tilted)
    assert roi.coverage is None
    assert "tilted planes" in notes
    with pytest.raises(SteadybeamError, match="tilted planes"):
        drawn(tilted, kinds={"A": "EXTERNAL"})


def test_too_many_contour_points_are_refused(drawn):
    with pytest.raises(SteadybeamError, match="contour points is more than the limit"):
        drawn([changed(contours(HOLE, [0])[0], NumberOfContourPoints=10**9)])


def test_rois_that_would_fill_the_memory_are_refused(read):
    images = ct(Z, Rows=1000, Columns=1000, PixelData=bytes(2 * 10**6))
    everything = contours(rectangle(-100, 2000, 0, 3000), Z[[0, -1]])
    with pytest.raises(SteadybeamError, match="voxels in ROIs is more than the limit"):
        read(images, structure_set({f"ROI {n}": everything for n in range(250)}))


def test_two_rois_with_one_number_are_refused(read):
    structures = structure_set({"A": contours(HOLE, Z), "B": contours(OUTER, Z)})
    structures.StructureSetROISequence[1].ROINumber = structures.StructureSetROISequence[0].ROINumber
    with pytest.raises(SteadybeamError, match="one ROINumber"):
        read(ct(), structures)
