"""Shares protons out over layers and threads, and runs until the dose is as certain as was asked."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from attrs import evolve, frozen

from steadybeam.core.compute import parallel_map
from steadybeam.core.physics.water import GY_PER_MEV_MM3
from steadybeam.core.values.dose import Dose, DoseRequest
from steadybeam.core.values.grid import Array
from steadybeam.core.values.scenarios import Scenario
from steadybeam.plugins.engines.mc_lite.block import World, empty_blocks
from steadybeam.plugins.engines.mc_lite.launch import launch
from steadybeam.plugins.engines.mc_lite.slabs import SPR_UNIT
from steadybeam.plugins.engines.mc_lite.source import Batch, LayerSource, sources, weight_histogram
from steadybeam.plugins.engines.mc_lite.tables import tables

# Protons times the squared per cent wanted. A small target's voxels need fewer, but a sheet's noise is common to them
# all, so their mean, to which a plan is scaled, would not be as certain as they are.
PILOT = 500_000
FEWEST = 50_000
AIM = 0.97  # of the wanted uncertainty, as a second try would cost more
GROWTH = 5  # of the protons in one step, at most: one heavy track can make a short run look many times too noisy
MOST_PROTONS = 4_000_000_000  # for a requested uncertainty; the uncertainty reached is what is reported
CHUNK = 300_000  # protons in a piece of work, at most...
TASKS = 16  # ...and less where there would be too few pieces for the threads
TAPER = 1.5  # the pieces shrink towards the last, so that the threads finish together
MOST_SHEETS = 4_000  # in one lattice rule
ROULETTE = 0.4  # of the mean weight
TREATED = 0.2  # of the highest dose


@frozen(eq=False)
class Budget:
    sources: list[LayerSource]
    weights: Array  # [source, bin]
    counts: Array

    @classmethod
    def of(cls, request: DoseRequest) -> Self:
        found = sources(request)
        weights, counts = np.reshape([weight_histogram(source) for source in found], (-1, 2, 64)).swapaxes(0, 1)
        return cls(found, weights, counts)

    def chunks(self, protons: float, size: float) -> tuple[list[list[Batch]], float]:
        """Fixed pieces of work that add up to about so many protons, and the least weight of a proton."""
        total = (self.weights * self.counts).sum(1)
        brightness = (self.weights**2 * self.counts).sum(1) / total
        low, high = 1e-3, 1e3 * protons
        for _ in range(30):  # bisection
            scale = (low * high) ** 0.5
            sheets = 2 * np.ceil(scale * (brightness / brightness.max()) ** 0.8)  # in pairs that mirror each other
            least = ROULETTE * total.sum() / protons
            each = (self.counts * np.minimum(self.weights / (sheets[:, None] * least), 1)).sum(1)
            low, high = (scale, high) if sheets @ each < protons else (low, scale)
        chunks: list[list[Batch]] = []
        cuts, done = np.ceil(TAPER * protons / size), 0.0
        for source, count, per_sheet in zip(self.sources, sheets.astype(int), each, strict=True):
            parts = min(count // 2, int(max(count * per_sheet / size, count / MOST_SHEETS)) + 1)
            for part in 2 * np.diff(np.arange(parts + 1) * (count // 2) // parts):
                left = max(1 - len(chunks) / cuts, 0) ** TAPER
                if not chunks or done + part * per_sheet / 2 >= (1 - left) * (sheets @ each):
                    chunks.append([])
                chunks[-1].append((source, int(part), 1 / count))
                done += part * per_sheet
        return chunks, least


# It gives what `_run` gives, or None if the GPU's memory is too small for that.
Driver = Callable[[DoseRequest, Budget, Scenario, float, tuple[int, int]], tuple[Array, int] | None]


def simulate(request: DoseRequest, gpu: Driver | None = None) -> Iterator[Dose]:
    budget, effort = Budget.of(request), 0.0  # effort: protons times the squared uncertainty, in the last scenario

    def run(scenario: Scenario, protons: float, key: tuple[int, int]) -> tuple[Array, int]:
        nonlocal gpu
        if found := gpu and gpu(request, budget, scenario, protons, key):
            return found
        gpu = None
        return _run(request, budget, scenario, protons, key)

    def dose(number: int) -> Dose:
        nonlocal effort
        if not budget.sources:
            return Dose(request.grid, np.zeros(request.grid.shape, np.float32), device=request.device)
        scenario, wanted = request.scenarios[number], request.uncertainty_percent
        protons = request.protons or max((effort / AIM**2 or PILOT) / wanted**2, FEWEST)
        tally, count = run(scenario, protons, (number, 0))
        percent = _uncertainty_percent(tally, request.focus)
        while percent > wanted and count < MOST_PROTONS and not request.protons:
            more = protons * (min((percent / (AIM * wanted)) ** 2, GROWTH) - 1)
            extra, added = run(scenario, more, (number, count))
            protons, count = protons + more, count + added
            tally += (extra - tally) * np.float32(more / protons)
            percent = _uncertainty_percent(tally, request.focus)
        effort = protons * percent**2
        return evolve(_dose(request, tally, percent, count), device="cuda" if gpu else "cpu")

    short = not gpu and 0 < (request.protons or 0) < TASKS * CHUNK  # each would leave threads idle as it ends
    return (parallel_map if short else map)(dose, range(len(request.scenarios)))


def channels_of(request: DoseRequest, number: int) -> tuple[int, int]:
    """What each half of a scenario scores. LET needs fewer protons than dose, and slows them down, so only one does."""
    return 2 if request.every_let or (request.let and number == 0) else 1, 1


def _run(
    request: DoseRequest, budget: Budget, scenario: Scenario, protons: float, key: tuple[int, int]
) -> tuple[Array, int]:
    """Two independent halves, `[half, voxel, dose and perhaps dose times LET]`, and the number of primaries."""
    size = max(min(protons / TASKS, CHUNK), request.grid.size / 32, CHUNK / 8)  # each chunk adds up a whole tally
    chunks, least_weight = budget.chunks(max(protons / 2, 1), size)
    voxels, channels, physics = request.grid.size + 1, channels_of(request, key[0]), tables()

    def run(task: tuple[int, int]) -> tuple[Array, int]:
        random = np.random.default_rng([request.seed, *key, *task])
        tally, blocks, count = np.zeros((voxels, channels[task[0]]), np.float32), empty_blocks(), 0
        for source, sheets, share in chunks[task[1]]:
            spr_per_unit = np.float32(SPR_UNIT * scenario.density)
            world = World(source.slabs.stack, spr_per_unit, physics, tally.ravel(), tally.shape[1] == 2)
            drawn = source.sheets(sheets, share, least_weight, scenario.shift_mm, random)
            count += launch(world, blocks, source.fluence, source.nozzle_for(scenario.shift_mm), drawn, random)
        return tally, count

    tasks = [(half, chunk) for chunk in range(len(chunks)) for half in range(2)]
    halves, total = np.zeros((2, voxels, channels[0]), np.float32), 0
    for (half, _), (tally, count) in zip(tasks, parallel_map(run, tasks), strict=True):
        halves[half, :, : channels[half]] += tally
        total += count
    return halves[:, :-1], total


def _uncertainty_percent(halves: Array, focus: Array | None) -> float:
    """The root mean square of a voxel's standard error, against the mean dose, over the voxels that count."""
    first, second = halves[..., 0][:, _counted(halves[0, :, 0], halves[1, :, 0], focus)]
    total = (first + second).mean(dtype=float) if len(first) else 0
    return float(100 * np.sqrt(np.square(first - second, dtype=float).mean()) / total) if total > 0 else 0.0


def _counted(first: Array, second: Array, focus: Array | None) -> Array:
    """The focus, as far as the plan treats it. If that is less than half of it, all above half the highest dose.

    A spike, as from a proton that stops in air, lies in one of the halves only, and so is not taken for dose.
    """
    agreed = np.minimum(first, second)
    highest = agreed.max()
    if focus is not None:
        treated = focus[first[focus] + second[focus] > 2 * TREATED * highest]
        if len(treated) > len(focus) / 2:
            return np.asarray(treated)
    return np.flatnonzero((first + second > highest) & (agreed >= highest / 20))


def _dose(request: DoseRequest, halves: Array, percent: float, protons: int) -> Dose:
    first, *let = halves[0].T.reshape(-1, *request.grid.shape)
    second = halves[1, :, 0].reshape(first.shape)
    per_mev = np.float32(GY_PER_MEV_MM3 / 2 / (1000 * request.grid.voxel_cc))
    mean_let = np.divide(let[0], first, out=np.zeros_like(first), where=first > 0) if let else None
    gy, noise_gy = np.maximum(first + second, 0) * per_mev, (first - second) * per_mev
    return Dose(request.grid, gy, uncertainty_percent=percent, protons=protons, let_kev_um=mean_let, noise_gy=noise_gy)
