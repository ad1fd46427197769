"""What seeding and sampling ask of every back end."""

import math

import numpy as np
import pytest

from tests.backends.reference import CheckedRows, blobs, sq_dists_between

few_or_many_features = pytest.mark.parametrize("n_features", [3, 40])


def some_weights(n_rows):
    rng = np.random.default_rng(5)
    return rng.uniform(0.1, 3, n_rows) * (rng.random(n_rows) < 0.8)


@few_or_many_features
@pytest.mark.parametrize("norm", [1, 2])
def test_sq_dists_follow_the_centres_added(load, n_features, norm):
    weights = some_weights(300)
    checked = load(blobs(300, n_features, 4).astype(np.float32), norm, weights=weights, offset=1.5, gain=0.3)
    rows, exact = checked.rows, checked.exact
    assert rows.reset_sq_dists(assigned=False) == math.inf
    sq_dists = np.full(300, math.inf)
    for row, trials in [(3, 1), (170, 16), (299, 5)]:
        candidates = exact[20 : 20 + trials] + 0.01
        expected = weights @ np.minimum(sq_dists[:, None], sq_dists_between(exact, candidates, norm))
        np.testing.assert_allclose(rows.candidate_costs(candidates), expected, rtol=1e-11)
        sq_dists = np.minimum(sq_dists, sq_dists_between(exact, exact[[row]], norm)[:, 0])
        assert rows.add_center(exact[row]) == pytest.approx(weights @ sq_dists, rel=1e-11)
    where = np.array([299, 0, 3, 150, 0])
    np.testing.assert_allclose(rows.sq_dists_at(where), sq_dists[where], rtol=1e-12)
    farthest = np.where(weights > 0, sq_dists, -1).argmax()
    assert rows.farthest() == (farthest, pytest.approx(sq_dists[farthest], rel=1e-12))


@few_or_many_features
def test_sq_dists_from_an_assignment_leave_it_intact(load, n_features):
    checked = load(blobs(300, n_features, 4), weights=some_weights(300), unit_length=True)
    centers = checked.lloyd(checked.exact[:5], 2)
    assert checked.rows.reset_sq_dists(assigned=True) == pytest.approx(checked.weights @ checked.sq_dists, rel=1e-11)
    np.testing.assert_allclose(checked.rows.sq_dists_at(np.arange(300)), checked.sq_dists, rtol=1e-12)
    checked.rows.add_center(checked.exact[100])
    np.testing.assert_array_equal(checked.rows.labels(), checked.labels)
    checked.check_costs()
    checked.assign(centers)


def test_rows_are_drawn_by_cost(load):
    weights = some_weights(700)
    weights[:5] = weights[-300:] = 0
    checked = load(blobs(700, 3, 4), weights=weights)
    checked.rows.reset_sq_dists(assigned=False)
    checked.rows.add_center(checked.exact[5])
    costs = weights * sq_dists_between(checked.exact, checked.exact[[5]], 2)[:, 0]
    fractions = np.append(np.random.default_rng(6).random(40), 0)
    expected = np.searchsorted(np.cumsum(costs), fractions * costs.sum(), side="right")
    np.testing.assert_array_equal(checked.rows.draw(fractions), expected)
    assert checked.rows.draw(np.array([np.nextafter(1, 0)])) == np.flatnonzero(costs)[-1]


def test_the_farthest_row_is_the_first_that_has_weight(load):
    values, weights = np.zeros((400, 2)), np.ones(400)
    values[[10, 250, 390], 0], weights[:200] = [9, 5, -5], 0
    rows = load(values, weights=weights).rows
    rows.reset_sq_dists(assigned=False)
    rows.add_center(np.zeros(2))
    assert rows.farthest() == (250, 25)


@few_or_many_features
@pytest.mark.parametrize("weighted", [False, True])
def test_a_subset_has_its_own_rows_weights_and_state(load, n_features, weighted):
    whole = load(blobs(300, n_features, 4).astype(np.float32), weights=some_weights(300), unit_length=True)
    centers = whole.lloyd(whole.exact[:4], 1)
    indices = np.random.default_rng(7).integers(300, size=130)
    part = CheckedRows(whole.rows.subset(indices, some_weights(130) * 1e9 if weighted else None), whole.exact[indices])
    np.testing.assert_array_equal(part.rows.matrix.take(slice(None)), part.exact)
    part.lloyd(centers, 2)
    part.check_costs()
    assert part.rows.reset_sq_dists(assigned=True) == pytest.approx(part.weights @ part.sq_dists, rel=1e-11)
    part.rows.close()
    whole.assign(centers)


@few_or_many_features
@pytest.mark.parametrize("size", [1, 500])
def test_totals_of_a_sample(load, n_features, size):
    checked = load(blobs(300, n_features, 4), weights=some_weights(300))
    centers = checked.lloyd(checked.exact[:4], 1)
    indices = np.random.default_rng(8).integers(300, size=size)
    totals = checked.rows.sample_totals(indices, centers)
    labels = sq_dists_between(checked.exact[indices], centers, 2).argmin(axis=1)
    membership = (labels == np.arange(4)[:, None]) * checked.weights[indices]
    np.testing.assert_allclose(totals.sums, membership @ checked.exact[indices], rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(totals.weights, membership.sum(axis=1), rtol=1e-11)
    np.testing.assert_array_equal(checked.rows.labels(), checked.labels)
