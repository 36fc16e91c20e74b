"""Spot weights to every scenario's dose, and back, with no dose-influence matrix."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise, starmap
from typing import Self

import numpy as np
from attrs import evolve, frozen

from steadybeam.core.compute import parallel_map
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.physics.rays import DepthMap, depths_mm, planes_mm
from steadybeam.core.physics.water import range_mm as water_range_mm
from steadybeam.core.values.dose import Dose, DoseRequest
from steadybeam.core.values.grid import Array
from steadybeam.core.values.plan import Beam
from steadybeam.core.values.scenarios import Scenario, largest_shift_mm
from steadybeam.plugins.engines.pencil_beam.in_water import HALO_REACH_MM, WaterDose
from steadybeam.plugins.engines.pencil_beam.sampling import SamplePoints, collect, gather, scatter, spread

F = np.float32
MIXING_MM = 2.0  # protons that reach a voxel have crossed tissue about this far to the side of its ray


@frozen(eq=False)
class Field:
    """One beam, and where it finds the voxels that it can reach."""

    frame: BeamFrame
    water: WaterDose
    voxels: Array
    at: Array
    gain: Array

    @classmethod
    def of(
        cls, request: DoseRequest, beam: Beam, wanted: Array | None, let: bool, water: WaterDose | None = None
    ) -> Self:
        """Traces a beam to some flat voxel indices, or to the whole grid. Another image's dose in `water` may serve."""
        grid, frame = request.grid, BeamFrame.of(beam, request.plan.position, request.machine.sad_mm)
        spots_mm = beam.xy_mm
        moved_mm = largest_shift_mm(request.scenarios)
        reached = frame.covers(grid, spots_mm, HALO_REACH_MM + moved_mm).ravel()
        voxels = np.flatnonzero(reached if wanted is None else reached[wanted])
        xyw_mm = frame.project(grid.points(voxels if wanted is None else wanted[voxels]))
        rays_mm = np.array([[f(np.append(xyw_mm[:, a], spots_mm[:, a])) for a in range(2)] for f in (np.min, np.max)])
        longest_mm = float(water_range_mm(max(layer.energy_mev for layer in beam.layers)))
        depths = DepthMap.trace(request.spr, frame, rays_mm, blur_mm=MIXING_MM, deepest_mm=1.6 * longest_mm + 20)
        if water is None:
            w_mm, box_mm = planes_mm(request.spr.grid, frame), rays_mm + moved_mm * np.array([[-1], [1]])
            typical_mm = depths_mm(request.spr, frame, spots_mm[:: len(spots_mm) // 64 + 1], w_mm).mean(0)
            voxel_mm = float(np.abs(frame.axes[2]) ** 2 @ grid.spacing_mm)
            water = WaterDose.of(beam, request.machine, w_mm, typical_mm, box_mm, voxel_mm, let)
        at = water.grid.index(np.column_stack([xyw_mm[:, :2], depths.at(xyw_mm)]))
        reached = at[:, 2] * min(scenario.density for scenario in request.scenarios) < water.grid.shape[2]
        gain = 1 / frame.magnification(xyw_mm[reached, 2]).prod(-1)
        return cls(frame, water, voxels[reached].astype(np.uint32), at[reached].T.astype(F, order="C"), gain.astype(F))

    def points(self, scenarios: Sequence[Scenario]) -> SamplePoints:
        """Where the scenarios read the dose. Those whose shifts differ only along the beam read the same points."""
        moved_mm = np.array([scenario.shift_mm for scenario in scenarios]) @ self.frame.axes.T
        across = (moved_mm[:, :2] / self.water.grid.spacing_mm[:2]).round(4) + 0.0
        shifts, shift = np.unique(across, axis=0, return_inverse=True)
        densities, density = np.unique([scenario.density for scenario in scenarios], return_inverse=True)
        scale = 1 / self.frame.magnification(moved_mm[:, 2]).prod(-1).astype(F)
        of_scenario = np.column_stack([shift, density])
        return SamplePoints(self.voxels, self.at, self.gain, shifts.astype(F), densities.astype(F), of_scenario, scale)


@frozen(eq=False)
class Operator:
    """All images share each beam's dose in water, which is most of the work."""

    beams: list[tuple[WaterDose, list[SamplePoints], slice]]
    rows: list[slice]  # the scenarios on each image
    voxels: int

    @classmethod
    def of(cls, request: DoseRequest, voxels: Array, let: bool = False) -> Self:
        first, *others = images = request.on_each_image()

        def traced(beam: Beam) -> tuple[WaterDose, list[SamplePoints]]:
            field = Field.of(first, beam, voxels, let)
            more = parallel_map(lambda own: Field.of(own, beam, voxels, let, field.water).points(own.scenarios), others)
            return field.water, [field.points(first.scenarios), *more]

        def slices(counts: Iterable[int]) -> list[slice]:
            return list(starmap(slice, pairwise(accumulate(counts, initial=0))))

        beams = [beam for beam in request.plan.beams if beam.spots]
        each = zip(parallel_map(traced, beams), slices(beam.spots for beam in beams), strict=True)
        rows = slices(len(own.scenarios) for own in images)
        return cls([(*found, spots) for found, spots in each], rows, len(voxels))

    def forward(self, weights: Array) -> Array:
        def seen(beam: tuple[WaterDose, list[SamplePoints], slice]) -> list[tuple[Array, SamplePoints, slice]]:
            gy = beam[0].forward(weights[beam[2]])
            return [(gather(gy, points), points, rows) for points, rows in zip(beam[1], self.rows, strict=True)]

        doses = np.zeros((self.rows[-1].stop, self.voxels), F)
        for samples, points, rows in chain.from_iterable(parallel_map(seen, self.beams)):
            spread(samples, points, doses[rows])
        return doses

    def adjoint(self, doses: Array) -> Array:
        doses = np.ascontiguousarray(doses, F)

        def back(beam: tuple[WaterDose, list[SamplePoints], slice]) -> Array:
            gy = np.zeros(beam[0].grid.shape, F)
            for points, rows in zip(beam[1], self.rows, strict=True):
                scatter(collect(doses[rows], points), points, gy)
            return beam[0].adjoint(gy)

        return np.concatenate(list(parallel_map(back, self.beams)))


def scenario_doses(request: DoseRequest) -> Iterator[Dose]:
    def with_let(dose: Dose, times_let: Dose) -> Dose:
        return evolve(dose, let_kev_um=np.divide(times_let.gy, dose.gy, np.zeros_like(dose.gy), where=dose.gy > 0))

    doses = _channel(request, False)
    return map(with_let, doses, _channel(request, True), strict=True) if request.every_let else doses


def _channel(request: DoseRequest, let: bool) -> Iterator[Dose]:
    request = evolve(request, plan=request.plan.without_empty_spots())

    def traced(beam: Beam) -> tuple[Field, Array]:
        field = Field.of(request, beam, None, let)
        return field, field.water.forward(np.concatenate([layer.meterset for layer in beam.layers]))

    fields = list(parallel_map(traced, request.plan.beams))

    def dose(scenario: Scenario) -> Dose:
        gy = np.zeros((1, request.grid.size), F)
        for field, water in fields:
            points = field.points([scenario])
            spread(gather(water, points), points, gy)
        return Dose(request.grid, gy.reshape(request.grid.shape))

    return parallel_map(dose, request.scenarios)
