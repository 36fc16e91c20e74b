"""Augmentation: the patient, the beams and the set-up errors all turn together."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from attrs import evolve

from steadybeam.core.values.anatomy import Example
from steadybeam.core.values.grid import Array, vector


def rotated(example: Example, angle_deg: float) -> Example:
    """An example turned about the left-right axis through the middle of its box."""
    anatomy, cos, sin = example.anatomy, np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    turn = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    half = (np.array(anatomy.grid.shape[1:]) - 1) / 2
    offsets = np.moveaxis(np.indices(anatomy.grid.shape[1:]), 0, -1) - half
    sources = torch.tensor(offsets @ turn[1:, 1:] / half, dtype=torch.float32).flip(-1)[None]

    def turned(values: Array) -> Array:
        planes = torch.tensor(values).float().flatten(0, -3)[None]
        sampled = torch.nn.functional.grid_sample(planes, sources, padding_mode="border", align_corners=True)
        return sampled.numpy().reshape(values.shape)

    arrays: dict[str, Any] = {name: turned(getattr(anatomy, name)) for name in ("spr", "distance_mm", "depth_mm")}
    masks = {role: turned(mask) for role, mask in anatomy.masks.items()}
    scenarios = tuple(evolve(scenario, shift_mm=vector(turn @ scenario.shift_mm)) for scenario in example.scenarios)
    anatomy = evolve(anatomy, masks=masks, directions=anatomy.directions @ turn.T, **arrays)
    return Example(anatomy, scenarios, turned(example.percent))


def without(example: Example, organs: Collection[str]) -> Example:
    """An example as if some organs had not been contoured."""
    masks = {role: mask for role, mask in example.anatomy.masks.items() if role not in organs}
    return evolve(example, anatomy=evolve(example.anatomy, masks=masks))
