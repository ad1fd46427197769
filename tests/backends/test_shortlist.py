import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS
from tests.backends.reference import make_points


@pytest.mark.parametrize(("n_features", "k", "m"), [(2, 37, 4), (2, 520, 4), (3, 5, 5), (70, 45, 6), (70, 3, 1)])
@pytest.mark.parametrize("kind", ["plain", "far groups", "ties"])
def test_shortlists_hold_the_cheapest_centres_in_order(backend, n_features, k, m, kind):
    rng, n_rows = np.random.default_rng(k), max(150, k + 43)
    values = rng.normal(size=(n_rows, n_features))
    if kind == "far groups":  # Products of such rows keep no digit of their distances.
        values += rng.integers(3, size=(n_rows, 1)) * 1e9
    centers, prices = values[:k] + rng.normal(size=(k, n_features)), rng.normal(size=k) * 2
    if kind == "ties":
        values, centers, prices = np.sign(values), np.sign(centers[rng.integers(k, size=k)]), np.sign(prices)
    rows = backend.load(make_points(values)[0], METRICS["euclidean"], Control())
    lists = rows.shortlist(centers, prices, m)
    rows.close()
    sq_dists = cdist(values, centers, "sqeuclidean")
    assert np.array_equal(lists.labels, (sq_dists + prices).argsort(axis=1, kind="stable")[:, :m])
    np.testing.assert_allclose(lists.sq_dists, np.take_along_axis(sq_dists, lists.labels, 1), rtol=1e-13)
