"""The training loss of Eriksson and Zhang, from the configured terms."""

from typing import Self

import numpy as np
import torch
from attrs import frozen
from torch import Tensor

from steadybeam.core.contracts.protocols import LossTerm
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.values.anatomy import Anatomy
from steadybeam.core.values.grid import Array
from steadybeam.core.values.scene import BODY
from steadybeam.plugins.predictors.any_site import Patch
from steadybeam.plugins.predictors.recipe import DVH_WEIGHTS, Recipe

DECAY_PER_MM, FLOOR = 0.05, 0.01  # of the spatial term's weight with the distance to the CTV, as published
FEWEST = 200  # voxels of a region in a patch, to have a term
ORGAN_WEIGHT = 0.15  # of an organ's DVH term in a patch; more makes the steps noisy
COVERED, COLD_WEIGHT = 97.0, 6.0  # per cent of a target's level, and the weight of its voxels' shortfall from that
FIELD_MM = 400.0  # the published networks saw a cube of this size, over which those weights add up to one


@frozen(eq=False)
class Loss:
    spatial: LossTerm
    dvh: LossTerm
    dvh_weight: float
    organs: tuple[tuple[str, LossTerm, float], ...]

    @classmethod
    def of(cls, recipe: Recipe, form: str, registry: Registry) -> Self:
        return cls(
            registry.create("loss", recipe.spatial_loss),
            registry.create("loss", recipe.dvh_loss),
            DVH_WEIGHTS[form][recipe.kind == "scenario"] if recipe.dvh_weight is None else recipe.dvh_weight,
            tuple((term.roi, registry.create("loss", term.loss), term.weight) for term in recipe.organ_losses),
        )

    def __call__(self, predicted: Tensor, true: Array, nominal: Array, anatomy: Anatomy) -> Tensor:
        """The DVH term's reference is the nominal dose in every scenario: that is what keeps the target covered."""

        def term(loss: LossTerm, reference: Array, weights: Array) -> Tensor:
            dose, weight = predicted.flatten(1), torch.tensor(weights).to(predicted).ravel()
            wanted = torch.tensor(reference).to(predicted).expand_as(predicted).flatten(1)
            if not weights.all():
                voxels = weight.nonzero()[:, 0]
                dose, wanted, weight = dose[:, voxels], wanted[:, voxels], weight[voxels]
            return loss(dose, wanted, weight / weight.sum()).mean()

        near = _weight(anatomy.distance_mm)
        total = float(near.sum()) / _field_weight(anatomy) * term(self.spatial, true, near)
        total = total + self.dvh_weight * term(self.dvh, nominal, anatomy.target)
        for role, loss, weight in self.organs:
            if role in anatomy.masks and anatomy.masks[role].any():
                total = total + weight * term(loss, true, anatomy.masks[role])
        return total

    def on_patch(self, predicted: Tensor, true: Array, nominal: Array, anatomy: Anatomy, patch: Patch) -> Tensor:
        """For one patch. Every target and organ has a DVH term; a target's reference is the nominal dose."""

        def term(loss: LossTerm, reference: Array, weights: Array) -> Tensor:
            voxels = np.flatnonzero(weights := weights[patch])
            wanted, weight = (torch.tensor(each.ravel()[voxels]).to(predicted) for each in (reference[patch], weights))
            if len(voxels) < FEWEST:
                return 0 * predicted.sum()
            return loss(predicted.ravel()[voxels][None], wanted[None], weight / weight.sum())[0]

        total = term(self.spatial, true, anatomy.masks[BODY])
        for key in (*anatomy.levels, *anatomy.organs):
            reference, weight = (nominal, self.dvh_weight) if key in anatomy.levels else (true, ORGAN_WEIGHT)
            total = total + weight * term(self.dvh, reference, anatomy.masks[key])
        for key, share in anatomy.levels.items():  # or a cold edge would be too small a part of the loss
            least, touched = np.minimum(nominal, COVERED * share), np.ceil(anatomy.masks[key])
            total = total + COLD_WEIGHT * term(lambda d, r, w: self.spatial(d.minimum(r), r, w), least, touched)
        return total


def _weight(distance_mm: Array) -> Array:
    return np.asarray(np.maximum(np.exp(-DECAY_PER_MM * distance_mm.clip(0)), FLOOR))


def _field_weight(anatomy: Anatomy) -> float:
    """The sum over the published field, for a round CTV. So `dvh_weight` means what it did there, whatever the box."""
    voxel_mm3, shells_mm = 1000 * anatomy.grid.voxel_cc, np.arange(FIELD_MM / 2) + 0.5
    radius_mm = np.cbrt(anatomy.target.sum() * voxel_mm3 / (4 / 3 * np.pi))
    above_floor = (4 * np.pi * shells_mm**2) @ (_weight(shells_mm - radius_mm) - FLOOR)
    return float((above_floor + FLOOR * FIELD_MM**3) / voxel_mm3)
