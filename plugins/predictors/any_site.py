"""What the networks of the form `site` read: any targets, organs and beams, over the whole irradiated region.

Each beam's view is averaged over the beams, and paired organs share a channel. So the order and number of the beams do
not matter, and a mirrored patient has mirrored channels.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise, product
from typing import Self

import numpy as np
import torch
from attrs import evolve, frozen
from torch import Tensor, nn

from steadybeam.core.prediction.scores import region
from steadybeam.core.values.anatomy import VOXEL_MM, Anatomy, NominalDose
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import BODY, FAR_MM, TARGET
from steadybeam.plugins.predictors.beam_view import rays, sketch
from steadybeam.plugins.predictors.channels import PERCENT_PER_UNIT, looker, tensor
from steadybeam.plugins.predictors.unet import CHANNELS

ORGAN_CHANNELS = 16  # as many again are for the targets, the tissue and the beams
SHORT_MM, CLEAR_MM = 80.0, 15.0  # a plan prefers a ray by e to the minus its length, and its path in organs, over these
Patch = tuple[slice, ...]


def kinds_of(roles: Iterable[str]) -> list[str]:
    """The organs that have a channel, in order, without their sides."""
    kinds = (re.sub("_(left|right)$", "", role) for role in roles if role not in (TARGET, BODY))
    return list(dict.fromkeys(kinds))[:ORGAN_CHANNELS]


@frozen(eq=False)
class Channels:
    """All that does not depend on the scenario, in half precision."""

    shared: Tensor  # [x, y, z, channel]
    organs: dict[int, Tensor]  # by channel
    start: Tensor  # a first guess at the nominal dose; or for the scenario network, the nominal dose itself
    travel_mm: Tensor | None  # [x, y, z, axis]: how far the dose moves for each unit of density error

    @classmethod
    def of(cls, given: Anatomy | NominalDose, roles: Sequence[str]) -> Self:
        anatomy, kinds = given if isinstance(given, Anatomy) else given.anatomy, kinds_of(roles)
        away = {key: _distance_mm(anatomy, key) for key in anatomy.levels}

        def level(falling: Callable[[Tensor], Tensor]) -> Tensor:
            return torch.stack([share * falling(away[key]) for key, share in anatomy.levels.items()]).amax(0)

        body, nearest = tensor(anatomy.masks[BODY]), torch.stack([*away.values()]).amin(0)
        covered = level(lambda mm: torch.sigmoid((9 - mm) / 3))
        own = [(2 * tensor(anatomy.spr) - 2).clamp_max(2), body, 2 * tensor(anatomy.prescribed), 2 * covered]
        own += [2 * level(lambda mm: torch.sigmoid((2 - mm) / 1.5)), 1 - nearest.clamp(-10, 20) / 10]
        if isinstance(given, NominalDose):
            depths, directions = tensor(anatomy.depth_mm), tensor(anatomy.directions)
            travel_mm = torch.einsum("b...,ba->...a", depths * torch.softmax(-depths / SHORT_MM, 0), directions)
            return cls(_stacked(own), {}, tensor(given.percent).half(), travel_mm.half())
        organs: dict[int, Tensor] = {}
        for role in anatomy.organs:
            for channel in (kinds.index(kind) for kind in kinds_of([role]) if kind in kinds):
                organs[channel] = (organs.get(channel, 0) + tensor(anatomy.masks[role])).half()
        beams = _beams(anatomy, nearest, sum(organs.values(), torch.zeros_like(body)))
        own += [2 * level(lambda mm: torch.exp(-mm.clamp_min(0) / 20)), 1 - away[TARGET].clamp(-10, 40) / 15, *beams]
        return cls(_stacked(own), organs, (body * torch.maximum(100 * covered, 20 * beams[0])).half(), None)

    @property
    def bytes(self) -> int:
        return 2 * self.start.numel() * (self.shared.shape[-1] + len(self.organs) + 4)

    def read(self, scenario: Scenario, patch: Patch, hidden: Collection[int] = ()) -> tuple[Tensor, Tensor]:
        """A patch's `[x, y, z, channel]`, and the first guess to which the network's output is added."""
        start, shared = self.start[patch].float(), self.shared[patch]
        values = torch.zeros(*start.shape, CHANNELS + ORGAN_CHANNELS * (self.travel_mm is None))
        values[..., : shared.shape[-1]] = shared
        for channel in self.organs.keys() - hidden:
            values[..., CHANNELS + channel] = 2 * self.organs[channel][patch]
        if self.travel_mm is None:
            return values, start
        offset_mm = tensor(scenario.shift_mm) + (scenario.density - 1) * self.travel_mm[patch].float()
        guess = looker(start.shape)(start[None], offset_mm)[0]
        change, touched = (guess - start) / 10, (10 * values[..., 2]).clamp_max(1)
        below = (guess - 50 * values[..., 4]).clamp(-20, 20) / 10
        errors = torch.tensor(scenario.density_percent / 3), tensor(scenario.shift_mm).norm() / 3
        own = torch.broadcast_tensors(start / 50, change, touched, touched * change, below, *errors)  # type: ignore[no-untyped-call]
        values[..., shared.shape[-1] : shared.shape[-1] + len(own)] = torch.stack(own, -1)
        return values, guess.lerp(start, touched)  # a target keeps its nominal dose, as the DVH loss asks


def _stacked(channels: Sequence[Tensor]) -> Tensor:
    return torch.stack([each.half() for each in channels], -1)


def _distance_mm(anatomy: Anatomy, key: str) -> Tensor:
    return tensor(anatomy.distance_mm if key == TARGET else region(anatomy, key).distance_mm(anatomy.grid, FAR_MM))


def _beams(anatomy: Anatomy, nearest_mm: Tensor, organs: Tensor) -> Tensor:
    """The beams' sketches to all targets and to the highest, evenly and by how much a plan would prefer each ray."""
    outer, shape, each = evolve(anatomy, masks={TARGET: (nearest_mm <= 0).numpy()}), anatomy.grid.shape, []
    for beam, direction in enumerate(anatomy.directions):  # all is smooth enough for every second voxel
        reached, peak, ending = sketch(outer, beam, 2)
        highest = sketch(anatomy, beam, 2) if len(anatomy.levels) > 1 else (reached, peak)
        (ray, plane), inside = rays(reached.shape, direction), tensor(anatomy.depth_mm[beam, ::2, ::2, ::2]) > 1
        path = torch.stack([reached * inside, reached * organs[::2, ::2, ::2]]).flatten(1) * 2 * VOXEL_MM
        sums = torch.zeros(2, plane[0] * plane[1]).index_add_(1, ray.ravel(), path).view(2, 1, *plane)
        length_mm, in_organs_mm = nn.functional.avg_pool2d(sums, 3, 1, 1).flatten(1)[:, ray]
        short, clear = 3 * torch.exp(-length_mm / SHORT_MM), torch.exp(-in_organs_mm / CLEAR_MM)
        parts = reached, peak, ending, highest[0], highest[1], reached * short, reached * clear, peak * short * clear
        each.append(torch.stack(parts))
    mean = nn.functional.pad(3 * torch.stack(each).mean(0)[None], (0, 1) * 3, "replicate")
    whole = nn.functional.interpolate(mean, [2 * n - 1 for n in mean.shape[2:]], mode="trilinear", align_corners=True)
    return whole[0, :, : shape[0], : shape[1], : shape[2]]


def tiles(shape: Sequence[int], most: int = 144, overlap: int = 24) -> Iterator[tuple[Patch, Patch, Patch]]:
    """Tiles that cover a box: each with its margin, then its own part within that, and that part in the box."""

    def along(count: int) -> list[tuple[slice, slice, slice]]:
        cuts = np.linspace(0, count // 4, math.ceil(count / most) + 1).astype(int) * 4
        starts, cuts[-1] = np.maximum(cuts[:-1] - overlap, 0).tolist(), count
        return [
            (slice(start, high + overlap), slice(low - start, high - start), slice(low, high))
            for start, (low, high) in zip(starts, pairwise(cuts.tolist()), strict=True)
        ]

    for parts in product(*map(along, shape)):
        wide, inner, place = zip(*parts, strict=True)
        yield wide, inner, place


def patch_doses(network: nn.Module, inputs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    values, guess = (
        (torch.stack(each) if each[1:] else each[0][None]).to(next(network.parameters()).device)
        for each in zip(*inputs, strict=True)
    )
    change: Tensor = network(values.movedim(-1, 1))
    return guess + PERCENT_PER_UNIT * change
