"""Regions as they were drawn, and how they are laid on a CT."""

from collections.abc import Iterator

import numpy as np
from attrs import evolve, frozen

from steadybeam.core.compute import parallel_map
from steadybeam.core.errors import require
from steadybeam.core.limits import check_size
from steadybeam.core.patient.contours.filling import KEPT_BEYOND_MM, extent, flat_axis, overhang, rasterise, room
from steadybeam.core.patient.contours.slabs import sparse_pitch
from steadybeam.core.patient.regions import common
from steadybeam.core.patient.stack import Stack
from steadybeam.core.values.case import DEVICES, Roi
from steadybeam.core.values.grid import Array, Grid, Volume

_MATTER = ("EXTERNAL", *DEVICES)


@frozen(eq=False)
class Drawing:
    """A region before it is laid on a CT."""

    roi: Roi
    frame_of_reference: str
    contours: list[Array]  # the closed ones, each [point, axis]
    notes: list[str]


def check_room(drawn: list[Drawing], grid: Grid) -> None:
    """A few contour points can span the whole CT, so a small file could ask for any amount of memory."""
    extents = (extent(one.contours) for one in drawn if one.contours)
    sides = (np.diff(corners.clip(*room(corners, grid)), axis=0) / grid.spacing_mm + 1 for corners in extents)
    check_size("voxels in ROIs", sum(voxels.prod() for voxels in sides))


def place_all(drawn: list[Drawing], stack: Stack, frame_of_reference: str) -> Iterator[tuple[Roi, list[str]]]:
    """Each region of a structure set on a CT, with its notes."""
    check_room(drawn, stack.grid)
    planes = [np.array([contour[0, stack.axes[0]] for contour in one.contours]) for one in drawn if one.contours]
    pitch_mm = sparse_pitch(planes, stack.positions_mm)
    return parallel_map(lambda drawing: place(drawing, stack, frame_of_reference, pitch_mm), drawn)


def place(
    drawing: Drawing, stack: Stack, frame_of_reference: str, pitch_mm: float | None = None
) -> tuple[Roi, list[str]]:
    """The region on a CT, and notes. One that cannot be placed is left empty, unless the dose depends on it."""
    roi, notes = drawing.roi, drawing.notes
    if not drawing.contours:
        return roi, notes
    axis = flat_axis(drawing.contours, stack.axes[0])
    if axis is None or drawing.frame_of_reference not in ("", frame_of_reference):
        how = "on tilted planes" if axis is None else "in another frame of reference"
        fault = f"ROI '{roi.name}' is drawn " + (how)
        matter = roi.kind in _MATTER or roi.spr is not None or roi.density_g_cc is not None
        require(not matter, f"{fault}. Copy it to the planning CT in your planning system, and export again.")
        return roi, [*notes, f"{fault}, and was left empty."]
    whole = rasterise(drawing.contours, axis, stack, pitch_mm if axis == stack.axes[0] else None)
    corners = extent(drawing.contours)
    if not (beyond := overhang(corners, stack.grid)).any():
        return evolve(roi, coverage=whole), notes
    faces = stack.grid.bounds_mm
    where = " and ".join(f"{'xyz'[along]} = {faces[end, along]:g}" for end, along in np.argwhere(beyond))
    far = (np.abs(corners - faces)[beyond] > KEPT_BEYOND_MM).any()
    note = (
        f"ROI '{roi.name}' reaches beyond the CT, past {where} mm. Its statistics cover the part in the CT; "
        f"a material in it counts {f'up to {KEPT_BEYOND_MM:g} mm beyond' if far else 'in full'}."
    )
    return evolve(roi, coverage=whole and _cropped(whole, stack.grid), whole=whole), [*notes, note]


def _cropped(whole: Volume, grid: Grid) -> Volume | None:
    part = common(whole.grid, grid)
    return whole.within(part).trimmed() if part else None
