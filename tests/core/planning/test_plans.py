"""Whole plans on a small simulated phantom."""

from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pytest
from attrs import evolve, frozen
from phantoms import QUICK, ball, phantom, roi

from steadybeam.adapters.api import planning
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.evaluation.dvh import metrics
from steadybeam.core.physics.generic import generic_machine
from steadybeam.core.planning.plan import optimiser_for
from steadybeam.core.planning.spots import place_spots
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Volume
from steadybeam.core.values.results import Prediction, ScenarioDoses
from steadybeam.plugins.engines import PencilBeam
from steadybeam.plugins.losses import DoseVolume

CASE = phantom()
FAST = QUICK | {"engine": "pencil-beam", "iterations": [60, 30]}


def plan(case=CASE, machine=None, reference=None, **settings):
    return planning.plan(case, FAST | settings, machine=machine, reference=reference)


def gy(result, label, name, which="nominal"):
    return metrics(result.evaluation.dvhs)[label][name][which]


@pytest.fixture(scope="module")
def usual():
    return plan()


def test_few_protons_give_the_worst_statistics_that_many_give():
    settings = FAST | {"engine": "mc-lite", "scenarios": {"count": 21, "shift_mm": 3}, "accuracy": {}}
    result = planning.plan(CASE, settings)
    assert result.goals_met and gy(result, "ctv", "D50") == pytest.approx(77, abs=0.25)
    plain = planning.evaluate(CASE, result.plan, settings | {"accuracy": {"protons": 2_000_000, "denoise": False}})
    assert 2 <= sum(count > 330_000 for count in result.evaluation.protons[1:]) <= 8  # those that decide
    assert sum(result.evaluation.protons) < sum(plain.evaluation.protons) / 2
    for statistic, end in ("D98", "min"), ("D2", "max"):
        assert gy(result, "ctv", statistic, end) == pytest.approx(gy(plain, "ctv", statistic, end), abs=0.35)
    assert all(0 < verdict.error < 0.5 for verdict in result.evaluation.verdicts)


def test_only_scenarios_that_no_beam_can_tell_apart_share_their_protons(usual):
    """The beams run along x. A shift along one beam alone brings the patient nearer to its source."""
    shifts = [(0, 0, 0), (0, 4, 0), (0, 0, 4), (12, 4, 0), (12, 0, 0)]
    settings = FAST | {"engine": "mc-lite", "scenarios": {"list": [{"shift_mm": each} for each in shifts]}}
    settings["prescription"], one = {"dose_gy": 40, "fractions": 35}, evolve(usual.plan, beams=usual.plan.beams[:1])
    shared, plain = (
        planning.evaluate(CASE, one, settings | {"accuracy": {"protons": 600_000, "denoise": denoise}}).evaluation
        for denoise in (True, False)
    )
    assert [bool(count) for count in shared.protons] == [True, True, True, False, False] and all(plain.protons)
    ours, theirs = (np.array([each.mean_gy for each in found.dvhs["ctv"]]) for found in (shared, plain))
    assert ours == pytest.approx(theirs, rel=0.004) and abs(ours[4] / ours[0] - 1) > 0.007
    turned = evolve(one, beams=(*one.beams, evolve(one.beams[0], gantry_deg=45, number=2)))
    assert all(planning.evaluate(CASE, turned, settings | {"accuracy": {"protons": 50_000}}).evaluation.protons)


def test_a_robust_plan_holds_where_a_nominal_one_fails(usual):
    nominal = plan(scenarios={"list": [{}]})
    moved = planning.evaluate(CASE, nominal.plan, FAST)
    assert usual.goals_met and not moved.goals_met and "misses the goal" in moved.notes[0]
    assert gy(moved, "ctv", "D98", "min") < gy(usual, "ctv", "D98", "min") - 2


def test_any_prescription_and_normalisation(usual):
    result = plan(prescription={"dose_gy": 36.25, "fractions": 5})
    assert gy(result, "ctv", "D50") == pytest.approx(36.25, abs=0.02)
    assert result.plan.weights.sum() / usual.plan.weights.sum() == pytest.approx(7.25 / 2.2, rel=0.03)
    assert gy(plan(prescription={"normalise": "D95"}), "ctv", "D95") == pytest.approx(77, abs=0.05)


def test_the_dose_follows_the_reference(usual):
    """Nothing but the reference differs: it asks for less in the rectum, and for a slope across the target."""
    doses, scene = usual.evaluation.doses, usual.scene
    rectum = scene.structures["rectum"].on(scene.grid).within(doses.grid).values
    slope = 1 + 0.004 * (doses.grid.centres(2) - 3)
    mimic = [{"roi": name, "loss": "spatial"} for name in ("ctv", "rectum")]
    same, other = (
        plan(reference=Prediction(ScenarioDoses(doses.grid, doses.scenarios, changed), "a test"),
             mimic=mimic, objectives=[], constraints=[])
        for changed in (doses.gy, doses.gy * (1 - 0.5 * rectum) * slope)
    )  # fmt: skip
    assert gy(same, "rectum", "mean") == pytest.approx(gy(usual, "rectum", "mean"), rel=0.1)
    assert gy(other, "rectum", "mean") < 0.8 * gy(same, "rectum", "mean")
    low, high = other.evaluation.nominal.volume.at([(8, -8, -5), (8, -8, 11)])
    assert high / low == pytest.approx(1.032 / 0.968, abs=0.025)


@pytest.mark.parametrize("choice", [{"solver": "ipopt"}, {"cost": "minimax"}, {"cost": "cvar"}, {"cost": "stochastic"}])
def test_each_solver_and_cost_holds_a_constraint(choice, usual, needs):
    needs("solver" not in choice or find_spec("cyipopt"), "cyipopt")
    limit_gy = round(0.8 * gy(usual, "rectum", "mean", "max"), 1)
    result = plan(extra_constraints=[f"rectum: mean <= {limit_gy} Gy"], iterations=[100, 40], **choice)
    assert result.goals_met and gy(result, "rectum", "mean", "max") <= limit_gy


def test_linear_constraints_hold(usual):
    most_mu, most_gy = 0.8 * usual.plan.beams[0].meterset, 0.85 * gy(usual, "bladder", "mean", "max")
    linear = [
        {"name": "beam-mu", "beam": 1, "max_mu": most_mu},
        {"name": "mean-dose", "roi": "bladder", "max_gy": most_gy},
    ]
    result = plan(linear=linear, iterations=[100, 40])
    assert result.plan.beams[0].meterset <= most_mu and gy(result, "bladder", "mean", "max") <= most_gy
    first, second = (beam.meterset for beam in plan(linear=[{"name": "beam-balance", "ratio": 1.04}]).plan.beams)
    assert 1 / 1.04 <= first / second <= 1.04


def test_the_plan_is_deliverable_at_little_cost(usual):
    generic, least = generic_machine(), round(float(np.quantile(usual.plan.weights, 0.4)), 3)
    delivery = evolve(generic.delivery, energies_mev=tuple(np.arange(70, 230, 1.7)), min_mu=least, max_mu=12 * least)
    result = plan(machine=evolve(generic, delivery=delivery))
    assert least <= result.plan.weights.min() and result.plan.weights.max() <= 12 * least
    assert {layer.energy_mev for beam in result.plan.beams for layer in beam.layers} <= set(delivery.energies_mev)
    assert gy(result, "ctv", "D98", "min") > gy(usual, "ctv", "D98", "min") - 0.5


def test_a_shallow_target_gets_a_range_shifter_and_beams_may_leave_the_plane():
    result = plan(
        phantom(target_mm=(-10, -35, 0), radius_mm=10), beams=[{"gantry_deg": 20, "couch_deg": 60}, {"gantry_deg": 270}]
    )
    assert [bool(beam.layers[-1].shifter) for beam in result.plan.beams] == [True, False] and result.goals_met


def test_a_second_target_at_a_lower_dose():
    nodes = roi("Nodes", CASE.ct.grid, ball(CASE.ct.grid, (-30, 20, -15), 9))
    goals = ["Nodes: D95 >= 50 Gy", "Nodes: D2 <= 60 Gy"]
    result = plan(evolve(CASE, rois=(*CASE.rois, nodes)), extra_constraints=goals, iterations=[100, 40])
    assert gy(result, "Nodes", "D95", "min") >= 50 and gy(result, "Nodes", "D2", "max") <= 60


def test_spots_avoid_a_region():
    beams = [{"gantry_deg": 90}, {"gantry_deg": 270}]
    shield = roi("Shield", CASE.ct.grid, ball(CASE.ct.grid, (-55, -4, 3), 8))
    case = evolve(CASE, rois=(*CASE.rois, shield))
    free, avoiding = (plan(case, beams=beams, spots={"avoid": names}) for names in ([], ["Shield"]))
    assert gy(avoiding, "Shield", "mean") < 0.5 * gy(free, "Shield", "mean")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extra_constraints": ["ctv: D50 <= 60 Gy"]}, "infeasible or contradict"),
        ({"linear": [{"name": "beam-mu", "min_mu": 9}, {"name": "beam-mu", "max_mu": 5}]}, "infeasible"),
        ({"extra_objectives": ["rectun: mean <= 5 Gy"]}, "Unknown ROI 'rectun'"),
        ({"extra_objectives": ["femur_left: mean <= 5 Gy"]}, "The goal 'femur_left: mean <= 5 Gy' needs"),
        ({"spots": {"avoid": ["anal_canal"]}}, "spots.avoid needs 'anal_canal'"),
        ({"beams": [{"gantry_deg": 0, "range_shifter": "none"}], "rois": {"ctv": "Bladder"}}, "out of reach"),
    ],
)
def test_what_cannot_be_planned_gives_no_plan(settings, message):
    with pytest.raises(SteadybeamError, match=message):
        plan(**settings)


def test_only_a_presets_goal_is_left_out_and_no_goals_are_not_met():
    bare = evolve(CASE, rois=(CASE.rois[0], evolve(CASE.rois[1], coverage=None), CASE.rois[3]))
    assert any("No ROI plays bladder or rectum" in note for note in plan(bare, preset="prostate-goals").notes)
    for own in "rectum: D0.03cc <= 105 %", "Rectum: mean <= 9 Gy":  # the preset's own words, and an empty ROI
        with pytest.raises(SteadybeamError, match="which no ROI in the body plays"):
            plan(bare, preset="prostate-goals", extra_constraints=[own])
    assert not plan(constraints=[], iterations=[5]).goals_met


def test_a_nan_from_a_plugin_names_it(monkeypatch):
    monkeypatch.setattr(DoseVolume, "__call__", lambda self, dose, *_: dose.sum(1) * np.nan)
    with pytest.raises(SteadybeamError, match="'dose-volume' on ctv returned NaN"):
        plan()


@frozen
class Twin(PencilBeam):
    """The optimiser's engine under another name, so that a correction is made."""


@frozen
class Blotchy(PencilBeam):
    """Gives every other voxel 1.5 % more, which a plan with no correction knows nothing of."""

    def doses(self, request):
        chequer = 1 + 0.015 * (-1.0) ** np.indices(request.grid.shape).sum(0)
        return (evolve(dose, gy=dose.gy * chequer) for dose in super().doses(request))


REGISTRY = Registry.discover().adding("engine", "twin", Twin).adding("engine", "blotchy", Blotchy)


def test_with_one_engine_on_both_sides_the_correction_is_zero_even_at_the_skin():
    job = planning.make_job(FAST | {"engine": "twin", "beams": [{"gantry_deg": 30}]}, registry=REGISTRY)
    body = ball(CASE.ct.grid, (0, 0, 0), 48)
    rois = [roi("CTV", CASE.ct.grid, ball(CASE.ct.grid, (24, -27, 0), 12), "CTV"), roi("Body", CASE.ct.grid, body)]
    scene = job.prepare(evolve(CASE, ct=Volume(CASE.ct.grid, 1000 * body - 1000), rois=rois))
    optimiser = optimiser_for(job, scene, place_spots(scene, job.beams(scene), job.machine, job.scenarios, job.config))
    optimiser.correct(0, every_scenario=True)
    assert np.abs(optimiser.correction).max() < 0.2


def test_a_narrow_miss_is_optimised_away():
    settings = FAST | {
        "engine": "blotchy",
        "iterations": [60],
        "constraints": ["ctv: D98 >= 95 %"],
        "objectives": ["external: mean <= 0 %"],
    }
    first, mended = (planning.plan(CASE, settings | {"retries": n}, registry=REGISTRY) for n in (0, 3))
    assert 93 < first.evaluation.verdicts[0].value < 95 and not first.goals_met
    assert mended.goals_met and len(mended.runs) > len(first.runs)
    assert gy(mended, "ctv", "D50") == pytest.approx(77, abs=0.12)  # after one run, rounding still drops small spots


def test_optimising_goes_on_from_given_weights():
    job = planning.make_job(FAST | {"iterations": [3]})
    scene = job.prepare(CASE)
    spots = place_spots(scene, job.beams(scene), job.machine, job.scenarios, job.config)
    long, cold = (optimiser_for(job.changed(iterations=(count,)), scene, spots) for count in (80, 3))
    long.plan()
    warm = optimiser_for(job, scene, spots, start_mu=long.mu)
    for optimiser in (cold, warm):
        with suppress(SteadybeamError):  # three iterations from the first guess may be far from the constraints
            optimiser.plan()
    assert warm.runs[0].objective[0] < 0.5 * cold.runs[0].objective[0]


def test_a_plan_on_top_of_an_uneven_dose_makes_the_sum_even():
    job = planning.make_job(FAST)
    scene = job.prepare(CASE)
    ramp = np.interp(scene.grid.centres(2), (-15, 20), (10, 40)).astype(np.float32)
    background = Dose(scene.grid, ramp * scene.body.on(scene.grid).values, course=True, effective=True)
    spots = place_spots(scene, job.beams(scene), job.machine, job.scenarios, job.config)
    plan, evaluation = optimiser_for(job, scene, spots, background=background).evaluated(job.verifier(scene))
    own = planning.dose(CASE, plan, FAST).dose.gy.ravel()[scene.target.core(0.5)]
    total = own + background.gy.ravel()[scene.target.core(0.5)]
    assert np.median(total) == pytest.approx(77, abs=0.3) and total.std() < 1.5 and own.std() > 4
    assert all(verdict.met for verdict in evaluation.verdicts)
