"""What the reader of a result must be told, in the same words in the terminal, the summary and the report."""

from collections.abc import Iterable, Sequence

from steadybeam.core.contracts.config import AccuracySettings
from steadybeam.core.patient.labels import label_of
from steadybeam.core.values.case import Roi
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.results import Evaluation, Solution, Status
from steadybeam.core.values.scene import Material, Scene


def about_inputs(scene: Scene, machine: Machine, goals: Iterable[Goal] = ()) -> list[str]:
    absent = sorted({goal.roi for goal in goals if not label_of(scene, goal.roi)})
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
        f"The plan misses the goal '{v.goal}': {v.value:.1f} {v.goal.unit} in the scenario '{v.scenario.label}'."
        for v in evaluation.verdicts
        if not v.met
    ]
    if notes and cause:
        notes.append(cause)
    if not evaluation.verdicts:
        notes.append("No goals were set, so the plan is not judged.")
    reached = max(evaluation.uncertainty_percent)
    if reached > max(accuracy.percent, accuracy.other_percent, 1):
        notes.append(f"The statistical uncertainty is {reached:.1f} % a voxel, which widens every histogram.")
    return notes


def about_solver(runs: Sequence[Solution]) -> list[str]:
    """A note on a solver that ended badly. Stopping at the iteration limit is the plan of the method, and no news."""
    status = runs[-1].status
    return [f"The solver {status.value}."] if status in (Status.STALLED, Status.INFEASIBLE) else []


def about_amendments(rois: Sequence[Roi]) -> list[str]:
    names = ", ".join(f"'{roi.name}'" for roi in rois)
    return [f"The plan needs RS.dcm, a structure set that adds or changes {names}."] if rois else []
