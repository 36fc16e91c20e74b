"""What the reader of a result must be told, in the same words in the terminal, the summary and the report."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import scipy

from steadybeam.core.contracts.sections import AccuracySettings
from steadybeam.core.patient.labels import is_organ_limit, label_of
from steadybeam.core.values.case import Roi
from steadybeam.core.values.goals import EACH_TARGET, Goal, dose_limit_percent
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.results import Evaluation
from steadybeam.core.values.scene import Material, Scene

NOISY_PERCENT = 1.5
AT_LIMIT, BESIDE_MM = 0.93, 15.0  # an organ with this share of its limit, so near a cold spot, is taken for its cause


def about_inputs(scene: Scene, machine: Machine, goals: Iterable[Goal] = ()) -> list[str]:
    absent = sorted({g.roi for g in goals if g.roi.casefold() != EACH_TARGET and not label_of(scene, g.roi)})
    notes = {
        "The patient is simulated.": scene.case.simulated,
        "The machine is generic: it matches no clinic's, and the plan cannot be delivered.": machine.generic,
        "The CT calibration is generic: it is not that of the scanner.": scene.medium.calibration.generic,
        f"No ROI plays {' or '.join(absent)}, so the preset's goals on that are left out. Name one with --roi.": absent,
    }
    return [note for note, applies in notes.items() if applies] + about_scene(scene)


def about_scene(scene: Scene) -> list[str]:
    """What was assumed of the patient, and every material in use."""
    return [*scene.notes, *map(_in_use, scene.medium.materials)]


def _in_use(material: Material) -> str:
    start = f"Material in use: '{material.roi.name}'"
    if material.spr is None:
        return f"{start}, as the CT shows it."
    return f"{start}, with a stopping-power ratio of {material.spr:.3g}, from {material.source}."


def about_evaluation(evaluation: Evaluation, accuracy: AccuracySettings, cause: str = "") -> list[str]:
    """The goals that are missed, with what may be the `cause`, and noise that is higher than was asked for."""
    notes = [
        f"The plan {f'does not reach priority {v.goal.rank},' if v.goal.rank else 'misses the goal'} '{v.goal}': "
        f"{v.value:.1f} {v.goal.unit} in the scenario '{v.where}'."
        for v in evaluation.verdicts
        if not v.met
    ]
    if notes and cause:
        notes.append(cause)
    if not evaluation.verdicts:
        notes.append("No goals were set, so the plan is not judged.")
    reached = max(evaluation.uncertainty_percent)
    if reached > max(accuracy.percent, NOISY_PERCENT):
        notes.append(f"The statistical uncertainty is {reached:.1f} % a voxel, which widens every histogram.")
    return notes


def about_coverage(scene: Scene, evaluation: Evaluation, prescription_gy: float) -> Iterator[str]:
    """Where a target that misses its coverage is cold, and the hard limits that are reached beside it."""
    verdicts = evaluation.verdicts
    binding = [v.goal for v in verdicts if not v.goal.rank and v.value > AT_LIMIT * v.goal.limit]
    for goal in (verdict.goal for verdict in verdicts if verdict.goal.at_least and not verdict.met):
        target, gy = scene.structures[goal.roi], dose_limit_percent(goal, prescription_gy) * prescription_gy / 100
        short_gy = (gy - evaluation.extremes["lowest"].values.ravel()[target.voxels]).clip(0) * target.coverage
        if not short_gy.any():
            continue
        cold_cc, centre_mm = (
            target.coverage[short_gy > 0].sum() * target.voxel_cc,
            scene.grid.points(target.voxels[short_gy.argmax()]),
        )
        coldest = scene.grid.points(target.voxels[np.argsort(short_gy)[-50:]])

        def is_beside(other: Goal, coldest: Array = coldest) -> bool:
            organ = scipy.spatial.KDTree(scene.grid.points(scene.structures[other.roi].voxels))
            return bool(organ.query(coldest)[0].min() < BESIDE_MM)

        kept = " and ".join(f"'{g}'" for g in binding if is_organ_limit(scene, g.roi, g) and is_beside(g))
        start = f"To keep {kept}, coverage was given up: " if kept else "Where coverage falls short: "
        yield (
            f"{start}{cold_cc:.1f} cc of '{target.name}' get less than {gy:.1f} Gy in some scenario. It is coldest at "
            f"(x, y, z) = ({', '.join(f'{mm:.0f}' for mm in centre_mm)}) mm."
        )


def about_amendments(rois: Sequence[Roi]) -> list[str]:
    names = ", ".join(f"'{roi.name}'" for roi in rois)
    return [f"The plan needs RS.dcm, a structure set that adds or changes {names}."] if rois else []
