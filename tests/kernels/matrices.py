"""Generated data, and float64 references that share no code with the kernels."""

import numpy as np
from scipy.spatial.distance import cdist

from kmeansd_kernels import engine
from kmeansd_kernels.config import Config

STARTS = ["k-means++", "rows", "uniform", "partition", "farthest"]
# Rows and columns that reach the small back end, Hamerly in float32 and Hamerly in int16, at k of about 5.
SHAPES = [(400, 3), (60_000, 3), (500, 800)]
WIDE_SHAPE = (6000, 300, 40)  # rows, columns and k: only many centres reach Yinyang


def fit(values, weights=None, control=None, **config):
    values = np.asarray(values)
    if not isinstance(config.get("init", ""), str):
        config["init"] = np.array(config["init"], float).reshape(len(config["init"]), -1)
    return engine.cluster(values.reshape(len(values), -1), Config(**config), weights, control)


def blobs(rows, columns, k, spread=6.0, seed=0):
    """Return the values, and the centres that they were drawn around with unit deviation."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, spread, (k, columns))
    return centers[rng.integers(k, size=rows)] + rng.normal(size=(rows, columns)), centers


def grid(side, rows_each, seed=0):
    centers = 6.0 * np.array(list(np.ndindex(side, side)))
    return np.repeat(centers, rows_each, 0) + np.random.default_rng(seed).normal(size=(side**2 * rows_each, 2)), centers


def missed_clusters(found, true):
    return len(true) - len(set(cdist(found, true).argmin(1)))


def assert_consistent(values, result, weights=None):
    """Labels are the nearest returned centroids, and the sizes and errors cover every row."""
    squared = cdist(np.asarray(values, float).reshape(len(values), -1), result.centroids, "sqeuclidean")
    weights = np.ones(len(values)) if weights is None else weights
    np.testing.assert_allclose(squared[np.arange(len(values)), result.labels], squared.min(1), rtol=1e-14)
    np.testing.assert_array_equal(result.sizes, np.bincount(result.labels, minlength=len(result.centroids)))
    np.testing.assert_allclose(result.inertia, weights @ squared.min(1), rtol=1e-10)
    np.testing.assert_allclose(result.error, np.average(np.sqrt(squared.min(1)), weights=weights), rtol=1e-10)


def same_groups(labels, groups):
    return len(set(zip(labels.tolist(), list(groups), strict=True))) == len(set(labels.tolist())) == len(set(groups))
