"""A plan as sources of sheets: one for each Gaussian of each energy layer."""

import math
from collections.abc import Iterator
from itertools import chain, product

import numpy as np
import scipy
from attrs import frozen
from numpy.random import Generator

from steadybeam.core.compute import parallel_map
from steadybeam.core.physics import water
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.physics.pencil import Pencil
from steadybeam.core.physics.rays import along_rays, depths_mm, planes_mm
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Array, Vector, Volume
from steadybeam.core.values.plan import Beam
from steadybeam.plugins.engines import nuclear
from steadybeam.plugins.engines.mc_lite import quasi_random
from steadybeam.plugins.engines.mc_lite.launch import Fluence, Nozzle, Sheets
from steadybeam.plugins.engines.mc_lite.slabs import Slabs, clearance_mm

SECONDARY_WEIGHT = 0.5  # of the lightest primary's: where more secondaries would no longer pay for their time
AHEAD_MM = 4.0  # most of the noise arises about this far before the protons stop


@frozen(eq=False)
class LayerSource:
    """A proton's place in the spot is split in two: a part that goes with its angle, and an independent blur."""

    slabs: Slabs
    pencil: Pencil
    nozzle: Nozzle
    fluence: Fluence  # the spots, with the blur
    tilt_rad: Array  # [u v]: one sigma of the angle...
    offset_mm: Array  # ...and of the place that goes with it
    z_mm: float
    pitch_mm: Array
    bounds_mm: Array  # of the fluence in the plane `z_mm`, [low and high, p q]
    lever_mm: Array  # [u v, tilt and each step]: how far one sigma of each random number moves the end of a track

    def sheets(self, count: int, share: float, least_weight: float, shift_mm: Vector, random: Generator) -> Sheets:
        """Draws sheets from quasi-random `[sheet, 5]`: where tracks end across and along the beam, and the offset."""
        uniform = quasi_random.points(count, random)
        normal = scipy.special.ndtri(uniform[:, :3])
        reach_mm = np.linalg.norm(self.lever_mm, axis=1)
        ending = (self.lever_mm / reach_mm[:, None]).astype(np.float32)
        draws = random.standard_normal((count // 2, *ending.shape), np.float32)
        draws = np.concatenate([draws, -draws])  # as the points of the second half mirror those of the first
        draws += ending * (normal[:, 1:] - np.vecdot(draws, ending)).astype(np.float32)[..., None]  # still independent
        axes = self.nozzle.axes
        across = axes[:2, :2] - np.outer(axes[:2, 2], axes[2, :2] / axes[2, 2])  # [u v, p q] within a slab
        moved = self.slabs.turn @ shift_mm
        low_mm = self.bounds_mm[0] - moved[:2] + moved[2] * axes[2, :2] / axes[2, 2]
        phase_mm = (uniform[:, 3:] * self.pitch_mm - (normal[:, 1:] * reach_mm) @ across - low_mm) % self.pitch_mm
        shape = np.ceil(np.ptp(self.bounds_mm, axis=0) / self.pitch_mm).astype(int)
        lattice = self.z_mm, (self.pitch_mm[0], self.pitch_mm[1]), (int(shape[0]), int(shape[1])), low_mm + phase_mm
        range_mm = self.pencil.range_mm + self.pencil.range_sigma_mm * normal[:, 0]
        starts = draws[..., 0] * self.offset_mm, draws[..., 0] * self.tilt_rad, range_mm
        kicks = draws[..., 1:].mT @ (across / axes[2, 2]).astype(np.float32)
        return Sheets(*lattice, *starts, kicks, share, least_weight, SECONDARY_WEIGHT * least_weight)

    def nozzle_for(self, shift_mm: Vector) -> Nozzle:
        """The patient stays where they are in the grid, so the beam moves the other way."""
        return self.nozzle._replace(isocentre_mm=self.nozzle.isocentre_mm - self.slabs.turn @ shift_mm)


Batch = tuple[LayerSource, int, float]  # so many sheets, each standing for this share of the layer


def sources(request: DoseRequest) -> list[LayerSource]:
    clear_mm = clearance_mm(request)
    each = parallel_map(lambda beam: list(_of_beam(request, clear_mm, beam)), request.plan.without_empty_spots().beams)
    return list(chain.from_iterable(each))


def _of_beam(request: DoseRequest, clear_mm: Volume, beam: Beam) -> Iterator[LayerSource]:
    machine = request.machine
    frame = BeamFrame.of(beam, request.plan.position, machine.sad_mm)
    slabs = Slabs.of(request.spr, clear_mm, request.grid, frame, beam.xy_mm)
    axes, centre_mm = frame.axes @ slabs.turn.T, slabs.local(frame.isocentre_mm)
    slab_w_mm = (np.arange(slabs.stack.medium[2].cells + 1) * slabs.stack.thickness_mm - centre_mm[2]) / axes[2, 2]
    w_mm, clear_mm = planes_mm(request.spr.grid, frame), Volume(clear_mm.grid, clear_mm.values.astype(np.float32))
    for layer in beam.layers:
        pencil = Pencil.of(machine, layer.energy_mev, layer.shifter, slab_w_mm[0])
        survival = nuclear.past_shifter(pencil.range_mm, pencil.shifter_wet_mm)
        nozzle = Nozzle(axes, centre_mm, frame.sad_mm, pencil.shifter_wet_mm, pencil.shifter_w_mm, survival)
        xy_mm = layer.xy_mm[:: len(layer.meterset) // 16 + 1]
        landed = (along_rays(clear_mm, frame, xy_mm, slab_w_mm[1:]) < slab_w_mm[1] - slab_w_mm[0]).argmax(1)
        steps_mm = slab_w_mm + (slab_w_mm[landed, None] - slab_w_mm[0])  # [ray, step], after the first leaps
        depths = zip(steps_mm, depths_mm(request.spr, frame, xy_mm, w_mm), strict=True)
        depth_mm = np.mean([np.interp(own, w_mm, depth) for own, depth in depths], 0)
        end_w_mm, levers = _levers(pencil.range_mm, depth_mm, steps_mm.mean(0))
        z_mm = centre_mm[2] + end_w_mm * axes[2, 2]
        protons = layer.meterset * machine.protons_per_unit(layer.energy_mev, beam.unit)
        for weight, moments in zip(pencil.weight, pencil.moments, strict=True):
            blur_mm, tilt_rad, offset_mm = _split(moments, frame.sad_mm)
            fluence = _fluence(layer.xy_mm, weight * protons, blur_mm)
            first = offset_mm * frame.magnification(end_w_mm) + tilt_rad * end_w_mm
            yield LayerSource(
                slabs, pencil, nozzle, fluence, tilt_rad, offset_mm, z_mm,
                _pitch_mm(slabs, blur_mm.min()), _bounds_mm(fluence, nozzle, z_mm),
                np.column_stack([first + 1e-6, [levers, levers]]),
            )  # fmt: skip


def _split(moments: Array, sad_mm: Array) -> tuple[Array, Array, Array]:
    """The sigmas of the blur, of the angle to the ray from the source, and of the place that goes with that angle."""
    place, both, angle = moments.T
    tilt_rad = np.sqrt(np.maximum(angle - 2 * both / sad_mm + place / sad_mm**2, 1e-14))
    most_mm = np.sqrt(np.maximum(place - 1, 0))  # a blur of 1 mm is kept where the spot is that wide, to sample from
    offset_mm = np.clip((both - place / sad_mm) / tilt_rad, -most_mm, most_mm)
    return np.sqrt(place - offset_mm**2), tilt_rad, offset_mm


def _fluence(xy_mm: Array, protons: Array, blur_mm: Array) -> Fluence:
    pitch_mm = max(float(blur_mm.min()) / 3, 0.25)
    sigma_mm = np.sqrt(np.maximum(blur_mm**2 - pitch_mm**2 / 6, pitch_mm**2 / 3))  # interpolation adds the rest
    low, high = xy_mm.min(0) - 4 * sigma_mm - pitch_mm, xy_mm.max(0) + 4 * sigma_mm + 2 * pitch_mm
    x, y = (
        np.exp(-0.5 * ((np.arange(low[axis], high[axis], pitch_mm) - xy_mm[:, axis, None]) / sigma_mm[axis]) ** 2)
        for axis in range(2)
    )
    per_mm2 = (x.T * (protons / x.sum(1) / y.sum(1))) @ y / pitch_mm**2
    return Fluence(per_mm2.astype(np.float32), (low[0], low[1]), pitch_mm)


def _pitch_mm(slabs: Slabs, blur_mm: float) -> Array:
    """A voxel where that suits the blur, or else a whole multiple or fraction of one."""
    voxel_mm = 1 / np.array([axis.per_mm for axis in slabs.stack.scoring[:2]], float)
    voxels = np.minimum(np.maximum(voxel_mm, max(1, blur_mm / 3)), max(1.5 * blur_mm, 0.3)) / voxel_mm
    return np.asarray(voxel_mm * np.where(voxels > 0.999, np.rint(voxels), 1 / np.ceil(1 / voxels)))


def _bounds_mm(fluence: Fluence, nozzle: Nozzle, z_mm: float) -> Array:
    size_mm = fluence.pitch_mm * (np.array(fluence.per_mm2.shape) - 1)
    xy_mm = fluence.corner_mm + size_mm * list(product((0, 1), repeat=2))
    start = nozzle.isocentre_mm + xy_mm @ nozzle.axes[:2]
    heading = xy_mm / nozzle.sad_mm @ nozzle.axes[:2] + nozzle.axes[2]
    corners = (start + heading * (z_mm - start[:, 2:]) / heading[:, 2:])[:, :2]
    return np.array([corners.min(0), corners.max(0)])


def _levers(range_mm: float, depth_mm: Array, w_mm: Array) -> tuple[float, Array]:
    """Where a typical proton nearly stops, and how far each step's scattering moves it there. Errors only add noise."""
    end_w_mm = float(np.interp(min(range_mm - AHEAD_MM, depth_mm[-1]), depth_mm + 1e-6 * (w_mm - w_mm[0]), w_mm))
    left_mm, middle_mm = (range_mm - (depth_mm[1:] + depth_mm[:-1]) / 2, (w_mm[1:] + w_mm[:-1]) / 2)
    angle_rad = np.sqrt(water.scattering_power(water.energy_mev(left_mm)) * np.abs(np.diff(depth_mm)))
    return end_w_mm, angle_rad * np.maximum(end_w_mm - middle_mm, 0)


def weight_histogram(source: LayerSource) -> tuple[Array, Array]:
    """The weights in one sheet that stood for the whole layer, and how many protons have each."""
    values = source.fluence.per_mm2[source.fluence.per_mm2 > 0].astype(float)
    cell_mm2 = math.prod(source.pitch_mm) * source.nozzle.axes[2, 2]
    bins = np.minimum(4 * np.log(values.max() / values), 63).astype(int)
    counts = np.bincount(bins, minlength=64)
    weights = cell_mm2 * np.bincount(bins, values, 64) / np.maximum(counts, 1)
    return weights, counts * source.fluence.pitch_mm**2 / cell_mm2
