"""Secondary protons. They wait in a pool, and fly straight: their angles dwarf any multiple scattering."""

import numpy as np

from steadybeam.core.compute import routine, step
from steadybeam.plugins.engines import nuclear
from steadybeam.plugins.engines.mc_lite.block import LANES, Block, World, move, padded, read_medium, score, sweep
from steadybeam.plugins.engines.mc_lite.tables import MEV_PER_BIN, SAMPLES, Tables, energy_at

F = np.float32
STEP_MM = F(3)
STEPS_TO_A_SWEEP = 3
LOSS_PER_MM, RETURNED = F(nuclear.FURTHER_PER_MM), F(nuclear.FURTHER_CHARGED)
Triple = tuple[F, F, F]


@step
def react(tables: Tables, heading: Triple, energy_mev: F, uniform: float) -> tuple[Triple, F, F]:
    """A secondary's direction, its range as a share of the primary's, and a factor on its weight."""
    row = min(max(int(energy_mev / MEV_PER_BIN), 0), len(tables.secondaries) - 1)  # a wide spread outruns the table
    sample = int(uniform * SAMPLES)
    azimuth = int((uniform * SAMPLES - sample) * len(tables.azimuths))
    share, cosine = tables.secondaries[row, sample, 0], tables.secondaries[row, sample, 1]
    sine = np.sqrt(max(F(1) - cosine * cosine, F(0)))
    a, b = sine * tables.azimuths[azimuth, 0], sine * tables.azimuths[azimuth, 1]
    x, y, z = heading  # z is well above zero, so this rotation has no pole
    mixed = (a * x + b * y) / (F(1) + z)
    direction = (a + x * (cosine - mixed), b + y * (cosine - mixed), cosine * z - a * x - b * y)
    return direction, share, tables.secondaries[row, sample, 2]


@step
def add(world: World, pool: Block, start: Triple, direction: Triple, range_mm: F, weight: F) -> None:
    put(world, pool, pool.count, start, direction, range_mm, weight)
    pool.count += 1
    if pool.count == LANES:
        drain(world, pool, LANES // 2)


@step
def put(world: World, pool: Block, lane: int, start: Triple, direction: Triple, range_mm: F, weight: F) -> None:
    pool.p[lane], pool.q[lane], pool.z[lane] = start
    pool.dp[lane], pool.dq[lane], pool.dz[lane] = direction
    move(pool, lane, STEP_MM / F(2))
    pool.range[lane], pool.energy[lane], pool.weight[lane] = range_mm, energy_at(world.tables, range_mm)[0], weight


@routine
def drain(world: World, pool: Block, down_to: int) -> None:
    while pool.count > down_to:
        for _ in range(STEPS_TO_A_SWEEP):
            read_medium(world.stack, pool, False)
            _step(world, pool)
            score(world, pool)
        sweep(world, pool, STEP_MM)


@step
def _step(world: World, pool: Block) -> None:
    for lane in range(padded(pool)):
        spr, weight = F(pool.spr[lane]) * world.spr_per_unit, pool.weight[lane]
        left_mm = max(pool.range[lane] - spr * STEP_MM, F(0))
        step_mm, (left_mev, _) = pool.range[lane] - left_mm, energy_at(world.tables, left_mm)
        lost = weight * LOSS_PER_MM * step_mm
        pool.lost[lane] = pool.energy[lane] - left_mev
        pool.given[lane] = (weight * pool.lost[lane] + RETURNED * lost * left_mev) / spr
        pool.range[lane], pool.energy[lane], pool.step[lane] = left_mm, left_mev, step_mm
        pool.weight[lane] = weight - lost
        move(pool, lane, STEP_MM)
