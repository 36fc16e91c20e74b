"""From a case as drawn to one that is ready for dose: roles, the dose grid, structures on it, and the medium."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from attrs import evolve

from steadybeam.core.compute import thread_count
from steadybeam.core.contracts.config import MimicTerm
from steadybeam.core.contracts.job import Job
from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.limits import check_memory
from steadybeam.core.patient import roles
from steadybeam.core.patient.body import body_of
from steadybeam.core.patient.materials import Materials, boluses_of, drawn_boluses
from steadybeam.core.patient.medium import medium_of
from steadybeam.core.patient.regions import around, union
from steadybeam.core.patient.structures import RINGS, check_target, rings, structure_of
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.values.case import DEVICES, Case, Roi
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.plan import Beam, Plan
from steadybeam.core.values.scene import Contoured, Scene

Item = TypeVar("Item", Goal, MimicTerm)
PENUMBRA_MM = 30.0  # how far beside its outermost spot a beam still has protons
VOXEL_BYTES, THREAD_BYTES = 80, 8  # of memory at the peak of a run, for each voxel of the dose grid


def prepare(job: Job, case: Case, needs_target: bool = True, plan: Plan | None = None) -> Scene:
    """The scene for the beams of a plan or, without one, for the configured beams."""
    config, position = job.config, case.position or (plan.position if plan else "")
    require(position, "The CT has no PatientPosition, so the beams cannot be placed. Export it with that attribute.")
    assigned = roles.assign(case.rois, config.rois, ask=needs_target)
    if needs_target and "ctv" not in assigned:
        raise roles.no_target(case.rois)
    overrides = {roles.find(case.rois, name): override for name, override in config.overrides.items()}
    materials = Materials.of(case.rois, overrides, assigned.get("external", []), job.calibration)
    external, changes = body_of(case.ct, assigned.get("external", []))
    assert external.coverage
    regions = _regions(case, assigned, external)
    drawn = _on_dose_grid(job, evolve(case, rois=materials.rois, position=position), regions, external.coverage)
    if needs_target:
        _check_needs(job, drawn, regions)
    plan = plan or (beams(job, drawn) if needs_target else None)
    boluses, unused = boluses_of(drawn.case, plan, materials)
    medium = medium_of(
        case.ct, job.calibration, external.coverage, materials, config, _reach(job, drawn, plan), boluses
    )
    notes = [*case.notes, *changes, *materials.notes, *unused]
    notes += [
        f"{s.outside_percent:.0f} % of '{s.name}' lies outside the body. It is judged on the part inside."
        for s in drawn.structures.values()
        if s.outside_percent > 0.5
    ]
    added = [each.roi for each in medium.materials if case.structure_set and each.roi.number is None]
    amended = tuple(dict.fromkeys([*materials.configured, *added, *([external] if changes else [])]))
    return Scene(drawn.case, drawn.grid, drawn.structures, medium, tuple(notes), amended)


def beams(job: Job, scene: Contoured, centre_mm: Array | None = None) -> Plan:
    """The configured beams, with no spots yet. Each refers to every bolus."""
    ctv, settings = scene.structures["ctv"], job.config
    if centre_mm is None:
        centre_mm = np.average(scene.grid.points(ctv.voxels), 0, ctv.coverage).round(1)
    return Plan(
        tuple(
            Beam(
                beam.gantry_deg % 360,
                beam.couch_deg % 360,
                beam.isocentre_mm or centre_mm,
                name=f"B{number} G{beam.gantry_deg % 360:.0f}",
                number=number,
                boluses=drawn_boluses(scene.case),
            )
            for number, beam in enumerate(settings.beams, 1)
        ),
        settings.prescription.fractions,
        job.machine.name,
        scene.case.position,
        scene.case.frame_of_reference,
        settings.prescription.dose_gy,
        calibration_name=job.calibration.name,
    )


def label_of(scene: Contoured, name: str) -> str | None:
    """The key of the structure that a role or an ROI's name stands for; None for a role that the case lacks."""
    if name.casefold() in (*roles.ROLES, *RINGS) and name.casefold() in scene.structures:
        same = [key for key, s in scene.structures.items() if s.name == name and name != name.casefold()]
        return same[0] if same else name.casefold()
    try:
        roi = roles.find(scene.case.rois, name)
    except SteadybeamError:
        if name.casefold() in (*roles.ROLES, *RINGS):
            return None
        if any(roi.name == name for roi in scene.case.rois):
            raise
        raise unknown("ROI", name, {*scene.structures, *(roi.name for roi in scene.case.rois)}) from None
    found = [key for key, structure in scene.structures.items() if structure.name == roi.name]
    require(
        found or name.casefold() in roles.ROLES,
        f"ROI '{name}' has no volume inside the body. Draw it, or leave it out.",
    )
    return found[0] if found else None


def required_label(scene: Contoured, name: str, user: str) -> str:
    """The same, for a `user` of the ROI that cannot do without it."""
    label = label_of(scene, name)
    require(label, f"{user} needs '{name}', which no ROI in the body plays. Name one with --roi {name.lower()}=NAME.")
    return str(label)


def labelled(scene: Contoured, items: Iterable[Item]) -> list[tuple[str, Item]]:
    """Goals or terms with their structures' keys. Mimicking terms and a preset's goals may name an absent role."""

    def label(item: Item) -> str | None:
        if isinstance(item, Goal) and not item.optional:
            return required_label(scene, item.roi, f"The goal '{item}'")
        return label_of(scene, item.roi)

    return [(found, item) for item in items if (found := label(item))]


def targets(job: Job, scene: Contoured) -> list[str]:
    """The CTV, and every structure in which a goal asks for dose."""
    goals = labelled(scene, (*job.config.objectives, *job.config.constraints))
    return list(dict.fromkeys(["ctv", *(label for label, goal in goals if goal.at_least)]))


def _regions(case: Case, assigned: Mapping[str, Sequence[Roi]], external: Roi) -> dict[str, Roi]:
    """By role, and then the other ROIs of the patient by name."""
    regions = {role: union(case.ct.grid, found) for role, found in assigned.items() if role != "external"}
    regions["external"] = external
    alone = [found[0] for found in assigned.values() if len(found) == 1]
    for roi in (roi for roi in case.rois if roi not in alone and roi.kind not in DEVICES):
        label = roi.name
        while label in (*regions, *roles.ROLES, *RINGS):
            label += "'"
        regions[label] = roi
    return regions


def _on_dose_grid(job: Job, case: Case, regions: Mapping[str, Roi], external: Volume) -> Contoured:
    grid_mm, ct = job.config.grid_mm, case.ct.grid
    grid = ct.covering(external.grid.bounds_mm, None if isinstance(grid_mm, str) else grid_mm)
    check_memory(
        grid.size * (VOXEL_BYTES + THREAD_BYTES * thread_count()),
        f"A dose grid of {grid.size:,} voxels",
        "Use a larger grid_mm, or fewer threads.",
    )
    body = external.within(grid)
    structures = {label: found for label, roi in regions.items() if (found := structure_of(roi, body))}
    if "ctv" in structures:
        structures |= rings(structures["ctv"], structures["external"], grid)
    return Contoured(case, grid, structures)


def _check_needs(job: Job, scene: Contoured, regions: Mapping[str, Roi]) -> None:
    """A mistyped or unusable ROI is found before the long work starts."""
    check_target(regions["ctv"], scene.structures.get("ctv"), scene.case.ct.grid)
    for label, goal in labelled(scene, job.config.goals):
        if goal.at_least and label in regions and label != "external":
            check_target(regions[label], scene.structures[label], scene.case.ct.grid)
    for name in job.config.spots.avoid:
        required_label(scene, name, "spots.avoid")


def _reach(job: Job, scene: Contoured, plan: Plan | None) -> Grid:
    """A box around the beams' paths through the CT and the ROIs. Beams with no spots yet cover the targets."""
    ct = scene.case.ct.grid
    world = around(ct, [ct, *(roi.whole.grid for roi in scene.case.rois if roi.whole)])
    if not plan:
        return world
    shift_mm = max(float(np.linalg.norm(scenario.shift_mm)) for scenario in job.config.scenarios.scenarios())
    margin_mm = PENUMBRA_MM + (shift_mm if plan.spots else 2 * shift_mm + job.config.spots.margin_mm)
    voxels = [] if plan.spots else [scene.structures[label].voxels for label in targets(job, scene)]
    coarse, crossed = world.respaced(10), []
    for beam in plan.beams:
        frame = BeamFrame.of(beam, plan.position, job.machine.sad_mm)
        aims = [layer.xy_mm for layer in beam.layers] + [frame.project(scene.grid.points(v))[:, :2] for v in voxels]
        crossed += [frame.covers(coarse, np.concatenate(aims), margin_mm)] if beam.spots or voxels else []
    paths = Volume(coarse, np.any(crossed, 0)).trimmed()
    return world.covering(paths.grid.bounds_mm) if paths else world
