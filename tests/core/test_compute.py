"""The pool of threads, the filters that run on it, and what overlaps with loading torch."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from steadybeam.core.compute import meanwhile, parallel_map, threads, together
from steadybeam.core.physics.filters import bell, filtered
from steadybeam.core.physics.rays import trilinear
from steadybeam.core.values.grid import Grid, Volume

SHAPES = st.tuples(*[st.integers(2, 24)] * 3)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_maps_within_maps_finish_in_order(count):
    def row(i):
        return list(parallel_map(lambda j: sum(parallel_map(lambda k: i * j * k, range(4))), range(9)))

    with threads(count):
        assert list(parallel_map(row, range(12))) == [[6 * i * j for j in range(9)] for i in range(12)]


def test_an_inner_map_gets_the_idle_threads():
    both = threading.Barrier(2, timeout=20)
    with threads(2):
        (arrivals,) = together(lambda: together(both.wait, both.wait))
    assert sorted(arrivals) == [0, 1]


@pytest.mark.parametrize("count", [1, 2])
def test_what_is_done_meanwhile_is_done_once_even_if_every_thread_waits_for_its_own(count):
    def asked_twice(number):
        result = meanwhile(lambda: done.append(number) or number)
        return result(), result()

    done = []
    with threads(count):
        assert list(parallel_map(asked_twice, range(6))) == [(number, number) for number in range(6)]
    assert sorted(done) == list(range(6))


def test_a_large_volume_is_averaged_onto_coarser_voxels_in_bands():
    grid, values = Grid((0, 0, 0), (1, 1, 2), (150, 140, 68)), np.random.default_rng(0).random((150, 140, 68))
    with threads(2):
        found = Volume(grid, values).on(grid.respaced((3, 2, 4))).values
    assert found == pytest.approx(values.reshape(50, 3, 70, 2, 34, 2).mean((1, 3, 5)), abs=1e-5)


def test_the_first_item_that_fails_is_the_one_that_is_reported():
    later = threading.Event()

    def fail(number):
        later.set() if number else later.wait(20)
        raise ValueError(f"item {number}")

    with threads(2), pytest.raises(ValueError, match="item 0"):
        together(lambda: list(parallel_map(fail, range(3))))


@given(SHAPES, st.floats(0.5, 3), st.sets(st.integers(0, 2), min_size=1))
def test_a_filter_is_scipys(shape, sigma, axes):
    values, taps = np.random.default_rng(0).random(shape, np.float32), bell(sigma)
    wanted = scipy.ndimage.gaussian_filter(values, sigma, mode="constant", radius=len(taps) // 2, axes=sorted(axes))
    assert np.abs(filtered(values, taps, axes) - wanted).max() < 1e-5


@given(SHAPES)
def test_interpolation_is_scipys_also_a_hair_below_a_voxel(shape):
    random = np.random.default_rng(0)
    values, index = random.random(shape, np.float32), random.uniform(-2, 26, (200, 3))
    index[:100] = np.nextafter(index[:100].round(), -np.inf)
    wanted = scipy.ndimage.map_coordinates(values, index.T, order=1, mode="nearest")
    assert np.abs(trilinear(values, index) - wanted).max() < 0.004


def test_setting_a_case_up_never_looks_into_a_torch_that_is_half_loaded():
    """It is loaded meanwhile, and SciPy asks any module of that name for its Tensor."""
    script = """
import sys, types
from steadybeam.adapters.api import planning
from steadybeam.core.planning.plan import set_up
assert "torch" not in sys.modules
sys.modules["torch"] = types.ModuleType("torch")
job = planning.make_job({"beams": "auto", "grid_mm": 6, "scenarios": {"rotation_deg": [2, 0, 0]}})
print(len(set_up(job, planning.simulated_case())[1].others))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "2\n"
