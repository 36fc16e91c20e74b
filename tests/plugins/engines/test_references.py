"""Against NIST, MCsquare and RayStation, with the bars of docs/validation.md."""

import pytest
import references as refs

from steadybeam.core.analysis.gamma import gamma

pytestmark = pytest.mark.usefixtures("data")


@pytest.mark.parametrize("energy_mev", [70, 125, 230])
def test_range_agrees_with_pstar(energy_mev):
    ours, theirs = refs.against_pstar(energy_mev)
    assert ours == pytest.approx(theirs, rel=0.005)


@pytest.mark.parametrize("energy_mev", [100, 200])
def test_a_spot_in_water_agrees_with_mcsquare(energy_mev):
    ours, theirs = refs.in_water(energy_mev, 1_000_000)
    assert ours["r80_mm"] == pytest.approx(theirs["r80_mm"], abs=0.5)
    assert refs.worst_gamma_by_depth(ours, theirs) < 1
    assert refs.worst_percent(ours, theirs, "sigma_core_mm") < 5
    assert ours["letd_kev_um"][-1] == pytest.approx(theirs["letd_kev_um"][len(ours["letd_kev_um"]) - 1], rel=0.15)


@pytest.mark.parametrize("slab", ["bone_150MeV", "lung_150MeV", "air_190MeV"])
def test_half_slabs_agree_with_mcsquare(slab):
    assert gamma(*refs.behind_half_slab(slab, 500_000), 2, 2).pass_percent >= 98


def test_the_pelvis_agrees_with_mcsquare_and_between_engines(data):
    folder, patient = "pelvis-005-reference", refs.case("prostate-005")
    ours = refs.recomputed(folder, accuracy={"percent": 0.8})
    passed, off = refs.agreement(refs.reference(data / folder / "RD.mcsquare.dcm"), ours, patient, "Prostata", 2)
    assert passed >= 98 and abs(off) <= 1.5
    assert refs.agreement(ours, refs.recomputed(folder, engine="pencil-beam"), patient, "Prostata", 3)[0] >= 95


def test_a_clinical_plan_agrees_with_raystation(data):
    ours = refs.recomputed("clinical-ramps", accuracy={"percent": 1})
    theirs = refs.reference(data / "clinical-ramps" / "RD.raystation.dcm")
    passed, off = refs.agreement(theirs, ours, refs.case("clinical-ramps"), "Target", 3)
    assert passed >= 97 and abs(off) <= 2.5
