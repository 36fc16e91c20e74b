"""Goals, scenarios, roles and config, as users type them."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import phantom

from steadybeam.adapters.api.planning import make_config
from steadybeam.core.contracts.config import Config, configure, parse_assignment
from steadybeam.core.contracts.options import unstructure
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.patient.roles import assign
from steadybeam.core.values.case import Roi
from steadybeam.core.values.goals import Goal, Metric
from steadybeam.core.values.scenarios import NOMINAL, ScenarioSettings

REGISTRY = Registry.discover()


def configured(*assignments):
    return configure(REGISTRY, *map(parse_assignment, assignments), default="prostate")


@pytest.mark.parametrize(
    "text", ["PTV 54/30#: D98 >= 74.5 Gy", "PTV 54/30#:d98%≥74,5gy", " PTV 54/30# : D 98 > 7450 cGy robust"]
)
def test_a_goal_in_any_usual_spelling(text):
    assert Goal.parse(text) == Goal("PTV 54/30#", Metric("D", 98, "%"), True, 74.5, "Gy")


@pytest.mark.parametrize(
    "text", ["D98 >= 74 Gy", "ctv: D98 >= 74", "ctv: V70 <= 5 %", "ctv: D120 <= 5 Gy", "ctv: mean <= 3 cc"]
)
def test_a_goal_that_could_mean_two_things_or_nothing_is_refused(text):
    with pytest.raises(SteadybeamError):
        Goal.parse(text)


PIECES = ["ctv", ":", " ", "D", "V", "mean", "98", "0.03", ",", "cc", "Gy", "%", "<=", ">", "weight", "nominal", "e9"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=4), st.integers(0, 25))
def test_a_mangled_goal_is_refused_or_reads_back(pieces, place):
    text = "rectum: V70Gy <= 15 % weight 2"
    with suppress(SteadybeamError):
        goal = Goal.parse(text[:place] + "".join(pieces) + text[place + 1 :])
        assert str(Goal.parse(str(goal))) == str(goal)


KEYS = [*Config.__annotations__, "solver.memory", "scenarios.list", "spots.avoid", "rois.ctv", "extra_checks"]
VALUES = ["0", "-1", "1e400", "nan", "true", "x", '""', "[]", "[[]]", "{}", "[{}]", "{name=1}", "[1,2]", "2027-01-01"]


@settings(max_examples=400)
@given(st.sampled_from(KEYS) | st.text(max_size=5), st.sampled_from(VALUES) | st.text(max_size=5))
def test_any_setting_is_refused_or_reads_back(key, value):
    try:
        config = configured("preset=prostate-goals", f"{key}={value}")
    except SteadybeamError:
        return
    assert make_config(unstructure(config)) == config


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("iteration=[5]", "Did you mean 'iterations'"),
        ("solver=lbfgs", "Did you mean 'lbfgsb'"),
        ("cost.exponant=4", "Did you mean 'exponent'"),
        ("beams=[{gantry=90}]", "Did you mean 'gantry_deg'"),
        ("preset=prostat", "Did you mean 'prostate'"),
        ("prescription.dose_gy=60", "both --prescription and --fractions"),
        ("grid_mm=0", "grid_mm is a size"),
        ("version=2", "Upgrade steadybeam"),
    ],
)
def test_a_mistyped_setting_never_falls_back(assignment, message):
    with pytest.raises(SteadybeamError, match=message):
        configured(assignment)


def test_extra_adds_to_the_presets_list_and_a_plain_key_replaces_it():
    goal, usual = Goal.parse("rectum: mean <= 20 Gy"), configured().constraints
    assert configured(f"extra_constraints={goal}").constraints == (*usual, goal)
    assert configured(f"constraints={goal}").constraints == (goal,)
    assert configured(f"extra_constraints={goal}", "constraints=[]").constraints == ()
    assert make_config({"extra_constraints": [str(goal)], "constraints": []}).constraints == (goal,)


def test_the_published_scenarios():
    scenarios = ScenarioSettings().scenarios()
    lengths = sorted(np.linalg.norm(scenario.shift_mm) for scenario in scenarios)
    assert len(set(scenarios)) == 45 and scenarios[0] == NOMINAL and lengths == pytest.approx([0] * 3 + [5] * 42)
    assert {scenario.density for scenario in scenarios} == {0.97, 1, 1.03}
    fewer = ScenarioSettings((3, 4, 2), count=21).scenarios()
    assert len(fewer) == 21 and np.abs([s.shift_mm for s in fewer]).max(0).tolist() == [3, 4, 2]


def roles(*names, **given):
    found = assign([Roi(name, phantom().rois[0].coverage) for name in names], given, configured().naming)
    return {role: [roi.name for roi in rois] for role, rois in found.items()}


def test_roles_by_common_names():
    found = roles("CTV_7700", "PTV", "Vescica", "RECTUM", "Rectum wall", "Femur_Head_L", "Rt femoral head", "BODY")
    assert [name for (name,) in found.values()] == [
        "CTV_7700", "Vescica", "RECTUM", "Femur_Head_L", "Rt femoral head", "BODY",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "name",
    ["Prostate markers", "Prostate_SV", "Bladder neck", "Rectum+3", "Rectum 5mm", "Bladder-CTV", "Body-PTV", "CTV+5",
     "CTV - Rectum", "CTV_opt", "External carotid", "Femur L prosthesis", "Patient tattoo"],
)  # fmt: skip
def test_a_part_a_margin_or_another_thing_plays_no_role(name):
    assert roles(name) == {}


def test_a_part_beside_the_whole_is_no_rival():
    assert roles("Prostate markers", "Prostate", "Bladder neck", "Bladder 1") == {
        "ctv": ["Prostate"],
        "bladder": ["Bladder 1"],
    }


def test_two_candidates_are_a_question_until_one_is_named():
    with pytest.raises(SteadybeamError, match="ctv could be 'Prostate' or 'Prostate_DL'"):
        roles("Prostate", "Prostate_DL")
    assert roles("Prostate", "Prostate_DL", "SV", ctv=["prostate", "SV"]) == {"ctv": ["Prostate", "SV"]}
