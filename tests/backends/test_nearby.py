"""`Rows.assign_nearby`: labels may be a little off in low precision, but the totals are those of the labels chosen."""

import numpy as np
import pytest

from kmeansd_kernels.backends.nearby import NearbySearch
from tests.backends.reference import blobs, sq_dists_between


def make_search(rng, centers, candidates, restart):
    axes = rng.normal(size=centers.shape)
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    axes[0] = 0
    return NearbySearch(centers, candidates.astype(np.int32), 1.2, axes, restart)


def list_nearest(points, centers, n_nearest):
    return sq_dists_between(points, centers, 2).argsort(axis=1, kind="stable")[:, :n_nearest]


def check_search(checked, old, search):
    """Return the new labels."""
    totals, new = checked.rows.assign_nearby(search), checked.rows.nearby_labels().copy()
    points, weights, k = checked.exact, checked.weights, len(search.centers)

    listed = (search.candidates[old][:, :, None] == np.arange(k)).any(axis=1)
    factors = np.where(old[:, None] == np.arange(k), search.own_factor, 1)
    sq_dists, each = sq_dists_between(points, search.centers, 2), np.arange(len(points))
    scores = np.where(listed, sq_dists * factors, np.inf)
    least, second = np.sort(scores, axis=1)[:, :2].T
    second = np.where(np.isfinite(second), second, least)
    # The error is a share of the distances near the row, however far it is from zero or from other rows.
    allowed = 2e-3 * (second + sq_dists[each, search.candidates[old, 0]])
    assert (scores[each, new] <= least + allowed).all()

    members = (new == np.arange(k)[:, None]) * weights
    residuals, costs = points - search.centers[new], sq_dists[each, new]
    moments = residuals * (residuals * search.axes[new]).sum(axis=1, keepdims=True)
    assert (1e-5 * members @ np.sqrt(costs) >= np.abs(totals.residuals - members @ residuals).T).all()
    assert (1e-5 * members @ costs >= np.abs(totals.moments - members @ moments).T).all()
    np.testing.assert_allclose(totals.weights, members.sum(axis=1), rtol=1e-6)
    np.testing.assert_allclose(totals.costs, members @ costs, rtol=1e-5)
    assert (np.abs(totals.removal_costs - members @ (second - least)) <= members @ allowed).all()
    return new


def check_epochs(checked, k=24, n_neighbours=11):
    rng = np.random.default_rng(0)
    centers = checked.exact[:k] + (checked.exact[k : 2 * k] - checked.exact[:k]) * 1e-9
    # The first search leads from a few coarse clusters to more centres, by lists of several lengths.
    checked.assign(centers[:3])
    candidates = list_nearest(centers[:3], centers, 20)
    candidates[1, 9:] = candidates[2, 1:] = -1
    labels = check_search(checked, checked.labels, make_search(rng, centers, candidates, restart=True))
    for _ in range(2):
        candidates = list_nearest(centers, centers, n_neighbours)
        candidates[5] = np.append(candidates[5, 1:], -1)  # This cluster's rows must all leave.
        search = make_search(rng, centers, candidates, restart=False)
        labels = check_search(checked, labels, search)
    checked.check_assignment(centers, checked.rows.assign(centers), check_moved=False)


@pytest.mark.parametrize("n_features", [1, 3, 8, 17, 100])
def test_rows_take_the_best_of_their_candidates(load, n_features):
    check_epochs(load(blobs(301, n_features, 6).astype(np.float32)))


def test_weights_scaling_and_unit_length(load):
    weights = np.random.default_rng(0).integers(4, size=301) * 1e-30
    values = (blobs(301, 3, 6) * 100).astype(np.int16)
    check_epochs(load(values, weights=weights, offset=3.0, gain=0.25, unit_length=True))


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_far_groups_are_searched_as_finely_as_near_ones(load, scale):
    values = blobs(301, 3, 6)
    values[1::2] += 1e8
    check_epochs(load(values * scale), n_neighbours=6)


@pytest.mark.parametrize(("scale", "apart"), [(1, 0), (1e-60, 0), (1e60, 1e7)])
def test_neighbours_are_the_nearest_centres(load, scale, apart):
    centers = (np.random.default_rng(0).normal(size=(43, 7)) + apart * (np.arange(43)[:, None] % 2)) * scale
    np.testing.assert_array_equal(load(centers).rows.find_neighbours(centers, 8), list_nearest(centers, centers, 8))


def test_a_centre_is_listed_before_its_duplicates(load):
    centers = np.repeat([[0.0], [1], [3]], [12, 3, 1], axis=0)
    neighbours = load(centers).rows.find_neighbours(centers, 8)
    np.testing.assert_array_equal(neighbours[:, 0], np.arange(16))
    np.testing.assert_array_equal(centers[neighbours], centers[list_nearest(centers, centers, 8)])
    assert np.diff(np.sort(neighbours)).all()
