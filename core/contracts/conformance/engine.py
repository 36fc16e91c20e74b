"""Dose engines, on a few spots in a block of water. Expected places are worked by hand from IEC 61217."""

import numpy as np
from attrs import evolve

from steadybeam.core.contracts.conformance.common import Subject, applies, difference, expect, may_refuse
from steadybeam.core.contracts.operators import operator_of
from steadybeam.core.contracts.protocols import DoseEngine, InfluenceEngine, OperatorEngine
from steadybeam.core.physics import water
from steadybeam.core.physics.generic import generic_machine
from steadybeam.core.values.dose import Dose, DoseRequest
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.measurements import distal_mm
from steadybeam.core.values.plan import Beam, Layer, Plan, ShifterSetting
from steadybeam.core.values.scenarios import NOMINAL, Scenario

# Both fill x from -50 to 50 mm, y from -45 to 45 and z from -42 to 42, with no two sizes alike.
BLOCK = Grid((-49, -43.5, -41), (2, 3, 2), (50, 30, 42))
GRID = Grid((-49.5, -44, -40.5), (1, 2, 3), (100, 45, 28))
ENERGY_MEV, RANGE_MM = 80.0, 51.8  # NIST's PSTAR
MACHINE = generic_machine()
SCENARIOS = (NOMINAL, Scenario((0, 5, -4)), Scenario(density_percent=10))


def _spot(gantry_deg: float = 90, couch_deg: float = 0, position: str = "HFS", **layer: object) -> DoseRequest:
    """One MU. At gantry 90 it enters at x = 50 mm, and flies along y = -3 and z = 4 mm."""
    spot = evolve(Layer(ENERGY_MEV, np.zeros((1, 2)), np.ones(1)), **layer)  # type: ignore[arg-type]
    plan = Plan((Beam(gantry_deg, couch_deg, (2, -3, 4), (spot,)),), 30, MACHINE.name, position)
    return DoseRequest(Volume(BLOCK, np.ones(BLOCK.shape, np.float32)), MACHINE, plan, GRID, protons=20_000)


def _two_beams() -> DoseRequest:
    """Five spots that lie apart, and whose order is neither that of their energies nor that of their rays."""
    layers = (
        Layer(75.0, np.array([[15.0, -15], [-15, 10]]), np.array([1.0, 3])),
        Layer(90.0, np.array([[-15.0, -20], [15, -15]]), np.array([2.0, 0.5])),
    )
    other = Beam(270, 0, (0, 0, 0), (Layer(70.0, np.array([[-15.0, 20]]), np.array([4.0])),), number=2)
    request = _spot()
    plan = evolve(request.plan, beams=(evolve(request.plan.beams[0], layers=layers), other))
    return evolve(request, plan=plan, protons=100_000)


def _doses(subject: Subject, request: DoseRequest) -> list[Dose]:
    """By whichever method it has; `agreement` ties the others to it."""
    engine, grid = subject.component, request.grid
    if isinstance(engine, DoseEngine):
        return list(engine.doses(request))
    rows = operator_of(engine, request, np.arange(grid.size)).forward(request.plan.weights)
    return [Dose(grid, np.reshape(gy, grid.shape)) for gy in rows]


def _centre_mm(dose: Dose, above: float) -> Array:
    """Of the dose above a share of its maximum."""
    excess = np.maximum(dose.gy - above * dose.gy.max(), 0).ravel()
    expect(excess.sum() > 0, "It gave no dose, or NaN.")
    return np.asarray(excess @ dose.grid.points(np.arange(dose.grid.size)) / excess.sum())


def _expect_depth(dose: Dose, wanted_mm: float, setting: str, tolerance_mm: float = 1.5) -> float:
    """Of the distal 80 %, for a beam at gantry 90."""
    found_mm = distal_mm(50 - dose.grid.centres(0)[::-1], dose.gy.sum((1, 2))[::-1], 0.8)
    expect(
        abs(found_mm - wanted_mm) <= tolerance_mm,
        f"{setting}, the protons stop {found_mm:.1f} mm deep. They should at {wanted_mm:.1f} mm.",
    )
    return found_mm


def protocol(subject: Subject) -> None:
    """It gives one finite dose, nowhere negative, for each scenario, and leaves the request as it was."""
    methods = DoseEngine, OperatorEngine, InfluenceEngine
    expect(isinstance(subject.component, methods), "It has none of `doses`, `operator` and `influence`.")
    request = evolve(_spot(), scenarios=SCENARIOS)
    doses = _doses(subject, request)
    expect(len(doses) == len(SCENARIOS), f"It gave {len(doses)} doses for {len(SCENARIOS)} scenarios.")
    for dose in doses:
        expect(dose.grid == GRID and dose.gy.shape == GRID.shape, "A dose is not on the request's grid, as [x, y, z].")
        expect(np.isfinite(dose.gy).all() and dose.gy.min() >= 0, "A dose holds NaN, infinity or a negative value.")
        expect(not dose.course and not dose.effective, "A dose is not marked as physical and for one fraction.")
    expect((request.spr.values == 1).all() and request.plan.weights[0] == 1, "It changed the request's arrays.")


def units(subject: Subject) -> None:
    """Doses are physical Gy for one fraction: water absorbs the protons' energy, for MU and for counts."""
    request, protons = _spot(), MACHINE.source(ENERGY_MEV).protons_per_mu
    counted = evolve(request.plan, beams=(evolve(request.plan.beams[0], unit="NP"),)).with_weights(np.array([protons]))
    for unit, plan in {"MU": request.plan, "NP": counted}.items():
        (dose,) = _doses(subject, evolve(request, plan=plan))
        share = dose.gy.sum(dtype=float) * 1000 * GRID.voxel_cc / water.GY_PER_MEV_MM3 / (protons * ENERGY_MEV)
        expect(  # neutrons and nuclear binding take a few per cent
            0.92 <= share <= 1.03,
            f"With metersets in {unit}, the water absorbs {share:.3g} times the protons' energy, not about 0.98. "
            "Leave out the RBE and the number of fractions, and use `machine.protons_per_unit`.",
        )


def depth(subject: Subject) -> None:
    """Protons stop at their range, in water and behind a slab that lies outside the dose grid."""
    request = _spot()
    _expect_depth(_doses(subject, request)[0], RANGE_MM, "In water")
    request.spr.values[-10:] = 1.5
    (dose,) = _doses(subject, evolve(request, grid=GRID.part((20, 5, 4), (76, 40, 26))))
    _expect_depth(dose, RANGE_MM - 10, "Behind 20 mm of stopping-power ratio 1.5, outside the dose grid")


def geometry(subject: Subject) -> None:
    """An off-axis spot lands where IEC 61217 puts it, for gantry and couch angles and patient positions."""
    peak_mm = RANGE_MM - 1.5
    for (gantry_deg, couch_deg, position), wanted_mm in {
        (90, 0, "HFS"): (50 - peak_mm, -3 + 12, 4 - 8),
        (0, 90, "HFS"): (2 - 8, peak_mm - 45, 4 - 12),
        (90, 0, "FFS"): (peak_mm - 50, -3 + 12, 4 + 8),
    }.items():
        (dose,) = _doses(subject, _spot(gantry_deg, couch_deg, position, xy_mm=np.array([[12.0, -8]])))
        found_mm = _centre_mm(dose, 0.6)
        expect(
            np.abs(found_mm - wanted_mm).max() < 3,
            f"At gantry {gantry_deg} and couch {couch_deg}, {position}, the peak of the spot at (12, -8) mm is at "
            f"{found_mm.round()} mm, not {np.round(wanted_mm)}.",
        )


def scenario_signs(subject: Subject) -> None:
    """A shift moves the patient, not the beam, and a denser patient shortens the range."""
    nominal, shifted, denser = _doses(subject, evolve(_spot(), scenarios=SCENARIOS))
    moved_mm = _centre_mm(shifted, 0.1) - _centre_mm(nominal, 0.1)
    expect(
        np.abs(moved_mm - (0, -5, 4)).max() < 1,
        f"When the patient shifts by (0, 5, -4) mm, the dose in them moves by {moved_mm.round(1)}, not (0, -5, 4).",
    )
    range_mm = _expect_depth(nominal, RANGE_MM, "In the nominal scenario", 10)
    _expect_depth(denser, range_mm / 1.1, "With 10 % more density", 1)


def range_shifter(subject: Subject) -> None:
    """A range shifter takes its thickness off the range, and a density error does not scale it."""
    (shifter,) = MACHINE.range_shifters
    request = _spot(energy_mev=100.0, shifter=ShifterSetting(shifter.id, 100))
    with may_refuse():
        nominal, denser = _doses(subject, evolve(request, scenarios=(NOMINAL, SCENARIOS[2])))
    range_mm = _expect_depth(nominal, 77.2 - shifter.wet_mm, "Behind a range shifter")  # PSTAR's range at 100 MeV
    _expect_depth(denser, range_mm / 1.1, "Behind a range shifter, with 10 % more density in the patient", 1)


def _blocks(gy: Array) -> Array:
    """Sums over blocks of about 20 mm, in which statistical noise is small."""
    return np.asarray(gy.reshape(5, 20, 5, 9, 4, 7).sum((1, 3, 5), dtype=float))


def linearity(subject: Subject) -> None:
    """The dose of a plan is the sum of its parts' doses, in proportion to their weights."""
    request = _two_beams()
    weights, first = request.plan.weights, np.array([1, 0, 0, 1, 0])
    plans = request.plan, *map(request.plan.with_weights, (3 * weights * first, weights * (1 - first) / 2))
    whole, tripled, halved = (_blocks(_doses(subject, evolve(request, plan=plan))[0].gy) for plan in plans)
    error = difference(tripled / 3 + 2 * halved, whole)
    expect(error < 0.02, f"The doses of a plan's parts, scaled and added, differ from its own by {100 * error:.0f} %.")


def seeds(subject: Subject) -> None:
    """One seed gives one dose, and two seeds differ by the uncertainty that it states."""
    first, again, other = (_doses(subject, evolve(_spot(), seed=seed))[0] for seed in (1, 1, 2))
    expect(difference(again.gy, first.gy) < 1e-6, "The same request gave two doses. Draw from `request.seed` alone.")
    focus = first.gy + other.gy > (first.gy + other.gy).max() / 2
    found, stated = 100 * difference(other.gy[focus], first.gy[focus]) / 2**0.5, first.uncertainty_percent
    expect(
        stated / 3 <= found <= 2 * stated + 1e-3,
        f"It states an uncertainty of {stated:.2g} %, but doses from two seeds show {found:.2g} %.",
    )


def _some_voxels(subject: Subject) -> Array:
    applies(isinstance(subject.component, OperatorEngine | InfluenceEngine), "It gives doses only.")
    return np.flatnonzero(np.random.default_rng(0).random(GRID.size) < 0.5)


def adjointness(subject: Subject) -> None:
    """Its operator's adjoint is the transpose of the forward map."""
    voxels, request, random = _some_voxels(subject), evolve(_two_beams(), scenarios=SCENARIOS), np.random.default_rng(0)
    operator = operator_of(subject.component, request, voxels)
    columns = np.array([operator.forward(spot) for spot in np.eye(request.plan.spots)], float)
    doses = (random.random((len(SCENARIOS), len(voxels))) * random.random((len(SCENARIOS), 1))).astype(np.float32)
    error = difference(operator.adjoint(doses), np.tensordot(columns, doses))
    expect(error < 1e-3, f"`adjoint` differs from the transpose of `forward` by {100 * error:.2g} %.")


def agreement(subject: Subject) -> None:
    """Its operator has the spots in the order of the plan, each with the dose that it gives alone."""
    voxels, request = _some_voxels(subject), evolve(_two_beams(), scenarios=SCENARIOS)
    chosen = np.isin(np.arange(GRID.size), voxels).reshape(GRID.shape)
    operator = operator_of(subject.component, request, voxels)
    for spot in (1, 3, 4):
        weights = 2.0 * (np.arange(request.plan.spots) == spot)
        alone = evolve(request, plan=request.plan.with_weights(weights).without_empty_spots(), protons=20_000)
        for scenario, row, dose in zip(SCENARIOS, operator.forward(weights), _doses(subject, alone), strict=True):
            found = np.zeros(GRID.shape)
            found[chosen] = row
            error = difference(_blocks(found), _blocks(dose.gy * chosen))
            expect(
                error < 0.05,
                f"For spot {spot + 1} of the plan ({scenario.label}), the operator's dose differs from that of the "
                f"spot alone by {100 * error:.0f} %.",
            )


CHECKS = protocol, units, depth, geometry, scenario_signs, range_shifter, linearity, seeds, adjointness, agreement
