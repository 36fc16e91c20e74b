"""A table by range and modulation, times a field-size factor that depends on the range.

A clinic measures such tables on a grid. Here their entries are fitted to whatever fields were measured.
"""

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, Measurements
from steadybeam.plugins.output_factor import Empirical
from steadybeam.plugins.output_factor.intervals import Interval, Learned, from_spread, spread

SIZE_TABLE = (4, 10)  # ranges by field sizes
SMOOTHING = 0.3  # weight of a table's second differences against one measurement: they fill in its empty parts


def fit(data: Measurements, options: Empirical) -> Learned:
    shape, values = np.array([options.ranges, options.modulations]), np.log(data.output_factor)
    design = _design(data.fields, data.fields, shape)
    roughness = sparse.block_diag([_roughness(*shape), _roughness(*SIZE_TABLE)])
    inverse = np.linalg.inv((design.T @ design + SMOOTHING * roughness).toarray() + 1e-6 * np.eye(design.shape[1]))
    entries = inverse @ (design.T @ values)
    parts = (design[start : start + 4096] for start in range(0, len(data), 4096))
    leverage = np.concatenate([part.multiply(part @ inverse).sum(axis=1) for part in parts])
    return {"shape": shape, "entries": entries, "spread": spread((values - design @ entries) / (1 - leverage))}


def predict(learned: Learned, fields: Fields) -> Interval:
    design = _design(fields, Fields.from_settings(learned["settings"]), learned["shape"])
    return from_spread(learned, fields, design @ learned["entries"])


def _design(fields: Fields, measured: Fields, shape: Array) -> sparse.csr_array:
    """The weight of each entry of both tables in each field's logarithm, by bilinear interpolation."""

    def axes(f: Fields) -> Array:
        # Columns follow the diagonal M = R, beside which the output changes fastest, and crowd towards it.
        return np.array([f.range_cm, np.log1p(np.sqrt(f.r)), f.size_cm**-0.5])

    known = axes(measured)
    depth, width, size = (axes(fields) - known.min(axis=1)[:, None]) / np.ptp(known, axis=1).clip(0.1)[:, None]
    return sparse.hstack([_bilinear(depth, width, *shape), _bilinear(depth, size, *SIZE_TABLE)], format="csr")


def _bilinear(down: Array, across: Array, rows: int, columns: int) -> sparse.csr_array:
    def linear(x: Array, nodes: int) -> sparse.csr_array:
        return BSpline.design_matrix(x.clip(0, 1), np.r_[0, np.linspace(0, 1, nodes), 1], 1)

    row, column = np.divmod(np.arange(rows * columns), columns)
    return linear(down, rows)[:, row].multiply(linear(across, columns)[:, column])


def _roughness(rows: int, columns: int) -> sparse.csr_array:
    down, across = (sparse.csr_array(np.diff(np.eye(count), 2, axis=0)) for count in (rows, columns))
    return sparse.csr_array(sparse.kronsum(across.T @ across, down.T @ down))
