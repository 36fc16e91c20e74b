"""The gamma index of Low et al. (1998), between doses on any two grids.

The evaluated dose is trilinear between its voxel centres. Each reference point is compared with that continuous
surface, cell by cell, so there is no search step whose size could change the result.
"""

import math

import numpy as np
from attrs import field, frozen

from steadybeam.core.compute import kernel, parallel_map, routine
from steadybeam.core.errors import require
from steadybeam.core.values.grid import Array, Vector, Volume

_CHUNK = 20_000  # points in one piece of work
Corners = tuple[float, float, float, float, float, float, float, float]


@frozen(eq=False)
class Gamma:
    map: Volume = field(repr=False)  # on the reference's grid; NaN below the cut-off, and at most `max_gamma`
    pass_percent: float
    points: int  # reference voxels at or above the cut-off
    points_outside: int  # those of them beyond the evaluated grid; they stay in the count
    dose_percent: float
    distance_mm: float
    cutoff_percent: float
    local: bool
    normalisation_gy: float
    max_gamma: float

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.map.values, dtype=float))

    @property
    def verdict(self) -> str:
        rate = math.floor(100 * self.pass_percent + 1e-6) / 100  # rounded down, so that 100 means every point
        return f"Gamma pass rate {rate:.2f} % of {self.points:,} points ({self.criteria}); mean gamma {self.mean:.2f}."

    @property
    def criteria(self) -> str:
        return (
            f"{self.dose_percent:g} %/{self.distance_mm:g} mm, {'local' if self.local else 'global'}, "
            f"cut-off {self.cutoff_percent:g} %, normalisation {self.normalisation_gy:.4g} Gy"
        )


def gamma(
    reference: Volume,
    evaluated: Volume,
    dose_percent: float = 3,
    distance_mm: float = 3,
    cutoff_percent: float = 10,
    local: bool = False,
    *,
    normalisation_gy: float | None = None,
    within: Volume | None = None,
    max_gamma: float = 2,
) -> Gamma:
    """Gamma at every reference voxel at or above the cut-off. A point passes at 1 or less.

    The cut-off is a share of `normalisation_gy`, by default the reference's maximum. So is the dose criterion,
    unless it is `local`: then it is a share of the reference dose at each point. With `within`, a region's
    coverage, only reference voxels that lie at least half inside it count, also for the maximum.
    """
    require(0 < dose_percent < math.inf and 0 < distance_mm < math.inf, "Gamma criteria must be positive numbers.")
    require(0 <= cutoff_percent <= 100, f"The cut-off must be from 0 to 100 %, not {cutoff_percent:g}.")
    require(cutoff_percent > 0 or not local, "Local gamma is undefined at zero dose. Give a cut-off above 0 %.")
    require(1 < max_gamma < math.inf, f"The highest gamma to search for must be above 1, not {max_gamma:g}.")
    finite = np.isfinite(reference.values).all() and np.isfinite(evaluated.values).all()
    require(finite, "A dose holds values that are not finite numbers. Replace them before comparing.")
    inside = within.on(reference.grid).values >= 0.5 if within else np.True_
    highest = float(reference.values.max(where=inside, initial=0))
    require(highest > 0, f"The reference dose is zero everywhere{' in the ROI' if within else ''}. Give one with dose.")
    normal = highest if normalisation_gy is None else normalisation_gy
    require(0 < normal < math.inf, f"The normalisation must be a positive dose, not {normal:g}.")
    voxels = np.flatnonzero(inside & (reference.values >= normal * cutoff_percent / 100))
    require(len(voxels), "No reference voxel reaches the cut-off. Lower the cut-off or the normalisation.")
    surface = np.ascontiguousarray(evaluated.values, np.float32)
    cell = np.array(evaluated.grid.spacing_mm) / distance_mm

    def compare(chunk: Array) -> tuple[Array, int]:
        index = evaluated.grid.index(reference.grid.points(chunk))
        dose = reference.values.flat[chunk].astype(float)
        tolerance = (dose if local else np.full(len(dose), normal)) * dose_percent / 100
        outside = ((index < -0.5) | (index > np.array(surface.shape) - 0.5)).any(1)
        return _search(surface, cell, index, dose, tolerance, float(max_gamma)), int(outside.sum())

    parts = list(parallel_map(compare, np.split(voxels, range(_CHUNK, len(voxels), _CHUNK))))
    found, outside = np.concatenate([values for values, _ in parts]), sum(count for _, count in parts)
    values = np.full(reference.grid.shape, np.nan, np.float32)
    values.flat[voxels] = found
    passed = 100 * float(np.mean(found <= 1))
    criteria = dose_percent, distance_mm, cutoff_percent, local, normal, max_gamma
    return Gamma(Volume(reference.grid, values), passed, len(voxels), outside, *criteria)


# In the kernels, lengths are in units of the distance criterion, from the reference point, and doses are
# differences from the reference in units of the dose criterion. Gamma squared is then |x|^2 + dose(x)^2.


@kernel
def _search(surface: Array, cell: Array, index: Array, dose: Array, tolerance: Array, max_gamma: float) -> Array:
    found = np.empty(len(dose), np.float32)
    for n in range(len(dose)):
        found[n] = math.sqrt(_nearest(surface, cell, index[n], dose[n], 1 / tolerance[n], max_gamma**2))
    return found


@routine
def _nearest(surface: Array, cell: Array, at: Array, dose: float, scale: float, best: float) -> float:
    """Visit cells from the point outwards, while they are nearer than the best gamma so far."""
    nx, ny, nz = surface.shape
    for a in range(2 * nx):
        i, x0, x1, dx = _visit(a, at[0], nx, cell[0])
        if _beyond(a, cell[0], best):
            break
        if i < 0 or dx >= best:
            continue
        for b in range(2 * ny):
            j, y0, y1, dy = _visit(b, at[1], ny, cell[1])
            if _beyond(b, cell[1], best - dx):
                break
            if j < 0 or dx + dy >= best:
                continue
            for c in range(2 * nz):
                k, z0, z1, dz = _visit(c, at[2], nz, cell[2])
                if _beyond(c, cell[2], best - dx - dy):
                    break
                if k < 0 or dx + dy + dz >= best:
                    continue
                corners = _corners(surface, i, j, k, dose, scale)
                if dx + dy + dz + max(min(corners), -max(corners), 0.0) ** 2 < best:
                    best = min(best, _in_cell(corners, (x0, y0, z0), (x1, y1, z1)))
    return best


@routine
def _visit(turn: int, at: float, count: int, width: float) -> tuple[int, float, float, float]:
    """Along one axis, to either side by turns: a cell (-1 if there is none), its ends and its squared distance."""
    last = max(count - 2, 0)
    i = int(min(max(at, 0), last)) + ((turn + 1) // 2 if turn % 2 else -(turn // 2))
    low, high = (i - at) * width, (min(i + 1, count - 1) - at) * width
    return i if i <= last else -1, low, high, max(low, -high, 0.0) ** 2


@routine
def _beyond(turn: int, width: float, best: float) -> bool:
    """Whether this turn's cell, and so every later one, is too far to improve on the best."""
    return (max((turn - 1) // 2, 0) * width) ** 2 >= best


@routine
def _corners(surface: Array, i: int, j: int, k: int, dose: float, scale: float) -> Corners:
    nx, ny, nz = surface.shape
    p, q, r = min(i + 1, nx - 1), min(j + 1, ny - 1), min(k + 1, nz - 1)
    a, b = (surface[i, j, k] - dose) * scale, (surface[i, j, r] - dose) * scale
    c, d = (surface[i, q, k] - dose) * scale, (surface[i, q, r] - dose) * scale
    e, f = (surface[p, j, k] - dose) * scale, (surface[p, j, r] - dose) * scale
    return a, b, c, d, e, f, (surface[p, q, k] - dose) * scale, (surface[p, q, r] - dose) * scale


@routine
def _in_cell(corners: Corners, low: Vector, high: Vector) -> float:
    """The least gamma squared in one cell, by Gauss-Newton steps that are shortened until they gain."""
    x = _against((0.0, 0.0, 0.0), 0.0, low, high)
    dose, slope = _trilinear(corners, low, high, x)
    best = _dot(x, x) + dose**2
    for _ in range(20):
        aim, before = _on_plane(dose - _dot(slope, x), slope, low, high), best
        for _ in range(8):
            new_dose, new_slope = _trilinear(corners, low, high, aim)
            value = _dot(aim, aim) + new_dose**2
            if value <= best + 1e-12:
                x, dose, slope, best = aim, new_dose, new_slope, value
                break
            aim = (aim[0] + x[0]) / 2, (aim[1] + x[1]) / 2, (aim[2] + x[2]) / 2
        if before - best <= 1e-4 * best:
            break
    return best


@routine
def _on_plane(offset: float, slope: Vector, low: Vector, high: Vector) -> Vector:
    """The best point of a box if the dose were `offset + slope . x`.

    It lies at `-dose * slope`, clipped to the box, where `dose` is the plane's value at that very point. The misfit
    of a guess at that dose is monotone, and linear between the guesses at which the clipping changes.
    """
    start = offset + _dot(slope, _against(slope, 0.0, low, high))
    below, above = min(start, 0.0), max(start, 0.0)
    for axis in range(3):
        for face in (low[axis], high[axis]):
            guess = -face / slope[axis] if slope[axis] else 0.0
            if below < guess < above:
                below, above = (guess, above) if _misfit(guess, offset, slope, low, high) < 0 else (below, guess)
    under, over = _misfit(below, offset, slope, low, high), _misfit(above, offset, slope, low, high)
    return _against(slope, below - under * (above - below) / max(over - under, 1e-30), low, high)


@routine
def _misfit(dose: float, offset: float, slope: Vector, low: Vector, high: Vector) -> float:
    return dose - offset - _dot(slope, _against(slope, dose, low, high))


@routine
def _against(slope: Vector, dose: float, low: Vector, high: Vector) -> Vector:
    return (
        min(max(-dose * slope[0], low[0]), high[0]),
        min(max(-dose * slope[1], low[1]), high[1]),
        min(max(-dose * slope[2], low[2]), high[2]),
    )


@routine
def _trilinear(c: Corners, low: Vector, high: Vector, x: Vector) -> tuple[float, Vector]:
    """The value and the gradient. A grid of one plane has cells of no width, with no slope across them."""
    per_x, per_y = 1 / max(high[0] - low[0], 1e-9), 1 / max(high[1] - low[1], 1e-9)
    per_z = 1 / max(high[2] - low[2], 1e-9)
    u, v, w = (x[0] - low[0]) * per_x, (x[1] - low[1]) * per_y, (x[2] - low[2]) * per_z
    c00, c01, c10, c11 = _mix(c[0], c[1], w), _mix(c[2], c[3], w), _mix(c[4], c[5], w), _mix(c[6], c[7], w)
    near, far = _mix(c00, c01, v), _mix(c10, c11, v)
    along_z = _mix(_mix(c[1] - c[0], c[3] - c[2], v), _mix(c[5] - c[4], c[7] - c[6], v), u)
    return _mix(near, far, u), ((far - near) * per_x, _mix(c01 - c00, c11 - c10, u) * per_y, along_z * per_z)


@routine
def _mix(a: float, b: float, share: float) -> float:
    return a + (b - a) * share


@routine
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
