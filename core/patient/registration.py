"""Registration of two CTs of one patient, by SimpleITK: a rigid step, and symmetric demons from coarse to fine."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from steadybeam.core.compute import thread_count
from steadybeam.core.errors import require
from steadybeam.core.values.grid import Array, Grid, Volume

LEVELS = ((12.0, 50), (6.0, 30), (3.5, 10))  # voxels in mm, and iterations
SMOOTHING_VOXELS = 1.0  # of the field
HU = (-1000, 500)


def _toolkit() -> Any:
    require(find_spec("SimpleITK"), "Other images need SimpleITK: pip install 'steadybeam[registration]'.")
    import SimpleITK

    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(thread_count())
    return SimpleITK


def averaged(ct: Volume, grid: Grid) -> Array:
    """A CT's numbers above air's, on other voxels."""
    return Volume(ct.grid, ct.values.clip(*HU) - np.float32(HU[0])).on(grid).values


def _image(values: Array, grid: Grid) -> Any:
    image = _toolkit().GetImageFromArray(np.ascontiguousarray(values.swapaxes(0, 2)), values.ndim > 3)
    image.SetOrigin(grid.origin_mm)
    image.SetSpacing(grid.spacing_mm)
    return image


def rigid(reference: Volume, other: Volume) -> Array:
    """The 4 x 4 matrix that takes a point of the reference to the other CT."""
    sitk = _toolkit()
    fixed, moving = (_image(averaged(ct, ct.grid.respaced(5)), ct.grid.respaced(5)) for ct in (reference, other))
    by_mass = sitk.CenteredTransformInitializerFilter.MOMENTS
    turn = sitk.Euler3DTransform(sitk.CenteredTransformInitializer(fixed, moving, sitk.Euler3DTransform(), by_mass))
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMeanSquares()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(4.0, 0.02, 100, 0.7)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([10, 4, 0])
    method.SetInitialTransform(turn, True)
    method.Execute(fixed, moving)
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.reshape(turn.GetMatrix(), (3, 3)), turn.TransformPoint((0.0, 0.0, 0.0))
    return matrix


def deformation(reference: Volume, other: Volume, box: Grid) -> tuple[Volume, ...]:
    """How far each point of the reference in a box has moved in the other CT, along x, y and z."""
    moved: tuple[Volume, ...] = (Volume(box.respaced(50), np.zeros(box.respaced(50).shape, np.float32)),) * 3
    for voxel_mm, iterations in LEVELS:
        grid, demons = box.respaced(voxel_mm), _toolkit().FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(iterations)
        demons.SetStandardDeviations(SMOOTHING_VOXELS)
        demons.SetMaximumRMSError(0)
        start = _image(np.stack([each.interpolated(grid).values for each in moved], -1).astype(float), grid)
        found = demons.Execute(*(_image(averaged(ct, grid), grid) for ct in (reference, other)), start)
        moved = tuple(Volume(grid, mm.astype(np.float32, "C")) for mm in _toolkit().GetArrayFromImage(found).T)
    return moved
