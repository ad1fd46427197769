"""Labels and sums, on every back end. `CheckedRows` checks each assignment against direct float64 arithmetic."""

import numpy as np
import pytest

from kmeansd_kernels.errors import FitCancelledError
from tests.backends.reference import blobs

few_or_many_features = pytest.mark.parametrize("n_features", [3, 40])


@pytest.mark.parametrize(
    ("n_rows", "n_features", "k"),
    [
        (1, 1, 1),
        (1100, 1, 7),
        (1300, 2, 33),
        (700, 4, 5),
        (500, 7, 17),
        (300, 9, 2),
        (400, 17, 70),
        (300, 64, 9),
        (290, 100, 131),
        (270, 131, 259),
        (4, 300, 4),
    ],
)
def test_lloyd_on_any_shape(load, n_rows, n_features, k):
    checked = load(blobs(n_rows, n_features, 5).astype(np.float32))
    checked.lloyd(checked.exact[:k], 3)
    checked.check_costs()


@few_or_many_features
@pytest.mark.parametrize("norm", [1, 2])
def test_centres_that_drift_a_little_at_a_time(load, n_features, norm):
    checked = load(blobs(400 if norm == 2 else 100, n_features, 4), norm)
    centers = checked.lloyd(checked.exact[:6], 5)
    for _ in range(6):
        centers[0] += (centers[3] - centers[0]) * 0.3
        checked.assign(centers)
    assert checked.assign(centers).moved == 0
    checked.check_costs()


@few_or_many_features
def test_any_centres_may_follow_any_others(load, n_features):
    checked = load(blobs(300, n_features, 4))
    start = checked.lloyd(checked.exact[:5], 2)
    far = start.copy()
    far[1], far[3] = 1e6, -1e60
    for centers in [start[::-1], far, start, start[:3], start[:1], checked.exact[:9], start + 1e5, start]:
        checked.assign(centers)
    checked.check_costs()


@few_or_many_features
@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int16", "int32", "uint64"])
def test_every_kind_of_number_with_scaling(load, n_features, dtype):
    rng = np.random.default_rng(1)
    values = (np.abs(blobs(150, n_features, 3)) * 15).astype(dtype)
    checked = load(values, offset=rng.normal(30, 5, n_features), gain=rng.uniform(0.1, 3, n_features))
    checked.lloyd(checked.exact[:4], 2)
    checked.check_costs()


@few_or_many_features
def test_weights_and_unit_length(load, n_features):
    rng = np.random.default_rng(2)
    weights = rng.uniform(0, 3, 300) * (rng.random(300) < 0.7)
    checked = load(blobs(300, n_features, 4).astype(np.float32), weights=weights, unit_length=True)
    checked.lloyd(checked.exact[:7], 4)
    checked.check_costs()


@few_or_many_features
def test_a_cluster_left_with_weightless_rows_weighs_exactly_nothing(load, n_features):
    values = np.array([0, 0.1, 4, 4.1, 900])[:, None] * np.ones(n_features)
    checked = load(values, weights=np.array([0.1, 0.7, 0.3, 1e-3, 0]))
    checked.assign(values[[0, 2]])
    assert checked.assign(values[[0, 4]]).weights[1] == 0


@few_or_many_features
@pytest.mark.parametrize("norm", [1, 2])
def test_exact_ties_go_to_the_lowest_index(load, n_features, norm):
    values = np.random.default_rng(3).integers(0, 3, (200, n_features))
    checked = load(values, norm)
    centers = checked.exact[[0, 1, 2, 1, 3, 4, 0]]
    for each in [centers, centers, centers[::-1]]:
        assert checked.assign(each).tied > 0


@few_or_many_features
def test_a_tie_among_many_centres_far_apart_in_the_list(load, n_features):
    checked = load(blobs(80, n_features, 3))
    centers = blobs(140, n_features, 3, seed=1) + 100
    centers[5::11] = checked.exact[0]
    centers[[1, 139]] = checked.exact[1]
    checked.assign(centers)


@pytest.mark.parametrize("n_features", [2, 8, 24, 150])
def test_near_ties_are_decided_in_float64(load, n_features):
    """Rows lie a hair to either side of the plane between two centres."""
    rng = np.random.default_rng(4)
    centers = rng.normal(size=(2, n_features))
    across = centers[1] - centers[0]
    along = rng.normal(size=(250, n_features))
    along -= np.outer(along @ across / (across @ across), across)
    hairs = rng.choice([-1, 1], 250) * 10 ** rng.uniform(-11, -2, 250)
    checked = load(centers.mean(axis=0) + along + np.outer(hairs, across))
    for nudge in [0, 1e-9, -1e-7, 1e-5]:
        checked.assign(centers + nudge * across)


@pytest.mark.parametrize(("n_features", "k"), [(3, 30), (24, 200), (130, 300)])
def test_near_ties_among_two_to_four_centres_anywhere_in_the_list(load, n_features, k):
    rng = np.random.default_rng(5)
    sites = rng.normal(size=(k // 2, n_features))
    centers = sites[rng.integers(len(sites), size=k)] + rng.normal(scale=1e-5, size=(k, n_features))
    load(sites + rng.normal(scale=0.05, size=sites.shape)).assign(centers)


@pytest.mark.parametrize(("n_features", "apart"), [(2, 1e-3), (16, 0.2), (16, 0.05)])
def test_near_ties_where_every_column_rounds_the_same_way(load, n_features, apart):
    """With equal columns, rounding errors add up to their bound, where in other data they mostly cancel."""
    rng = np.random.default_rng(9)
    middles = rng.uniform(1, 1.1, 8) * 1.5 ** np.arange(8) * (-1) ** np.arange(8)
    line = np.repeat(middles, 40) * (1 + apart * rng.choice([-1, 1], 320) * 10 ** rng.uniform(-6, -2, 320))
    checked = load(np.append(line, np.zeros(20))[:, None] * np.ones(n_features))
    for _ in range(3):
        halves = middles * apart * rng.uniform(0.5, 1, 8)
        checked.assign(np.append(middles - halves, middles + halves)[:, None] * np.ones(n_features))


HARD = {
    "float32 offset by 1e6": lambda base: (base + 1e6).astype(np.float32),
    "unix times": lambda base: base * 7 + 1.7e9,
    "tight groups and one at 1e7": lambda base: base * 1e-3 + 1e7 * (np.arange(len(base)) % 3 == 2)[:, None],
    "two halves far apart": lambda base: base + 1e4 * (np.arange(len(base)) % 2)[:, None],
    "an outlier at 1e37": lambda base: np.vstack([base[:2], base[2:3] * 1e36, base[3:]]).astype(np.float32),
    "scaled by 2^-20": lambda base: (base * 2.0**-20).astype(np.float32),
    "scaled by 1e-100": lambda base: base * 1e-100,
    "scaled by 1e100": lambda base: base * 1e100,
    "columns of unlike size": lambda base: base * np.geomspace(1e-9, 1e9, base.shape[1]),
    "mostly one row": lambda base: base * (np.arange(len(base)) < 6)[:, None],
    "all zero": lambda base: base * 0,
}


@few_or_many_features
@pytest.mark.parametrize("case", HARD)
def test_hard_inputs(load, n_features, case):
    checked = load(HARD[case](blobs(150, n_features, 3)))
    checked.lloyd(checked.exact[:5], 3)
    checked.check_costs()


@few_or_many_features
def test_an_outlier_leaves_no_trace_in_a_cluster_it_passes_through(load, n_features):
    values = blobs(200, n_features, 2)
    values[7] = 1e37
    checked = load(values)
    centers = np.vstack([values[:2], np.full(n_features, -1e38)])
    checked.assign(centers)
    centers[2] = 1e37
    checked.assign(centers)


@few_or_many_features
def test_a_row_alone_is_its_own_sum(load, n_features):
    checked = load(blobs(12, n_features, 3))
    np.testing.assert_allclose(checked.assign(checked.exact).sums, checked.exact, rtol=1e-13, atol=1e-14)
    assert not checked.rows.measure().squared.any()


@few_or_many_features
def test_results_repeat_to_the_last_bit(load, n_features):
    first, second = (load(blobs(300, n_features, 4)) for _ in range(2))
    np.testing.assert_array_equal(first.lloyd(first.exact[:6], 3), second.lloyd(second.exact[:6], 3))


def test_totals_are_the_callers_to_keep(load):
    checked = load(blobs(100, 3, 4))
    totals = checked.assign(checked.exact[:4])
    kept = totals.sums.copy(), totals.weights.copy()
    checked.assign(checked.exact[4:8])
    np.testing.assert_equal((totals.sums, totals.weights), kept)


def test_cancelling_stops_an_assignment(load):
    checked = load(blobs(100, 3, 4))
    checked.rows.control.cancel()
    with pytest.raises(FitCancelledError):
        checked.rows.assign(checked.exact[:4])
