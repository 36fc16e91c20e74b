import numpy as np
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from phantoms import QUICK, box, phantom, roi

from steadybeam.adapters.api.planning import make_job
from steadybeam.core.evaluation.dvh import dvh, pooled_error, statistic
from steadybeam.core.values.goals import Goal, Metric
from steadybeam.core.values.scene import Structure


def read(dose, structure, name):
    return statistic(dvh(dose, structure), Metric.parse(name), 50)


def test_statistics_of_a_ramp():
    dose, structure = np.linspace(0, 100, 10_000), Structure("", np.arange(10_000), np.ones(10_000), 0.01)
    found = [read(dose, structure, name) for name in ("D98", "D2", "D10cc", "V70Gy", "V50%", "mean", "min", "max")]
    assert found == pytest.approx([2, 98, 90, 30, 75, 50, 0, 100], abs=0.06)


@pytest.mark.parametrize(("goal", "expected"), [("Cord: max <= 45 Gy", 0.4), ("Cord: min >= 5 Gy", 0.1)])
def test_a_goals_uncertainty_is_that_of_its_worst_scenarios(goal, expected):
    doses, structure = np.random.default_rng(0).permutation(21), Structure("", np.arange(2), np.ones(2), 0.01)
    histograms = [dvh(np.array([gy, gy + 0.5]), structure) for gy in doses]
    assert pooled_error(Goal.parse(goal), histograms, np.where(doses > 12, 0.4, 0.1), 50) == pytest.approx(expected)


@given(st.integers(0, 1000), st.integers(1, 400))
def test_statistics_are_monotone_and_match_numpys_weighted_quantiles(seed, voxels):
    random = np.random.default_rng(seed)
    dose, shares = random.normal(60, 5, voxels), random.uniform(0.05, 1, voxels)
    found = [read(dose, Structure("", np.arange(voxels), shares, 0.02), f"D{at}") for at in (98, 50, 2)]
    expected = np.quantile(dose, (0.02, 0.5, 0.98), weights=shares, method="inverted_cdf")
    assert found == sorted(found) and found == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("grid_mm", [1.7, 4, "ct"])
def test_volumes_hold_on_any_grid_and_a_tiny_roi_has_a_dose(grid_mm):
    case = phantom()
    tiny = roi("Seed", case.ct.grid, box(case.ct.grid, (1, 0, 0), (1, 1.2, 1.5)))
    scene = make_job(QUICK | {"grid_mm": grid_mm}).prepare(evolve(case, rois=(*case.rois, tiny)))
    volumes = [scene.structures[label].volume_cc for label in ("ctv", "Seed", "ring_0_10")]
    balls = 4 / 3 * np.pi * np.array([1.4, 2.4]) ** 3
    assert volumes[:2] == pytest.approx([balls[0], 0.0144], rel=0.02)
    assert volumes[2] == pytest.approx(balls[1] - balls[0], rel=0.06)
    assert read(np.full(scene.grid.shape, 7.0), scene.structures["Seed"], "D98") == pytest.approx(7)


def test_a_share_beyond_the_grid_is_reported():
    case = phantom()
    half_out = roi("Arm", case.ct.grid, box(case.ct.grid, (84, 0, 0), (10, 10, 10)))
    notes = make_job(QUICK | {"grid_mm": 2}).prepare(evolve(case, rois=(*case.rois, half_out))).notes
    assert any("50 % of 'Arm' lies outside" in note for note in notes)
