from unittest.mock import patch

import numpy as np
import pymedphys
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymedphys._gamma.implementation import shell

from steadybeam.adapters.dicom import read_dose
from steadybeam.core.analysis.gamma import gamma
from steadybeam.core.compute import threads
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.grid import Grid, Volume

SMALL = Grid((-5, -4, -3), (2, 2.5, 3), (6, 4, 3))
WIDE = Grid((-20.3, -19, -21), (3, 1.7, 2.2), (15, 24, 20))


def sampled(grid, function):
    return Volume(grid, function(grid.points(np.arange(grid.size))).reshape(grid.shape))


def blob(grid, centre_mm=(0, 0, 0), gy=2.0):
    return sampled(grid, lambda points: gy * np.exp(-(((points - centre_mm) / (9, 7, 8)) ** 2).sum(1)))


def flat(gy, grid=SMALL):
    return Volume(grid, np.full(grid.shape, gy))


@given(st.tuples(*[st.floats(-1.5, 1.5)] * 3), st.floats(-6, 6), st.booleans())
def test_two_ramps_have_the_gamma_of_a_point_and_a_plane(slope, offset, local):
    reference = sampled(SMALL, lambda points: 100 + points @ slope)
    evaluated = sampled(WIDE, lambda points: 100 + offset + points @ slope)
    found = gamma(reference, evaluated, 3, 2, local=local, normalisation_gy=100, max_gamma=4)
    tolerance = 0.03 * reference.values if local else 3
    np.testing.assert_allclose(found.map.values, abs(offset) / np.hypot(tolerance, 2 * np.linalg.norm(slope)), 0, 1e-4)


def test_noise_agrees_with_an_exhaustive_search():
    random = np.random.default_rng(0)
    reference, evaluated = (Volume(grid, random.normal(100, 3, grid.shape)) for grid in (SMALL, WIDE))
    steps = np.moveaxis(np.mgrid[-2:2:41j, -2:2:41j, -2:2:41j], 0, -1).reshape(-1, 3)
    searched = [
        np.hypot(np.linalg.norm(steps, axis=1) / 2, (evaluated.at(point + steps) - gy) / 2).min()
        for point, gy in zip(SMALL.points(np.arange(SMALL.size)), reference.values.ravel(), strict=True)
    ]
    found = gamma(reference, evaluated, 2, 2, normalisation_gy=100).map.values.ravel()
    excess = np.clip(searched, 0, 1) - found.clip(0, 1)  # the search's steps are 0.05
    assert excess.min() > -0.002 and excess.max() < 0.05 and excess.mean() < 0.005


def assert_agrees_with_pymedphys(reference, evaluated, local):
    """It searches in steps, so it finds a gamma that is a little too high, and never a lower one."""
    grids = [part for v in (reference, evaluated) for part in (tuple(map(v.grid.centres, range(3))), v.values)]
    with patch.object(shell, "_run_interp_with_econforge", shell._run_interp_with_scipy):  # the first is not kept up
        theirs = pymedphys.gamma(*grids, 2, 2, 10, 10, 2, local)
    ours = gamma(reference, evaluated, 2, 2, 10, local)
    np.testing.assert_array_equal(np.isnan(ours.map.values), np.isnan(theirs))
    excess = (theirs - ours.map.values)[np.isfinite(theirs)]
    assert excess.min() > -0.005
    assert excess.mean() < (0.1 if local else 0.04)
    return ours.pass_percent, 100 * np.mean(theirs[np.isfinite(theirs)] <= 1)


@pytest.mark.parametrize("local", [False, True])
def test_agrees_with_pymedphys_on_different_grids(local):
    reference = blob(Grid((-12, -10, -9), (4, 5, 4.5), (7, 5, 5)))
    ours, theirs = assert_agrees_with_pymedphys(reference, blob(WIDE, (1.5, -1, 1.5), 2.1), local)
    assert 30 < theirs <= ours < 95


def test_agrees_with_pymedphys_on_real_doses(data):
    reference, evaluated = (
        read_dose(data / "clinical-ramps" / f"RD.{name}.dcm") for name in ("raystation", "mcsquare")
    )
    edge = reference.volume.within(reference.grid.part((70, 50, 50), (84, 56, 56)))
    ours, theirs = assert_agrees_with_pymedphys(edge, evaluated.for_course(1, 1.1).volume, False)
    assert ours == pytest.approx(theirs, abs=1)


def test_the_cut_off_alone_fixes_the_points():
    reference, evaluated = blob(WIDE), blob(SMALL, (1, 0, 0))
    results = [gamma(reference, evaluated, c, c, 20, local) for c in (1, 3) for local in (False, True)]
    assert {result.points for result in results} == {(reference.values >= 0.2 * reference.values.max()).sum()}
    assert len({result.pass_percent for result in results}) > 1
    assert all(result.points_outside > 0 and result.pass_percent < 100 for result in results)


def test_single_planes_and_voxels():
    for shape in ((6, 4, 1), (1, 1, 1)):
        grid = Grid((0, 0, 0), (2, 2, 2), shape)
        np.testing.assert_allclose(gamma(flat(100, grid), flat(101.5, grid)).map.values, 0.5, 1e-5)


def test_a_region_fixes_the_points_and_the_normalisation():
    reference = sampled(SMALL, lambda points: np.where(points[:, 0] < 0, 50.0, 100))
    found = gamma(reference, reference, within=flat(1, SMALL.part((0, 0, 0), (3, 4, 3))))
    assert (found.points, found.normalisation_gy, found.pass_percent) == (36, 50, 100)


def test_threads_change_nothing():
    reference, evaluated = blob(WIDE.respaced(1)), blob(WIDE, (1, 1, 0))
    with threads(2):
        shared = gamma(reference, evaluated, cutoff_percent=0)
    np.testing.assert_array_equal(shared.map.values, gamma(reference, evaluated, cutoff_percent=0).map.values)


@pytest.mark.parametrize(
    ("gy", "options", "cause"),
    [
        (0, {}, "zero everywhere"),
        (np.nan, {}, "not finite"),
        (1, {"distance_mm": 0}, "must be positive"),
        (1, {"dose_percent": np.nan}, "must be positive"),
        (1, {"cutoff_percent": 101}, "from 0 to 100"),
        (1, {"cutoff_percent": 0, "local": True}, "undefined at zero dose"),
        (1, {"normalisation_gy": 50}, "No reference voxel reaches"),
    ],
)
def test_nonsense_is_refused(gy, options, cause):
    with pytest.raises(SteadybeamError, match=cause):
        gamma(flat(gy), flat(1), **options)
