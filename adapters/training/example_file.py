"""A training example as one file. It holds arrays and geometry, and nothing that names the patient."""

from pathlib import Path

import numpy as np

from steadybeam.core.contracts.options import structure, unstructure
from steadybeam.core.contracts.saved import load_arrays, save_arrays
from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.anatomy import VOXEL_MM, Anatomy, Example
from steadybeam.core.values.grid import Grid
from steadybeam.core.values.scenarios import Scenario
from steadybeam.core.values.scene import TARGET

KIND, VERSION = "training example", 2
MASK = "mask."


def save_example(path: Path, example: Example) -> None:
    anatomy = example.anatomy
    header = {
        "origin_mm": anatomy.grid.origin_mm,
        "scenarios": [unstructure(scenario) for scenario in example.scenarios],
        "simulated": anatomy.simulated,
        "levels": dict(anatomy.levels),
    }
    halves = {"spr": anatomy.spr, "distance_mm": anatomy.distance_mm, "percent": example.percent}
    halves |= {MASK + role: mask for role, mask in anatomy.masks.items()}
    arrays = {name: values.astype(np.float16) for name, values in halves.items()}
    save_arrays(path, KIND, VERSION, header, arrays | {"depth_mm": anatomy.depth_mm, "directions": anatomy.directions})


def load_example(path: Path) -> Example:
    header, arrays = load_arrays(path, KIND, VERSION)
    try:
        percent, directions = arrays.pop("percent"), arrays.pop("directions")
        full = {name: values.astype(np.float32, copy=False) for name, values in arrays.items()}
        grid = Grid(header["origin_mm"], (VOXEL_MM,) * 3, percent.shape[1:])
        masks = {name.removeprefix(MASK): values for name, values in full.items() if name.startswith(MASK)}
        levels = header.get("levels", {TARGET: 1.0})  # format 1 has one target
        spr, distance_mm, depth_mm = full["spr"], full["distance_mm"], full["depth_mm"]
        anatomy = Anatomy(grid, spr, masks, distance_mm, depth_mm, directions, header["simulated"], levels)
        scenarios = structure(header["scenarios"], tuple[Scenario, ...], f"'{path}'")
        return Example(anatomy, scenarios, percent)
    except KeyError as error:
        raise SteadybeamError(f"'{path}' is damaged. Delete it, and run 'steadybeam cohort' again.") from error
