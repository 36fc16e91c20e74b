"""Places spots so that they cover the targets in every scenario."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import scipy
from attrs import evolve, frozen

from steadybeam.core.compute import parallel_map
from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.sections import BeamSettings, SpotSettings
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.limits import check_size
from steadybeam.core.patient.labels import required_label
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.physics.rays import DepthMap
from steadybeam.core.planning.layers import Shifter, ladder, out_of_reach, shifters_for, within_reach
from steadybeam.core.planning.obstacles import Obstacles
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam, Layer, Plan, ShifterSetting
from steadybeam.core.values.scenarios import Scenario, largest_range_error
from steadybeam.core.values.scene import Scene

SPACING_SIGMAS = 1.1
UNREACHED = 0.02  # a case is refused if no beam can reach a larger share of a target
BEHIND_MM = 8.0  # so far behind an obstacle, the spots beside it still give dose


@frozen(eq=False)
class Aim:
    """The targets' points that one beam treats, as it sees them."""

    beam: Beam
    frame: BeamFrame
    treated: Array  # for each of all the points
    target_mm: Array  # [treated point, x y depth]
    depths_mm: Array  # [least and greatest with range errors, treated point]
    skin_w_mm: float

    @classmethod
    def of(
        cls, images: Sequence[tuple[Scene, Array]], beam: Beam, machine: Machine, treated: Array, error: float
    ) -> Self:
        """Each image comes with its points."""
        frame, seen, skin_w_mm = BeamFrame.of(beam, images[0][0].case.position, machine.sad_mm), [], np.inf
        for scene, points_mm in images:
            xyw_mm = frame.project(points_mm)
            depths = DepthMap.trace(scene.spr, frame, xyw_mm[:, :2], margin_mm=20)
            seen.append(np.column_stack([xyw_mm[:, :2], depths.at(xyw_mm)]))
            entry = (depths.depth_mm.values > 1).any((0, 1)).argmax()
            skin_w_mm = min(skin_w_mm, depths.depth_mm.grid.centres(2)[entry])
        target_mm = np.concatenate(seen)[treated]
        return cls(beam, frame, treated, target_mm, np.outer((1 - error, 1 + error), target_mm[:, 2]), float(skin_w_mm))


def place_spots(scene: Scene, plan: Plan, machine: Machine, scenarios: Sequence[Scenario], config: Config) -> Plan:
    """Fills a plan's beams with spots, each with a meterset of one."""
    cores = [{label: own.structures[label].core(0.3) for label in scene.targets} for own in scene.every.values()]
    voxels, settings = [np.unique(np.concatenate([*each.values()])) for each in cores], config.given_beams
    images = list(zip(scene.every.values(), map(scene.grid.points, voxels), strict=True))
    points_mm, pairs = np.concatenate([points_mm for _, points_mm in images]), list(zip(voxels, cores, strict=True))
    members = {label: np.concatenate([np.isin(own, each[label]) for own, each in pairs]) for label in scene.targets}
    if not all(within.all() for within in _within_fields(machine, plan, points_mm)):
        centre_mm = ((points_mm.min(0) + points_mm.max(0)) / 2).round(1)
        moved = (evolve(b, isocentre_mm=settings[n].isocentre_mm or centre_mm) for n, b in enumerate(plan.beams))
        plan = evolve(plan, beams=tuple(moved))
    asked = [np.any([members[label] for label in targets_of(scene, own)], 0) for own in settings]
    for label, inside in members.items():
        require(np.any(asked, 0)[inside].all(), f"No beam treats '{scene.structures[label].name}'. Give it to one.")
    parts, error = (
        zip(plan.beams, _in_fields(machine, plan, settings, points_mm, asked), strict=True),
        largest_range_error(scenarios),
    )
    aims = list(parallel_map(lambda part: Aim.of(images, part[0], machine, part[1], error), parts))
    directions, wanted = np.array([aim.frame.axes[2] for aim in aims]), [own.range_shifter for own in settings]
    shifted = list(zip(aims, shifters_for(machine, wanted, directions, [aim.depths_mm for aim in aims]), strict=True))
    obstacles = Obstacles.of(scene, config.spots, scenarios)
    _check_reach(machine, obstacles, shifted, members)
    filled = parallel_map(lambda pair: _fill(machine, scenarios, config.spots, obstacles, *pair), shifted)
    return evolve(plan, beams=tuple(filled))


def targets_of(scene: Scene, beam: BeamSettings) -> list[str]:
    """The keys of the targets that a beam treats."""
    labels = [required_label(scene, name, "A beam") for name in beam.targets]
    for label in {*labels} - {*scene.targets}:
        raise SteadybeamError(f"A beam is to treat '{label}', which is no target. Give it a dose with --target.")
    return labels or list(scene.targets)


def _check_reach(
    machine: Machine, obstacles: Obstacles, aims: Sequence[tuple[Aim, Shifter]], members: Mapping[str, Array]
) -> None:
    """Each beam must reach something, and together they must reach nearly all of every target."""
    reached, causes = np.zeros(len(aims[0][0].treated), bool), []
    for aim, shifter in aims:
        xy_mm, ray = np.unique(2 * np.rint(aim.target_mm[:, :2] / 2), axis=0, return_inverse=True)
        barred = {out_of_reach(machine, aim.depths_mm): ~within_reach(machine, shifter, aim.depths_mm)}
        for words, met_mm in obstacles.along(aim.frame, xy_mm).items():
            barred[f"it {words}"] = aim.target_mm[:, 2] > met_mm[ray] + BEHIND_MM
        free, cause = ~np.any([*barred.values()], 0), max(barred, key=lambda words: barred[words].sum())
        require(free.any(), f"No spot of beam {aim.beam.number} can reach the target, since {cause}")
        causes.append((free.mean(), f"For beam {aim.beam.number}, {cause}"))
        reached[aim.treated] |= free
    for label, inside in members.items():
        name, share = obstacles.scene.structures[label].name, 1 - reached[inside].mean()
        require(share <= UNREACHED, f"No beam can reach {share:.0%} of the target '{name}'. {min(causes)[1]}")


def _within_fields(machine: Machine, plan: Plan, points_mm: Array) -> list[Array]:
    """For each beam, whether each point lies in its largest field."""
    frames = (BeamFrame.of(beam, plan.position, machine.sad_mm) for beam in plan.beams)
    half_mm = np.divide(machine.delivery.field_mm, 2)
    return [np.asarray((np.abs(frame.project(points_mm)[:, :2]) <= half_mm).all(1)) for frame in frames]


def _in_fields(
    machine: Machine, plan: Plan, beams: Sequence[BeamSettings], points_mm: Array, asked: Sequence[Array]
) -> Array:
    """The points asked of each beam that lie in its largest field. Only one with its own isocentre may lose some."""
    field_mm, inside = machine.delivery.field_mm, np.logical_and(_within_fields(machine, plan, points_mm), asked)
    low, high = points_mm.min(0), points_mm.max(0)
    cure = (
        "the largest field of machine '{}', {:g} x {:g} mm. Give beams their own isocentres, so that each treats a "
        "part: beams = [{{ gantry_deg = 0, isocentre_mm = [x, y, z] }}, ...]. The target lies from {} to {} mm."
    ).format(machine.name, *field_mm, low.round().tolist(), high.round().tolist())
    for beam, settings, within, own in zip(plan.beams, beams, inside, asked, strict=True):
        require(within[own].all() or settings.isocentre_mm, f"From beam {beam.number}, the target does not fit {cure}")
        require(within.any(), f"From beam {beam.number}, none of the target lies in {cure}")
    require(np.any(inside, 0).all(), f"For every beam, part of the target lies beyond {cure}")
    return np.asarray(inside)


def _fill(
    machine: Machine, scenarios: Sequence[Scenario], spots: SpotSettings, obstacles: Obstacles, aim: Aim, slab: Shifter
) -> Beam:
    reach_mm, number = spots.margin_mm + max(obstacles.scene.grid.spacing_mm) / 2, aim.beam.number
    gap, delivery = _gap_to_target(aim.frame, aim.target_mm, scenarios, reach_mm), machine.delivery
    clear_mm = round(spots.air_gap_mm - aim.skin_w_mm, 1)
    shifter_mm = round(clear_mm + max(delivery.shifter_offset_mm, 0), 1)
    setting = ShifterSetting(slab.id, shifter_mm, slab.wet_mm) if slab else None
    rungs = ladder(machine, setting, gap.grid.bounds_mm[:, 2], spots)
    require(rungs, f"Machine '{machine.name}' has no energy that stops in the target of beam {number}.")

    middle = rungs[len(rungs) * 2 // 3][2]
    variance_mm2 = middle.variance_mm2(middle.range_mm, aim.skin_w_mm + middle.range_mm)[middle.weight.argmax()].min()
    spacing_mm = spots.spacing_mm or round(spots.coarseness * SPACING_SIGMAS * variance_mm2**0.5, 1)
    x, y = (spacing_mm * np.arange(low // spacing_mm, high // spacing_mm + 1) for low, high in gap.grid.bounds_mm.T[:2])
    check_size("spots", len(x) * len(y) * len(rungs) / 4)
    lattice_mm = np.stack(np.meshgrid(x, y), -1).round(2)
    lattice_mm[1::2] = lattice_mm[1::2, ::-1]  # scanned back and forth
    xy_mm = lattice_mm[(np.abs(lattice_mm) <= np.divide(delivery.field_mm, 2)).all(-1)]
    free_mm, layers = obstacles.free_mm(aim.frame, xy_mm), []
    for energy_mev, shifter, pencil in rungs:
        peak_mm = np.column_stack([xy_mm, np.full(len(xy_mm), pencil.range_mm - pencil.range_sigma_mm / 2)])
        keep = (gap.at(peak_mm) > 0) & (pencil.range_mm < free_mm)
        if keep.any():
            layers.append(Layer(energy_mev, xy_mm[keep], np.ones(keep.sum()), shifter))
    require(layers, f"No spot of beam {number} can reach the target. Choose another angle, or avoid less.")
    parked_mm = None if delivery.snout_position_mm is None else max(delivery.snout_position_mm, clear_mm)
    snout_mm = round(shifter_mm - delivery.shifter_offset_mm, 1) if slab else parked_mm
    return evolve(aim.beam, layers=tuple(layers), snout_mm=snout_mm)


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
