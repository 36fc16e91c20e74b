import os
import pickle
import threading

import numpy as np
import pytest
import torch
from hosts import patients
from hosts.patients import HU, MASKS, ORIGIN, SPACING
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from steadybeam.adapters.api import planning
from steadybeam.adapters.api.arrays import Layout, case_from_arrays, dose_to_array
from steadybeam.adapters.dicom import read_case, write_case
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.grid import Grid, Volume


@given(st.permutations("xyz"), st.tuples(*[st.sampled_from([1, -1])] * 3), st.integers(0, 100))
def test_a_voxel_lies_where_its_index_says_in_any_axis_order(order, signs, seed):
    random, spacing, origin = np.random.default_rng(seed), np.multiply(signs, (15, 17, 19)), (-7, 11, 40)
    hu = random.integers(-1000, 1000, (5, 6, 7))
    index = tuple(random.integers(0, hu.shape))
    mask = np.zeros(hu.shape, bool)
    mask[index] = True
    position = [origin[n] + spacing[n] * index[order.index(axis)] for n, axis in enumerate("xyz")]
    case = case_from_arrays(hu, spacing, origin, {"dot": mask}, axes="".join(order))
    assert case.ct.at(position) == pytest.approx(hu[index])
    assert case.rois[0].coverage.grid.origin_mm == pytest.approx(position)
    np.testing.assert_allclose(dose_to_array(case.ct, hu.shape, spacing, origin, axes="".join(order)), hu, atol=1e-3)


def test_a_dose_is_interpolated_as_scipy_does_it():
    dose = Volume(Grid((-31, -20, -9), (4, 5, 6), (12, 9, 7)), np.random.default_rng(0).random((12, 9, 7)))
    found = dose_to_array(dose, HU.shape[::-1], SPACING, ORIGIN, axes="zyx")
    np.testing.assert_allclose(found.T, patients.on_ct(dose), atol=1e-5)


@pytest.mark.parametrize(("origin_mm", "gy"), [((0, 0, 0), 0), ((0, 0, 900), 1), ((-20, 9, 4), 1)])
def test_a_dose_that_is_mostly_zero_or_elsewhere_is_interpolated_too(origin_mm, gy):
    dose = Volume(
        Grid(origin_mm, (4, 5, 6), (7, 6, 5)), np.pad(np.full((1, 2, 1), gy, float), ((2, 4), (0, 4), (3, 1)))
    )
    np.testing.assert_allclose(
        dose_to_array(dose, HU.shape, SPACING, ORIGIN, axes="xyz"), patients.on_ct(dose), atol=1e-5
    )


def test_dicom_gives_the_same_plan(from_arrays, tmp_path):
    write_case(tmp_path / "case", patients.case())
    result = planning.plan(read_case(tmp_path / "case"), patients.SETTINGS, machine=patients.MACHINE)
    patients.assert_same_spots(patients.spot_table(result.plan), from_arrays.plan)


def global_state():
    seeds = pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()
    return seeds, np.geterr(), dict(os.environ), torch.get_num_threads(), threadpool_info(), threading.active_count()


def test_planning_prints_nothing_changes_nothing_and_repeats(from_arrays, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    hu, masks = HU.T.copy(), {name: mask.T.astype(float) for name, mask in MASKS.items()}
    case = case_from_arrays(hu, SPACING, ORIGIN, masks, axes="zyx")
    hu[:], masks["CTV"][:] = 0, 0  # the case holds copies
    before = global_state()
    result = planning.plan(case, patients.SETTINGS, machine=patients.MACHINE)
    assert global_state() == before
    np.testing.assert_array_equal(result.plan.weights, from_arrays.plan.weights)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_an_empty_mask_is_an_roi_with_no_volume():
    assert case_from_arrays(HU, SPACING, ORIGIN, {"none": HU > 5000}, axes="xyz").rois[0].volume_cc == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hu": HU[0]}, "three axes"),
        ({"hu": np.where(MASKS["CTV"], np.nan, HU)}, "NaN"),
        ({"hu": HU + 1024}, "not seem to be in HU"),
        ({"hu": "ct.nii"}, "not an array"),
        ({"hu": [[[1, 2], [3]]]}, "unequal length"),
        ({"axes": "xxz"}, "such as 'zyx'"),
        ({"spacing_mm": SPACING / 10}, "mm, not cm"),
        ({"spacing_mm": SPACING / 1000}, "spacing in mm"),
        ({"spacing_mm": (1, 0, 1)}, "spacing in mm"),
        ({"spacing_mm": 2}, "three finite numbers"),
        ({"origin_mm": (0, np.inf, 0)}, "three finite numbers"),
        ({"masks": {"CTV": MASKS["CTV"].T}}, r"'CTV' has shape \(37, 61, 96\).*one axis order"),
        ({"masks": {"CTV": MASKS["CTV"] * 255}}, "from 0 to 255"),
        ({"masks": {"CTV": MASKS["CTV"] * np.nan}}, "nan"),
        ({"masks": [MASKS["CTV"]]}, "name to its mask"),
        ({"kinds": {"Bdy": "EXTERNAL"}}, "Did you mean 'Body'"),
        ({"position": "supine"}, "patient position"),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"hu": HU, "spacing_mm": SPACING, "origin_mm": ORIGIN, "masks": MASKS, "axes": "xyz"}
    with pytest.raises(SteadybeamError, match=message):
        case_from_arrays(**given | change)


def test_a_tilted_image_is_refused():
    with pytest.raises(SteadybeamError, match="tilted"):
        Layout.along((50, 50, 50), [[2, 0, 0], [0, 2, 0.05], [0, 0, 3]], (0, 0, 0))
