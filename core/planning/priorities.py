"""Goals in order of priority, by the two passes of Breedveld's wish list.

In the first pass each rank in turn is brought to its limits, or as near as the higher ranks allow, and is held there.
In the second each is spared as far as they allow, and is held again. A goal is held by a price on its excess rather
than by a constraint, so that the hard goals always win.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from attrs import evolve, field, frozen

from steadybeam.core.patient.labels import is_organ_limit
from steadybeam.core.planning.sample import Sample
from steadybeam.core.planning.terms import Limit
from steadybeam.core.values.grid import Array
from steadybeam.core.values.scene import BODY, Scene

# Prices, for a per cent of the prescription: on the excess of a goal that is held, being reached, or still waiting...
HOLDING, REACHING, WAITING = 12.0, 3.0, 0.5
SPARING = 0.7  # ...and on an organ's dose
LATER, BODY_LATER = 0.04, 0.35  # shares of that before its rank's turn. The body's keeps stray dose from building up
LIMITED = 0.2  # and the share for an organ that has only a hard limit
SMALL_CC = 20.0  # a smaller organ has lower prices, or each of its voxels would outweigh hundreds of a target's
SLACK, SLACK_PERCENT = 1.03, 0.2  # a goal is held at what it reached times the one, plus the other
SOFTNESS_PERCENT = 0.2  # of the worst scenario, as a smooth maximum
Doses = Callable[["Wish"], Array]  # the present dose that a wish is read on, `[scenario, voxel]`


@frozen(eq=False)
class Wish:
    """A limit whose excess has a price. An organ's dose outside the targets has one too, even below the limit."""

    limit: Limit
    outside: Array | None = field(repr=False)  # the voxels' weights beyond the targets, if it is to be spared
    size: float  # scales both prices
    price: float = WAITING
    sparing: float = 0.0

    @property
    def rank(self) -> int:
        return self.limit.goal.rank

    def __call__(self, dose: Array) -> tuple[float, Callable[[Array, float], None]]:
        """Its cost, and a function that adds a multiple of the gradient to a total."""
        levels = self.limit.levels(dose)
        breach = self.limit.breach(levels) / SOFTNESS_PERCENT
        excess = max(SOFTNESS_PERCENT * (np.logaddexp.reduce(breach) - np.log(len(breach)) / 2), 0)
        pull = min(excess, 1)  # the cost is a square up to one per cent, and then a line
        spared, slope = self._spared(dose[0])

        def add_gradient(total: Array, factor: float) -> None:
            if pull and self.price:
                worst = np.exp(breach - np.logaddexp.reduce(breach))
                self.limit.add_gradient(total, dose, levels, factor * self.size * self.price * pull * worst)
            total[0] += factor * self.size * self.sparing * slope

        return self.size * (self.price * pull * (excess - pull / 2) + self.sparing * spared), add_gradient

    def _spared(self, dose: Array) -> tuple[float, Array | float]:
        """A generalised mean that weighs the hottest part as the goal does, and its gradient."""
        if self.outside is None:
            return 0, 0
        power, dose = min((self.limit.share or 1) ** -0.5 * max(self.limit.power, 1), 6), np.maximum(dose, 0) + 0.1
        parts = self.outside * dose ** (power - 1)
        mean = float(parts @ dose) ** (1 / power)
        return mean, parts / max(mean, 1e-6) ** (power - 1)

    def reached(self, dose: Array) -> float:
        """Its statistic in the worst scenario."""
        return self.limit.percent + self.limit.sign * float(self.limit.breach(self.limit.levels(dose)).max())

    def missed(self, dose: Array) -> bool:
        return self.limit.sign * (self.reached(dose) - self.limit.percent) > SLACK_PERCENT

    def held(self, dose: Array, beyond: bool = False) -> Self:
        """At its limit if that was met, unless it is to keep what it won `beyond` that. Else at what it reached."""
        limit = self.limit
        if limit.goal.at_least and limit.share and self.missed(dose):  # volume is given up, and the dose is kept
            covered = ((dose[: limit.rows] > limit.percent) @ limit.weight).min()
            limit = evolve(limit, share=float(max(min(covered - 0.005, limit.share), 0.01)))
        elif self.missed(dose):
            limit = evolve(
                limit,
                percent=self.reached(dose) + limit.sign * SLACK_PERCENT if self.outside is None else self._slack(dose),
            )
        elif beyond and self.outside is not None:
            limit = evolve(limit, percent=min(limit.percent, self._slack(dose)))
        return evolve(self, limit=limit, price=max(self.price, HOLDING))

    def _slack(self, dose: Array) -> float:
        return SLACK * self.reached(dose) + SLACK_PERCENT


def wishes_for(scene: Scene, sample: Sample, ranked: Sequence[Limit], hard: Sequence[Limit]) -> list[Wish]:
    """The priorities before any pass. Organs are spared beyond their limits, last of all beyond the hard ones."""
    last = max((limit.goal.rank for limit in ranked), default=0)
    organs = [limit for limit in hard if last and is_organ_limit(scene, limit.label, limit.goal)]
    wishes = []
    for limit in (*ranked, *(evolve(each, goal=evolve(each.goal, rank=last)) for each in organs)):
        region, organ = sample.regions[limit.label, limit.image], is_organ_limit(scene, limit.label, limit.goal)
        outside = region.weight * region.beyond if organ else None
        size = min(region.volume_cc / SMALL_CC, 1) ** 0.7 * (LIMITED if limit.required else 1)
        size /= len(scene.every) if organ else 1
        wishes.append(Wish(limit, outside, size, WAITING if organ else REACHING))
    return _sparing(wishes, min((wish.rank for wish in wishes if wish.outside is not None), default=0))


def passes(now: Callable[[], tuple[list[Wish], Doses]], both: bool) -> Iterator[list[Wish]]:
    """The wishes for each run of the first pass, or of `both`. `now` gives them as they stand, with the doses."""
    wishes, dose = now()
    for rank in sorted({wish.rank for wish in wishes} - {0}):
        if any(wish.missed(dose(wish)) for wish in wishes if wish.rank == rank and not wish.limit.required):
            prices = {rank: REACHING * 2} | {wish.rank: WAITING / 2 for wish in wishes if wish.rank > rank}
            yield [evolve(wish, price=prices.get(wish.rank, wish.price)) for wish in wishes]
            wishes, dose = now()
        wishes = [wish.held(dose(wish)) if wish.rank == rank else wish for wish in wishes]
    ranks = sorted({wish.rank for wish in wishes if wish.outside is not None and both})
    for done, rank in pairwise(ranks):
        yield _sparing([wish.held(dose(wish), beyond=True) if wish.rank == done else wish for wish in wishes], rank)
        wishes, dose = now()
    if both and len(ranks) < 2:
        yield wishes


def _sparing(wishes: Iterable[Wish], turn: int) -> list[Wish]:
    def share(wish: Wish) -> float:
        return 1 if wish.rank <= turn else BODY_LATER if wish.limit.label == BODY else LATER

    return [evolve(wish, sparing=SPARING * share(wish)) for wish in wishes]
