"""Against the real package."""

import numpy as np
import pytest
from hosts import patients
from hosts.matrad_patients import pyradplan_patient
from hosts.patients import COURSE, MASKS, ORIGIN, SETTINGS, SPACING

from steadybeam.core.errors import SteadybeamError

pytestmark = patients.PYRADPLAN_WARNINGS


@pytest.fixture(scope="module")
def host(pyradplan_data):
    from steadybeam.adapters.hosts import pyradplan

    return pyradplan


def its_patient(mirrored=False):
    return pyradplan_patient(*patients.ARRAYS, mirrored)


def its_plan(**changes):
    from pyRadPlan import IonPlan

    course = {"num_of_fractions": COURSE["fractions"], "prescribed_dose": COURSE["dose_gy"]}
    return IonPlan(**{"radiation_mode": "protons", "machine": "Generic", **course, **changes})


def xyz(image):
    import SimpleITK as sitk

    return sitk.GetArrayFromImage(image).T


@pytest.mark.parametrize("mirrored", [False, True])
def test_its_case_is_ours(host, mirrored):
    patients.assert_same_case(host.read_case(*its_patient(mirrored)), patients.case())


def test_it_gives_the_same_plan_as_arrays(host, from_arrays):
    pln = its_plan(dose_convention="total")
    planned = host.plan(*its_patient(), pln, SETTINGS, machine=patients.MACHINE, calibration="generic")
    spots = [(beam, ray, spot) for beam in planned.stf.beams for ray in beam.rays for spot in ray.beamlets]
    table = patients.in_order(
        (b.gantry_angle, b.couch_angle, *b.iso_center, s.energy, *r.ray_pos_bev[::2], 1e6 * w / per_mu)
        for (b, r, s), w in zip(spots, planned.weights, strict=True)
        for per_mu in [patients.MACHINE.source(s.energy).protons_per_mu]
    )
    patients.assert_same_spots(table, from_arrays.plan)
    np.testing.assert_allclose(
        xyz(planned.rbe_x_dose), patients.on_ct(from_arrays.evaluation.nominal.volume), atol=0.02
    )
    assert pln == its_plan(dose_convention="total")


@pytest.mark.parametrize("beam", patients.BEAMS)
def test_its_own_engine_finds_the_dose_in_the_target(host, beam):
    """One beam at a time, aimed beside the target: a mirrored axis or a wrong range would miss it."""
    from pyRadPlan import calc_dose_forward

    ct, cst = its_patient()
    geometry = {"gantry_angles": [beam["gantry_deg"]], "iso_center": [0, 5, -6]}
    pln = its_plan(prop_stf=geometry | {"couch_angles": [beam.get("couch_deg", 0)]})
    pln.prop_dose_calc = {"dose_grid": {"resolution": dict.fromkeys("xyz", 3)}, "calc_let": False}
    settings = {key: value for key, value in SETTINGS.items() if key not in ("beams", "prescription")}
    if "range_shifter" in beam:
        settings["beams"] = [beam | {"isocentre_mm": geometry["iso_center"]}]
    planned = host.plan(ct, cst, pln, settings | {"iterations": [30]})
    assert planned.stf.beams[0].iso_center.tolist() == geometry["iso_center"]
    assert planned.stf.beams[0].gantry_angle == beam["gantry_deg"]

    found = calc_dose_forward(ct, cst, planned.stf, planned.pln, planned.weights)
    theirs, ours = xyz(found["physical_dose"].values), xyz(planned.physical_dose)
    per_fraction_gy, inside = COURSE["dose_gy"] / COURSE["fractions"] / 1.1, MASKS["CTV"]
    assert np.median(ours[inside]) == pytest.approx(per_fraction_gy, rel=0.01)
    assert np.median(theirs[inside]) == pytest.approx(per_fraction_gy, rel=0.04)
    assert np.quantile(theirs[inside], 0.05) > 0.9 * per_fraction_gy
    centres = [patients.hot_centre_mm(gy.clip(0, 0.8 * per_fraction_gy)) for gy in (theirs, ours)]
    assert np.linalg.norm(centres[0] - centres[1]) < 1.5


def test_both_routes_to_its_machine_agree_and_keep_its_spot_size(host, pyradplan_data):
    from pyRadPlan.machines import load_from_name

    from steadybeam.adapters.hosts import matrad
    from steadybeam.core.physics.pencil import Pencil

    ours, own = host.read_machine(its_plan()), load_from_name("protons", "Generic")
    from_file = matrad.read_machine(pyradplan_data / "machines" / "protons_Generic.mat")
    for column in ("nominal_mev", "mean_mev", "spread_mev", "sigma_mm", "divergence_rad"):
        np.testing.assert_allclose(getattr(from_file, column), getattr(ours, column))
    for energy in own.energies[5::10]:
        focus = own.foci[energy][0]
        sigma_mm = Pencil.of(ours, energy).moments[0, 0, 0] ** 0.5
        assert sigma_mm == pytest.approx(np.interp(own.sad, focus.dist, focus.sigma), rel=0.03)


def test_predicted_doses_lie_where_ours_do(host, predicted):
    models = {"machine": patients.MACHINE, "calibration": "generic"}
    found = host.predict(*its_patient(mirrored=True), its_plan(), patients.PREDICT, **models)
    point = ORIGIN + SPACING * (59, 25, 21)  # in the penumbra
    for number in range(len(predicted.doses.scenarios)):
        image = found.rbe_x_dose(number)
        wanted = predicted.doses.volume(number).at(point) / COURSE["fractions"]
        assert image.EvaluateAtPhysicalPoint(point.tolist()) == pytest.approx(wanted, rel=1e-3)


def test_what_cannot_be_planned_is_refused(host):
    patient = its_patient()
    with pytest.raises(SteadybeamError, match="only protons"):
        host.plan(*patient, its_plan(radiation_mode="carbon"), SETTINGS, machine="generic")
    with pytest.raises(SteadybeamError, match="couch angle for each"):
        host.plan(*patient, its_plan(prop_stf={"gantry_angles": [0, 90], "couch_angles": [0]}), machine="generic")
    with pytest.raises(SteadybeamError, match="set together"):
        host.plan(*patient, its_plan(), {"prescription": {"dose_gy": 50}}, machine="generic")
