"""A CT series, in single-frame or multi-frame files, as one volume in HU."""

from collections.abc import Iterator, Sequence

import numpy as np
from attrs import frozen
from pydicom.dataset import Dataset
from pydicom.pixels.utils import pixel_array

from steadybeam.adapters.dicom.datasets import File, items, number, text
from steadybeam.adapters.dicom.gaps import gap_notes
from steadybeam.adapters.dicom.stack import Plane, Stack
from steadybeam.core.errors import require
from steadybeam.core.limits import check_size
from steadybeam.core.values.grid import Array, Volume

AIR_HU = -1000
LOWEST_HU = -1024  # anything lower is padding, whether the file declares it or not
_FRAME_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
)


@frozen(eq=False)
class Slice:
    file: File
    frame: int
    plane: Plane
    slope: float
    intercept: float

    def hu(self) -> Array:
        with self.file.reading() as data:
            on_disk = data.get_item("PixelData", keep_deferred=True)
            stored = pixel_array(data, index=self.frame)
            if int(data.get("NumberOfFrames") or 1) == 1:
                data["PixelData"] = on_disk  # so that the series is not held twice
            hu = stored.astype(np.float32).reshape(self.plane.shape)
            hu *= self.slope
            hu += self.intercept
            hu[hu < LOWEST_HU] = AIR_HU
            if (padding := data.get("PixelPaddingValue")) is not None:
                low, high = sorted((padding, data.get("PixelPaddingRangeLimit", padding)))
                if high * self.slope + self.intercept > AIR_HU:
                    hu[_from_the_sides((stored >= low) & (stored <= high))] = AIR_HU
            return hu


def _from_the_sides(flags: Array) -> Array:
    """Padding surrounds the image. Tissue that happens to have the same value stays tissue."""
    return np.asarray(np.logical_and.accumulate(flags, 1) | np.logical_and.accumulate(flags[:, ::-1], 1)[:, ::-1])


def _frames(data: Dataset) -> Iterator[Dataset]:
    """Each frame's geometry and rescaling, under the keywords of a single-frame file."""
    own_groups = items(data, "PerFrameFunctionalGroupsSequence")
    require(
        int(data.get("NumberOfFrames") or 1) == (len(own_groups) or 1),
        "The file does not say where each of its frames lies. Export the CT as single slices.",
    )
    if not own_groups:
        yield data
    for own in own_groups:
        frame = Dataset()
        frame.Rows, frame.Columns = data.Rows, data.Columns
        for groups in (*items(data, "SharedFunctionalGroupsSequence"), own):
            for keyword in _FRAME_GROUPS:
                for item in items(groups, keyword):
                    frame.update(item)
        yield frame


def _slices(file: File) -> list[Slice]:
    with file.reading() as data:
        require("PixelData" in data, "The image has no pixels. Copy or export it again.")
        found = []
        for index, frame in enumerate(_frames(data)):
            slope, intercept = number(frame, "RescaleSlope"), number(frame, "RescaleIntercept")
            require(slope and intercept is not None, "Without RescaleSlope and RescaleIntercept its HU are unknown.")
            one = Slice(file, index, Plane.of(frame), slope or 1, intercept or 0)
            require(
                max(abs(one.slope), abs(one.intercept)) < 1e6, "Its rescaling gives no CT numbers. Export it in HU."
            )
            found.append(one)
        return found


def read_ct(files: Sequence[File]) -> tuple[Volume, Stack, list[str]]:
    """The volume, where its slices truly lay, and notes."""
    slices = [one for file in files for one in _slices(file)]
    check_size("voxels", sum(one.plane.shape[0] * one.plane.shape[1] for one in slices))
    stack = Stack.of([one.plane for one in slices])
    require(len(stack.members) > 1, "The CT has only one slice. Copy or export the whole series.")
    notes = gap_notes(stack)
    if repeats := len(slices) - len(stack.members):
        notes.append(f"Repeated CT slices were dropped: {repeats}.")

    def image(position_mm: float, members: list[int]) -> Array:
        first, *others = (slices[member] for member in members)
        hu = first.hu()
        for other in others:
            require(
                np.array_equal(hu, other.hu()),
                f"'{first.file.path}' and '{other.file.path}' are different slices at one position "
                f"({position_mm:g} mm). Keep one scan, or one phase of it, in the folder.",
            )
        return hu

    return stack.volume(map(image, stack.positions_mm, stack.members)), stack, notes


def describe_series(files: Sequence[File]) -> str:
    with files[0].reading() as data:
        return f"series {text(data, 'SeriesNumber')} ({len(files)} files, such as '{files[0].path}')"
