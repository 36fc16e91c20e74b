"""Which structure a goal means, by a role or by an ROI's name."""

from collections.abc import Iterable
from typing import TypeVar

from steadybeam.core.contracts.config import MimicTerm
from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.patient import roles
from steadybeam.core.patient.structures import RINGS
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.scene import Contoured

Item = TypeVar("Item", Goal, MimicTerm)


def label_of(scene: Contoured, name: str) -> str | None:
    """The key of the structure that a role or an ROI's name stands for; None for a role that the case lacks."""
    if name.casefold() in (*scene.roles, *RINGS) and name.casefold() in scene.structures:
        same = [key for key, s in scene.structures.items() if s.name == name and name != name.casefold()]
        return same[0] if same else name.casefold()
    try:
        roi = roles.find(scene.case.rois, name)
    except SteadybeamError:
        if name.casefold() in (*scene.roles, *RINGS):
            return None
        if any(roi.name == name for roi in scene.case.rois):
            raise
        raise unknown("ROI", name, {*scene.structures, *(roi.name for roi in scene.case.rois)}) from None
    found = [key for key, structure in scene.structures.items() if structure.name == roi.name]
    require(
        found or name.casefold() in scene.roles,
        f"ROI '{name}' has no volume inside the body. Draw it, or leave it out.",
    )
    return found[0] if found else None


def required_label(scene: Contoured, name: str, user: str) -> str:
    """The key of a structure that a `user` cannot do without."""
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
