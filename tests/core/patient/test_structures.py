"""Regions on the dose grid: unions, the skin, and the CT's edge."""

import numpy as np
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from phantoms import QUICK, ball, box, phantom, roi

from steadybeam.adapters.api import planning
from steadybeam.core import limits
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.evaluation.dvh import metrics
from steadybeam.core.patient.regions import union
from steadybeam.core.values.grid import Volume

CASE = phantom()
GRID = CASE.ct.grid


@given(st.integers(0, 2), st.floats(-3, 3), st.floats(0, 8))
def test_a_union_loses_nothing_at_a_seam_and_counts_no_edge_twice(axis, seam_mm, overlap_mm):
    def part(low, high):
        centre, half = np.full(3, 0.7), np.full(3, 12.3)
        centre[axis], half[axis] = (low + high) / 2, (high - low) / 2
        return roi("Part", GRID, box(GRID, centre, half))

    united = union(GRID, [part(-15, seam_mm + overlap_mm), part(seam_mm, 17)])
    assert united.volume_cc == pytest.approx(0.032 * 24.6**2, rel=0.02)
    assert united.coverage.at(np.eye(3)[axis] * seam_mm) == pytest.approx(1, abs=1e-4)


def test_a_target_past_a_curved_skin_is_judged_on_its_part_in_the_body():
    body = ball(GRID, (0, 0, 0), 48)
    rois = [roi("CTV", GRID, ball(GRID, (27, -27, 0), 14), "CTV"), roi("Body", GRID, body, "EXTERNAL")]
    patient = evolve(CASE, ct=Volume(GRID, 1000 * body - 1000), rois=rois)
    settings = {"engine": "pencil-beam", "grid_mm": 2, "scenarios": {"list": [{}]}, "beams": [{"gantry_deg": 45}]}
    result = planning.plan(patient, QUICK | settings)
    # The lens that a ball of 14 mm shares with one of 48 mm, 38.2 mm away, is 91.8 % of it.
    assert result.scene.structures["ctv"].volume_cc == pytest.approx(0.918 * 11.49, rel=0.02)
    assert metrics(result.evaluation.dvhs)["ctv"]["D98"]["nominal"] > 0.95 * 77
    assert any("8 % of 'CTV' lies outside the body" in note for note in result.notes)


@pytest.mark.parametrize("goal", [None, "Nodes: D98 >= 50 Gy"])
def test_a_target_that_the_ct_cuts_off_stops_the_run(goal):
    cut = GRID.part((0, 0, 0), (96, 61, 22 if goal is None else 30))
    rois = (*CASE.rois, roi("Nodes", GRID, ball(GRID, (-30, 0, 30), 9)))
    patient = evolve(
        CASE, ct=CASE.ct.within(cut), rois=[evolve(r, coverage=r.coverage.within(cut).trimmed()) for r in rois]
    )
    with pytest.raises(SteadybeamError, match=f"cuts off the target '{'Nodes' if goal else 'CTV'}' at z"):
        planning.make_job(QUICK | {"checks": [goal] if goal else []}).prepare(patient)


def test_a_target_mostly_outside_the_body_stops_the_run():
    with pytest.raises(SteadybeamError, match="Most of the target 'CTV' lies outside"):
        planning.make_job(QUICK).prepare(phantom(target_mm=(0, -63, 0), radius_mm=6))


def test_a_grid_too_fine_for_a_containers_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CONTAINER_LIMITS", [tmp_path / "memory.max"])
    (tmp_path / "memory.max").write_text("1000000000\n")
    with pytest.raises(SteadybeamError, match=r"needs about .* GB, and there are 1\.0\. Use a larger grid_mm"):
        planning.make_job(QUICK | {"grid_mm": 0.4}).prepare(CASE)
    (tmp_path / "memory.max").write_text("max\n")
    assert limits.memory_bytes() > 1e9
