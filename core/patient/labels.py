"""Which structure a goal means, by a role or by an ROI's name."""

from collections.abc import Iterable, Iterator

from attrs import evolve

from steadybeam.core.contracts.sections import MimicTerm
from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.patient import roles
from steadybeam.core.patient.structures import RINGS
from steadybeam.core.values.goals import EACH_TARGET, Goal
from steadybeam.core.values.scene import BODY, Contoured


def label_of(scene: Contoured, name: str) -> str | None:
    """The key of the structure that a role or an ROI's name stands for; None for a role that the case lacks."""
    if name.casefold() in (*scene.roles, *RINGS) and name.casefold() in scene.structures:
        same = [key for key, s in scene.structures.items() if s.name == name and name != name.casefold()]
        return same[0] if same else name.casefold()
    if name in scene.structures and scene.structures[name].name == name and name.endswith(" alone"):
        return name
    try:
        roi = roles.find(scene.case.rois, name)
    except SteadybeamError:
        if name.casefold() in (*scene.roles, *RINGS):
            return None
        if any(roi.name == name for roi in scene.case.rois):
            raise
        raise unknown("ROI", name, {*scene.structures, *(roi.name for roi in scene.case.rois)}) from None
    found = [key for key, structure in scene.structures.items() if structure.name == roi.name]
    known = found or name.casefold() in scene.roles
    require(known, f"ROI '{name}' has no volume inside the body. Draw it, or leave it out.")
    return found[0] if found else None


def required_label(scene: Contoured, name: str, user: str) -> str:
    """The key of a structure that a `user` cannot do without."""
    label = label_of(scene, name)
    require(label, f"{user} needs '{name}', which no ROI in the body plays. Name one with --roi {name.lower()}=NAME.")
    return str(label)


def labelled[Item: (Goal, MimicTerm)](scene: Contoured, items: Iterable[Item]) -> list[tuple[str, Item]]:
    """Goals or terms with their structures' keys. Mimicking terms and a preset's goals may name an absent role.

    One on `targets` becomes one on each prescribed target, unless the list has the same kind of goal on that one.
    """

    def label(item: Item) -> str | None:
        if isinstance(item, Goal) and not item.optional:
            return required_label(scene, item.roi, f"The goal '{item}'")
        return label_of(scene, item.roi)

    named = [(item, "" if item.roi.casefold() == EACH_TARGET else label(item)) for item in items]

    def kind(item: Item) -> object:
        return (item.metric, item.at_least, item.view) if isinstance(item, Goal) else item.loss

    def each(item: Item) -> Iterator[tuple[str, Item]]:
        for key, level in scene.levels.items():
            part = level.own_part if isinstance(item, Goal) and not item.at_least else key
            if (
                level.prescribed
                and part
                and not any(own in (key, part) and kind(i) == kind(item) for i, own in named if own)
            ):
                yield part, evolve(item, roi=part)

    pairs = [pair for item, key in named if key is not None for pair in ([(key, item)] if key else each(item))]
    shares = {k: level.share for key, level in scene.levels.items() if level.prescribed for k in (key, level.own_part)}
    return [(key, evolve(item, level=shares.get(key, 1)) if isinstance(item, Goal) else item) for key, item in pairs]


def is_organ_limit(scene: Contoured, label: str, goal: Goal) -> bool:
    """Whether a goal holds the dose down in what is no target. A hot-spot limit on the whole body is not one."""
    targets = {*scene.targets, *(level.own_part for level in scene.levels.values())}
    return not goal.at_least and label not in targets and (label != BODY or goal.metric.kind in ("mean", "V"))
