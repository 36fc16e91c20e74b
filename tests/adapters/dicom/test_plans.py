import numpy as np
import pytest
from dicom.builders import beam, changed, item, plan, save

from steadybeam.adapters.dicom import read_delivery, read_plan
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.physics.generic import generic_machine
from steadybeam.core.values.plan import ShifterSetting


@pytest.fixture
def loaded(tmp_path):
    return lambda *beams, **changes: read_plan(save(tmp_path / "RP", plan(*beams, **changes)))


def with_point(index, base=None, **changes):
    made = base or beam()
    changed(made.IonControlPointSequence[index], **changes)
    return made


def shifter(setting="IN", **elements):
    return [item(ReferencedRangeShifterNumber=1, RangeShifterSetting=setting, **elements)]


def with_shifter(*arguments, **elements):
    listed = beam(NumberOfRangeShifters=1, RangeShifterSequence=[item(RangeShifterNumber=1, RangeShifterID="RS41")])
    return with_point(0, listed, RangeShifterSettingsSequence=shifter(*arguments, **elements))


def assert_plain(found):
    (one,) = found.beams
    assert (one.gantry_deg, one.couch_deg, one.isocentre_mm, one.unmodelled) == (30, 350, (1, 2, 3), ())
    assert [(layer.energy_mev, layer.xy_mm.tolist(), layer.meterset.tolist()) for layer in one.layers] == [
        (150, [[0, 0], [20, -2]], [10, 30]),
        (140, [[0, 0]], [40]),
    ]


def test_weights_become_metersets_with_no_machine(loaded):
    assert_plain(found := loaded())
    assert (found.fractions, found.position, found.machine_name, found.calibration_name) == (5, "FFP", "ROOM1", "")
    assert loaded(beam(PrimaryDosimeterUnit="NP")).beams[0].unit == "NP"


@pytest.mark.parametrize("running", [(0, 4), (4, 8), (None, None)])
def test_one_control_point_a_layer(loaded, running):
    points = beam().IonControlPointSequence[::2]
    for point, weight in zip(points, running, strict=True):
        point.CumulativeMetersetWeight = weight
    assert_plain(loaded(beam(IonControlPointSequence=list(points), NumberOfControlPoints=2)))


def test_a_position_is_never_assumed(loaded):
    assert_plain(found := loaded(PatientSetupSequence=...))
    assert found.position == ""


def test_closing_points_may_be_bare_or_repeat_the_weights(loaded):
    spots = ("NominalBeamEnergy", "NumberOfScanSpotPositions", "ScanSpotPositionMap", "ScanSpotMetersetWeights")
    assert_plain(loaded(with_point(1, **dict.fromkeys(spots, ...))))
    assert_plain(loaded(with_point(3, with_point(1, ScanSpotMetersetWeights=[1, 0, 3]), ScanSpotMetersetWeights=4)))


def test_settings_carry_forward_until_they_change(loaded):
    first = with_point(2, with_shifter(IsocenterToRangeShifterDistance=250), NominalBeamEnergy=...)
    layers = loaded(first).beams[0].layers
    assert [(layer.energy_mev, layer.shifter) for layer in layers] == [(150, ShifterSetting("RS41", 250))] * 2
    layers = loaded(with_point(2, first, RangeShifterSettingsSequence=shifter("OUT"))).beams[0].layers
    assert [bool(layer.shifter) for layer in layers] == [True, False]


def test_a_range_shifter_with_no_thickness_is_left_to_the_machine(loaded):
    setting = loaded(with_shifter()).beams[0].layers[0].shifter
    assert setting == ShifterSetting("RS41", 300, None)
    with pytest.raises(SteadybeamError, match="Unknown range shifter 'RS41'"):
        generic_machine().shifter(setting)


def test_metersets_are_joined_by_beam_number_past_setup_beams(loaded):
    setup = item(BeamNumber=1, TreatmentDeliveryType="SETUP", ScanMode="NONE")
    found = loaded(setup, beam(7), beam(3), metersets={3: 16, 1: None, 7: 24})
    assert [(one.number, one.gantry_deg, one.meterset) for one in found.beams] == [(7, 210, 24), (3, 90, 16)]


def test_scanning_magnets_are_ordinary(loaded):
    magnets = [item(LateralSpreadingDeviceNumber=n, LateralSpreadingDeviceType="MAGNET") for n in (1, 2)]
    assert_plain(loaded(beam(NumberOfLateralSpreadingDevices=2, LateralSpreadingDeviceSequence=magnets)))


def test_a_layer_over_64_kb_is_read_from_un(loaded):
    with pytest.warns(UserWarning, match="changed from 'FL' to 'UN'"):
        (layer,) = loaded(beam(layers=[(100, np.ones(9000))])).beams[0].layers
    assert layer.xy_mm[-1].tolist() == [89990, -8999]


@pytest.mark.parametrize(
    ("made", "fault"),
    [
        (beam(RadiationType="ION"), "particles other than protons"),
        (beam(ScanMode="UNIFORM"), "no spot scanning"),
        (beam(NumberOfBlocks=1), "an aperture"),
        (beam(NumberOfBoli=1), "a bolus with no ROI"),
        (beam(NumberOfCompensators=1), "a compensator"),
        (beam(RangeModulatorSequence=[item(RangeModulatorNumber=1)]), "a ripple filter"),
        (beam(LateralSpreadingDeviceSequence=[item(LateralSpreadingDeviceType="SCATTERER")]), "a scatterer"),
        (with_point(2, GantryAngle=35), "an arc"),
        (with_point(0, TableTopRollAngle=2), "a rolled couch"),
        (with_point(0, IsocenterPosition=None), "no IsocenterPosition"),
        (with_shifter("0110"), "no stated thickness"),
    ],
)
def test_what_no_engine_models_is_read_and_listed(loaded, made, fault):
    (listed,) = loaded(made).beams[0].unmodelled
    assert fault in listed


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        (with_point(2, NumberOfScanSpotPositions=2), r"Beam 1, layer 2 \(140 MeV.*declares 2 spots"),
        (with_point(0, ScanSpotPositionMap=[0, 0]), "layer 1 .* lists 1 positions and 3 weights"),
        (with_point(2, ScanSpotMetersetWeights=5), "layer 2 .* add up to 5"),
        (with_point(0, ScanSpotMetersetWeights=[5, -1, 0]), "negative spot weight"),
        (with_point(0, ScanSpotMetersetWeights=[1, np.nan, 3]), "not a finite number"),
        (beam(FinalCumulativeMetersetWeight=9), "add up to"),
        (beam(NumberOfControlPoints=6), "declares 6 control points and lists 4"),
        (beam(2), "meterset to beam 1, which it does not hold"),
        (with_point(0, NumberOfScanSpotPositions=10**8), "spots is more than the limit"),
    ],
)
def test_a_contradiction_is_refused(loaded, made, cause):
    with pytest.raises(SteadybeamError, match=cause):
        loaded(made)


def test_a_plan_shows_what_its_machine_delivers(tmp_path):
    name, delivery = read_delivery(save(tmp_path / "RP", plan(beam(SnoutSequence=[item(SnoutID="S1")]))))
    assert (name, delivery.energies_mev, delivery.snout_id) == ("ROOM1", (140, 150), "S1")
    assert (delivery.min_mu, delivery.max_mu, delivery.snout_position_mm) == (10, 40, 300)


def test_boluses_source_distances_and_dose_levels_are_kept(loaded):
    def level(gy, kind, **more):
        return item(DoseReferenceType="TARGET", DoseReferenceStructureType=kind, TargetPrescriptionDose=gy, **more)

    worn = beam(
        NumberOfBoli=1, ReferencedBolusSequence=[item(ReferencedROINumber=9)], VirtualSourceAxisDistances=[2000, 2560]
    )
    levels = [level(54, "VOLUME", ReferencedROINumber=3), level(70, "SITE"), level(72, "COORDINATES")]
    found = loaded(worn, DoseReferenceSequence=levels)
    assert (found.beams[0].boluses, found.beams[0].sad_mm) == ({9}, (2000, 2560))
    assert (found.prescription_gy, found.levels_gy) == (70, ((54, 3), (70, None)))
