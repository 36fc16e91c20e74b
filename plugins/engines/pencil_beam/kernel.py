"""One energy's dose in water, as a few Gaussians across the beam whose shares change with depth."""

from functools import lru_cache

import numpy as np
import scipy

from steadybeam.core.physics import water
from steadybeam.core.physics.pencil import Pencil
from steadybeam.core.values.grid import Array
from steadybeam.plugins.engines import nuclear

CORE_DEPTHS = np.array([0, 0.45, 0.75, 1])  # shares of the range at which the core's width is exact
HALO_MM = np.array([8.0, 24.0])
FINE_MM = 0.25


def gaussians(
    pencil: Pencil, depth_mm: Array, surface_w_mm: float, spr: float, sad_mm: Array, let: bool
) -> tuple[Array, Array]:
    """`[gaussian, axis]` sigmas in the isocentre plane, and `[gaussian, depth]` MeV/mm for each proton.

    `spr` is the mean ratio on the way: in lung, the same angles carry protons further aside. With `let`, the
    energy is times its LET.
    """
    range_mm = max(pencil.range_mm, FINE_MM)
    gap_mm = round(max(surface_w_mm - pencil.shifter_w_mm[1], 0)) if pencil.shifter_wet_mm else 0
    sizes = round(range_mm, 2), round(pencil.range_sigma_mm, 2), pencil.shifter_wet_mm, gap_mm, round(spr, 1)
    fine_mm, parts = _by_depth(*sizes, let)
    primary, near, *halo = (np.interp(depth_mm, fine_mm, part, right=0) for part in parts)

    nodes_mm = CORE_DEPTHS * range_mm
    variance = np.array([pencil.variance_mm2(node, surface_w_mm + node / spr, spr) for node in nodes_mm])
    variance /= (1 + (surface_w_mm + nodes_mm / spr)[:, None, None] / sad_mm) ** 2
    main, middle = int(pencil.weight.argmax()), variance[-2]
    others = np.arange(len(pencil.weight)) != main
    core, share = primary + near, pencil.weight[main]
    variances = [*variance[:, main], *(middle[main] + HALO_MM[:, None] ** 2), *middle[others]]
    curves = [
        *(share * core * _hats(depth_mm, nodes_mm)),
        *(share * part for part in halo),
        *(weight * (core + sum(halo)) for weight in pencil.weight[others]),
    ]
    return np.sqrt(variances), np.array(curves)


@lru_cache(2048)
def _by_depth(
    range_mm: float, sigma_mm: float, wet_mm: float, gap_mm: float, spr: float, let: bool
) -> tuple[Array, Array]:
    """Depths, and the primaries' and secondaries' energy there. A plan asks for the same ones many times."""
    fine_mm = np.arange(FINE_MM / 2, range_mm + 5 * sigma_mm + 5, FINE_MM)
    parts = [_primaries(range_mm, wet_mm, fine_mm, let), *_secondaries(range_mm, wet_mm, fine_mm, gap_mm, spr, let)]
    return fine_mm, scipy.ndimage.gaussian_filter1d(parts, sigma_mm / FINE_MM, mode="nearest")


def _hats(x: Array, nodes: Array) -> Array:
    """`[node, ...]`: the weights of linear interpolation."""
    return np.array([np.interp(x, nodes, row) for row in np.eye(len(nodes))])


def _primaries(range_mm: float, wet_mm: float, depth_mm: Array, let: bool) -> Array:
    left_mm = range_mm - depth_mm
    slowing = (water.energy_mev(left_mm + FINE_MM / 2) - water.energy_mev(left_mm - FINE_MM / 2)) / FINE_MM
    some_mm = np.linspace(0, range_mm, 16)
    out = nuclear.products(water.energy_mev(some_mm), 89)
    given = slowing + np.interp(left_mm, some_mm, out.local_mev_per_mm, left=0)
    if let:
        given *= np.minimum(slowing, nuclear.HIGHEST_KEV_UM)
        given += np.interp(left_mm, some_mm, out.slow_let_per_mm, 0)
    left = nuclear.past_shifter(range_mm, wet_mm) * nuclear.survival(range_mm, depth_mm)
    return np.asarray(left * given)


def _secondaries(range_mm: float, wet_mm: float, depth_mm: Array, gap_mm: float, spr: float, let: bool) -> Array:
    """`[near the axis and each halo, depth]`: straight tracks from points along the path, cut into pieces."""
    whole_mm, origins, pieces = range_mm + wet_mm, 20, 7
    born_mm = (np.arange(origins) + 0.5) / origins * whole_mm
    out = nuclear.products(water.energy_mev(whole_mm - born_mm), 144)
    count = nuclear.survival(whole_mm, born_mm) * out.protons_per_mm * whole_mm / origins / 144
    shares = 1 - (np.arange(pieces) + (np.arange(144)[:, None] * 0.7548776662) % 1) / pieces
    path_mm = water.range_mm(out.energy_mev)[..., None] - water.range_mm(out.energy_mev[..., None] * shares)
    kept = np.exp(-nuclear.FURTHER_PER_MM * (1 - nuclear.FURTHER_CHARGED) * path_mm)
    mev = (count[:, None] * out.energy_mev)[..., None] / pieces * kept
    mev *= np.minimum(water.stopping_power(out.energy_mev[..., None] * shares), nuclear.HIGHEST_KEV_UM) if let else 1
    cosine = out.cosine[..., None]
    at_mm = (born_mm - wet_mm)[:, None, None] + path_mm * cosine
    air_mm = np.where(born_mm < wet_mm, gap_mm, 0)[:, None, None]
    radius_mm = (path_mm / spr + air_mm / np.maximum(cosine, 0.1)) * np.sqrt(1 - cosine**2)
    widths = _hats(radius_mm / 2**0.5, np.array([2, *HALO_MM, 4 * HALO_MM[-1]]))[:-1]
    bins = (at_mm // FINE_MM).astype(int)
    inside = (bins >= 0) & (bins < len(depth_mm))
    curves = np.array([np.bincount(bins[inside], (mev * width)[inside], len(depth_mm)) for width in widths])
    return np.asarray(scipy.ndimage.gaussian_filter1d(curves / FINE_MM, 0.008 * whole_mm / FINE_MM))
