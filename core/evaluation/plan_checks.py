"""Plan checks: they refuse a plan whose dose cannot be calculated truthfully, and name why."""

from collections.abc import Iterator

import numpy as np
import scipy
from attrs import evolve

from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.patient.medium import METAL_HU
from steadybeam.core.physics import water
from steadybeam.core.physics.paths import COUNTS_MM, Paths
from steadybeam.core.values.case import Case
from steadybeam.core.values.grid import Array, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam, Plan
from steadybeam.core.values.scene import Doubt, Scene

SEED_CC = 0.3  # a bright spot up to this size is a marker seed or a calcification, blooming included
PATH_MM = 5.0  # a shorter path through something doubtful changes no range by much
TISSUE_SPR = 0.5
CUT_OFF = (
    "enters through a cut-off edge of the CT, so the tissue before it is unknown. Choose another angle, or use a CT "
    "that holds the whole path."
)
LACKING = "a part of the patient that the image lacks. Use an image that holds the beam's whole path."
MOVED_MM = 1.0  # a generic machine is rough by consent, unless its source distances move a spot further


def matched(plan: Plan, case: Case) -> Plan:
    """A plan made elsewhere, once it is known to fit a case. If it states no patient position, it takes the CT's."""
    check_modelled(plan)
    require(plan.spots and plan.weights.any(), "The plan has no spots with a meterset. Export it after optimisation.")
    require(
        not (plan.frame_of_reference and case.frame_of_reference) or plan.frame_of_reference == case.frame_of_reference,
        "The plan is from another frame of reference than the CT. Use the CT that it was made on.",
    )
    return evolve(plan, position=plan.position or case.position)


def check_plan(scene: Scene, plan: Plan, machine: Machine) -> list[str]:
    """Refuses beams whose dose would be wrong, and returns notes on what is doubtful but allowed."""
    for image, own in (pair for pair in scene.others.values() if pair[0].match):
        try:
            check_plan(own, plan, machine)
        except SteadybeamError as error:
            raise SteadybeamError(f"On the {image.name}: {error}") from error
    unseen = [Doubt(LACKING, scene.case.lacks, PATH_MM)] if scene.case.lacks else []
    doubts, notes = (*unseen, *scene.medium.doubts, *doubtful_numbers(scene)), []
    for beam in (beam for beam in plan.beams if beam.spots):
        paths = Paths.of(scene, machine, beam, plan.position)
        require(paths.hit.any(), f"Beam {beam.number} misses the patient. Check its isocentre against the CT.")
        for doubt in doubts:
            path_mm = np.abs(paths.through(doubt.where)).max()
            require(path_mm < doubt.least_mm, f"Beam {beam.number} crosses {doubt.problem}")
        require(cut_off(scene, paths).mean() < 0.02, f"Beam {beam.number} {CUT_OFF}")
        notes += [*_uncontoured(scene, beam, paths), *_delivery(machine, beam, paths)]
    return notes


def check_modelled(plan: Plan) -> None:
    for beam in plan.beams:
        require(
            not beam.unmodelled,
            f"Beam {beam.number} has {' and '.join(beam.unmodelled)}, which steadybeam does not model. "
            "Only scanned proton beams with no device but a range shifter can be calculated.",
        )


def cut_off(scene: Scene, paths: Paths) -> Array:
    """For each ray, whether it enters the CT in tissue, with no ROI's material to say what lies before that."""
    hu = paths.along(scene.case.ct, np.inf)
    rays, first = np.arange(len(hu))[:, None], np.isfinite(hu).argmax(1)[:, None]
    edge = rays, np.minimum(first + np.arange(2), len(paths.w_mm) - 1)
    seen = scene.medium.calibration.ratio(np.where(np.isfinite(hu[edge]), hu[edge], -1000))
    after_air = paths.spr[rays, first - 1][:, 0] < 0.1
    return np.asarray((np.minimum(paths.spr[edge], seen) > TISSUE_SPR).any(1) & after_air)


def _uncontoured(scene: Scene, beam: Beam, paths: Paths) -> Iterator[str]:
    most_mm = scene.medium.ignored_wet_mm
    wet_mm = paths.thickness_mm(scene.medium.uncontoured, upstream=most_mm is not None)
    what = f"Beam {beam.number} crosses {wet_mm:.1f} mm (water-equivalent) of something outside the External ROI"
    require(
        most_mm is None or wet_mm <= most_mm,
        f"{what}, which would be taken for air. Leave out ignored_wet_mm to count it or, if it is not there at "
        "treatment, raise ignored_wet_mm.",
    )
    if wet_mm >= COUNTS_MM:
        counts = "such as a mask or a couch. It counts as the CT shows it, unless ignored_wet_mm is set."
        yield f"{what}, {counts if most_mm is None else 'which is taken for air.'}"


def _delivery(machine: Machine, beam: Beam, paths: Paths) -> Iterator[str]:
    """What shows that the machine is not the plan's, or that it could not deliver the beam."""
    for shifter in {layer.shifter for layer in beam.layers if layer.shifter}:
        require(
            -shifter.distance_mm < paths.surface_w_mm,
            f"The range shifter of beam {beam.number}, {shifter.distance_mm:g} mm from the isocentre, would be inside "
            "the patient or what they lie on. Check the plan's snout position.",
        )
    if beam.snout_mm and -beam.snout_mm > paths.surface_w_mm:
        yield f"The snout of beam {beam.number}, {beam.snout_mm:g} mm from the isocentre, would be inside the patient."
    widest_mm = np.abs(paths.xy_mm).max(0)
    if (widest_mm > np.divide(machine.delivery.field_mm, 2) + 1).any():
        field = "{:g} x {:g} mm".format(*machine.delivery.field_mm)
        yield f"Beam {beam.number} has spots beyond the machine's largest field, {field}."
    if beam.sad_mm and (differ := machine.other_distances(beam)):
        moved_mm = widest_mm * np.abs(paths.surface_w_mm * (np.divide(1, beam.sad_mm) - np.divide(1, machine.sad_mm)))
        require(machine.generic and moved_mm.max() < MOVED_MM, f"{differ} Use the machine that the plan was made for.")
        yield differ


def doubtful_numbers(scene: Scene) -> Iterator[Doubt]:
    """Where the CT number says too little of the material."""
    calibration, grid = scene.medium.calibration, scene.spr.grid
    hu, trusted = scene.case.ct.within(grid, -1000).values, scene.spr.values <= 2 * water.AIR_SPR
    for material in scene.medium.materials:
        if material.spr is not None and material.roi.shape:
            trusted |= material.roi.shape.within(grid).values > 0
    low, high = calibration.hu[[0, -1]].astype(np.float32)  # or every voxel would be made a double
    kinds = {
        "metal or saturated CT numbers, with no override. Contour it and set overrides.NAME.spr, or choose another "
        "angle.": hu >= METAL_HU,
        f"CT numbers that calibration '{calibration.name}' does not cover ({low:g} to {high:g} HU). Extend it, or "
        "override the material.": (hu > high) | ((hu < low) & (low > -950)),
    }
    for problem, where in kinds.items():
        if box := Volume(grid, where & ~trusted).trimmed():
            labels, _ = scipy.ndimage.label(box.values)
            bulk = np.bincount(labels.ravel()) * grid.voxel_cc > SEED_CC
            yield Doubt(problem, Volume(box.grid, bulk[labels] & box.values), PATH_MM)
