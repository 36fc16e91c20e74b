"""What the networks have to beat, and the real patients that they are measured on."""

import numpy as np
from scipy import ndimage

ROIS = {"ctv": "Prostata", "rectum": "Retto", "femur_left": "FemoreSinistro", "femur_right": "FemoreDestro"}
REAL = {"prostate-005": ROIS | {"bladder": "Bladder"}, "prostate-002": ROIS | {"bladder": "Vescica"}}


def look_up_table(examples):
    """A function of an anatomy: the examples' mean nominal dose at each distance to the CTV, in steps of 1 mm."""
    edges = np.arange(-30, 61)
    total, count = np.zeros((2, len(edges) - 1))
    for example in examples:
        total += np.histogram(example.anatomy.distance_mm, edges, weights=example.percent[0].astype(float))[0]
        count += np.histogram(example.anatomy.distance_mm, edges)[0]
    seen = count > 0
    return lambda anatomy: np.interp(anatomy.distance_mm, edges[:-1][seen] + 0.5, total[seen] / count[seen])


def shifted(dose, example):
    """The dose held still in the room while the patient moves, for each of the example's scenarios."""
    voxels = [-np.divide(scenario.shift_mm, example.anatomy.grid.spacing_mm) for scenario in example.scenarios]
    return np.array([ndimage.shift(dose.astype(np.float32), by, order=1, mode="nearest") for by in voxels])


def ring_error(anatomy, predicted, true):
    """For each scenario, how far the mean dose 0 to 10 mm from the CTV is from the true one, in per cent of that."""
    ring = (anatomy.distance_mm <= 10) & (anatomy.masks["ctv"] < 0.5)
    return 100 * np.abs(predicted[:, ring].mean(1) / true[:, ring].astype(np.float32).mean(1) - 1)
