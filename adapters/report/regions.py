"""The structures of a plan's report: their order, names and colours."""

import colorsys
from collections.abc import Iterator
from itertools import product

import numpy as np
from attrs import frozen

from steadybeam.core.evaluation.outcomes import PlanResult
from steadybeam.core.patient.labels import labelled
from steadybeam.core.patient.structures import RINGS
from steadybeam.core.values.grid import Grid, Volume
from steadybeam.core.values.scene import BODY, TARGET, Structure

MOST = 250  # summary.json has them all
MOST_DRAWN = 12
# Each shows on white paper and on a dark CT. The site's organs take theirs in the order of their roles.
OWN_COLOURS = {TARGET: "#e6194b", BODY: "#8a94a0", "ring_0_10": "#a45ee5", "ring_10_20": "#4d86f0"}
ORGAN_COLOURS = ("#e0b000", "#a9662f", "#f58231", "#2fa84f", "#12a5a5")


@frozen(eq=False)
class ShownRegion:
    label: str  # its key in the scene
    name: str
    colour: str
    drawn: bool  # on paper, and on the screen until the reader chooses
    structure: Structure
    number: int

    @property
    def ring(self) -> bool:
        return self.label in RINGS

    def shape(self, grid: Grid) -> Volume:
        """Its coverage in a box around it, scaled so that the outline is at one half even if no voxel is full."""
        index, coverage = np.unravel_index(self.structure.voxels, grid.shape), self.structure.coverage
        start = [along.min() - 1 for along in index]
        box = grid.part(start, [along.max() + 2 for along in index])
        values = np.zeros(box.shape, np.float32)
        values[tuple(along - first for along, first in zip(index, start, strict=True))] = coverage / coverage.max()
        return Volume(box, values)


def regions_of(result: PlanResult) -> list[ShownRegion]:
    """The target, then what misses a goal, then what has one, then the other roles and the rings, then the rest."""
    structures, config = result.scene.structures, result.job.config
    with_goals = [verdict.goal.roi for verdict in sorted(result.evaluation.verdicts, key=lambda each: each.met)]
    failing = {verdict.goal.roi for verdict in result.evaluation.verdicts if not verdict.met}
    with_goals += [label for label, _ in labelled(result.scene, config.objectives if result.runs else ())]
    first = [key for key in dict.fromkeys([TARGET, *with_goals, *result.scene.roles, *RINGS]) if key in structures]
    own = OWN_COLOURS | dict(zip(result.scene.roles[1:-1], ORGAN_COLOURS, strict=False))
    others = _colours_unlike([colour for label, colour in own.items() if label in structures])
    drawn = structures if len(structures) <= MOST_DRAWN else {*first[:MOST_DRAWN], *failing}
    return [
        ShownRegion(key, name_of(result, key), own.get(key) or next(others), key in drawn, structures[key], number)
        for number, key in enumerate(list(dict.fromkeys([*first, *structures]))[:MOST])
    ]


def _colours_unlike(taken: list[str]) -> Iterator[str]:
    """Colours that show on white and on black, each as far as can be from all before it."""
    tones = product(np.arange(36) / 36, (0.3, 0.42, 0.54, 0.66), (0.45, 0.8))
    free = np.array([colorsys.hls_to_rgb(*tone) for tone in tones]) * 255
    free = free[abs(free @ (0.3, 0.59, 0.11) - 128) < 52]  # by their brightness
    used = [list(bytes.fromhex(colour[1:])) for colour in taken]
    while True:
        used.append(free[np.square(free[:, None] - used).sum(2).min(1).argmax()].round().astype(int).tolist())
        yield f"#{bytes(used[-1]).hex()}"


def name_of(result: PlanResult, label: str) -> str:
    """A structure's name as drawn, with its role if that is another word."""
    if label in RINGS:
        return "Ring {}\N{EN DASH}{} mm".format(*RINGS[label])
    name = result.scene.structures[label].name
    return name if _letters(name) == _letters(label) else f"{name} ({label})"


def _letters(name: str) -> str:
    return name.casefold().replace(" ", "").replace("_", "")
