"""Places spots so that they cover the targets in every scenario."""

from collections.abc import Sequence

import numpy as np
import scipy
from attrs import evolve

from steadybeam.core.compute import parallel_map
from steadybeam.core.contracts.config import BeamSettings, Config, SpotSettings
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.limits import check_size
from steadybeam.core.patient.labels import required_label
from steadybeam.core.physics import water
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.physics.pencil import Pencil
from steadybeam.core.physics.rays import DepthMap, along_rays, depths_mm, planes_mm
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam, Layer, Plan, ShifterSetting
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import Scene

SPACING_SIGMAS = 1.1
LAYER_SIGMAS = 1.7
SHORTFALL_MM = 3.0  # a Bragg peak this far from the target's edge still covers it


def place_spots(scene: Scene, plan: Plan, machine: Machine, scenarios: Sequence[Scenario], config: Config) -> Plan:
    """Fills a plan's beams with spots, each with a meterset of one."""
    points_mm = scene.grid.points(np.concatenate([scene.structures[label].core(0.3) for label in scene.targets]))
    if not all(within.all() for within in _within_fields(machine, plan, points_mm)):
        centre_mm = ((points_mm.min(0) + points_mm.max(0)) / 2).round(1)
        pairs = zip(plan.beams, config.beams, strict=True)
        moved = tuple(evolve(beam, isocentre_mm=own.isocentre_mm or centre_mm) for beam, own in pairs)
        plan = evolve(plan, beams=moved)
    parts = zip(plan.beams, config.beams, _in_fields(machine, plan, config.beams, points_mm), strict=True)
    filled = parallel_map(lambda part: _fill(scene, machine, scenarios, config.spots, *part), parts)
    return evolve(plan, beams=tuple(filled))


def _within_fields(machine: Machine, plan: Plan, points_mm: Array) -> list[Array]:
    """For each beam, whether each point lies in its largest field."""
    frames = (BeamFrame.of(beam, plan.position, machine.sad_mm) for beam in plan.beams)
    half_mm = np.divide(machine.delivery.field_mm, 2)
    return [np.asarray((np.abs(frame.project(points_mm)[:, :2]) <= half_mm).all(1)) for frame in frames]


def _in_fields(machine: Machine, plan: Plan, beams: Sequence[BeamSettings], points_mm: Array) -> list[Array]:
    """The target's points within each beam's largest field. Only a beam with its own isocentre may leave some out."""
    field_mm, inside = machine.delivery.field_mm, _within_fields(machine, plan, points_mm)
    low, high = points_mm.min(0), points_mm.max(0)
    cure = (
        "the largest field of machine '{}', {:g} x {:g} mm. Give beams their own isocentres, so that each treats a "
        "part: beams = [{{ gantry_deg = 0, isocentre_mm = [x, y, z] }}, ...]. The target lies from {} to {} mm."
    ).format(machine.name, *field_mm, low.round().tolist(), high.round().tolist())
    for beam, settings, within in zip(plan.beams, beams, inside, strict=True):
        require(within.all() or settings.isocentre_mm, f"From beam {beam.number}, the target does not fit {cure}")
        require(within.any(), f"From beam {beam.number}, none of the target lies in {cure}")
    require(np.any(inside, 0).all(), f"For every beam, part of the target lies beyond {cure}")
    return [points_mm[within] for within in inside]


def _fill(
    scene: Scene,
    machine: Machine,
    scenarios: Sequence[Scenario],
    spots: SpotSettings,
    beam: Beam,
    settings: BeamSettings,
    points_mm: Array,
) -> Beam:
    frame = BeamFrame.of(beam, scene.case.position, machine.sad_mm)
    xyw_mm = frame.project(points_mm)
    depths = DepthMap.trace(scene.spr, frame, xyw_mm[:, :2], margin_mm=20)
    target_mm = np.column_stack([xyw_mm[:, :2], depths.at(xyw_mm)])
    w_mm = depths.depth_mm.grid.centres(2)
    skin_w_mm = float(w_mm[(depths.depth_mm.values > 1).any((0, 1)).argmax()])
    gap = _gap_to_target(frame, target_mm, scenarios, spots.margin_mm + max(scene.grid.spacing_mm) / 2)
    delivery, clear_mm = machine.delivery, round(spots.air_gap_mm - skin_w_mm, 1)
    shifter_mm = round(clear_mm + max(delivery.shifter_offset_mm, 0), 1)
    error = max(abs(scenario.density_percent) for scenario in scenarios) / 100
    ends_mm = np.quantile(target_mm[:, 2], [0.002, 0.998]) * (1 - error, 1 + error)
    shifter = _shifter(machine, beam, settings.range_shifter, ends_mm, shifter_mm)
    pencils = _ladder(machine, shifter, gap.grid.bounds_mm[:, 2], spots.layer_spacing_mm)
    require(pencils, f"Machine '{machine.name}' has no energy that stops in the target of beam {beam.number}.")

    middle = list(pencils.values())[len(pencils) * 2 // 3]
    sigma_mm = middle.variance_mm2(middle.range_mm, skin_w_mm + middle.range_mm)[middle.weight.argmax()].min() ** 0.5
    spacing_mm = spots.spacing_mm or round(SPACING_SIGMAS * sigma_mm, 1)
    x, y = (spacing_mm * np.arange(low // spacing_mm, high // spacing_mm + 1) for low, high in gap.grid.bounds_mm.T[:2])
    check_size("spots", len(x) * len(y) * len(pencils) / 4)
    lattice_mm = np.stack(np.meshgrid(x, y), -1).round(2)
    lattice_mm[1::2] = lattice_mm[1::2, ::-1]  # scanned back and forth
    xy_mm = lattice_mm[(np.abs(lattice_mm) <= np.divide(delivery.field_mm, 2)).all(-1)]
    free_mm = _free_depth_mm(scene, spots.avoid, frame, xy_mm)
    layers = []
    for energy_mev, pencil in pencils.items():
        peak_mm = np.column_stack([xy_mm, np.full(len(xy_mm), pencil.range_mm - pencil.range_sigma_mm / 2)])
        keep = (gap.at(peak_mm) > 0) & (pencil.range_mm < free_mm)
        if keep.any():
            layers.append(Layer(energy_mev, xy_mm[keep], np.ones(keep.sum()), shifter))
    require(layers, f"No spot of beam {beam.number} can reach the target. Choose another angle, or avoid less.")
    parked_mm = None if delivery.snout_position_mm is None else max(delivery.snout_position_mm, clear_mm)
    snout_mm = round(shifter_mm - delivery.shifter_offset_mm, 1) if shifter else parked_mm
    return evolve(beam, layers=tuple(layers), snout_mm=snout_mm)


def _gap_to_target(frame: BeamFrame, target_mm: Array, scenarios: Sequence[Scenario], reach_mm: float) -> Volume:
    """Over (x, y, depth): positive within reach of where the target is in any scenario."""
    moves = {(*(frame.axes[:2] @ s.shift_mm).round(1), s.density) for s in scenarios}
    moved = [target_mm * (1, 1, density) + (du, dv, 0) for du, dv, density in moves]
    pitch_mm = 1.5
    low, high = np.min([m.min(0) for m in moved], 0) - reach_mm - 3, np.max([m.max(0) for m in moved], 0) + reach_mm + 3
    grid = Grid(low, (pitch_mm,) * 3, (high - low) // pitch_mm + 2)
    empty = np.ones(grid.shape, bool)
    for points_mm in moved:
        empty[tuple(np.rint(grid.index(points_mm)).astype(int).T)] = False
    return Volume(grid, (reach_mm - scipy.ndimage.distance_transform_edt(empty, pitch_mm)).astype(np.float32))


def _shifter(machine: Machine, beam: Beam, wanted: str, ends_mm: Array, distance_mm: float) -> ShifterSetting | None:
    """The thinnest choice with which the machine reaches both ends of the target."""
    known = sorted(machine.range_shifters, key=lambda shifter: shifter.wet_mm)
    words: dict[str, list[str | None]] = {"auto": [None, *(shifter.id for shifter in known)], "none": [None]}
    energies = _energies_mev(machine)
    least_mm, most_mm = (Pencil.of(machine, energies[end]).range_mm for end in (0, -1))
    shallow_mm, deep_mm = ends_mm
    for name in words.get(wanted.lower(), [wanted]):
        shifter = name and machine.shifter(ShifterSetting(name, distance_mm))
        wet_mm = shifter.wet_mm if shifter else 0
        if least_mm - wet_mm <= shallow_mm + SHORTFALL_MM and deep_mm - SHORTFALL_MM <= most_mm - wet_mm:
            return ShifterSetting(shifter.id, distance_mm, wet_mm) if shifter else None
    raise SteadybeamError(
        f"The target is out of reach of beam {beam.number}: with range errors it lies {shallow_mm:.0f} to "
        f"{deep_mm:.0f} mm deep, and machine '{machine.name}' reaches {least_mm:.0f} to {most_mm:.0f} mm, less any "
        f"range shifter ({', '.join(f'{s.id} {s.wet_mm:g} mm' for s in known) or 'it has none'}). "
        "Choose another angle, range shifter or machine."
    )


def _energies_mev(machine: Machine) -> Array:
    low, high = machine.nominal_mev[[0, -1]]
    listed = np.sort(machine.delivery.energies_mev or np.arange(np.ceil(10 * low), 10 * high + 1e-6) / 10)
    return np.asarray(listed[(listed >= low) & (listed <= high)])


def _ladder(
    machine: Machine, shifter: ShifterSetting | None, depths: Array, spacing_mm: float | None
) -> dict[float, Pencil]:
    """Deliverable energies, from the deepest range that is needed to the shallowest."""
    energies = _energies_mev(machine)
    ranges_mm = water.range_mm(np.interp(energies, machine.nominal_mev, machine.mean_mev))
    ranges_mm += Pencil.of(machine, energies[-1], shifter).range_mm - ranges_mm[-1]
    pencils, wanted_mm, count = {}, depths[1], len(energies)
    while count and wanted_mm > max(depths[0], 1):
        count = int(np.abs(ranges_mm[:count] - wanted_mm).argmin())
        pencil = Pencil.of(machine, energies[count], shifter)
        if pencil.range_mm > 0.5:
            pencils[float(energies[count])] = pencil
        wanted_mm = ranges_mm[count] - (spacing_mm or max(LAYER_SIGMAS * pencil.range_sigma_mm, 1.5))
    return pencils


def _free_depth_mm(scene: Scene, avoid: Sequence[str], frame: BeamFrame, xy_mm: Array) -> Array:
    """For each ray, the depth at which it meets a region that it must avoid."""
    free_mm, w_mm = np.full(len(xy_mm), np.inf), planes_mm(scene.spr.grid, frame)
    for label in (required_label(scene, name, "spots.avoid") for name in avoid):
        inside = along_rays(scene.structures[label].on(scene.grid), frame, xy_mm, w_mm) > 0.25
        free_mm = np.minimum(free_mm, np.where(inside, depths_mm(scene.spr, frame, xy_mm, w_mm), np.inf).min(1))
    return free_mm
