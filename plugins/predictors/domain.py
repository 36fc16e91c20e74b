"""A network's training domain: the range of cases that it learnt from, and how far a new case lies outside it."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from attrs import evolve, frozen

from steadybeam.core.errors import require
from steadybeam.core.prediction.screening import FAR_DEG, turn_deg
from steadybeam.core.values.anatomy import MARGIN_MM, Anatomy
from steadybeam.core.values.grid import Vector, vector
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import BODY, TARGET

NEAR = 1.1  # a trait may lie outside the seen range by this factor without a note
NEAR_DEG = 5.0
NEIGHBOURS = ("bladder", "rectum")
SITES = "head-neck, lung or brain"


@frozen
class Trait:
    what: str
    unit: str
    far: float  # outside the seen range by this factor, a prediction is not to be trusted
    offset: float = 0.0  # added before factors are taken, for a trait that may be zero

    def excess(self, value: float, low: float, high: float) -> float:
        value, low, high = (max(number + self.offset, 1e-6) for number in (value, low, high))
        return max(value / high, low / value)


TRAITS = {
    "volume": Trait("the CTV's volume", " cc", 4.0),
    "elongation": Trait("the CTV's elongation, against a sphere of its volume,", "", 1.35),
    "shallowest": Trait("the CTV's least water-equivalent depth", " mm", 1.5),
    "deepest": Trait("the CTV's greatest water-equivalent depth", " mm", 1.5),
    "inside": Trait("the stopping-power ratio in the CTV", "", 1.25),
    "around": Trait("the stopping-power ratio around the CTV", "", 1.3),
    "gap": Trait("the gap from the CTV to the bladder or rectum", " mm", 2.8, offset=8.0),  # a spacer makes 15
    "shift": Trait("the largest set-up error", " mm", 2.0),
    "density": Trait("the largest density error", " %", 2.5),
}


@frozen
class TrainingDomain:
    ranges: dict[str, tuple[float, float]]  # for each trait
    directions: tuple[Vector, ...]  # of the first patient's beams
    organs: tuple[str, ...]
    patients: int
    simulated: int
    arrangements: tuple[tuple[Vector, ...], ...] = ()  # for a network that reads any beams, all that it has seen

    @classmethod
    def of(cls, cases: Iterable[tuple[Anatomy, Sequence[Scenario]]], any_beams: bool = False) -> Self:
        """The range that some cases span. It reads one at a time."""
        found: Self | None = None
        for anatomy, scenarios in cases:
            ranges = {k: (0.0 if k in ("shift", "density") else v, v) for k, v in traits(anatomy, scenarios).items()}
            beams = tuple(map(vector, anatomy.directions))
            own = cls(ranges, beams, (TARGET, BODY, *anatomy.organs), 1, int(anatomy.simulated), (beams,) * any_beams)
            require(
                not found or any_beams or turn_deg(found.directions, own.directions) <= FAR_DEG,
                "The patients have different beam arrangements, and a model learns one. Train one for each.",
            )
            found = found.joined(own) if found else own
        require(found, "There are no patients to train on. Build a cohort first.")
        assert found
        return found

    def joined(self, other: Self) -> Self:
        """The range of both. What the other saw with other beams says nothing about these, so it is left out."""
        if not self.arrangements and turn_deg(self.directions, other.directions) > FAR_DEG:
            return self
        ranges = self.ranges | other.ranges
        for key in self.ranges.keys() & other.ranges.keys():
            both = (*self.ranges[key], *other.ranges[key])
            ranges[key] = min(both), max(both)
        return evolve(
            self,
            ranges=ranges,
            organs=tuple(dict.fromkeys(self.organs + other.organs)),
            patients=self.patients + other.patients,
            simulated=self.simulated + other.simulated,
            arrangements=tuple(dict.fromkeys(self.arrangements + other.arrangements)),
        )

    def after(self, base: Self) -> Self:
        """For a network that is fine-tuned from another, whose organs keep their channels."""
        both = self.joined(base)
        return evolve(both, organs=tuple(dict.fromkeys(base.organs + both.organs))) if self.arrangements else both

    @property
    def cohort(self) -> str:
        counts = {"real": self.patients - self.simulated, "simulated": self.simulated}
        return " and ".join(f"{count} {kind}" for kind, count in counts.items() if count) + " patients"

    def check(self, anatomy: Anatomy, scenarios: Sequence[Scenario] = ()) -> list[str]:
        """Notes on a case that lies somewhat outside. One that lies far outside is an error."""
        near: list[str] = []
        far: list[str] = []
        for key, value in traits(anatomy, scenarios).items():
            trait = TRAITS[key]
            if key in self.ranges and (excess := trait.excess(value, *self.ranges[key])) > NEAR:
                seen = "{:.3g} to {:.3g}".format(*self.ranges[key])
                (far if excess > trait.far else near).append(f"{trait.what} is {value:.4g}{trait.unit} (seen: {seen})")
        if (
            turn := min(turn_deg(seen, anatomy.directions) for seen in self.arrangements or [self.directions])
        ) > NEAR_DEG:
            is_far = turn > FAR_DEG and not self.arrangements
            (far if is_far else near).append(f"the beam arrangement differs by {turn:.0f} degrees")
        if self.arrangements and self.organs[2:] and not {*self.organs} & {*anatomy.organs}:
            far.append("it has none of their organs")
        preset = SITES if self.arrangements else "prostate-goals"
        cure = f"Use --preset {preset}, which needs no networks, or train a model on such cases."
        require(not far, f"This case is far from what the networks were trained on: {'; '.join(far)}. {cure}")
        near += [f"no {role} is contoured" for role in NEIGHBOURS if role in self.organs and role not in anatomy.masks]
        compare = f"Compare the plan with that of {preset}."
        return [f"The prediction is less sure than usual, since {reason}. {compare}" for reason in near]


def traits(anatomy: Anatomy, scenarios: Sequence[Scenario]) -> dict[str, float]:
    ctv, distance = anatomy.target, anatomy.distance_mm
    voxels = np.flatnonzero(ctv)
    share, points_mm = ctv.ravel()[voxels], anatomy.grid.points(voxels)
    volume_cc = share.sum() * anatomy.grid.voxel_cc
    spread_mm2 = np.average(((points_mm - np.average(points_mm, 0, share)) ** 2).sum(1), 0, share)
    depths_mm = [np.average(depth, weights=ctv) for depth in anatomy.depth_mm]
    found = {
        "volume": volume_cc,
        "elongation": np.sqrt(spread_mm2 / 0.6) / np.cbrt(750 * volume_cc / np.pi),  # a ball's mean r² is 0.6 R²
        "shallowest": min(depths_mm),
        "deepest": max(depths_mm),
        "inside": np.average(anatomy.spr, weights=ctv),
        "around": anatomy.spr[(distance > 0) & (distance < 20)].mean(),
    }
    if drawn := [anatomy.masks[role] for role in NEIGHBOURS if role in anatomy.masks]:
        found["gap"] = max(distance[np.max(drawn, 0) > 0.25].min(initial=MARGIN_MM), 0)
    if scenarios:
        found["shift"] = max(np.linalg.norm(scenario.shift_mm) for scenario in scenarios)
        found["density"] = max(abs(scenario.density_percent) for scenario in scenarios)
    return {key: float(value) for key, value in found.items()}
