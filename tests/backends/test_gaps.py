"""What seeding and sampling ask of every back end."""

import math

import numpy as np
import pytest

from tests.backends.reference import Referee, blobs, gaps_between

either_width = pytest.mark.parametrize("width", [3, 40])


def some_weights(count):
    rng = np.random.default_rng(5)
    return rng.uniform(0.1, 3, count) * (rng.random(count) < 0.8)


@either_width
@pytest.mark.parametrize("norm", [1, 2])
def test_gaps_follow_the_centres_added(load, width, norm):
    weights = some_weights(300)
    referee = load(blobs(300, width, 4).astype(np.float32), norm, weights=weights, offset=1.5, gain=0.3)
    rows, exact = referee.rows, referee.exact
    assert rows.reset_sq_dists(assigned=False) == math.inf
    gaps = np.full(300, math.inf)
    for row, trials in [(3, 1), (170, 16), (299, 5)]:
        candidates = exact[20 : 20 + trials] + 0.01
        expected = weights @ np.minimum(gaps[:, None], gaps_between(exact, candidates, norm))
        np.testing.assert_allclose(rows.candidate_costs(candidates), expected, rtol=1e-11)
        gaps = np.minimum(gaps, gaps_between(exact, exact[[row]], norm)[:, 0])
        assert rows.add_center(exact[row]) == pytest.approx(weights @ gaps, rel=1e-11)
    where = np.array([299, 0, 3, 150, 0])
    np.testing.assert_allclose(rows.sq_dists_at(where), gaps[where], rtol=1e-12)
    widest = np.where(weights > 0, gaps, -1).argmax()
    assert rows.farthest() == (widest, pytest.approx(gaps[widest], rel=1e-12))


@either_width
def test_gaps_from_an_assignment_leave_it_intact(load, width):
    referee = load(blobs(300, width, 4), weights=some_weights(300), unit_length=True)
    centers = referee.lloyd(referee.exact[:5], 2)
    assert referee.rows.reset_sq_dists(assigned=True) == pytest.approx(referee.weights @ referee.gaps, rel=1e-11)
    np.testing.assert_allclose(referee.rows.sq_dists_at(np.arange(300)), referee.gaps, rtol=1e-12)
    referee.rows.add_center(referee.exact[100])
    np.testing.assert_array_equal(referee.rows.labels(), referee.labels)
    referee.check_costs()
    referee.assign(centers)


def test_rows_are_drawn_by_cost(load):
    weights = some_weights(700)
    weights[:5] = weights[-300:] = 0
    referee = load(blobs(700, 3, 4), weights=weights)
    referee.rows.reset_sq_dists(assigned=False)
    referee.rows.add_center(referee.exact[5])
    costs = weights * gaps_between(referee.exact, referee.exact[[5]], 2)[:, 0]
    fractions = np.append(np.random.default_rng(6).random(40), 0)
    expected = np.searchsorted(np.cumsum(costs), fractions * costs.sum(), side="right")
    np.testing.assert_array_equal(referee.rows.draw(fractions), expected)
    assert referee.rows.draw(np.array([np.nextafter(1, 0)])) == np.flatnonzero(costs)[-1]


def test_the_farthest_row_is_the_first_that_has_weight(load):
    values, weights = np.zeros((400, 2)), np.ones(400)
    values[[10, 250, 390], 0], weights[:200] = [9, 5, -5], 0
    rows = load(values, weights=weights).rows
    rows.reset_sq_dists(assigned=False)
    rows.add_center(np.zeros(2))
    assert rows.farthest() == (250, 25)


@either_width
@pytest.mark.parametrize("weighted", [False, True])
def test_a_subset_has_its_own_rows_weights_and_state(load, width, weighted):
    whole = load(blobs(300, width, 4).astype(np.float32), weights=some_weights(300), unit_length=True)
    centers = whole.lloyd(whole.exact[:4], 1)
    indices = np.random.default_rng(7).integers(300, size=130)
    part = Referee(whole.rows.subset(indices, some_weights(130) * 1e9 if weighted else None), whole.exact[indices])
    np.testing.assert_array_equal(part.rows.matrix.take(slice(None)), part.exact)
    part.lloyd(centers, 2)
    part.check_costs()
    assert part.rows.reset_sq_dists(assigned=True) == pytest.approx(part.weights @ part.gaps, rel=1e-11)
    part.rows.close()
    whole.assign(centers)


@either_width
@pytest.mark.parametrize("size", [1, 500])
def test_totals_of_a_sample(load, width, size):
    referee = load(blobs(300, width, 4), weights=some_weights(300))
    centers = referee.lloyd(referee.exact[:4], 1)
    indices = np.random.default_rng(8).integers(300, size=size)
    totals = referee.rows.sample_totals(indices, centers)
    labels = gaps_between(referee.exact[indices], centers, 2).argmin(axis=1)
    membership = (labels == np.arange(4)[:, None]) * referee.weights[indices]
    np.testing.assert_allclose(totals.sums, membership @ referee.exact[indices], rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(totals.weights, membership.sum(axis=1), rtol=1e-11)
    np.testing.assert_array_equal(referee.rows.labels(), referee.labels)
