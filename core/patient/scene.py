"""From a case as drawn to one that is ready for dose: roles, the dose grid, structures on it, and the medium."""

from collections.abc import Mapping, Sequence

import numpy as np
from attrs import asdict, evolve

from steadybeam.core.compute import parallel_map, thread_count
from steadybeam.core.contracts.config import Config
from steadybeam.core.errors import require
from steadybeam.core.limits import check_memory
from steadybeam.core.patient import roles
from steadybeam.core.patient.body import body_of
from steadybeam.core.patient.derived import with_derived
from steadybeam.core.patient.labels import labelled, required_label
from steadybeam.core.patient.levels import with_targets
from steadybeam.core.patient.materials import Materials, boluses_of, drawn_boluses
from steadybeam.core.patient.medium import medium_of
from steadybeam.core.patient.regions import around, union
from steadybeam.core.patient.structures import RINGS, check_target, rings, structure_of
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import DEVICES, Case, Roi
from steadybeam.core.values.grid import Grid, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam, Plan
from steadybeam.core.values.scenarios import Scenario, largest_shift_mm
from steadybeam.core.values.scene import BODY, TARGET, Contoured, Scene

PENUMBRA_MM = 30.0  # how far beside its outermost spot a beam still has protons
VOXEL_BYTES, THREAD_BYTES = 80, 8  # of memory at the peak of a run, for each voxel of the dose grid


def prepare(
    case: Case,
    config: Config,
    machine: Machine,
    calibration: Calibration,
    scenarios: Sequence[Scenario],
    plan: Plan | None = None,
    needs_target: bool = True,
    grid: Grid | None = None,
    room_mm: float = 0.0,
) -> Scene:
    """The scene for the beams of a plan or, without one, for the configured beams.

    The dose `grid` is by default around the body, with `room_mm` to spare.
    """
    position = case.position or (plan.position if plan else "")
    require(position, "The CT has no PatientPosition, so the beams cannot be placed. Export it with that attribute.")
    case = with_derived(case, config)
    assigned = roles.assign(case.rois, config.rois, config.naming, ask=needs_target)
    if needs_target:
        roles.target_of(assigned, case.rois, config.naming)
    overrides = {roles.find(case.rois, name): override for name, override in config.overrides.items()}
    materials = Materials.of(case.rois, overrides, assigned.get(BODY, []), calibration)
    external, changes = body_of(case.ct, assigned.get(BODY, []))
    assert external.coverage
    regions = _regions(case, assigned, external, config.naming.keys)
    spacing_mm = None if isinstance(config.grid_mm, str) else config.grid_mm
    bounds_mm = external.coverage.grid.bounds_mm
    grid = grid or case.ct.grid.covering(bounds_mm + room_mm * np.array([[-1, -1, 0], [1, 1, 0]]), spacing_mm)
    placed = evolve(case, rois=materials.rois, position=position)
    drawn = _on_dose_grid(placed, regions, external.coverage, config, grid)
    if needs_target:
        drawn = _with_targets(drawn, regions, config)
        plan = plan or (aimed_beams(drawn, config, machine, calibration) if config.given_beams else None)
    boluses, unused = boluses_of(drawn.case, plan, materials)
    reach = _reach(drawn, plan, machine, scenarios, config.spots.margin_mm)
    medium = medium_of(case.ct, calibration, external.coverage, materials, config, reach, boluses)
    notes = [*case.notes, *changes, *materials.notes, *unused]
    notes += [
        f"{s.outside_percent:.0f} % of '{s.name}' lies outside the body. It is judged on the part inside."
        for s in drawn.structures.values()
        if s.outside_percent > 0.5
    ]
    added = [each.roi for each in medium.materials if case.structure_set and each.roi.number is None]
    amended = tuple(dict.fromkeys([*materials.configured, *added, *([external] if changes else [])]))
    return Scene(**asdict(drawn, recurse=False), medium=medium, notes=tuple(notes), amended=amended)


def _regions(case: Case, assigned: Mapping[str, Sequence[Roi]], external: Roi, keys: Sequence[str]) -> dict[str, Roi]:
    """By role, and then the other ROIs of the patient by name."""
    regions = {role: union(case.ct.grid, found) for role, found in assigned.items() if role != BODY}
    regions[BODY] = external
    alone = [found[0] for found in assigned.values() if len(found) == 1]
    for roi in (roi for roi in case.rois if roi not in alone and roi.kind not in DEVICES):
        label = roi.name
        while label in (*regions, *keys, *RINGS):
            label += "'"
        regions[label] = roi
    return regions


def _on_dose_grid(case: Case, regions: Mapping[str, Roi], external: Volume, config: Config, grid: Grid) -> Contoured:
    needed = grid.size * (VOXEL_BYTES + THREAD_BYTES * thread_count())
    check_memory(needed, f"A dose grid of {grid.size:,} voxels", "Use a larger grid_mm, or fewer threads.")
    body = external.within(grid)
    found = parallel_map(lambda roi: structure_of(roi, body), regions.values())
    structures = {label: structure for label, structure in zip(regions, found, strict=True) if structure}
    if TARGET in structures:
        structures |= rings(structures[TARGET], structures[BODY], grid)
    absent = [name.casefold() for name in config.derived if all(roi.name != name for roi in case.rois)]
    targets = (TARGET,) if TARGET in structures else ()
    return Contoured(case, grid, structures, (*config.naming.keys, *absent), targets, {})


def _with_targets(scene: Contoured, regions: Mapping[str, Roi], config: Config) -> Contoured:
    """A mistyped or unusable ROI is found before the long work."""
    check_target(regions[TARGET], scene.structures.get(TARGET), scene.case.ct.grid)
    scene = with_targets(scene, config)
    for label in {*scene.targets, *(label for label, goal in labelled(scene, config.goals) if goal.at_least)}:
        if label in regions and label != BODY:
            check_target(regions[label], scene.structures[label], scene.case.ct.grid)
    for name in config.spots.avoid:
        required_label(scene, name, "spots.avoid")
    return scene


def _reach(
    scene: Contoured, plan: Plan | None, machine: Machine, scenarios: Sequence[Scenario], spot_margin_mm: float
) -> Grid:
    """A box around the beams' paths through the CT and the ROIs. Beams with no spots yet cover the targets."""
    ct = scene.case.ct.grid
    world = around(ct, [ct, *(roi.whole.grid for roi in scene.case.rois if roi.whole)])
    if not plan:
        return world
    shift_mm = largest_shift_mm(scenarios)
    margin_mm = PENUMBRA_MM + (shift_mm if plan.spots else 2 * shift_mm + spot_margin_mm)
    voxels = [] if plan.spots else [scene.structures[label].voxels for label in scene.targets]
    coarse, crossed = world.respaced(10), []
    for beam in plan.beams:
        frame = BeamFrame.of(beam, plan.position, machine.sad_mm)
        aims = [layer.xy_mm for layer in beam.layers] + [frame.project(scene.grid.points(v))[:, :2] for v in voxels]
        crossed += [frame.covers(coarse, np.concatenate(aims), margin_mm)] if beam.spots or voxels else []
    paths = Volume(coarse, np.any(crossed, 0)).trimmed()
    return world.covering(paths.grid.bounds_mm) if paths else world


def aimed_beams(scene: Contoured, config: Config, machine: Machine, calibration: Calibration) -> Plan:
    """A plan with no spots yet. A beam with no isocentre of its own aims at the target, and each has every bolus."""
    centre_mm = np.average(scene.grid.points(scene.target.voxels), 0, scene.target.coverage).round(1)
    case, course, beams = scene.case, config.prescription, []
    for number, own in enumerate(config.given_beams, 1):
        beam = Beam(own.gantry_deg % 360, own.couch_deg % 360, own.isocentre_mm or centre_mm, number=number)
        beams.append(evolve(beam, name=f"B{number} G{beam.gantry_deg:.0f}", boluses=drawn_boluses(case)))
    plan = Plan(tuple(beams), course.fractions, machine.name, case.position, case.frame_of_reference, course.dose_gy)
    numbers = {roi.name: number for number, roi in case.numbered.items() if not roi.derived}
    levels = tuple((level.dose_gy, numbers.get(name)) for name, level in config.levels.items())
    return evolve(plan, calibration_name=calibration.name, levels_gy=levels)
