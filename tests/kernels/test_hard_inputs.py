import numpy as np
import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.errors import BadDataError
from tests.kernels.matrices import SHAPES, STARTS, assert_consistent, blobs, fit, same_groups

each_shape = pytest.mark.parametrize(("rows", "columns"), [*SHAPES[:1], (90_000, 3), (450, 1100)])
each_method = pytest.mark.parametrize("algorithm", ["auto", "batch", "sampled"])


def groups_at(places, spread, rows, columns):
    groups = np.arange(rows) % len(places)
    return np.array(places)[groups, None] + np.random.default_rng(0).normal(0, spread, (rows, columns)), groups


@each_shape
@each_method
@pytest.mark.parametrize(
    ("places", "spread", "dtype"),
    [
        ([1e6, 1e6 + 10, 1e6 + 20], 0.5, np.float32),
        ([1.7e9, 1.7e9 + 20, 1.7e9 + 40], 1, np.float64),
        ([0, 0.01, 1e7], 1e-4, np.float64),
        ([-1e7, -1e7 + 0.01, 0], 1e-4, np.float64),
        ([1, 2, 3e37], 0.01, np.float32),
        ([1e90, 2e90, 3e90], 1e88, np.float64),
        ([1e-90, 2e-90, 3e-90], 1e-92, np.float64),
    ],
)
def test_groups_are_found_at_any_offset_and_scale(places, spread, dtype, algorithm, rows, columns):
    values, groups = groups_at(places, spread, rows, columns)
    values = values.astype(dtype)
    result = fit(values, k=3, algorithm=algorithm)
    assert same_groups(result.labels, groups)
    assert_consistent(values, result)
    np.testing.assert_array_equal(engine.predict(values, result.centers, "euclidean", None)[0], result.labels)


def test_inertia_of_float32_is_a_float64_sum():
    values = np.array([-100.01, -99.99, 99.99, 100.01], np.float32)
    result = fit(values, k=2)
    assert result.inertia == pytest.approx(4e-4, rel=1e-2)
    assert_consistent(values, result)


@pytest.mark.parametrize("factor", [1e200, 1e-200])
def test_magnitudes_that_cannot_be_squared_are_refused(factor):
    with pytest.raises(BadDataError, match="Rescale"):
        fit(np.array([1, 1.1, 5, 5.1]) * factor, k=2)


@each_shape
def test_scaling_by_a_power_of_two_changes_nothing(rows, columns):
    values, _ = blobs(rows, columns, 5, spread=1)
    plain, scaled = (fit(values * by, init=values[:5] * by, algorithm="batch") for by in (1, 2**-20))
    np.testing.assert_array_equal(plain.labels, scaled.labels)
    assert plain.iterations == scaled.iterations > 2


def test_twenty_million_float32_values_sum_exactly():
    result = fit(np.tile(np.array([1, 3], np.float32), 10_000_000), k=1)
    assert (result.centroids.tolist(), result.inertia) == ([[2]], 2e7)


def test_more_than_two_to_the_31_values(tmp_path):
    values = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(2**21 + 100, 1024))
    values[-50:] = 9
    result = fit(values, algorithm="batch", init=[[1] * 1024, [8] * 1024], max_iter=1)
    assert result.sizes.tolist() == [2**21 + 50, 50]
    assert result.centroids[:, -1].tolist() == [0, 9]


@each_shape
@each_method
@pytest.mark.parametrize("init", STARTS)
def test_fewer_distinct_rows_than_k(init, algorithm, rows, columns):
    groups = np.arange(rows) % 3
    result = fit(np.random.default_rng(0).random((3, columns))[groups], k=5, init=init, algorithm=algorithm)
    assert len(result.centroids) == 3
    assert same_groups(result.labels, groups)
    assert "3 of the 5" in result.warnings[0]


def test_one_distinct_row_among_many_copies_is_found():
    values = np.zeros((200_000, 2))
    values[1234], values[99_999] = 1e-3, 5
    assert fit(values, k=3).sizes.tolist() == [199_998, 1, 1]


@pytest.mark.parametrize(
    ("empty", "sizes", "inertia"), [("reseed", [1, 2, 1], 0.5), ("keep", [2, 2, 0], 1), ("drop", [2, 2], 1)]
)
def test_a_start_far_from_all_rows(empty, sizes, inertia):
    result = fit([0, 1, 10, 11], init=[0, 10, 500], empty=empty)
    assert (result.sizes.tolist(), result.inertia) == (sizes, inertia)


def test_an_empty_cluster_can_be_an_error():
    with pytest.raises(BadDataError, match="Cluster 2"):
        fit([0, 1, 10, 11], init=[0, 10, 500], empty="error")


@each_method
@pytest.mark.parametrize("init", STARTS)
def test_a_row_of_no_weight_is_labelled_but_moves_nothing(init, algorithm):
    for seed in range(20):
        result = fit([0, 0.1, 4, 4.1, 900], np.array([1, 1, 1, 1, 0]), k=2, seed=seed, init=init, algorithm=algorithm)
        np.testing.assert_allclose(result.centroids.ravel(), [4.05, 0.05])
        assert result.labels.tolist() == [1, 1, 0, 0, 0]


@each_method
@pytest.mark.parametrize("shape", [(4, 300), (30, 2), (700, 2), (1, 1)])
def test_k_of_one_and_of_every_row(shape, algorithm):
    values = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(fit(values, k=1, algorithm=algorithm).centroids[0], values.mean(0))
    result = fit(values, k=len(values), algorithm=algorithm)
    assert (result.error, len(result.centroids)) == (0, len(values))


@each_shape
def test_a_constant_column_is_not_blown_up(rows, columns):
    values, _ = blobs(rows, columns, 3)
    values[:, 0], values[:, 1] = 0.1, np.where(np.arange(rows) % 2, 0.3, 0.1 + 0.2)
    result = fit(values, k=3, scale="standard")
    assert result.scaling.scale[:2].tolist() == [1, 1]
    np.testing.assert_allclose(result.scaling.scale[2:], values.std(0)[2:])
    np.testing.assert_allclose(result.centroids[:, 0], 0.1)


@each_shape
def test_cosine_with_only_negative_similarities(rows, columns):
    rng = np.random.default_rng(0)
    values, centers = rng.random((rows, columns)) + 0.1, -rng.random((5, columns))
    centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    labels, distances = engine.predict(values, centers, "cosine", None)
    similarities = values @ centers.T / np.linalg.norm(values, axis=1, keepdims=True)
    np.testing.assert_array_equal(labels, similarities.argmax(1))
    np.testing.assert_allclose(distances, 1 - similarities.max(1))


@each_shape
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinite"), (-np.inf, "infinite")])
def test_unusable_values_are_named(value, cause, rows, columns):
    values, _ = blobs(rows, columns, 3)
    values[rows - 1, 2] = value
    with pytest.raises(BadDataError, match=rf"row {rows - 1}, column 2 .* {cause}"):
        fit(values.astype(np.float32), k=2)


@pytest.mark.parametrize(
    ("values", "config", "message"),
    [
        ([[1, 2], [0, 0]], {"k": 1, "metric": "cosine"}, "Row 1 .* zero length"),
        ([[1, 2], [3, 4]], {"k": 3}, "only 2 rows"),
        ([[1, 2], [3, 4]], {"init": [[1, 2, 3]]}, "3 columns"),
        ([[1, 2], [3, 4]], {"init": [[1, np.nan]]}, "finite"),
        ([[1, 2], [3, 4]], {"k": 1, "weights": np.array([1, -1])}, "row 1 is -1"),
        ([[1, 2], [3, 4]], {"k": 1, "weights": np.zeros(2)}, "all 0"),
        ([[1, 2], [3, 4]], {"k": 1, "weights": np.ones(3)}, "2 rows, not 3"),
    ],
)
def test_refusals(values, config, message):
    with pytest.raises(BadDataError, match=message):
        fit(values, **config)
