"""Primary protons, a block at a time and slab by slab, in loops that the compiler vectorises."""

import numpy as np
from numpy.random import Generator

from steadybeam.core.compute import step
from steadybeam.core.physics import water
from steadybeam.core.values.grid import Array
from steadybeam.plugins.engines import nuclear
from steadybeam.plugins.engines.mc_lite import block as blocks
from steadybeam.plugins.engines.mc_lite import secondaries
from steadybeam.plugins.engines.mc_lite.block import Block, World, padded, uniform
from steadybeam.plugins.engines.mc_lite.tables import energy_at, importance, polynomial

F = np.float32
RAD2_MEV2_PER_MM = F(water.SCATTERING_MEV**2 / water.RADIATION_LENGTH_MM)
PROTON_MEV = F(water.PROTON_MEV)
# Against water, for the same loss of range, by Fippel's radiation lengths: fat, at a ratio of 0.93, scatters 0.82 times
# as much, and lung as much. Cortical bone, at 1.7, scatters 1.47 times as much.
FAT_SCATTERING, BONE_SCATTERING = F(0.18), F(0.47 / 0.7)
EVERY = 4  # so many steps, from a random first one, a block makes secondaries for them all, and is swept
BONE_REACTIONS = F((nuclear.BONE - 1) / 0.7)


@step
def transport(world: World, block: Block, pool: Block, kicks: Array, random: Generator, secondary_weight: F) -> None:
    """Moves a block until it is empty. `kicks[step]` turns a scattering angle into changes of the two slopes."""
    first = int(uniform(random) * EVERY)
    for done in range(len(kicks)):
        blocks.read_medium(world.stack, block, True)
        _slow_down(world, block)
        _lose(world, block)
        _scatter(world, block, kicks[done, 0], kicks[done, 1])
        blocks.score(world, block)
        if done % EVERY == first:
            _make_secondaries(world, block, pool, random, secondary_weight)
        far = 0 if done else block.count  # the first slab is never leapt, as it holds any thin matter before it
        while far > blocks.FEW * block.count:
            blocks.leap(world, block, world.stack.thickness_mm)
            far = blocks.listed(block, block.step, F(1))
        if done % EVERY == EVERY - 1:  # not with `first`, or a leap would tie the secondaries to certain depths
            blocks.sweep(world, block, world.stack.thickness_mm)
            if not block.count:
                return


@step
def _slow_down(world: World, block: Block) -> None:
    for lane in range(padded(block)):
        path_mm = world.stack.thickness_mm * np.sqrt(F(1) + block.dp[lane] ** 2 + block.dq[lane] ** 2)
        left_mm = max(block.range[lane] - F(block.spr[lane]) * world.spr_per_unit * path_mm, F(0))
        block.range[lane], block.step[lane] = left_mm, block.range[lane] - left_mm
    for lane in range(padded(block)):
        left_mev, block.root[lane] = energy_at(world.tables, block.range[lane])
        block.energy[lane], block.lost[lane] = left_mev, block.energy[lane] - left_mev


@step
def _lose(world: World, block: Block) -> None:
    """Nuclear reactions take a share of the weight, and leave some energy there."""
    tables = world.tables
    for lane in range(padded(block)):
        weight, q, spr = block.weight[lane], block.root[lane], F(block.spr[lane]) * world.spr_per_unit
        reacting = weight * block.step[lane] * (F(1) + BONE_REACTIONS * max(spr - F(1), F(0)))
        lost = reacting * max(polynomial(tables.loss_per_mm, q), F(0))
        local_mev = reacting * max(polynomial(tables.local_mev_per_mm, q), F(0))
        block.reacting[lane] = reacting
        given_mev = (weight - F(0.5) * lost) * block.lost[lane] + local_mev
        block.weight[lane], block.given[lane] = weight - lost, given_mev / spr
    for lane in range(padded(block) if world.with_let else 0):
        slow = max(polynomial(tables.slow_let_per_mm, block.root[lane]), F(0))
        block.slow[lane] = block.weight[lane] * block.step[lane] * slow / (F(block.spr[lane]) * world.spr_per_unit)


@step
def _scatter(world: World, block: Block, kick_p: F, kick_q: F) -> None:
    """And move on to the middle of the next slab."""
    for lane in range(padded(block)):
        energy = max(block.energy[lane] + F(0.5) * block.lost[lane], F(1))
        spr = F(block.spr[lane]) * world.spr_per_unit
        per_pv = (energy + PROTON_MEV) / (energy * (energy + F(2) * PROTON_MEV))
        fat = max(min((spr - F(0.26)) * F(1 / 0.67), (F(1) - spr) * F(1 / 0.07)), F(0))
        water_mm = block.step[lane] * (F(1) + BONE_SCATTERING * max(spr - F(1), F(0)) - FAT_SCATTERING * fat)
        angle = per_pv * np.sqrt(RAD2_MEV2_PER_MM * water_mm)
        block.dp[lane] += angle * kick_p
        block.dq[lane] += angle * kick_q
        blocks.move(block, lane, world.stack.thickness_mm)


@step
def heading_of(block: Block, lane: int) -> secondaries.Triple:
    z = F(1) / np.sqrt(F(1) + block.dp[lane] ** 2 + block.dq[lane] ** 2)
    return block.dp[lane] * z, block.dq[lane] * z, z


@step
def _make_secondaries(world: World, block: Block, pool: Block, random: Generator, weight: F) -> None:
    for lane in range(padded(block)):
        protons = block.reacting[lane] * max(polynomial(world.tables.protons_per_mm, block.root[lane]), F(0))
        block.pending[lane] += protons * importance(block.range[lane]) * (F(EVERY) / weight)
    for number in range(blocks.listed(block, block.pending, F(1))):
        lane = blocks.listed_lane(block, number)
        while block.pending[lane] >= 1:
            block.pending[lane] -= 1
            _spawn(world, block, pool, lane, random, weight)


@step
def _spawn(world: World, block: Block, pool: Block, lane: int, random: Generator, weight: F) -> None:
    """A secondary from a random point of the step that this lane has just made."""
    heading = heading_of(block, lane)
    direction, share, factor = secondaries.react(world.tables, heading, block.energy[lane], uniform(random))
    if share:
        done = F(uniform(random))
        back_mm = (F(1.5) - done) * world.stack.thickness_mm
        z = block.z[lane] - back_mm
        start = (block.p[lane] - block.dp[lane] * back_mm, block.q[lane] - block.dq[lane] * back_mm, z)
        range_mm = share * (block.range[lane] + (F(1) - done) * block.step[lane])
        secondaries.add(world, pool, start, direction, range_mm, factor * weight / importance(block.range[lane]))
