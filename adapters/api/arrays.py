"""Plain arrays in and out. Lengths are in mm, along the DICOM patient axes: x to the left, y back, z to the head."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.patient.orientation import Orientation, oriented
from steadybeam.core.values.case import Case, Roi
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Array, Volume

VOXEL_MM = (0.05, 20)  # catches metres and micrometres
SMALLEST_CT_MM = 70  # along its longest side; in cm, a scanner's field of view is less
AIR_BELOW_HU = -300
TILT_MM = 0.25  # how far a tilt may move the furthest voxel


@frozen(eq=False)
class Layout(Orientation):
    """The orientation of a user's arrays, which it checks and turns into a case."""

    @classmethod
    def of(cls, shape: Sequence[int], spacing_mm: ArrayLike, origin_mm: ArrayLike, axes: str) -> Self:
        """The arguments are those of `case_from_arrays`."""
        require(
            isinstance(axes, str) and sorted(axes.lower()) == list("xyz"),
            f"`axes` names the patient axis of each array axis, such as 'zyx' for [slice, row, column], not {axes!r}.",
        )
        steps_mm = np.diag(_three(spacing_mm, "spacing_mm"))[["xyz".index(axis) for axis in axes.lower()]]
        return cls.along(shape, steps_mm, origin_mm)

    @classmethod
    def along(cls, shape: Sequence[int], steps_mm: ArrayLike, origin_mm: ArrayLike) -> Self:
        """`steps_mm[axis]` leads from a voxel to the next along that array axis."""
        require(len(shape) == 3, f"The array has shape {tuple(shape)}. Give one with three axes.")
        steps, origin = np.asarray(steps_mm, float), _three(origin_mm, "origin_mm")
        sizes_mm = np.linalg.norm(steps, axis=1)
        require(
            ((sizes_mm >= VOXEL_MM[0]) & (sizes_mm <= VOXEL_MM[1])).all(),
            f"Voxels of {sizes_mm.tolist()} mm are not from {VOXEL_MM[0]} to {VOXEL_MM[1]} mm. Give the spacing in mm.",
        )
        axes = np.abs(steps).argmax(1)
        straight = steps * np.eye(3)[axes]
        square = len(set(axes)) == 3 and (np.array(shape) @ np.abs(steps - straight)).max() <= TILT_MM
        require(square, "The image is tilted or rotated against the patient's axes. Resample it to plain axial slices.")
        return cls(*oriented(shape, steps, origin))

    def case(self, hu: ArrayLike, rois: Sequence[Roi], position: str = "HFS", simulated: bool = False) -> Case:
        values = np.array(self.volume(_numbers(hu, "The CT")).values, np.float32, order="C")
        low, high = values.min(), values.max()
        require(np.isfinite([low, high]).all(), "The CT holds NaN or infinity. Replace them, with -1000 for air.")
        require(
            low < AIR_BELOW_HU,
            f"The CT runs from {low:g} to {high:g}, with no air near -1000, so it does not seem to be in HU. "
            "Apply its rescale slope and intercept, or pad it with -1000.",
        )
        size_mm = np.ptp(self.grid.bounds_mm, axis=0)
        require(
            size_mm.max() >= SMALLEST_CT_MM,
            f"The CT is only {' x '.join(f'{mm:.3g}' for mm in size_mm)} mm. Give the spacing in mm, not cm.",
        )
        return Case(Volume(self.grid, values), tuple(rois), position.upper(), simulated=simulated)

    def roi(self, name: str, mask: ArrayLike, kind: str = "") -> Roi:
        values, shape = _numbers(mask, f"Mask '{name}'"), tuple(self.grid.shape[axis] for axis in self.axes)
        require(
            values.shape == shape,
            f"Mask '{name}' has shape {values.shape}, and the CT {shape}. Give both on one grid, in one axis order.",
        )
        low, high = values.min(), values.max()
        require(
            low >= 0 and high <= 1 + 1e-6,
            f"Mask '{name}' runs from {low:g} to {high:g}. Give booleans, or each voxel's share from 0 to 1.",
        )
        box = self.volume(values).trimmed()
        return Roi(name, box and Volume(box.grid, box.values.astype(np.float32)), kind.upper())


def case_from_arrays(
    hu: ArrayLike,
    spacing_mm: ArrayLike,
    origin_mm: ArrayLike,
    masks: Mapping[str, ArrayLike],
    *,
    axes: str,
    position: str = "HFS",
    kinds: Mapping[str, str] | None = None,
    simulated: bool = False,
) -> Case:
    """A case from a CT in HU and masks of its shape. The arrays are copied.

    `axes` names the patient axis of each array axis: "zyx" for [slice, row, column], "xyz" for our own order.
    `spacing_mm` and `origin_mm` are always (x, y, z). The origin is the centre of `hu[0, 0, 0]`, and a negative
    spacing says that the index runs against the axis. `kinds` gives masks a DICOM type, such as EXTERNAL or SUPPORT.
    """
    values, kinds = _numbers(hu, "The CT"), kinds or {}
    layout = Layout.of(values.shape, spacing_mm, origin_mm, axes)
    are_named = isinstance(masks, Mapping) and all(isinstance(name, str) for name in masks)
    require(are_named, "`masks` maps each ROI's name to its mask, such as {'CTV': mask}.")
    for name in kinds.keys() - masks.keys():
        raise unknown("mask in `kinds`", name, masks)
    rois = [layout.roi(name, mask, kinds.get(name, "")) for name, mask in masks.items()]
    return layout.case(values, rois, position, simulated)


def dose_to_array(
    dose: Dose | Volume, shape: Sequence[int], spacing_mm: ArrayLike, origin_mm: ArrayLike, *, axes: str
) -> Array:
    """A dose, interpolated onto a grid that is described as for `case_from_arrays`; zero beyond the dose's own."""
    return Layout.of(shape, spacing_mm, origin_mm, axes).array(dose.volume if isinstance(dose, Dose) else dose)


def _numbers(values: ArrayLike, what: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise SteadybeamError(f"{what} has rows of unequal length. Give a regular array.") from error
    require(array.dtype.kind in "biuf", f"{what} is not an array of real numbers. Convert it to a NumPy array.")
    return array


def _three(values: ArrayLike, what: str) -> Array:
    array = _numbers(values, f"`{what}`").astype(float)
    require(array.shape == (3,) and np.isfinite(array).all(), f"`{what}` takes three finite numbers, (x, y, z).")
    return array
