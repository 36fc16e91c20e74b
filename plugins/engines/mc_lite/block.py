"""A block of protons that move in step, and how they read the medium and score their dose."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from steadybeam.core.compute import step
from steadybeam.core.values.grid import Array
from steadybeam.plugins.engines.mc_lite.slabs import AIR_UNITS, Lattice, Ruler, SlabStack
from steadybeam.plugins.engines.mc_lite.tables import Tables, energy_at, mean_let

F = np.float32
I = np.int32  # noqa: E741
VECTOR = 32  # the vectorised loops run over a whole number of these, as a remainder is slow
LANES = 17 * VECTOR  # not a power of two, so that the fields do not share cache sets
FEW = 0.1  # of a block
# `pending` counts the secondaries that a primary is still to make.
# One record rather than separate arrays: the compiler can then see that they do not overlap.
FLOATS = (
    "p", "q", "z", "dp", "dq", "dz", "range", "energy", "weight", "step", "root", "lost", "given", "slow", "pending",
    "reacting",
)  # fmt: skip
Block = Any


def block_of(lanes: int) -> np.dtype[Any]:
    kinds = dict.fromkeys(FLOATS, F) | {"cell": np.uint32, "voxel": np.uint32, "spr": np.uint16}
    return np.dtype([*((name, kind, (lanes,)) for name, kind in kinds.items()), ("count", np.int64)], align=True)


def empty_blocks() -> Array:
    """One for primaries and one for secondaries.

    A kernel must not allocate them: a record holds no reference to its array, which would be freed while in use.
    """
    blocks = np.zeros(2, block_of(LANES))
    blocks["spr"] = blocks["dz"] = 1
    return blocks


class World(NamedTuple):
    """All that a proton meets, and where it is scored."""

    stack: SlabStack
    spr_per_unit: F  # of `SlabStack.spr`, with the scenario's density error
    tables: Tables
    tally: Array  # for each voxel: stopping power in water times path...
    with_let: bool  # ...followed by the same times LET


@step
def uniform(random: Generator) -> float:
    return random.random()


@step
def filled(block: Block) -> int:
    return int(block.count)


@step
def padded(block: Block) -> int:
    return int((block.count + VECTOR - 1) // VECTOR * VECTOR)


@step
def _place(axis: Ruler, mm: F) -> tuple[I, np.bool]:
    cell = (mm - axis.low_mm) * axis.per_mm
    return I(I(min(max(cell, F(0)), axis.cells - F(1))) * axis.stride), (cell >= F(0)) & (cell < axis.cells)


@step
def _nearest(lattice: Lattice, block: Block, lane: int) -> tuple[I, np.bool]:
    """The flat index of the cell that is nearest to a lane's proton, and whether that is inside it."""
    i, in_p = _place(lattice[0], block.p[lane])
    j, in_q = _place(lattice[1], block.q[lane])
    k, in_z = _place(lattice[2], block.z[lane])
    return I(I(i + j) + k), in_p & in_q & in_z


@step
def read_medium(stack: SlabStack, block: Block, may_enter: bool) -> None:
    """Finds each proton's voxel of the dose grid, and the medium there.

    One that has left the slabs loses its weight. So does one beside them, unless it `may_enter`.
    """
    for lane in range(padded(block)):
        voxel, scored = _nearest(stack.scoring, block, lane)
        block.voxel[lane] = voxel if scored else stack.nowhere
        block.cell[lane], inside = _nearest(stack.medium, block, lane)
        block.weight[lane] *= F(inside | (may_enter & _place(stack.medium[2], block.z[lane])[1]))
    for lane in range(filled(block)):
        block.spr[lane] = stack.spr[block.cell[lane]]


@step
def move(block: Block, lane: int, stride_mm: F) -> None:
    block.p[lane] += block.dp[lane] * stride_mm
    block.q[lane] += block.dq[lane] * stride_mm
    block.z[lane] += block.dz[lane] * stride_mm


@step
def leap(world: World, block: Block, stride_mm: F) -> None:
    """Takes at once the steps that would be in the air around the patient, and leaves their number in `block.step`."""
    stack, air = world.stack, F(AIR_UNITS) * world.spr_per_unit
    for lane in range(padded(block)):
        block.cell[lane] = _nearest(stack.clear, block, lane)[0]
    for lane in range(filled(block)):
        block.spr[lane] = stack.clear_mm[block.cell[lane]]
    for lane in range(padded(block)):
        path_mm = stride_mm * np.sqrt(block.dp[lane] ** 2 + block.dq[lane] ** 2 + block.dz[lane] ** 2)
        block.step[lane] = np.floor(F(block.spr[lane]) / path_mm) * F(_place(stack.medium[2], block.z[lane])[1])
        block.range[lane] = max(block.range[lane] - block.step[lane] * path_mm * air, F(0))
        move(block, lane, block.step[lane] * stride_mm)
    for lane in range(padded(block)):
        block.energy[lane] = energy_at(world.tables, block.range[lane])[0]


@step
def sweep(world: World, block: Block, stride_mm: F) -> None:
    """Leaps if many protons are in air, and drops those that have stopped or left if they are many."""
    in_air = stopped = I(0)
    for lane in range(filled(block)):
        over = (block.range[lane] == 0) | (block.weight[lane] == 0)
        block.lost[lane], stopped = F(over), I(stopped + over)
        in_air = I(in_air + ((block.spr[lane] == AIR_UNITS) & (not over)))
    if in_air > FEW * block.count:
        leap(world, block, stride_mm)
    if stopped == block.count:
        block.count = 0
    elif stopped > FEW * block.count:
        drop(block)


@step
def drop(block: Block) -> None:
    """The last protons take the lanes that are marked in `block.lost`."""
    stopped = listed(block, block.lost, F(1))
    for number in range(stopped):
        lane, last = block.cell[stopped - 1 - number], block.count - 1 - number
        block.p[lane], block.q[lane], block.z[lane] = block.p[last], block.q[last], block.z[last]
        block.dp[lane], block.dq[lane], block.dz[lane] = block.dp[last], block.dq[last], block.dz[last]
        block.range[lane], block.energy[lane] = block.range[last], block.energy[last]
        block.weight[lane], block.pending[lane] = block.weight[last], block.pending[last]
    block.count -= stopped


@step
def listed(block: Block, values: Array, least: F) -> int:
    """Lists in `block.cell` the lanes whose value reaches `least`, and counts them, with no branch to mispredict."""
    count = np.uint32(0)
    for lane in range(filled(block)):
        block.cell[count] = lane
        count = np.uint32(count + (values[lane] >= least))
    return int(count)


@step
def listed_lane(block: Block, number: int) -> int:
    return block.cell[number]  # type: ignore[no-any-return]


@step
def deposit(tally: Array, place: np.uint64, value: F) -> None:
    tally[place] += value


@step
def score(world: World, block: Block) -> None:
    """Uses up `block.lost`, the energy that each proton lost in the step."""
    if not world.with_let:
        for lane in range(filled(block)):
            deposit(world.tally, block.voxel[lane], block.given[lane])
        return
    for lane in range(padded(block)):
        block.lost[lane] = block.given[lane] * mean_let(block.lost[lane], block.energy[lane], block.step[lane])
        block.lost[lane] += block.slow[lane]
    for lane in range(filled(block)):
        place = np.uint64(2) * block.voxel[lane]
        deposit(world.tally, place, block.given[lane])
        deposit(world.tally, place + np.uint64(1), block.lost[lane])
