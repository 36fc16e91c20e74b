"""A folder of other images of a patient: a repeat CT, or the phases of a 4DCT."""

import re
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import numpy as np
from attrs import evolve

from steadybeam.adapters.dicom.case import assemble, by_series
from steadybeam.adapters.dicom.ct import could_be_planning_ct
from steadybeam.adapters.dicom.datasets import CT, STRUCTURES, Folder, exactly, items, scan, text
from steadybeam.adapters.dicom.structures import referenced_series
from steadybeam.core.errors import require
from steadybeam.core.values.case import Case
from steadybeam.core.values.grid import Array

PHASE = re.compile(r"(?<![\d.-])(\d{1,3}(?:\.\d+)?) ?%")
NO_PHASE = re.compile(r"(?<![a-z])(mip|minip|aip|ave|avg|average|mean|untagged)(?![a-z])", re.IGNORECASE)
REGISTRATION = "Spatial Registration"


def read_images(folder: Path) -> list[Case]:
    """Each CT series in and below a folder, with any contours of its own. A 4DCT's average and MIP are left out."""
    found = scan(Path(folder))
    series = {key: files for key, files in by_series(found.of(CT)).items() if could_be_planning_ct(files)}
    require(series, f"'{folder}' holds no CT. Give a folder with a repeat CT or the phases of a 4DCT.")
    described = {key: files[0].stated("SeriesDescription")[:200] for key, files in series.items()}
    kept = [key for key in series if not NO_PHASE.search(described[key])] or list(series)
    phases = {key: float(percent[1]) for key in kept if (percent := PHASE.search(described[key]))}
    _check_whole(folder, sorted({percent % 100 for percent in phases.values()}))

    def case(key: str) -> Case:
        own = [file for file in found.distinct(STRUCTURES) if key in referenced_series(file.data) or len(series) == 1]
        image = assemble(Folder((*series[key], *own), ()))
        return evolve(image, phase_percent=phases.get(key), placements=placements(found))

    return list(map(case, sorted(kept, key=lambda key: phases.get(key, 0))))


def _check_whole(folder: Path, percents: Sequence[float]) -> None:
    """Three phases or more in one folder are a 4DCT, whose phases are evenly spaced around the cycle."""
    steps = np.diff([*percents, percents[0] + 100]) if len(percents) > 2 else np.ones(1)
    after = ", ".join(f"{percents[int(gap)]:g} %" for gap in np.flatnonzero(steps > 1.5 * steps.min()))
    cure = "Export them all, or give each folder by itself."
    require(not after, f"The 4DCT in '{folder}' has phases missing, after {after}. {cure}")


def placements(found: Folder) -> dict[str, Array]:
    """For each frame of reference, the matrix of a rigid DICOM registration into the frame that they share."""
    matrices = {}
    for file in found.of(REGISTRATION)[:1]:
        with file.reading() as data:
            matrices[text(data, "FrameOfReferenceUID")] = np.eye(4)
            for item in items(data, "RegistrationSequence"):
                steps = items(item, "MatrixRegistrationSequence", "MatrixSequence")
                parts = [exactly(16, step, "FrameOfReferenceTransformationMatrix").reshape(4, 4) for step in steps]
                matrix = reduce(np.matmul, reversed(parts), np.eye(4))  # the first is applied first
                require(np.allclose(matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), 0, 1e-3), "It is not rigid.")
                matrices[text(item, "FrameOfReferenceUID")] = matrix
    return matrices
