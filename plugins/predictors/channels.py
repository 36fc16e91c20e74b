"""What the networks read. Each form gives its channels and a first guess, to which the network's output is added."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from steadybeam.core.values.anatomy import VOXEL_MM, Anatomy, NominalDose
from steadybeam.core.values.scenarios import NOMINAL, Scenario
from steadybeam.core.values.scene import TARGET
from steadybeam.plugins.predictors.beam_view import BeamView, sketch
from steadybeam.plugins.predictors.recipe import ORGANS
from steadybeam.plugins.predictors.unet import CHANNELS

Inputs = tuple[list[Tensor], Tensor]  # channels of about unit size, and a dose in per cent
Reader = Callable[[Scenario], Inputs]
PERCENT_PER_UNIT = 30.0  # of the network's output


def reader(form: str, given: Anatomy | NominalDose) -> Reader:
    """Does once what all scenarios share."""
    if isinstance(given, Anatomy):
        inputs = _physics_nominal(given) if form == "physics" else (_geometry(given), torch.tensor(30.0))
        return lambda _: inputs
    return _physics_scenario(given) if form == "physics" else _published_scenario(given)


def parts(given: Anatomy | NominalDose) -> tuple[Anatomy, tuple[Scenario, ...]]:
    return (given, (NOMINAL,)) if isinstance(given, Anatomy) else (given.anatomy, given.scenarios)


def doses(network: nn.Module, inputs: Sequence[Inputs]) -> Tensor:
    """`[sample, x, y, z]` in per cent."""
    shape, device = inputs[0][0][0].shape, next(network.parameters()).device
    stacked = torch.zeros(len(inputs), CHANNELS, *shape)
    for sample, (channels, _) in zip(stacked, inputs, strict=True):
        torch.stack(channels, out=sample[: len(channels)])
    guess = torch.stack([dose.expand(shape) for _, dose in inputs]).to(device)
    change: Tensor = network(stacked.to(device, memory_format=torch.channels_last_3d))
    return guess + PERCENT_PER_UNIT * change


def tensor(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))


def _geometry(anatomy: Anatomy, density: float = 1.0) -> list[Tensor]:
    """The CT and a mask for each ROI."""
    masks = [anatomy.masks.get(role, np.zeros_like(anatomy.spr)) for role in (TARGET, *ORGANS)]
    return [(3 * (tensor(anatomy.spr) * density - 1)).clamp_max(3), *map(tensor, masks)]


def _published_scenario(given: NominalDose) -> Reader:
    anatomy, nominal = given.anatomy, tensor(given.percent)
    shared, look = [*_geometry(anatomy), nominal / 50 - 1], looker(anatomy.grid.shape)

    def read(scenario: Scenario) -> Inputs:
        moved = look(torch.stack(_geometry(anatomy, scenario.density)), -tensor(scenario.shift_mm))
        return [*shared, *moved], torch.tensor(30.0)

    return read


def _physics_nominal(anatomy: Anatomy) -> Inputs:
    """Each beam's view is averaged over the beams, so that their order and number do not matter."""
    views, each = BeamView.all_of(anatomy), []
    for beam, (view, stopping) in enumerate(zip(views, _stopping(views), strict=True)):
        reached, peak, ending = sketch(anatomy, beam)
        edges = view.beside_mm.clamp(-15, 30) / 10, view.beyond_mm.clamp(-5, 30) / 10
        thickness = -(view.beyond_mm + view.before_mm) / 20 - 1
        deeper = stopping * float(np.average(view.depth_mm, weights=anatomy.target)) / 10
        dose = 2 * reached, 2 * peak, 4 * ending, 4 * stopping * peak
        each.append(torch.stack([*dose, view.depth_mm / 50 - 4, *edges, thickness, deeper]))
    mean = torch.stack(each).mean(0)
    *geometry, left, right = _geometry(anatomy)
    return [*geometry, left + right, _nearness(anatomy), *mean], 30 * mean[0] + 20 * mean[1]


def _physics_scenario(given: NominalDose) -> Reader:
    """For each beam, looks up the nominal dose on the ray and at the depth where the scenario puts the voxel."""
    anatomy, nominal = given.anatomy, tensor(given.percent)
    views, look = BeamView.all_of(anatomy), looker(anatomy.grid.shape)
    depths, directions = torch.stack([view.depth_mm for view in views]), tensor(anatomy.directions)
    (spr, ctv, *_), stopping = _geometry(anatomy), _stopping(views)
    touched = (20 * ctv).clamp_max(1)  # every voxel that counts in the CTV's histogram
    beyond = torch.stack([view.beyond_mm.clamp(-10, 30) for view in views]).mean(0) / 10
    shared = [spr, ctv, touched, _nearness(anatomy), beyond, nominal / 50 - 1, (nominal - 100).clamp(-15, 15) / 5]

    def read(scenario: Scenario) -> Inputs:
        shift_mm = tensor(scenario.shift_mm)
        deeper_mm = scenario.density * depths - look(depths, shift_mm)
        offsets_mm = shift_mm + deeper_mm[..., None] * directions[:, None, None, None]
        seen = torch.cat([look(nominal[None], offset_mm) for offset_mm in offsets_mm])
        guess = seen.mean(0)
        deeper_mm = deeper_mm + (directions @ shift_mm)[:, None, None, None]
        change = (guess - nominal) / 10
        changes = [change, touched * change, (stopping * seen).sum(0) / 10, (guess - 100).clamp(-15, 15) / 5]
        return [*shared, *changes, deeper_mm.mean(0) / 5, (stopping * deeper_mm).sum(0) / 5], guess

    return read


def _stopping(views: Sequence[BeamView]) -> Tensor:
    """For each beam, a weight that tells the one that ends at a voxel from the others. They add up to zero."""
    ending = torch.stack([torch.sigmoid((view.beyond_mm - view.before_mm) / 20) for view in views])
    return (ending - ending.mean(0)) * (2 / len(views))


def _nearness(anatomy: Anatomy) -> Tensor:
    return 1 - tensor(anatomy.distance_mm).clamp(-15, 30) / 10


def looker(shape: Sequence[int]) -> Callable[[Tensor, Tensor], Tensor]:
    """A function that samples `[channel, x, y, z]` at an offset from each voxel."""
    centres = torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, count) for count in shape), indexing="ij"), -1)
    per_mm = 2 / (VOXEL_MM * (tensor(shape) - 1))

    def look(values: Tensor, offset_mm: Tensor) -> Tensor:
        places = (centres + offset_mm * per_mm).flip(-1)
        return torch.nn.functional.grid_sample(values[None], places[None], padding_mode="border", align_corners=True)[0]

    return look
