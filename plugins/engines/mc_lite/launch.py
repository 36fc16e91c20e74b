"""Starts protons in sheets.

A sheet is a lattice of protons over a whole energy layer, at the dose grid's pitch and a random offset, each weighted
by the layer's fluence where it starts. They share their random numbers for range and scattering, so they stay
evenly spread and leave almost no counting noise. Each is still distributed as a lone proton would be: there is no bias.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from steadybeam.core.compute import kernel, routine, step
from steadybeam.core.values.grid import Array
from steadybeam.plugins.engines import nuclear
from steadybeam.plugins.engines.mc_lite import secondaries
from steadybeam.plugins.engines.mc_lite.block import LANES, Block, World, filled, padded, uniform
from steadybeam.plugins.engines.mc_lite.primaries import heading_of, transport
from steadybeam.plugins.engines.mc_lite.secondaries import Triple
from steadybeam.plugins.engines.mc_lite.tables import energy_at, importance, polynomial

F = np.float32
GOLDEN = 0.6180339887
SHIFTER_TRIALS_PER_MM = 0.0025  # about as many secondaries arise, so that they weigh what those in the patient do


class Fluence(NamedTuple):
    per_mm2: Array  # protons, over the isocentre plane
    corner_mm: tuple[float, float]  # of the first sample
    pitch_mm: float


class Nozzle(NamedTuple):
    axes: Array  # [u v w, p q z]
    isocentre_mm: Array
    sad_mm: Array
    shifter_wet_mm: float
    shifter_w_mm: tuple[float, float]
    survival: float  # through the range shifter


class Sheets(NamedTuple):
    """The lattice lies in the plane `z_mm`, near where the protons stop."""

    z_mm: float
    pitch_mm: tuple[float, float]
    shape: tuple[int, int]
    corner_mm: Array  # [sheet, p q]
    offset_mm: Array  # [sheet, u v] in the isocentre plane
    tilt_rad: Array  # [sheet, u v]
    range_mm: Array  # [sheet]
    kicks: Array  # [sheet, step, p q]
    share: float  # of the layer's protons that one sheet stands for
    least_weight: float  # of a proton; of lighter ones, only so many are kept as make up their sum (Russian roulette)
    secondary_weight: float  # near the end of the range


@kernel
def launch(world: World, blocks: Array, fluence: Fluence, nozzle: Nozzle, sheets: Sheets, random: Generator) -> int:
    """Transports the sheets, and returns the number of primaries in them. It leaves the `empty_blocks` empty."""
    block, pool, total = blocks[0], blocks[1], 0
    cell_mm2 = sheets.pitch_mm[0] * sheets.pitch_mm[1] * sheets.share
    for sheet in range(len(sheets.range_mm)):
        roulette = uniform(random)
        for i in range(sheets.shape[0]):
            for j in range(sheets.shape[1]):
                p = sheets.corner_mm[sheet, 0] + i * sheets.pitch_mm[0]
                q = sheets.corner_mm[sheet, 1] + j * sheets.pitch_mm[1]
                x, y, stretch = ray_through(nozzle, p, q, sheets.z_mm)
                weight = fluence_at(fluence, x, y) * stretch * cell_mm2
                if weight < sheets.least_weight:
                    roulette += weight / sheets.least_weight
                    if roulette < 1:
                        continue
                    roulette, weight = roulette - 1, sheets.least_weight
                aim(block, block.count, nozzle, sheets, sheet, x, y, float(world.stack.thickness_mm / 2))
                block.weight[block.count] = weight
                block.count, total = block.count + 1, total + 1
                if block.count == LANES:
                    fire(world, block, pool, nozzle, sheets, sheet, random)
        if block.count:
            fire(world, block, pool, nozzle, sheets, sheet, random)
    secondaries.drain(world, pool, 0)
    return total


@step
def _turned(axes: Array, axis: int, u: float, v: float, w: float) -> float:
    return float(u * axes[0, axis] + v * axes[1, axis] + w * axes[2, axis])


@step
def _along(nozzle: Nozzle, axis: int, p: float, q: float, z: float) -> float:
    """A point's u, v or w."""
    a, centre = nozzle.axes, nozzle.isocentre_mm
    return float((p - centre[0]) * a[axis, 0] + (q - centre[1]) * a[axis, 1] + (z - centre[2]) * a[axis, 2])


@step
def ray_through(nozzle: Nozzle, p: float, q: float, z: float) -> tuple[float, float, float]:
    """Where that ray meets the isocentre plane, and the area there for each unit of the slab's area."""
    w = _along(nozzle, 2, p, q, z)
    shrink_u, shrink_v = (nozzle.sad_mm[0] / (nozzle.sad_mm[0] + w), nozzle.sad_mm[1] / (nozzle.sad_mm[1] + w))
    x, y = _along(nozzle, 0, p, q, z) * shrink_u, _along(nozzle, 1, p, q, z) * shrink_v
    return x, y, shrink_u * shrink_v * _turned(nozzle.axes, 2, x / nozzle.sad_mm[0], y / nozzle.sad_mm[1], 1.0)


@step
def fluence_at(fluence: Fluence, x: float, y: float) -> float:
    values = fluence.per_mm2
    a, b = (x - fluence.corner_mm[0]) / fluence.pitch_mm, (y - fluence.corner_mm[1]) / fluence.pitch_mm
    if not (0 <= a < values.shape[0] - 1 and 0 <= b < values.shape[1] - 1):
        return 0.0
    i, j = int(a), int(b)
    low = values[i, j] + (b - j) * (values[i, j + 1] - values[i, j])
    high = values[i + 1, j] + (b - j) * (values[i + 1, j + 1] - values[i + 1, j])
    return float(low + (a - i) * (high - low))


@step
def aim(block: Block, lane: int, nozzle: Nozzle, sheets: Sheets, sheet: int, x: float, y: float, z: float) -> None:
    """Puts a proton on its line, in the plane `z`."""
    axes, centre = nozzle.axes, nozzle.isocentre_mm
    u, v = x + sheets.offset_mm[sheet, 0], y + sheets.offset_mm[sheet, 1]
    du, dv = u / nozzle.sad_mm[0] + sheets.tilt_rad[sheet, 0], v / nozzle.sad_mm[1] + sheets.tilt_rad[sheet, 1]
    per_z = 1 / _turned(axes, 2, du, dv, 1.0)
    dp, dq = _turned(axes, 0, du, dv, 1.0) * per_z, _turned(axes, 1, du, dv, 1.0) * per_z
    run_mm = z - centre[2] - _turned(axes, 2, u, v, 0.0)
    block.p[lane] = centre[0] + _turned(axes, 0, u, v, 0.0) + dp * run_mm
    block.q[lane] = centre[1] + _turned(axes, 1, u, v, 0.0) + dq * run_mm
    block.z[lane], block.dp[lane], block.dq[lane], block.dz[lane] = z, dp, dq, 1


@routine
def fire(
    world: World, block: Block, pool: Block, nozzle: Nozzle, sheets: Sheets, sheet: int, random: Generator
) -> None:
    """Sends the block through any range shifter and the patient, and empties it."""
    if nozzle.shifter_wet_mm:
        middle_mm = F(max(sheets.range_mm[sheet] + nozzle.shifter_wet_mm / 2, 0))
        weight = F(sheets.secondary_weight) / importance(middle_mm)
        pending = uniform(random)
        for lane in range(filled(block)):
            pending += block.weight[lane] * SHIFTER_TRIALS_PER_MM * nozzle.shifter_wet_mm / weight
            while pending >= 1:
                pending -= 1
                _spawn_in_shifter(world, block, lane, pool, nozzle, sheets.range_mm[sheet], random, weight)
    range_mm, phase = F(max(sheets.range_mm[sheet], 0)), F(uniform(random))
    for lane in range(padded(block)):
        block.range[lane], block.weight[lane] = range_mm, block.weight[lane] * F(nozzle.survival)
        block.energy[lane] = energy_at(world.tables, range_mm)[0]
        block.pending[lane] = phase + lane * GOLDEN - np.floor(phase + lane * GOLDEN)
    transport(world, block, pool, sheets.kicks[sheet], random, F(sheets.secondary_weight))
    block.count = 0


@step
def _spawn_in_shifter(
    world: World, block: Block, lane: int, pool: Block, nozzle: Nozzle, range_mm: float, random: Generator, weight: F
) -> None:
    done = uniform(random)
    behind_mm, heading = (1 - done) * nozzle.shifter_wet_mm, heading_of(block, lane)
    here_mm = F(max(range_mm + behind_mm, 0))
    energy_mev, q = energy_at(world.tables, here_mm)
    direction, share, factor = secondaries.react(world.tables, heading, energy_mev, uniform(random))
    cosine = direction[0] * heading[0] + direction[1] * heading[1] + direction[2] * heading[2]
    if share * here_mm * cosine > behind_mm:
        p, q_mm, z = block.p[lane], block.q[lane], float(world.stack.thickness_mm / 2)
        w_mm = nozzle.shifter_w_mm[0] + done * (nozzle.shifter_w_mm[1] - nozzle.shifter_w_mm[0])
        run_mm = w_mm - _along(nozzle, 2, p, q_mm, z)
        born = (F(p + run_mm * heading[0]), F(q_mm + run_mm * heading[1]), F(z + run_mm * heading[2]))
        left = nuclear.PLASTIC * (1 + (nozzle.survival - 1) * done)
        weight *= F(left) * polynomial(world.tables.protons_per_mm, q)
        # They all enter at one face, so each takes its own place in a step, or the steps would beat with the voxels.
        start = _entry(world, born, direction, F(uniform(random) - 0.5) * secondaries.STEP_MM)
        left_mm = max(F(share * here_mm - behind_mm / cosine), F(0))  # rounding can leave less, whose energy is NaN
        secondaries.add(world, pool, start, direction, left_mm, F(factor * max(weight, F(0)) / SHIFTER_TRIALS_PER_MM))


@step
def _entry(world: World, start: Triple, direction: Triple, beyond_mm: F) -> Triple:
    """Where a line that starts in the air reaches the medium's box, if it does."""
    path_mm = F(0)
    for number in range(3):
        if abs(direction[number]) > 1e-6:
            axis = world.stack.medium[number]
            face = axis.low_mm + (axis.cells / axis.per_mm if direction[number] < 0 else F(0))
            path_mm = max(path_mm, (face - start[number]) / direction[number])
    path_mm += beyond_mm
    return start[0] + path_mm * direction[0], start[1] + path_mm * direction[1], start[2] + path_mm * direction[2]
