"""Running a trained network, in float32, so that every computer predicts alike."""

import logging
from itertools import product

import numpy as np
import torch

from steadybeam.core.devices import torch_on_gpu
from steadybeam.core.values.anatomy import Anatomy, NominalDose
from steadybeam.core.values.grid import Array
from steadybeam.core.values.scene import BODY
from steadybeam.plugins.predictors.any_site import Channels, patch_doses, tiles
from steadybeam.plugins.predictors.channels import doses, parts, reader
from steadybeam.plugins.predictors.model import DoseModel
from steadybeam.plugins.predictors.unet import UNet, network_for

VOXELS_AT_ONCE = 300_000


def infer(model: DoseModel, given: Anatomy | NominalDose) -> Array:
    with torch.random.fork_rng([]):  # a new network draws weights, which must not disturb the caller's random numbers
        network = network_for(model.kind, model.form, model.widths).eval()
    network.restore(model.weights)
    if torch_on_gpu():
        try:
            with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
                return _doses(network.cuda(), model, given)
        except RuntimeError as error:  # such as a lack of memory, or a torch that was not built for this GPU
            logging.getLogger("steadybeam").warning("Predicting on the CPU. %s", error)
    return _doses(network.cpu(), model, given)


def _doses(network: UNet, model: DoseModel, given: Anatomy | NominalDose) -> Array:
    if model.form == "site":
        return _in_tiles(network, Channels.of(given, model.domain.organs), given)
    (anatomy, scenarios), read = parts(given), reader(model.form, given)
    groups = max(len(scenarios) // max(VOXELS_AT_ONCE // anatomy.grid.size, 2), 1)
    with torch.inference_mode():
        found = [
            doses(network, [read(scenarios[number]) for number in numbers]).clamp_min(0).cpu().numpy()
            for numbers in np.array_split(np.arange(len(scenarios)), groups)
        ]
    return found[0][0] if isinstance(given, Anatomy) else np.concatenate(found)


def _in_tiles(network: UNet, channels: Channels, given: Anatomy | NominalDose) -> Array:
    anatomy, scenarios = parts(given)
    percent = np.empty((len(scenarios), *anatomy.grid.shape), np.float32)
    with torch.inference_mode():
        for (number, scenario), (wide, inner, place) in product(enumerate(scenarios), tiles(anatomy.grid.shape)):
            percent[number][place] = patch_doses(network, [channels.read(scenario, wide)])[0][inner].clamp_min(0).cpu()
    percent *= anatomy.masks[BODY] > 0
    return percent[0] if isinstance(given, Anatomy) else percent
