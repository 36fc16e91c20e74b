"""Set-up and range errors."""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import cycle, islice, product

import numpy as np
from attrs import evolve, field, frozen

from steadybeam.core.errors import require
from steadybeam.core.limits import check_size
from steadybeam.core.values.grid import Vector


@frozen
class Scenario:
    """The patient moves by `shift_mm` relative to the beam, and every stopping-power ratio in them is scaled."""

    shift_mm: Vector = (0.0, 0.0, 0.0)
    density_percent: float = 0.0
    probability: float = field(default=1.0, eq=False)
    image: str = ""  # the name of another image of the patient that it happens on

    def __attrs_post_init__(self) -> None:
        require(
            np.abs(self.shift_mm).max() <= 50 and abs(self.density_percent) <= 30 and self.probability > 0,
            f"A scenario needs shifts within 50 mm, a density error within 30 % and a positive probability: {self}.",
        )

    @property
    def density(self) -> float:
        return 1 + self.density_percent / 100

    @property
    def error_free(self) -> bool:
        return not (any(self.shift_mm) or self.density_percent)

    @property
    def label(self) -> str:
        parts = [f"{axis} {mm:+.1f} mm" for axis, mm in zip("xyz", self.shift_mm, strict=True) if mm]
        if self.density_percent:
            parts.append(f"density {self.density_percent:+g} %")
        return ", ".join(filter(None, [self.image, *parts])) or "nominal"


NOMINAL = Scenario()


@frozen
class ScenarioSettings:
    """Shifts along the axes (21 scenarios) or along the diagonals too (45), each at three densities; or a list.

    The 28 are those of the 45 that have both a shift and a range error. The nominal scenario is added to every set.
    """

    shift_mm: float | Vector = field(default=5.0, metadata={"doc": "The set-up error, or one for each of x, y and z."})
    density_percent: float = field(default=3.0, metadata={"doc": "The range error."})
    count: int = field(default=45, metadata={"doc": "21 for shifts along the axes, 45 with the diagonals, or 28."})
    list: tuple[Scenario, ...] = field(
        default=(), metadata={"doc": "In place of those: tables of `shift_mm`, `density_percent` and `probability`."}
    )
    rotation_deg: float | Vector = field(
        default=0.0, metadata={"doc": "Turns the patient both ways about x, y and z through the target, by this."}
    )
    per_image: int = field(
        default=2, metadata={"doc": "Errors on each other image or rotation, in turn. The two furthest apart get more."}
    )
    on_images: bool = field(default=True, metadata={"doc": "If false, other images serve only for derived ROIs."})

    def __attrs_post_init__(self) -> None:
        require(np.abs(self.rotation_deg).max() <= 10, "scenarios.rotation_deg is at most 10 degrees.")
        require(self.per_image >= 0, "scenarios.per_image is 0 or more.")
        require(not any(s.image for s in self.list), "A listed scenario names no image: each is crossed with all.")
        require(self.count in (21, 28, 45), f"scenarios.count is 21, 28 or 45, not {self.count}. Or give a list.")
        check_size("scenarios", len(self.list))

    def scenarios(self) -> tuple[Scenario, ...]:
        """The nominal one first, none twice, with probabilities that add up to one."""
        directions = [np.zeros(3), *(sign * axis for axis in np.eye(3) for sign in (1, -1))]
        if self.count != 21:
            directions += [np.array(signs) / 3**0.5 for signs in product((1, -1), repeat=3)]
        densities = (0.0, self.density_percent, -self.density_percent)
        listed = self.list or [
            Scenario(tuple((direction * self.shift_mm + 0.0).tolist()), density)
            for direction, density in product(directions[self.count == 28 :], densities[self.count == 28 :])
        ]
        chance = {NOMINAL: 0.0 if NOMINAL in listed else min(s.probability for s in listed)}
        for scenario in listed:
            chance[scenario] = chance.get(scenario, 0.0) + scenario.probability
        return tuple(evolve(scenario, probability=p / sum(chance.values())) for scenario, p in chance.items())


def crossed(
    own: Sequence[Scenario], images: Sequence[str], extreme: Collection[str], each: int
) -> tuple[Scenario, ...]:
    """The scenarios on other images: none with an error, and `each` of the errors in turn.

    The `extreme` images get every shift, with its density errors if it has any, since the others lie between them.
    """
    errors = own[1:]
    with_density = {scenario.shift_mm for scenario in errors if scenario.density_percent}
    harsh = [s for s in errors if any(s.shift_mm) and (s.density_percent or s.shift_mm not in with_density)] or errors
    turn, found = cycle([*harsh[::2], *harsh[1::2]]), []
    for image in images:
        some = errors if each >= len(errors) else harsh if image in extreme else dict.fromkeys(islice(turn, each))
        found += [evolve(scenario, image=image) for scenario in (own[0], *some)]
    check_size("scenarios", len(own) + len(found))
    return tuple(found)


def largest_shift_mm(scenarios: Iterable[Scenario]) -> float:
    return max(math.hypot(*scenario.shift_mm) for scenario in scenarios)


def largest_range_error(scenarios: Iterable[Scenario]) -> float:
    """As a share of the range."""
    return max(abs(scenario.density_percent) for scenario in scenarios) / 100
