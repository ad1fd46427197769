"""The contracts of `lloyd_steps` and `renumber`. A back end may take fewer steps than allowed, but no wrong one."""

import math

import numpy as np
import pytest

from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import FitCancelledError
from kmeansd_kernels.metric import METRICS
from tests.backends.reference import CheckedRows, blobs, make_points, sq_dists_between

few_or_many_features = pytest.mark.parametrize("n_features", [3, 40])


def take_step(checked, centers):
    """Return the next centres and their shift, by plain NumPy."""
    labels = sq_dists_between(checked.exact, centers, 2).argmin(axis=1)
    membership = (labels == np.arange(len(centers))[:, None]) * checked.weights
    weights = membership.sum(axis=1)
    assert weights.all(), "A step was taken from an assignment with an empty cluster."
    means = membership @ checked.exact / weights[:, None]
    if checked.rows.metric.spherical:
        means /= np.linalg.norm(means, axis=1, keepdims=True)
    return means, weights @ ((means - centers) ** 2).sum(axis=1)


def check_steps(checked, start, max_steps, min_shift=0.0):
    given = start.copy()
    steps = checked.rows.lloyd_steps(given, max_steps, min_shift, math.inf)
    np.testing.assert_array_equal(given, start)
    assert 0 <= steps.n_steps <= max_steps
    expected = start
    for _ in range(steps.n_steps):
        expected, shift = take_step(checked, expected)
        assert shift > min_shift
    np.testing.assert_allclose(steps.centers, expected, rtol=1e-10, atol=1e-12)
    checked.check_assignment(steps.centers, steps.totals, check_moved=not steps.n_steps)
    return steps


@few_or_many_features
def test_steps_are_lloyds_and_any_call_may_follow_them(load, n_features):
    checked = load(blobs(200, n_features, 3, spread=3), weights=np.linspace(0.5, 2, 200))
    assert check_steps(checked, checked.exact[:5], 0).n_steps == 0
    first = check_steps(checked, checked.exact[:5], 2)
    kept = first.centers.copy()
    check_steps(checked, first.centers, 1)
    check_steps(checked, checked.exact[5:8], 1)
    checked.check_costs()
    checked.assign(checked.exact[:3])
    np.testing.assert_array_equal(first.centers, kept)


def test_no_step_shifts_the_centres_by_the_minimum_or_less(load):
    checked = load(blobs(200, 3, 3, spread=3))
    means, first_shift = take_step(checked, checked.exact[:5])
    _, second_shift = take_step(checked, means)
    assert check_steps(checked, checked.exact[:5], 9, 1.01 * first_shift).n_steps == 0
    assert check_steps(checked, checked.exact[:5], 9, 1.01 * second_shift).n_steps <= 1


def test_no_step_follows_an_assignment_with_an_empty_cluster(load):
    """The middle centre starts with a row on each side, and loses both in the first step."""
    checked = load(np.array([-1.3, -1.2, -1, 1, 1.2, 1.5])[:, None])
    assert check_steps(checked, np.array([[-2.2], [0], [2.2]]), 9).n_steps <= 1
    assert check_steps(checked, np.array([[-1], [1], [50.0]]), 9).n_steps == 0


def test_cosine_steps_stay_on_the_sphere(backend, request):
    points, exact = make_points(blobs(200, 3, 3, spread=3), unit_length=True)
    rows = backend.load(points, METRICS["cosine"], Control())
    request.addfinalizer(rows.close)
    check_steps(CheckedRows(rows, exact), exact[:4], 2)


def test_no_cosine_step_duplicates_a_centre(backend, request):
    """The two rows differ in direction by no more than rounding could make them, and each has a centre of its own."""
    points, _ = make_points(np.array([[1, 1e-15], [1, -1e-15]]), unit_length=True)
    rows = backend.load(points, METRICS["cosine"], Control())
    request.addfinalizer(rows.close)
    steps = rows.lloyd_steps(np.array([[0.8, 0.6], [0.8, -0.6]]), 9, 0.0, math.inf)
    assert (steps.n_steps, list(steps.totals.weights)) == (0, [1, 1])


def test_cancelling_stops_the_steps(load):
    checked = load(blobs(100, 3, 4))
    checked.rows.control.cancel()
    with pytest.raises(FitCancelledError):
        checked.rows.lloyd_steps(checked.exact[:4], 9, 0.0, math.inf)


@few_or_many_features
def test_after_renumbering_ties_go_to_the_lowest_new_index(load, n_features):
    checked = load(np.random.default_rng(3).integers(0, 3, (200, n_features)))
    centers, order = checked.exact[[0, 1, 2, 1, 3, 4]], np.array([3, 5, 0, 4, 1, 2])
    assert checked.assign(centers).tied
    checked.rows.renumber(order)
    checked.check_assignment(centers[order], checked.rows.assign(centers[order]), check_moved=False)
    checked.check_costs()
    checked.assign(centers[order] + 0.25)
