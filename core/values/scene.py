"""A case made ready for dose calculation."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from attrs import field, frozen

from steadybeam.core.compute import parallel_map
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.case import Case, Roi
from steadybeam.core.values.grid import Array, Grid, Volume, span

FAR_MM = 40.0
Boluses = frozenset[int]  # by their ROI numbers
TARGET, BODY = "ctv", "external"  # the two roles that every site has: where the prescription goes, and the outline


@frozen(eq=False)
class Structure:
    """A region on the dose grid."""

    name: str  # as the user drew it
    voxels: Array = field(repr=False)  # flat indices, ascending
    coverage: Array = field(repr=False)  # the share of each of them that is inside
    voxel_cc: float
    outside_percent: float = 0.0  # of the region as drawn, outside the body

    @property
    def volume_cc(self) -> float:
        return float(self.coverage.sum(dtype=float)) * self.voxel_cc

    def core(self, share: float) -> Array:
        """The voxels that are filled to at least this share of the fullest."""
        return np.asarray(self.voxels[self.coverage >= share * self.coverage.max()])

    def on(self, grid: Grid) -> Volume:
        """Its coverage as a full array on the dose grid."""
        values = np.zeros(grid.size, np.float32)
        values[self.voxels] = self.coverage
        return Volume(grid, values.reshape(grid.shape))

    def distance_mm(self, grid: Grid, reach_mm: float) -> Array:
        """On the whole grid: from each voxel's centre to the surface, negative inside, and at most `reach_mm`."""
        from scipy.ndimage import distance_transform_edt

        index = np.array(np.unravel_index(self.voxels, grid.shape))
        margin = np.ceil(reach_mm / np.array(grid.spacing_mm)).astype(int) + 1
        box = span(np.maximum(index.min(1) - margin, 0), index.max(1) + 1 + margin)
        coverage, voxel_mm = self.on(grid).values[box], min(grid.spacing_mm)
        inside = coverage >= min(0.5, coverage.max())
        gap_mm, nearest = distance_transform_edt(~inside, grid.spacing_mm, return_indices=True)
        outside_mm = gap_mm - (coverage[tuple(nearest)] - 0.6) * voxel_mm  # the surface lies beyond that centre
        inside_mm = (1.5 - coverage) * voxel_mm - distance_transform_edt(inside, grid.spacing_mm)
        distance = np.full(grid.shape, reach_mm, np.float32)
        distance[box] = np.where(inside, inside_mm.clip(None, 0), outside_mm.clip(0, reach_mm))
        return distance


@frozen(eq=False)
class Material:
    roi: Roi
    spr: float | None  # None leaves the CT's
    source: str  # in words


@frozen(eq=False)
class Doubt:
    """A place where the stopping power is not known, so that no beam may cross it."""

    problem: str  # what it is, and the cure
    where: Volume
    least_mm: float  # a ray's sum of `where`, below which no range changes by much


@frozen(eq=False)
class Medium:
    """What spot placement and every engine see, on the CT's lattice."""

    spr: Mapping[Boluses, Volume]  # for each set of boluses that a beam refers to, and for all of them
    materials: tuple[Material, ...]
    uncontoured: Volume | None  # the ratios of what the CT shows outside the body, and no ROI accounts for
    doubts: tuple[Doubt, ...]
    calibration: Calibration
    ignored_wet_mm: float | None  # the setting: if it is given, the uncontoured matter is left out of `spr`


@frozen
class Level:
    """What a target is to get."""

    share: float  # of the prescription
    falloff_mm: float  # around it, the dose may still be above its surroundings'
    prescribed: bool = True  # or else only implied by a goal on it
    own_part: str | None = None  # the key of its part beyond the fall-off of higher targets, if it has one


@frozen(eq=False)
class Contoured:
    """A case with its regions on the dose grid."""

    case: Case
    grid: Grid
    structures: Mapping[str, Structure]  # by role (the rings too) where there is one, else by ROI name
    roles: tuple[str, ...]  # all that the site knows, whether an ROI plays them or not
    targets: tuple[str, ...]  # the structures in which dose is asked for, with the prescription's own first
    levels: Mapping[str, Level]  # for each of them

    @property
    def target(self) -> Structure:
        """The structure that the prescription is for."""
        return self.structures[self.targets[0]]

    @property
    def body(self) -> Structure:
        return self.structures[BODY]

    @cached_property
    def inside(self) -> Volume:
        """Whether each voxel of the dose grid holds any of the body."""
        return Volume(self.grid, self.body.on(self.grid).values > 0)

    @cached_property
    def distances_mm(self) -> dict[str, Array]:
        """From each target, for every voxel by flat index, up to `FAR_MM`."""
        found = parallel_map(lambda label: self.structures[label].distance_mm(self.grid, FAR_MM).ravel(), self.targets)
        return dict(zip(self.targets, found, strict=True))


@frozen(eq=False)
class Image:
    """Another image of a patient, on the reference CT's lattice, and where the reference's points lie in it."""

    name: str
    case: Case
    moved_mm: tuple[Volume, ...]  # along x, y and z
    match: Mapping[str, float | str] = field(factory=dict)  # what tells how well it was registered; none for a rotation


@frozen(eq=False)
class Scene(Contoured):
    medium: Medium
    notes: tuple[str, ...] = ()
    amended: tuple[Roi, ...] = ()  # ROIs that are used otherwise than the structure set has them, or that it lacks
    others: Mapping[str, tuple[Image, Scene]] = field(factory=dict)  # the patient's other images, on the same grid

    def on(self, image: str) -> Scene:
        return self.others[image][1] if image else self

    @property
    def every(self) -> dict[str, Scene]:
        """By the name of each image, which is empty for this one."""
        return {name: self.on(name) for name in ("", *self.others)}

    @property
    def spr(self) -> Volume:
        """The stopping-power ratios, with every bolus that is in use."""
        return self.medium.spr[max(self.medium.spr, key=len)]
