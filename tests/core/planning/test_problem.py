"""The planning problem's gradients, and the costs and losses against their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from phantoms import QUICK, phantom

from steadybeam.adapters.api.planning import make_job
from steadybeam.core.planning.plan import optimiser_for
from steadybeam.core.planning.smooth_dvh import levels
from steadybeam.core.planning.spots import place_spots
from steadybeam.core.values.results import Prediction, ScenarioDoses
from steadybeam.plugins.costs import Cvar, Minimax, PowerMean, Stochastic
from steadybeam.plugins.losses import DoseVolume, DvhLoss, MeanDose, Spatial

GOALS = ["rectum: V30Gy <= 10 %", "bladder: mean <= 5 Gy nominal", "ctv: D95 >= 99 %"]
MIMIC = [{"roi": "ctv", "loss": "dvh"}, {"roi": "ring_0_10", "loss": {"name": "spatial", "side": "over"}}]


@pytest.mark.parametrize("cost", ["power-mean", "stochastic", "minimax", "cvar"])
def test_gradients_match_finite_differences(cost):
    job = make_job(QUICK | {"cost": cost, "extra_objectives": GOALS, "extra_constraints": GOALS, "mimic": MIMIC})
    scene, scenarios = job.prepare(phantom()), job.config.scenarios.scenarios()
    gy = np.broadcast_to(77 * scene.structures["ctv"].on(scene.grid).values, (len(scenarios), *scene.grid.shape))
    spots = place_spots(scene, job.beams(scene), job.machine, scenarios, job.config)
    model = optimiser_for(job, scene, spots, Prediction(ScenarioDoses(scene.grid, scenarios, gy), "a mask")).problem
    problem = model.for_solver(model.start_mu, 0 * model.start_mu, np.inf * model.start_mu, 0.0)
    random = np.random.default_rng(0)
    point, direction = problem.evaluate(problem.start), 2e-3 * random.random(len(problem.start))
    ahead, behind = (problem.evaluate(problem.start + sign * direction) for sign in (1, -1))
    factors = random.random(len(point.constraints))
    slope = (ahead.objective - behind.objective) / 2, factors @ (ahead.constraints - behind.constraints) / 2
    found = point.gradient(1, 0 * factors) @ direction, point.gradient(0, factors) @ direction
    assert found == pytest.approx(slope, rel=0.02)


def test_costs_by_hand():
    values, chances = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0.5, 0.4, 0.1])
    costs = Stochastic(), PowerMean(exponent=2), Cvar(tail=0.2), Minimax()
    assert [float(cost(values, chances)) for cost in costs] == pytest.approx([1.7, 3.7**0.5, 3, 4])


@given(st.lists(st.floats(0, 100), min_size=2, max_size=8), st.floats(0.05, 1))
def test_an_epigraph_costs_what_its_cost_does(values, tail):
    chances = np.full(len(values), 1 / len(values))
    for cost in Minimax(), Cvar(tail=tail):
        epigraph, direct = cost.epigraph(chances), cost(torch.tensor(values, dtype=float), torch.tensor(chances))
        assert epigraph.price @ epigraph.cheapest(np.array(values)) == pytest.approx(float(direct), abs=1e-5)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (Spatial(), (9 + 0 + 1 + 4) / 4),
        (Spatial(side="over"), 9 / 4),
        (Spatial(side="under"), 5 / 4),
        (DvhLoss(), 0),  # the same doses in other voxels
        (MeanDose(), 0),
    ],
)
def test_losses_by_hand(loss, expected):
    dose, reference = torch.tensor([[4.0, 2, 2, 1]]), torch.tensor([[1.0, 2, 3, 3]])
    reference = torch.tensor([[1.0, 2, 2, 4]]) if expected == 0 else reference
    assert float(loss(dose, reference, torch.full((4,), 0.25))) == pytest.approx(expected)


def test_a_dose_volume_goal_spares_the_volume_that_it_allows():
    dose, limit, weight = torch.arange(100.0)[None], torch.full((1, 100), 80.0), torch.full((100,), 0.01)
    assert float(DoseVolume(side="over", volume_percent=25)(dose, limit, weight)) == 0
    found = DoseVolume(side="over", volume_percent=10.5)(dose, limit, weight)
    assert float(found) == pytest.approx((sum(n**2 for n in range(9)) + 81 / 2) / 100, rel=0.01)


@given(st.integers(0, 1000), st.floats(0.01, 0.99))
def test_a_smooth_level_is_within_its_width_of_the_quantile(seed, share):
    dose = np.random.default_rng(seed).gamma(2, 20, (2, 3000)).clip(0, 300)
    found = levels(dose, np.full(3000, 1 / 3000), share, 1.0)
    assert found == pytest.approx(np.quantile(dose, 1 - share, axis=1), abs=1.5)
