"""The dose against which `evaluate` judges a target."""

import pytest
from attrs import evolve
from phantoms import QUICK, ball, phantom, roi

from steadybeam.adapters.api import planning
from steadybeam.core.errors import SteadybeamError

CASE = phantom()
CASE = evolve(CASE, rois=(*CASE.rois, roi("Nodes", CASE.ct.grid, ball(CASE.ct.grid, (-40, 25, -15), 9))))
FAST = QUICK | {"engine": "pencil-beam", "scenarios": {"list": [{}]}}


@pytest.fixture(scope="module")
def two_levels():
    """70 Gy to the CTV and 65 Gy to the nodes, which are ROI 5."""
    goals = ["Nodes: D98 >= 64 Gy", "Nodes: D2 <= 66.5 Gy"]
    course = {"dose_gy": 70, "fractions": 35}
    return planning.plan(CASE, FAST | {"prescription": course, "extra_constraints": goals, "iterations": [80]}).plan


def judged(plan, target, scale=1.0, **stated):
    changed = evolve(plan.with_weights(plan.weights * scale), **stated)
    result = planning.evaluate(CASE, changed, FAST | {"rois": {"ctv": target}})
    return result.job.config.prescription.dose_gy, result.evaluation.verdicts[0].met


@pytest.mark.parametrize("scale", [1, 54 / 65])
def test_a_lower_level_is_not_judged_against_the_highest(two_levels, scale):
    with pytest.raises(SteadybeamError, match=r"prescribes 70 Gy, and gives 'Nodes'.*--prescription GY --fractions 35"):
        judged(two_levels, "Nodes", scale)


def test_a_level_that_the_plan_states_for_the_target_is_taken(two_levels):
    assert judged(two_levels, "Nodes", levels_gy=((70, None), (65, None))) == (65, True)
    assert judged(two_levels, "Nodes", 0.8, levels_gy=((70, 1), (65, 5))) == (65, False)


def test_a_cold_plan_fails_against_its_own_prescription(two_levels):
    assert [judged(two_levels, "CTV", scale) for scale in (1, 0.92)] == [(70, True), (70, False)]


@pytest.mark.parametrize("name", ["CTV_5400", "CTV 54Gy", "ctv54.0"])
def test_a_target_that_is_named_for_a_lower_level_and_holds_the_boost_is_a_question(two_levels, name):
    nested = evolve(CASE, rois=(*CASE.rois, evolve(CASE.rois[0], name=name)))
    with pytest.raises(SteadybeamError, match="its own level is unclear"):
        planning.evaluate(nested, two_levels, FAST | {"rois": {"ctv": name}})
