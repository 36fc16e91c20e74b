"""Fits a machine's beam so that a dose engine reproduces what was measured on it.

Spot sizes in air give the optics, depth doses the mean energy and its spread, and doses per MU the protons per MU.
Then the finished machine is simulated afresh, and compared with every measurement.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import scipy
from attrs import asdict, evolve

from steadybeam.core.commissioning.residuals import Commissioning, Criteria, CurveResidual, OutputResidual, SpotResidual
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.errors import require
from steadybeam.core.physics import water
from steadybeam.core.physics.tank import Tank
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.measurements import DepthDose, Measurements, Output, SpotSizes, distal_mm

ROW_STEP_MEV = 5.0  # the table is linear between rows, and the beam's properties are not
OUTPUT_EFFORT = 4  # an output rests on one point, and its noise scales every dose; its protons have not far to go
FIT_SEED, CHECK_SEED = 0, 1


def commission(
    measured: Measurements,
    tank: Tank,
    name: str,
    reference_mm: float,
    sad_mm: tuple[float, float],
    progress: Progress = silent,
    criteria: Criteria = Criteria(),  # noqa: B008
) -> Commissioning:
    def each(step: str, function: Callable[[Any], Any], items: Sequence[Any]) -> tuple[Any, ...]:
        results: list[Any] = []
        for item in items:
            progress(step, len(results), len(items))
            results.append(function(item))
        progress(step, len(items), len(items))
        return tuple(results)

    def fitted(curve: DepthDose) -> DepthDose:
        used = curve.depth_mm >= min(criteria.from_mm, curve.r80_mm / 2)  # a short range keeps its plateau
        return evolve(curve, depth_mm=curve.depth_mm[used], dose=curve.dose[used])

    check_measurements(measured)
    measured = evolve(measured, depth_doses=list(map(fitted, measured.depth_doses)))
    radius_mm, rows = measured.chamber_radius_mm, _table_energies(measured)
    require(measured.surface_mm <= reference_mm, "The water's surface is upstream of the nozzle exit. Check both.")
    optics = _optics_table(measured.spot_sizes, reference_mm, rows)
    machine = Machine(name, reference_mm, sad_mm, rows, rows, 0 * rows, 1 + 0 * rows, *optics)

    fits = each("Fitting depth doses", lambda c: _fit_energy(c, machine, tank, radius_mm), measured.depth_doses)
    at = np.array([curve.energy_mev for curve in measured.depth_doses])
    mean, spread = np.transpose(fits)
    machine = evolve(machine, mean_mev=rows + _smooth(at, mean - at, rows), spread_mev=_smooth(at, spread, rows))

    protons = each(
        "Fitting dose per MU", lambda o: _protons_per_mu(o, machine, tank, radius_mm, FIT_SEED), measured.outputs
    )
    at, group = np.unique([output.energy_mev for output in measured.outputs], return_inverse=True)
    machine = evolve(machine, protons_per_mu=_smooth(at, np.bincount(group, protons) / np.bincount(group), rows))

    given = machine, tank, radius_mm, criteria
    curves = each("Checking depth doses", lambda curve: _check_curve(curve, *given), measured.depth_doses)
    spots = (SpotResidual(s, _sizes_mm(machine, s.energy_mev, s.upstream_mm), criteria) for s in measured.spot_sizes)
    outputs = each("Checking dose per MU", lambda output: _check_output(output, *given), measured.outputs)
    covered = _within(machine, *measured.span_mev)
    return Commissioning(covered, curves, tuple(spots), outputs, tuple(_notes(measured)), criteria)


def _notes(measured: Measurements) -> Iterator[str]:
    yield from measured.notes
    if len({(mev[0], mev[-1]) for mev in measured.energies_mev.values()}) > 1:
        yield f"The machine has only the energies that all measurements cover: {measured.spans}."
    if few := ", ".join(f"{s.energy_mev:g}" for s in measured.spot_sizes if len(set(s.upstream_mm)) < 3):
        yield f"Spot sizes at {few} MeV are from fewer than three planes, so the least divergence that fits was taken."


def _table_energies(measured: Measurements) -> Array:
    """Every measured energy, with rows in between."""
    at = np.unique(np.concatenate(list(measured.energies_mev.values()))).astype(float)
    between = [np.linspace(a, b, math.ceil((b - a) / ROW_STEP_MEV) + 1)[1:-1].round(1) for a, b in pairwise(at)]
    return np.sort(np.concatenate([at, *between]))


def _within(machine: Machine, low_mev: float, high_mev: float) -> Machine:
    rows = (machine.nominal_mev >= low_mev) & (machine.nominal_mev <= high_mev)
    columns = asdict(machine, recurse=False, filter=lambda _, value: isinstance(value, np.ndarray))
    return evolve(machine, **{name: column[rows] for name, column in columns.items()})


def _smooth(at_mev: Sequence[float] | Array, values: Array, rows_mev: Array) -> Array:
    """Through every point, with no overshoot between them, and flat beyond them."""
    if len(values) == 1:
        return np.repeat(values, len(rows_mev), axis=0)
    smooth = scipy.interpolate.PchipInterpolator(at_mev, values)(np.clip(rows_mev, at_mev[0], at_mev[-1]))
    return np.asarray(np.clip(smooth, values.min(0), values.max(0)))  # rounding must not push a zero below zero


def _optics_table(
    measured: Sequence[SpotSizes], reference_mm: float, rows_mev: Array
) -> tuple[Array, Array, Array, Array]:
    at = [sizes.energy_mev for sizes in measured]
    fits = np.array([np.apply_along_axis(_fit_optics, 0, s.sigma_mm, reference_mm - s.upstream_mm) for s in measured])
    halo = _smooth(at, np.array([sizes.halo_weight for sizes in measured]), rows_mev)
    weight = np.column_stack([1 - halo, halo])[:, : fits.shape[2]]
    sigma_mm, divergence_rad, correlation = _smooth(at, fits, rows_mev).swapaxes(0, 1)
    return weight, sigma_mm, divergence_rad, correlation


def _drifted_mm(sigma_mm: Any, divergence_rad: Any, correlation: Any, drift_mm: Array) -> Array:
    """Engines carry the beam to the patient in this way, so a fit to sizes in air takes in the air's scattering."""
    spread_mm = divergence_rad * drift_mm
    return np.asarray(np.sqrt(np.maximum(sigma_mm**2 + 2 * correlation * sigma_mm * spread_mm + spread_mm**2, 1e-12)))


def _fit_optics(sigma_mm: Array, drift_mm: Array) -> Array:
    def misfit(optics: Array) -> Array:
        # The faint pull to a parallel beam decides only what the planes leave open.
        model_mm = _drifted_mm(optics[0], optics[1], optics[2], drift_mm)
        return np.append(model_mm / sigma_mm - 1, optics[1:] * [1e-2, 1e-4])

    start = [sigma_mm.min(), 1e-3 if len(set(drift_mm)) > 1 else 0, 0]
    bounds = [0.1 * sigma_mm.min(), 0, -0.99], [np.inf, 0.3, 0.99]
    return np.asarray(scipy.optimize.least_squares(misfit, start, bounds=bounds, x_scale=[1, 1e-3, 0.3], gtol=1e-14).x)


def _fit_energy(curve: DepthDose, machine: Machine, tank: Tank, radius_mm: float) -> tuple[float, float]:
    """The mean energy and spread. One simulated curve of a single energy, stretched, stands for its neighbours."""
    air_mm = (machine.reference_mm - tank.surface_mm) * water.AIR_SPR
    r80_mm = curve.r80_mm
    guess_mev = water.energy_mev(r80_mm + air_mm)
    single = evolve(machine, mean_mev=np.full_like(machine.mean_mev, guess_mev))
    depth_mm, dose = tank.scan(single, curve.energy_mev, radius_mm, 1.1 * r80_mm + 5, FIT_SEED)
    normal = np.linspace(-4, 4, 81)
    share = np.exp(-(normal**2) / 2)
    length_mm = np.gradient(curve.depth_mm)  # so that it does not matter where the points are dense

    def misfit(beam: Array) -> Array:
        stretch = 1 + (beam[0] + beam[1] * normal) / r80_mm
        energy_mev = water.energy_mev(stretch * r80_mm)  # a stretched curve holds its own proton's energy
        model = np.interp(curve.depth_mm[:, None] / stretch, depth_mm, dose, right=0) @ (share * energy_mev / stretch)
        return np.asarray((_scaled(model, curve) - curve.dose) / curve.dose.max() * np.sqrt(length_mm))

    bounds = r80_mm * np.array([[-0.1, 0], [0.1, 0.2]])
    shift_mm, spread_mm = scipy.optimize.least_squares(misfit, [0, 0.01 * r80_mm], bounds=bounds).x
    mean_mev = water.energy_mev(r80_mm + air_mm + shift_mm)
    return float(mean_mev), float(spread_mm * water.stopping_power(mean_mev))


def _scaled(model: Array, curve: DepthDose) -> Array:
    """To the same area, which is the energy deposited."""
    return np.asarray(model * np.trapezoid(curve.dose, curve.depth_mm) / np.trapezoid(model, curve.depth_mm))


def _protons_per_mu(output: Output, machine: Machine, tank: Tank, radius_mm: float, seed: int) -> float:
    area_mm2 = 1.0
    if output.spacing_mm is not None:
        sigma_mm = _sizes_mm(machine, output.energy_mev, np.array([tank.surface_mm]))[0, 0].min()
        require(  # at this spacing, the dose on a spot is 1 % above the field's mean
            output.spacing_mm <= 1.8 * sigma_mm,
            f"At {output.energy_mev:g} MeV, spots {output.spacing_mm:g} mm apart give no even field. "
            f"Measure the dose per MU with at most {1.8 * sigma_mm:.1f} mm.",
        )
        # By reciprocity, the centre of an even field gets what one spot puts into the field's area, per spot's area.
        magnification = 1 + (output.depth_mm - tank.surface_mm) / np.array(machine.sad_mm)
        area_mm2 = output.spacing_mm**2 * magnification.prod()
        radius_mm = (output.field_mm / output.spacing_mm + 1) * np.sqrt(area_mm2 / np.pi)
    tank = evolve(tank, protons=OUTPUT_EFFORT * tank.protons)
    scan = tank.scan(machine, output.energy_mev, radius_mm, output.depth_mm + 5, seed, finest_mm=3)
    return float(output.per_mu * area_mm2 / np.interp(output.depth_mm, *scan))


def _check_curve(curve: DepthDose, machine: Machine, tank: Tank, radius_mm: float, criteria: Criteria) -> CurveResidual:
    end_mm = distal_mm(curve.depth_mm, curve.dose, 0.2)
    scan = tank.scan(machine, curve.energy_mev, radius_mm, 1.1 * end_mm + 5, CHECK_SEED)
    nearby = np.interp(curve.depth_mm + criteria.distance_mm * np.linspace(-1, 1, 21)[:, None], *scan, right=0)
    model = _scaled(nearby[10], curve)
    nearby *= model.sum() / nearby[10].sum()
    close = np.abs(model - curve.dose) <= criteria.dose_percent / 100 * curve.dose
    crossed = (nearby.min(0) <= curve.dose) & (curve.dose <= nearby.max(0))
    used = curve.depth_mm <= end_mm
    rms_percent = float(100 * np.sqrt(np.mean((model - curve.dose)[used] ** 2)) / curve.dose.max())
    within_percent = float(100 * (close | crossed)[used].mean())
    return CurveResidual(curve, model, distal_mm(*scan, 0.8) - curve.r80_mm, rms_percent, within_percent, criteria)


def _sizes_mm(machine: Machine, energy_mev: float, upstream_mm: Array) -> Array:
    """`[plane, gaussian, axis]` in air."""
    source, drift_mm = machine.source(energy_mev), machine.reference_mm - upstream_mm[:, None, None]
    return _drifted_mm(source.sigma_mm, source.divergence_rad, source.correlation, drift_mm)


def _check_output(output: Output, machine: Machine, tank: Tank, radius_mm: float, criteria: Criteria) -> OutputResidual:
    needed = _protons_per_mu(output, machine, tank, radius_mm, CHECK_SEED)
    stated = machine.source(output.energy_mev).protons_per_mu
    return OutputResidual(output, float(100 * (stated / needed - 1)), criteria)


def check_measurements(measured: Measurements) -> None:
    """Refuses measurements at depths that do not go with their energy."""
    for curve in measured.depth_doses:
        what, r80_mm = f"The depth dose at {curve.energy_mev:g} MeV", curve.r80_mm
        require(
            0.8 < water.energy_mev(r80_mm) / curve.energy_mev < 1.15,
            f"{what} ends at {r80_mm:.1f} mm, and such protons reach {water.range_mm(curve.energy_mev):.0f} mm. "
            "Check the energy and the unit of depth, and measure with no range shifter.",
        )
        gap_mm = np.diff(curve.depth_mm)[curve.depth_mm.searchsorted(r80_mm) - 1]
        needed_mm = max(1.0, round(r80_mm / 70, 1))
        require(gap_mm < needed_mm + 0.01, f"{what} is too coarse at its distal edge. Use steps of {needed_mm:g} mm.")
    for output in measured.outputs:
        plateau_mm = 0.75 * water.range_mm(output.energy_mev)
        require(
            0 <= output.depth_mm <= plateau_mm,
            f"The dose per MU at {output.energy_mev:g} MeV must be from the plateau, 0 to {plateau_mm:.0f} mm deep.",
        )
