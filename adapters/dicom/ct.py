"""A CT series, in single-frame or multi-frame files, as one volume in HU."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from attrs import frozen
from pydicom.dataset import Dataset
from pydicom.pixels.utils import pixel_array

from steadybeam.adapters.dicom.datasets import File, blaming, items, number, plane_of, text
from steadybeam.adapters.dicom.strays import strays
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.limits import check_size
from steadybeam.core.patient.stack import Plane, Stack, gap_notes
from steadybeam.core.values.grid import Array

AIR_HU = -1000
LOWEST_HU = -1024  # anything lower is padding, whether the file declares it or not
# PS3.3 C.8.2.1: an absent RescaleType means HU. GDCM, and so ITK, writes US (unspecified) on ordinary CT.
_UNSPECIFIED = "US"
_HU = re.compile(rf"|HU|HOUND?SFIELD[ _]?(UNITS?)?|{_UNSPECIFIED}")
_EXPORT_HU = "Export the planning CT in HU, with its structure set."
_FRAME_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
)


@frozen(eq=False)
class Frame:
    """One image of a file."""

    file: File
    index: int
    data: Dataset  # its geometry and rescaling, under the keywords of a single-frame file

    @property
    def units(self) -> str:
        with blaming(self.file.path):
            return (text(self.data, "RescaleType") or text(self.file.data, "RescaleType")).upper()


@frozen(eq=False)
class Slice:
    frame: Frame
    plane: Plane
    slope: float
    intercept: float

    def hu(self, padding_hu: float = AIR_HU) -> Array:
        with self.frame.file.reading() as data:
            on_disk = data.get_item("PixelData", keep_deferred=True)
            stored = pixel_array(data, index=self.frame.index)
            if int(data.get("NumberOfFrames") or 1) == 1:
                data["PixelData"] = on_disk  # so that the series is not held twice
            hu = stored.astype(np.float32).reshape(self.plane.shape)
            hu *= self.slope
            hu += self.intercept
            hu[hu < LOWEST_HU] = padding_hu
            if (padding := data.get("PixelPaddingValue")) is not None:
                low, high = sorted((padding, data.get("PixelPaddingRangeLimit", padding)))
                if high * self.slope + self.intercept > AIR_HU:
                    hu[_from_the_sides((stored >= low) & (stored <= high))] = padding_hu
            return hu


def _from_the_sides(flags: Array) -> Array:
    """Padding surrounds the image. Tissue that happens to have the same value stays tissue."""
    return np.asarray(np.logical_and.accumulate(flags, 1) | np.logical_and.accumulate(flags[:, ::-1], 1)[:, ::-1])


def _frames(file: File) -> list[Frame]:
    with file.reading() as data:
        own_groups = items(data, "PerFrameFunctionalGroupsSequence")
        all_placed = int(data.get("NumberOfFrames") or 1) == (len(own_groups) or 1)
        require(all_placed, "The file does not say where each of its frames lies. Export the CT as single slices.")
        frames = [Dataset() for _ in own_groups]
        for frame, own in zip(frames, own_groups, strict=True):
            frame.Rows, frame.Columns = data.Rows, data.Columns
            for groups in (*items(data, "SharedFunctionalGroupsSequence"), own):
                for keyword in _FRAME_GROUPS:
                    for item in items(groups, keyword):
                        frame.update(item)
    return [Frame(file, index, frame) for index, frame in enumerate(frames or [data])]


def _slice(frame: Frame) -> Slice:
    units = frame.units
    with frame.file.reading() as data:
        require("PixelData" in data, "The image has no pixels. Copy or export it again.")
        if not _HU.fullmatch(units):
            series = f"CT series {text(data, 'SeriesNumber')}".strip()
            raise SteadybeamError(f"{series} is not in HU: its RescaleType is {units!r}. {_EXPORT_HU}")
        slope, intercept = number(frame.data, "RescaleSlope"), number(frame.data, "RescaleIntercept")
        require(slope and intercept is not None, "Without RescaleSlope and RescaleIntercept its HU are unknown.")
        one = Slice(frame, plane_of(frame.data), slope or 1, intercept or 0)
        require(max(abs(one.slope), abs(one.intercept)) < 1e6, "Its rescaling gives no CT numbers. Export it in HU.")
        return one


def _stacked(frames: Sequence[Frame]) -> tuple[list[Slice], Stack]:
    slices = [_slice(frame) for frame in frames]
    check_size("voxels", sum(one.plane.shape[0] * one.plane.shape[1] for one in slices))
    return slices, Stack.of([one.plane for one in slices])


def _without_strays(frames: Sequence[Frame]) -> tuple[list[Slice], Stack]:
    """Strays are looked for only in a series that does not stack, which spares every other the time."""
    try:
        return _stacked(frames)
    except SteadybeamError:
        left_out = set()
        with suppress(SteadybeamError), blaming(frames[0].file.path):  # the first error names the damaged file
            left_out = strays([frame.data for frame in frames])
        return _stacked([frame for index, frame in enumerate(frames) if index not in left_out])


def _unit_notes(slices: Sequence[Slice]) -> list[str]:
    if not (unspecified := [one for one in slices if one.frame.units == _UNSPECIFIED]):
        return []
    require(
        any((one.hu(padding_hu=0) < 0.9 * AIR_HU).any() for one in unspecified),
        f"CT {describe_series([one.frame.file for one in slices])} is not in HU: its RescaleType is 'US' "
        f"(unspecified), and it shows no air near -1000. {_EXPORT_HU}",
    )
    return ["The CT's RescaleType is US (unspecified). It shows air near -1000, and its values were taken as HU."]


def could_be_planning_ct(files: Sequence[File]) -> bool:
    """Whether a series has more than one image in HU."""
    in_hu = (frame for file in files for frame in _frames(file) if _HU.fullmatch(frame.units))
    return len(list(islice(in_hu, 2))) > 1


def read_ct(files: Sequence[File]) -> tuple[Iterator[Array], Stack, list[File], list[str]]:
    """The images, which are decoded as they are asked for; where they lie; the files that hold them, and notes."""
    frames = [frame for file in files for frame in _frames(file)]
    slices, stack = _without_strays(frames)
    require(len(stack.members) > 1, "The CT has only one slice. Copy or export the whole series.")
    notes = gap_notes(stack) + _unit_notes(slices)
    if stray := len(frames) - len(slices):
        notes.append(f"Images in the CT's series that do not fit its stack of slices were left out: {stray}.")
    if repeats := len(slices) - len(stack.members):
        notes.append(f"Repeated CT slices were dropped: {repeats}.")

    def image(position_mm: float, members: list[int]) -> Array:
        first, *others = (slices[member] for member in members)
        hu = first.hu()
        for other in others:
            require(
                np.array_equal(hu, other.hu()),
                f"'{first.frame.file.path}' and '{other.frame.file.path}' are different slices at one position "
                f"({position_mm:g} mm). Keep one scan, or one phase of it, in the folder.",
            )
        return hu

    used = list(dict.fromkeys(one.frame.file for one in slices))
    return map(image, stack.positions_mm, stack.members, strict=True), stack, used, notes


def describe_series(files: Sequence[File]) -> str:
    with files[0].reading() as data:
        return f"series {text(data, 'SeriesNumber')} ({len(files)} files, such as '{files[0].path}')"
