"""Running a trained network, in float32 on the CPU, so that every computer predicts alike."""

import numpy as np
import torch

from steadybeam.core.values.anatomy import Anatomy, NominalDose
from steadybeam.core.values.grid import Array
from steadybeam.plugins.predictors.channels import doses, parts, reader
from steadybeam.plugins.predictors.model import DoseModel
from steadybeam.plugins.predictors.unet import UNet

VOXELS_AT_ONCE = 300_000


def infer(model: DoseModel, given: Anatomy | NominalDose) -> Array:
    with torch.random.fork_rng([]):  # a new network draws weights, which must not disturb the caller's random numbers
        network = UNet(model.widths, model.form == "published").eval()
    network.restore(model.weights)
    (anatomy, scenarios), read = parts(given), reader(model.form, given)
    groups = max(len(scenarios) // max(VOXELS_AT_ONCE // anatomy.grid.size, 2), 1)
    with torch.inference_mode():
        found = [
            doses(network, [read(scenarios[number]) for number in numbers]).clamp_min(0).numpy()
            for numbers in np.array_split(np.arange(len(scenarios)), groups)
        ]
    return found[0][0] if isinstance(given, Anatomy) else np.concatenate(found)
