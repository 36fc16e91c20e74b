"""Images that share a CT's series but are no slices of it, such as a coronal reference image."""

from collections.abc import Sequence

import numpy as np
from pydicom.dataset import Dataset

from steadybeam.adapters.dicom.datasets import numbers, text
from steadybeam.core.patient.stack import MISPLACED_MM
from steadybeam.core.values.grid import Array

_BULK = 3  # a stack has at least this many images, and this many times as many as there are strays
_SHIFTED_MM = 1.0  # over twice MISPLACED_MM, so that a sheared stack is refused and not thinned out
_STATED = {"Rows": 1, "Columns": 1, "PixelSpacing": 2, "ImageOrientationPatient": 6, "ImagePositionPatient": 3}


def _layout(image: Dataset) -> Array:
    """What the slices of a stack share, in units of the difference allowed, and then their normal. NaN if unstated."""
    rows, columns, spacing, directions, corner = (
        values if len(values := numbers(image, keyword)) == count else np.full(count, np.nan)
        for keyword, count in _STATED.items()
    )
    size, directions = np.append(rows, columns), directions.reshape(2, 3)[::-1]
    sides_mm = size * spacing
    turns = directions * np.fmax(sides_mm, size)[:, None]
    shared = [2 * size, sides_mm / MISPLACED_MM, turns.ravel() / MISPLACED_MM, directions @ corner / _SHIFTED_MM]
    return np.concatenate([*shared, np.cross(*directions)])


def strays(images: Sequence[Dataset]) -> set[int]:
    """The few images whose size, spacing or orientation is not that of the rest. A second stack is not among them."""
    layouts, normals = np.split(np.array([_layout(image) for image in images]), [-3], axis=1)
    types = np.array([text(image, "ImageType") for image in images])
    placed = np.isfinite(layouts).all(1)
    groups, rest = [], np.argsort(~placed, kind="stable")
    while len(rest):
        differs = (np.abs(layouts[rest] - layouts[rest[0]]) > 1).any(1)
        differs |= ~placed[rest] & (types[rest] != types[rest[0]])  # with no other difference, it is a damaged slice
        groups.append(rest[~differs])
        rest = rest[differs]
    bulk, *others = sorted(groups, key=len, reverse=True)

    def is_stray(group: Array) -> bool:
        across = abs(normals[group[0]] @ normals[bulk[0]]) < 0.9
        return len(group) < _BULK or across or types[group[0]] not in types[bulk]

    found = {int(index) for group in filter(is_stray, others) for index in group}
    return found if _BULK * len(found) <= len(bulk) else set()
