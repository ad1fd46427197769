"""Labels and sums, on every back end. The referee checks each assignment against direct float64 arithmetic."""

import numpy as np
import pytest

from kmeansd_kernels.errors import FitCancelledError
from tests.backends.reference import blobs

either_width = pytest.mark.parametrize("width", [3, 40])


@pytest.mark.parametrize(
    ("count", "width", "k"),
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
def test_lloyd_on_any_shape(load, count, width, k):
    referee = load(blobs(count, width, 5).astype(np.float32))
    referee.lloyd(referee.exact[:k], 3)
    referee.check_costs()


@either_width
@pytest.mark.parametrize("norm", [1, 2])
def test_rows_that_settle_and_centres_that_creep(load, width, norm):
    referee = load(blobs(400 if norm == 2 else 100, width, 4), norm)
    centers = referee.lloyd(referee.exact[:6], 5)
    for _ in range(6):
        centers[0] += (centers[3] - centers[0]) * 0.3
        referee.assign(centers)
    assert referee.assign(centers).moved == 0
    referee.check_costs()


@either_width
def test_any_centres_may_follow_any_others(load, width):
    referee = load(blobs(300, width, 4))
    settled = referee.lloyd(referee.exact[:5], 2)
    far = settled.copy()
    far[1], far[3] = 1e6, -1e60
    for centers in [settled[::-1], far, settled, settled[:3], settled[:1], referee.exact[:9], settled + 1e5, settled]:
        referee.assign(centers)
    referee.check_costs()


@either_width
@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int16", "int32", "uint64"])
def test_every_kind_of_number_with_scaling(load, width, dtype):
    rng = np.random.default_rng(1)
    values = (np.abs(blobs(150, width, 3)) * 15).astype(dtype)
    referee = load(values, offset=rng.normal(30, 5, width), gain=rng.uniform(0.1, 3, width))
    referee.lloyd(referee.exact[:4], 2)
    referee.check_costs()


@either_width
def test_weights_and_unit_length(load, width):
    rng = np.random.default_rng(2)
    weights = rng.uniform(0, 3, 300) * (rng.random(300) < 0.7)
    referee = load(blobs(300, width, 4).astype(np.float32), weights=weights, unit_length=True)
    referee.lloyd(referee.exact[:7], 4)
    referee.check_costs()


@either_width
def test_a_cluster_left_with_weightless_rows_weighs_exactly_nothing(load, width):
    values = np.array([0, 0.1, 4, 4.1, 900])[:, None] * np.ones(width)
    referee = load(values, weights=np.array([0.1, 0.7, 0.3, 1e-3, 0]))
    referee.assign(values[[0, 2]])
    assert referee.assign(values[[0, 4]]).weights[1] == 0


@either_width
@pytest.mark.parametrize("norm", [1, 2])
def test_exact_ties_go_to_the_lowest_index(load, width, norm):
    values = np.random.default_rng(3).integers(0, 3, (200, width))
    referee = load(values, norm)
    centers = referee.exact[[0, 1, 2, 1, 3, 4, 0]]
    for each in [centers, centers, centers[::-1]]:
        assert referee.assign(each).tied > 0


@either_width
def test_a_tie_among_many_centres_far_apart_in_the_list(load, width):
    referee = load(blobs(80, width, 3))
    centers = blobs(140, width, 3, seed=1) + 100
    centers[5::11] = referee.exact[0]
    centers[[1, 139]] = referee.exact[1]
    referee.assign(centers)


@pytest.mark.parametrize("width", [2, 8, 24, 150])
def test_near_ties_are_decided_in_float64(load, width):
    """Rows lie a hair to either side of the plane between two centres."""
    rng = np.random.default_rng(4)
    centers = rng.normal(size=(2, width))
    across = centers[1] - centers[0]
    along = rng.normal(size=(250, width))
    along -= np.outer(along @ across / (across @ across), across)
    hairs = rng.choice([-1, 1], 250) * 10 ** rng.uniform(-11, -2, 250)
    referee = load(centers.mean(axis=0) + along + np.outer(hairs, across))
    for nudge in [0, 1e-9, -1e-7, 1e-5]:
        referee.assign(centers + nudge * across)


@pytest.mark.parametrize(("width", "k"), [(3, 30), (24, 200), (130, 300)])
def test_near_ties_among_two_to_four_centres_anywhere_in_the_list(load, width, k):
    rng = np.random.default_rng(5)
    sites = rng.normal(size=(k // 2, width))
    centers = sites[rng.integers(len(sites), size=k)] + rng.normal(scale=1e-5, size=(k, width))
    load(sites + rng.normal(scale=0.05, size=sites.shape)).assign(centers)


@pytest.mark.parametrize(("width", "apart"), [(2, 1e-3), (16, 0.2), (16, 0.05)])
def test_near_ties_where_every_column_rounds_the_same_way(load, width, apart):
    """With equal columns, rounding errors add up to their bound, where in other data they mostly cancel."""
    rng = np.random.default_rng(9)
    middles = rng.uniform(1, 1.1, 8) * 1.5 ** np.arange(8) * (-1) ** np.arange(8)
    line = np.repeat(middles, 40) * (1 + apart * rng.choice([-1, 1], 320) * 10 ** rng.uniform(-6, -2, 320))
    referee = load(np.append(line, np.zeros(20))[:, None] * np.ones(width))
    for _ in range(3):
        halves = middles * apart * rng.uniform(0.5, 1, 8)
        referee.assign(np.append(middles - halves, middles + halves)[:, None] * np.ones(width))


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


@either_width
@pytest.mark.parametrize("case", HARD)
def test_hard_inputs(load, width, case):
    referee = load(HARD[case](blobs(150, width, 3)))
    referee.lloyd(referee.exact[:5], 3)
    referee.check_costs()


@either_width
def test_an_outlier_leaves_no_trace_in_a_cluster_it_passes_through(load, width):
    values = blobs(200, width, 2)
    values[7] = 1e37
    referee = load(values)
    centers = np.vstack([values[:2], np.full(width, -1e38)])
    referee.assign(centers)
    centers[2] = 1e37
    referee.assign(centers)


@either_width
def test_a_row_alone_is_its_own_sum(load, width):
    referee = load(blobs(12, width, 3))
    np.testing.assert_allclose(referee.assign(referee.exact).sums, referee.exact, rtol=1e-13, atol=1e-14)
    assert not referee.rows.measure().squared.any()


@either_width
def test_results_repeat_to_the_last_bit(load, width):
    first, second = (load(blobs(300, width, 4)) for _ in range(2))
    np.testing.assert_array_equal(first.lloyd(first.exact[:6], 3), second.lloyd(second.exact[:6], 3))


def test_totals_are_the_callers_to_keep(load):
    referee = load(blobs(100, 3, 4))
    totals = referee.assign(referee.exact[:4])
    kept = totals.sums.copy(), totals.weights.copy()
    referee.assign(referee.exact[4:8])
    np.testing.assert_equal((totals.sums, totals.weights), kept)


def test_cancelling_stops_an_assignment(load):
    referee = load(blobs(100, 3, 4))
    referee.rows.control.cancel()
    with pytest.raises(FitCancelledError):
        referee.rows.assign(referee.exact[:4])
