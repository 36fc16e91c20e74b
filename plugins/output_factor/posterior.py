"""A Gaussian process's predictions, by Cholesky factors in double precision and in bounded memory."""

from collections.abc import Callable, Iterator

import numpy as np
from attrs import frozen
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.spatial import KDTree

from steadybeam.core.compute import parallel_map
from steadybeam.core.output_factors.measured_region import positions
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields

EXACT_UP_TO = 4500  # distinct settings, whose matrix takes 160 MB
NEIGHBOURHOOD = 2000  # beyond that, each cell of settings is predicted from so many in and around it...
DENSE = 40_000  # ...and beyond this, from a quarter as many
CHUNK = 64  # rows of a kernel matrix made at once, so that its temporaries stay in the cache


def cells(points: Array, most: int) -> list[Array]:
    """Indices of compact groups of equal size, give or take one: each is halved across its widest spread."""
    groups = [np.arange(len(points))]
    while max(map(len, groups)) > most:
        ordered = (g[np.argsort(points[g, points[g].std(axis=0).argmax()], kind="stable")] for g in groups)
        groups = [half for group in ordered for half in np.array_split(group, 2)]
    return groups


@frozen(eq=False)
class Process:
    """A zero-mean process, and `values` measured at `settings` with the variance `noise`."""

    features: Callable[[Fields], Array]
    kernel: Callable[[Array, Array], Array]  # of two sets of features
    noise: float
    settings: Array
    values: Array

    def predict(self, fields: Fields) -> tuple[Array, Array]:
        """The mean, and the standard deviation of a new measurement."""
        features, mean, variance = self.features(fields), np.empty(len(fields)), np.empty(len(fields))
        for asked, known, factor, weights in self._solved(fields):
            for part in np.array_split(asked, len(asked) // 1024 + 1):
                cross = self._matrix(features[part], known)
                explained = solve_triangular(factor, cross.T, lower=True, check_finite=False)
                chunks = np.array_split(features[part], len(part) // CHUNK + 1)
                prior = np.concatenate([self.kernel(chunk, chunk).diagonal() for chunk in chunks])
                mean[part], variance[part] = cross @ weights, prior - (explained**2).sum(axis=0)
        return mean, np.sqrt(variance.clip(0) + self.noise)

    def covariance(self, fields: Fields) -> Array:
        """Of the true values. Fields in different cells count as independent."""
        features, covariance = self.features(fields), np.zeros((len(fields), len(fields)))
        for asked, known, factor, _ in self._solved(fields):
            explained = solve_triangular(factor, self._matrix(known, features[asked]), lower=True)
            covariance[np.ix_(asked, asked)] = self._matrix(features[asked], features[asked]) - explained.T @ explained
        return covariance

    def _solved(self, fields: Fields) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each cell: the fields in it, the features they are predicted from, and those's factor and weights."""
        # Repeats of a setting are exactly equivalent to their mean, measured with less noise.
        settings, which, counts = np.unique(self.settings, axis=0, return_inverse=True, return_counts=True)
        means = np.bincount(which.ravel(), self.values) / counts
        measured = Fields.from_settings(settings)
        features = self.features(measured)

        def solve(cell: tuple[Array, Array]) -> tuple[Array, Array, Array, Array]:
            asked, used = cell
            known, matrix = features[used], np.zeros((len(used), len(used)), order="F")
            for start in range(0, len(used), CHUNK):  # the lower triangle is all that is read
                matrix[start:, start : start + CHUNK] = self.kernel(known[start : start + CHUNK], known[start:]).T
            matrix[np.diag_indices_from(matrix)] += self.noise / counts[used]
            factor = cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
            return asked, known, factor, cho_solve((factor, True), means[used], check_finite=False)

        return parallel_map(solve, _neighbourhoods(positions(measured), positions(fields)))

    def _matrix(self, a: Array, b: Array) -> Array:
        return np.vstack([self.kernel(a[start : start + CHUNK], b) for start in range(0, len(a), CHUNK)])


def _neighbourhoods(known: Array, asked: Array) -> Iterator[tuple[Array, Array]]:
    """For each cell in which anything is asked: those points, and the known ones in and around it."""
    if len(known) <= EXACT_UP_TO:
        yield from [(np.arange(len(asked)), np.arange(len(known)))] * bool(len(asked))
        return
    tree, most = KDTree(known), NEIGHBOURHOOD if len(known) <= DENSE else NEIGHBOURHOOD // 4
    groups, numbers = cells(known, most // 2), np.empty(len(known), int)
    numbers[np.concatenate(groups)] = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    numbers = numbers[tree.query(asked)[1]]
    for number in np.unique(numbers):
        own = known[cell := groups[number]]
        around = np.setdiff1d(tree.query(own.mean(axis=0), min(4 * most, len(known)))[1], cell)
        beyond = known[around] - known[around].clip(own.min(axis=0), own.max(axis=0))
        nearest = around[np.argsort((beyond**2).sum(axis=1), kind="stable")]
        yield np.flatnonzero(numbers == number), np.append(cell, nearest)[:most]
