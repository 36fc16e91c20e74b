"""What runs on a GPU: each thread has a block of one lane, and takes it through the same steps as the CPU does.

There are three kernels: lattice points to a list of primaries; primaries, which queue their secondaries; secondaries.
A proton's random numbers come from its place in the lattice, and tallies are whole numbers, which add up alike in any
order. So one seed gives one dose, however the threads are scheduled.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from steadybeam.core.compute import step
from steadybeam.core.values.grid import Array
from steadybeam.plugins.engines.mc_lite import block as blocks
from steadybeam.plugins.engines.mc_lite import secondaries
from steadybeam.plugins.engines.mc_lite.block import Block, World
from steadybeam.plugins.engines.mc_lite.launch import Fluence, Nozzle, Sheets, aim, fire, fluence_at, ray_through
from steadybeam.plugins.engines.mc_lite.secondaries import Triple

F = np.float32
U = np.uint64
ONE_LANE = blocks.block_of(1)
# Of the generator SplitMix64 (Steele, Lea and Flood, 2014).
INCREMENT, FIRST_MIX, SECOND_MIX = U(0x9E3779B97F4A7C15), U(0xBF58476D1CE4E5B9), U(0x94D049BB133111EB)
PLASTIC = 1.324717957  # its inverse powers spread points in a plane as the golden ratio does on a line
SOURCE = np.dtype(
    [(name, int) for name in ("rows", "columns", "fluence_start", "fluence_stop", "fluence_columns")]
    + [(name, float) for name in ("fluence_x", "fluence_y", "fluence_pitch", "z", "pitch_p", "pitch_q", "share")]
    + [(name, float) for name in ("shifter_wet", "shifter_start", "shifter_stop", "survival")]
)


class Volley(NamedTuple):
    """Sheets of many layers of one beam, for one launch. What differs between layers is in `sources`."""

    sheets: Sheets
    nozzle: Nozzle
    sources: Array  # [sheet] of SOURCE, with lengths in mm
    fluences: Array  # one below the other
    points: int  # in the largest lattice
    seed: U


class Queues(NamedTuple):
    """What does not fit is counted all the same, so that the host can tell."""

    counts: Array  # [primaries, secondaries]
    primaries: Array  # the number of each one's lattice point
    secondaries: Array  # [start | direction | range | weight, secondary]


@step
def choose_primaries(volley: Volley, queues: Queues) -> None:
    for point in range(cuda.grid(1), len(volley.sources) * volley.points, cuda.gridsize(1)):
        if _start(volley, point)[2] > 0:
            place = cuda.atomic.add(queues.counts, 0, 1)
            if place < len(queues.primaries):
                queues.primaries[place] = point


@step
def move_primaries(world: World, volley: Volley, queues: Queues) -> None:
    block, random = cuda.local.array(1, ONE_LANE)[0], cuda.local.array(1, U)
    for place in range(cuda.grid(1), min(queues.counts[0], len(queues.primaries)), cuda.gridsize(1)):
        point = queues.primaries[place]
        sheet = point // volley.points
        own, shared = volley.sources[sheet], volley.nozzle
        shifter_w_mm = (own.shifter_start, own.shifter_stop)
        nozzle = Nozzle(shared.axes, shared.isocentre_mm, shared.sad_mm, own.shifter_wet, shifter_w_mm, own.survival)
        x, y, block.weight[0] = _start(volley, point)
        aim(block, 0, nozzle, volley.sheets, sheet, x, y, float(world.stack.thickness_mm / 2))
        block.count, random[0] = 1, _mixed(volley.seed + U(point) * INCREMENT)
        fire(world, block, queues, nozzle, volley.sheets, sheet, random)


@step
def move_secondaries(world: World, queues: Queues) -> None:
    pool, queue = cuda.local.array(1, ONE_LANE)[0], queues.secondaries
    for n in range(cuda.grid(1), min(queues.counts[1], queue.shape[1]), cuda.gridsize(1)):
        start, direction = (queue[0, n], queue[1, n], queue[2, n]), (queue[3, n], queue[4, n], queue[5, n])
        secondaries.put(world, pool, 0, start, direction, queue[6, n], queue[7, n])
        pool.count, pool.slow[0] = 1, 0
        secondaries.drain(world, pool, 0)


@step
def _start(volley: Volley, point: int) -> tuple[float, float, float]:
    """A lattice point's place in the isocentre plane, and its weight after Russian roulette."""
    sheets, sheet, within = volley.sheets, point // volley.points, point % volley.points
    own = volley.sources[sheet]
    i, j = within // own.columns, within % own.columns
    if i >= own.rows:
        return 0.0, 0.0, 0.0
    p, q = sheets.corner_mm[sheet, 0] + i * own.pitch_p, sheets.corner_mm[sheet, 1] + j * own.pitch_q
    x, y, stretch = ray_through(volley.nozzle, p, q, own.z)
    values = volley.fluences[own.fluence_start : own.fluence_stop, : own.fluence_columns]
    weight = fluence_at(Fluence(values, (own.fluence_x, own.fluence_y), own.fluence_pitch), x, y)
    weight *= stretch * own.pitch_p * own.pitch_q * own.share
    roulette = _fraction(_mixed(volley.seed ^ U(sheet))) + i * (1 / PLASTIC) + j * (1 / PLASTIC**2)
    survives = weight > (roulette - int(roulette)) * sheets.least_weight
    return x, y, max(weight, sheets.least_weight) if survives else 0.0


@step
def _mixed(bits: U) -> U:
    bits = (bits ^ (bits >> U(30))) * FIRST_MIX
    bits = (bits ^ (bits >> U(27))) * SECOND_MIX
    return bits ^ (bits >> U(31))


@step
def _fraction(bits: U) -> F:
    return F(bits >> U(40)) * F(2.0**-24)


@step
def _uniform(random: Array) -> F:
    random[0] += INCREMENT
    return _fraction(_mixed(random[0]))


@step
def _one(block: Block) -> int:
    return 1


@step
def _nothing(block: Block) -> None:
    pass


@step
def _first(block: Block, number: int) -> int:
    return 0


@step
def _deposit(tally: Array, place: U, value: F) -> None:
    if place < len(tally):  # which has no element for what misses the grid, as all threads would wait for it
        cuda.atomic.add(tally, place, np.int64(value))


@step
def _enqueue(world: World, queues: Queues, start: Triple, direction: Triple, range_mm: F, weight: F) -> None:
    n, queue = cuda.atomic.add(queues.counts, 1, 1), queues.secondaries
    if n < queue.shape[1]:
        queue[0, n], queue[1, n], queue[2, n] = start
        queue[3, n], queue[4, n], queue[5, n] = direction
        queue[6, n], queue[7, n] = range_mm, weight


KERNELS = (choose_primaries, move_primaries, move_secondaries)
INSTEAD: dict[Any, Any] = {  # all that a GPU does differently
    blocks.filled: _one,
    blocks.padded: _one,
    blocks.listed_lane: _first,
    blocks.drop: _nothing,
    blocks.uniform: _uniform,
    blocks.deposit: _deposit,
    secondaries.add: _enqueue,
}
