"""Inputs for the back-end suite, and float64 answers worked out with none of the code under test."""

import math

import numpy as np

from kmeansd_kernels.data.dense import DenseMatrix


def blobs(n_rows, n_features, groups, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    return rng.normal(scale=3, size=(groups, n_features))[rng.integers(groups, size=n_rows)] + rng.normal(
        scale=spread, size=(n_rows, n_features)
    )


def make_points(values, weights=None, offset=0.0, gain=1.0, unit_length=False):
    """Return the `DenseMatrix` that a back end is given, and the float64 matrix that it stands for."""
    values = np.ascontiguousarray(values)
    values.flags.writeable = False
    offset, gain = (np.full(values.shape[1], each, np.float64) for each in (offset, gain))
    exact = (values.astype(np.float64) - offset) * gain
    row_gain = 1 / np.linalg.norm(exact, axis=1) if unit_length else None
    if unit_length:
        exact *= row_gain[:, None]
    points = DenseMatrix(values, weights, offset, gain, row_gain, exact.min(0), exact.max(0), np.median(exact, axis=0))
    return points, exact


def sq_dists_between(exact, centers, norm):
    return np.stack([(np.abs(exact - center) ** norm).sum(axis=1) for center in centers], axis=1)


def exact_sums(terms, labels, k):
    return np.array([[math.fsum(column) for column in terms[labels == label].T] for label in range(k)])


class CheckedRows:
    """Wraps some rows, and checks each assignment that they make."""

    def __init__(self, rows, exact):
        self.rows, self.exact = rows, exact
        self.weights = np.ones(len(exact)) if rows.matrix.weights is None else rows.matrix.weights
        self.labels, self.k = None, 0

    def assign(self, centers):
        given = centers.copy()
        totals = self.rows.assign(given)
        np.testing.assert_array_equal(given, centers)
        given[:] = np.nan  # The caller may reuse its array.
        return self.check_assignment(centers, totals)

    def check_assignment(self, centers, totals, check_moved=True):
        sq_dists = sq_dists_between(self.exact, centers, self.rows.metric.norm)
        labels, self.sq_dists = sq_dists.argmin(axis=1), sq_dists.min(axis=1)
        np.testing.assert_array_equal(self.rows.labels(), labels)
        changed = labels != self.labels if len(centers) == self.k else True
        assert not check_moved or totals.moved == np.count_nonzero(changed & (self.weights > 0))
        assert totals.tied > 0 or ((sq_dists == self.sq_dists[:, None]).sum(axis=1) == 1).all()
        self.labels, self.k = labels, len(centers)
        self.check_sums(totals.sums, self.exact * self.weights[:, None])
        self.check_sums(totals.weights[:, None], self.weights[:, None])
        assert not totals.weights[np.bincount(labels, self.weights, self.k) == 0].any()
        return totals

    def check_sums(self, found, terms):
        """Each cluster's sum is as accurate as its own rows allow, whatever the other clusters hold."""
        sizes = np.maximum(np.abs(terms), np.median(np.abs(terms), axis=0))
        allowed = 1e-11 * (exact_sums(sizes, self.labels, self.k) + np.median(sizes, axis=0))
        np.testing.assert_array_less(np.abs(found - exact_sums(terms, self.labels, self.k)), allowed + 1e-300)

    def check_costs(self):
        distances = self.sq_dists ** (1 / self.rows.metric.norm)
        np.testing.assert_allclose(self.rows.distances(), distances, rtol=1e-12)
        costs = self.rows.measure()
        for found, power in [(costs.distance, 1), (costs.squared, 2)]:
            np.testing.assert_allclose(found, np.bincount(self.labels, self.weights * distances**power, self.k), 1e-11)

    def lloyd(self, centers, steps):
        for _ in range(steps):
            totals = self.assign(centers)
            filled = totals.weights > 0
            centers = centers.copy()
            centers[filled] = totals.sums[filled] / totals.weights[filled, None]
        return centers
