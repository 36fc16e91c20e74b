"""The voxels that the optimiser looks at: all of the target's edge, and fewer the further out they lie."""

from collections.abc import Collection, Iterable
from typing import Self

import numpy as np
from attrs import evolve, field, frozen

from steadybeam.core.compute import parallel_map
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scene import BODY, Scene

# The volume that one sample stands for, in mm³, by distance from a target; inside it is negative.
DISTANCE_MM = (-6, -3, 1, 6, 12, 25)
MM3_EACH = (48, 16, 16, 64, 128, 640)
OUT_OF_BEAM = 16  # times as sparse again
FEWEST = 250  # in any region that a goal names
HELD = 8  # times as many of both in a region whose constraint could be breached away from the targets
LATTICE = np.array([0.8191725134, 0.6710436067, 0.5497004779])  # Roberts's sequence: an even dither in three dimensions


@frozen(eq=False)
class Region:
    columns: Array  # among the sample's voxels
    weight: Array  # adds up to one
    volume_cc: float
    beyond: Array  # whether each voxel lies outside the targets
    rows: slice = field(factory=lambda: slice(None))  # the scenarios on its image


@frozen(eq=False)
class Sample:
    voxels: Array
    regions: dict[tuple[str, str], Region]  # by structure and image

    @classmethod
    def of(cls, scene: Scene, request: DoseRequest, labels: Collection[str], held: Collection[str]) -> Self:
        """The scenarios of each image follow one another in the request."""
        images, regions = [scenario.image for scenario in request.scenarios], {}
        scenes = (evolve(own) if image else own for image, own in scene.every.items())  # a copy's distances are freed
        each = list(parallel_map(lambda own: cls._on(own, request.machine, request.plan, labels, held), scenes))
        voxels = np.unique(np.concatenate([own.voxels for own in each]))
        for image, own in zip(scene.every, each, strict=True):
            columns, first = np.searchsorted(voxels, own.voxels), images.index(image)
            for (label, _), region in own.regions.items():
                rows = slice(first, first + images.count(image))
                regions[label, image] = evolve(region, columns=columns[region.columns], rows=rows)
        return cls(voxels, regions)

    @classmethod
    def _on(cls, scene: Scene, machine: Machine, plan: Plan, labels: Iterable[str], held: Iterable[str]) -> Self:
        grid, structures = scene.grid, {label: scene.structures[label] for label in sorted(labels)}
        distance_mm = np.min([*scene.distances_mm.values()], 0)
        paths = [BeamFrame.of(beam, plan.position, machine.sad_mm).covers(grid, beam.xy_mm, 12) for beam in plan.beams]
        in_beams = np.any(paths, 0).ravel()
        near = np.flatnonzero(distance_mm < DISTANCE_MM[-1])
        mm3 = np.where(in_beams, np.float32(MM3_EACH[-1]), np.float32(MM3_EACH[-1] * OUT_OF_BEAM))
        mm3[near] = np.min([np.interp(mm[near], DISTANCE_MM, MM3_EACH) for mm in scene.distances_mm.values()], 0)
        chance, wanted = np.minimum(1000 * grid.voxel_cc / mm3, 1), np.zeros(grid.size, bool)
        for s in structures.values():
            chance[s.voxels] = np.maximum(chance[s.voxels], min(FEWEST / len(s.voxels), 1))
            wanted[s.voxels] = True
        for label in sorted(set(held) - {BODY}):
            chance[structures[label].voxels] = np.minimum(HELD * chance[structures[label].voxels], 1)
        axes = zip(grid.shape, LATTICE, strict=True)
        x, y, z = np.ix_(*((np.arange(n) * step % 1).astype(np.float32) for n, step in axes))
        dither = (x + y + z).ravel()
        chosen = np.flatnonzero(wanted & (dither - np.floor(dither) < chance))
        regions, beyond = {}, distance_mm[chosen] > 0
        for label, s in structures.items():
            own = np.searchsorted(s.voxels, chosen).clip(0, len(s.voxels) - 1)
            columns = np.flatnonzero(s.voxels[own] == chosen)
            weight = s.coverage[own[columns]] / chance[chosen[columns]]
            shares = (weight / weight.sum()).astype(np.float32)
            regions[label, ""] = Region(columns, shares, s.volume_cc, beyond[columns])
        return cls(chosen, regions)
