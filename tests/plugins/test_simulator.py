import numpy as np
import pytest

from steadybeam.adapters.api.planning import simulated_case


@pytest.fixture(scope="module")
def cases():
    return [simulated_case(seed, voxel_mm=5) for seed in range(16)]


def masks(case):
    return {roi.name: roi.coverage.within(case.ct.grid).values for roi in case.rois}


def test_a_seed_gives_one_patient_of_the_size_asked_for():
    first, again = (simulated_case(5, voxel_mm=3, prostate_cc=60, vesicles=False) for _ in range(2))
    assert np.array_equal(first.ct.values, again.ct.values) and first.simulated
    assert first.rois[0].volume_cc == pytest.approx(60, rel=0.1)


def test_organs_lie_inside_the_body_and_keep_apart(cases):
    for drawn in map(masks, cases):
        body = drawn.pop("External")
        assert all((mask <= body + 0.01).all() for mask in drawn.values())
        assert np.minimum(drawn["CTV"], drawn["Rectum"] + drawn["Bladder"]).sum() < 0.15 * drawn["CTV"].sum()


def test_patients_vary_widely(cases):
    def spread(name):
        volumes = [roi.volume_cc for case in cases for roi in case.rois if roi.name == name]
        return max(volumes) / min(volumes)

    assert spread("CTV") > 4 and spread("Bladder") > 8 and spread("External") > 1.8
    gas = [(case.ct.values[masks(case)["Rectum"] > 0.9] < -500).any() for case in cases]
    assert 0.15 < np.mean(gas) < 0.9
