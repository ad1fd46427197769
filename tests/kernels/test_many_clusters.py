"""The default from a hundred clusters up. `test_auto.py` has its far clusters, outliers and empty clusters."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

from kmeansd_kernels.algorithms.auto.dense_hartigan import descend_by_hartigan
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.resources import Resources
from tests.backends.reference import make_points
from tests.kernels.matrices import assert_consistent, blobs, fit, grid, missed_clusters


@pytest.fixture(scope="module")
def patches():
    """Real vectors with no distinct clusters: the 5 × 5 windows of the digits."""
    windows = np.lib.stride_tricks.sliding_window_view(load_digits().images, (5, 5), axis=(1, 2))
    return windows.reshape(-1, 25).astype(np.float32)


def measure_inertia(values, labels):
    return sum(values[labels == label].var(axis=0).sum() * (labels == label).sum() for label in np.unique(labels))


def test_it_ends_below_converged_k_means_and_max_iter_takes_it_lower(patches):
    usual, longer = fit(patches, k=400), fit(patches, k=400, max_iter=30)
    assert_consistent(patches, usual)
    assert usual.inertia < 0.995 * KMeans(400, random_state=0).fit(patches).inertia_
    assert longer.inertia < 0.998 * usual.inertia
    assert longer.iterations == 30


def test_max_iter_lowers_the_error_on_new_rows(patches):
    shuffled = np.random.default_rng(0).permutation(patches)
    known, new = shuffled[:9000], shuffled[9000:]

    def measure_error(max_iter):
        """One seed's luck is as large as the gain."""
        fits = (fit(known, k=400, max_iter=max_iter, seed=seed) for seed in range(3))
        return np.mean([cdist(new, each.centroids, "sqeuclidean").min(axis=1) for each in fits])

    assert measure_error(40) < measure_error(None)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_clusters_of_two_rows_are_as_good_as_wards(patches, metric):
    values = patches[::12].astype(float) + 1
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    labels = fit(values, k=1200, metric=metric).labels
    assert measure_inertia(values, labels) < 1.005 * measure_inertia(values, fcluster(ward(values), 1200, "maxclust"))


@pytest.mark.parametrize(("n_rows", "sigma"), [(6000, 0), (6000, 6), (70_000, 0)])
def test_heavy_tails_and_uneven_weights_end_well_below_k_means(n_rows, sigma):
    rng = np.random.default_rng(0)
    values, weights = rng.standard_t(9 if sigma else 1, (n_rows, 12)), rng.lognormal(0, sigma, n_rows)
    theirs = KMeans(120, random_state=0).fit(values, sample_weight=weights)
    assert fit(values, weights, k=120).inertia < 0.97 * theirs.inertia_


def test_a_raised_max_iter_refines_small_clusters_further():
    values = np.random.default_rng(0).normal(size=(1800, 64))
    assert fit(values, k=300, max_iter=20).inertia < 0.997 * fit(values, k=300).inertia


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_small_clusters_of_wide_rows_end_well_below_converged_k_means(metric):
    values = load_digits().data
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    labels = fit(values, k=200, metric=metric).labels
    assert measure_inertia(values, labels) < 0.97 * KMeans(200, random_state=0).fit(values).inertia_


@pytest.mark.parametrize("seed", range(5))
def test_hartigans_method_reports_the_cost_of_a_partition_that_beats_lloyds(seed):
    """Whole numbers are exact beside the offset, and so must the cost be."""
    rng = np.random.default_rng(seed)
    values, weights = rng.integers(50, size=(90, 1 + 4 * seed)).astype(float), rng.integers(4, size=90) * 10.0**-seed
    lloyd = KMeans(12, random_state=0, tol=0).fit(values, sample_weight=weights)
    near, far = (
        descend_by_hartigan(
            ArrayBackend().load(make_points(values + offset, weights=weights)[0], METRICS["euclidean"], Control()),
            lloyd.cluster_centers_.round() + offset,
        )
        for offset in (0, 2.0**50)
    )
    reassigned = weights @ cdist(values, near.means, "sqeuclidean").min(axis=1)
    assert reassigned * (1 - 1e-9) <= near.cost <= min(1.01 * reassigned, lloyd.inertia_ * (1 + 1e-9))
    assert far.cost == pytest.approx(near.cost)


@pytest.mark.parametrize("seed", range(3))
def test_every_group_is_found_among_hundreds_of_wide_ones(seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(12_000, 64))
    values = rng.normal(0, 10, (400, 64))[rng.integers(400, size=12_000)] + noise
    assert fit(values.astype(np.float32), k=400).inertia < (noise**2).sum()


def test_more_epochs_lose_none_of_many_small_far_groups():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(10_000, 128))
    values = rng.normal(0, 5, (500, 128))[np.sort(rng.integers(500, size=10_000))] + noise
    assert fit(values.astype(np.float32), k=500, max_iter=40).inertia < (noise**2).sum()


def test_iterations_beyond_the_epochs_converge(patches):
    result = fit(patches[:5000], k=100, max_iter=300, tol=0)
    assert result.stopped == "labels_unchanged"
    means = [patches[:5000][result.labels == label].mean(axis=0, dtype=float) for label in range(100)]
    np.testing.assert_allclose(result.centroids, means, atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_threads_do_not_change_the_answer(patches, metric):
    one, many = (fit(patches, None, Control(resources=Resources(n)), k=200, metric=metric) for n in (1, 5))
    np.testing.assert_array_equal(one.centroids, many.centroids)


def test_cosine_finds_directions_whatever_the_lengths():
    values, centers = blobs(12_000, 24, 150)
    result = fit(values * np.random.default_rng(0).lognormal(0, 3, (12_000, 1)), k=150, metric="cosine")
    np.testing.assert_allclose(np.linalg.norm(result.centroids, axis=1), 1)
    assert missed_clusters(result.centroids, centers / np.linalg.norm(centers, axis=1, keepdims=True)) == 0


@pytest.mark.parametrize(("scale", "offset", "apart"), [(1e-80, 0, 0), (1e80, 0, 0), (1, 1e12, 0), (1, 0, 1e9)])
def test_every_cluster_is_found_at_any_scale_and_distance(scale, offset, apart):
    values, centers = grid(16, 48)
    values[len(values) // 2 :] += apart
    centers[len(centers) // 2 :] += apart
    assert missed_clusters(fit(values * scale + offset, k=256).centroids / scale - offset, centers) == 0


def test_weights_steer_the_centres():
    values, centers = grid(20, 40)
    wanted = np.arange(400) % 2 == 0
    result = fit(values, np.where(wanted, 1e9, np.arange(400) % 4 == 1).repeat(40), k=200)
    assert missed_clusters(result.centroids, centers[wanted]) == 0


@pytest.mark.parametrize("n_distinct", [1, 40, 150, 160])
def test_repeated_rows_each_get_a_centre(n_distinct):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n_distinct, 9))[np.append(np.arange(n_distinct), rng.zipf(1.3, 9000) % n_distinct)]
    result = fit(values, k=150, empty="error")
    assert len(result.sizes) == min(n_distinct, 150)
    assert result.sizes.min() > 0
    assert n_distinct > 150 or result.inertia < 1e-20


def test_a_sorted_mapped_file_is_searched_in_runs(patches, tmp_path, monkeypatch):
    np.save(tmp_path / "sorted.npy", patches[patches.sum(axis=1).argsort()])
    monkeypatch.setattr("kmeansd_kernels.backends.cpu.nearby_int16._RUN_BYTES", patches.nbytes // 5)
    mapped = np.load(tmp_path / "sorted.npy", mmap_mode="r")
    result = fit(mapped, k=200)
    assert_consistent(mapped, result)
    assert result.inertia == pytest.approx(fit(patches, k=200).inertia, rel=0.005)


@pytest.mark.parametrize("max_iter", [1, 5, 12, 15])
def test_the_history_has_every_iteration_and_changes_nothing(patches, max_iter):
    plain, recorded = (fit(patches[:5000], k=100, max_iter=max_iter, history=history) for history in (False, True))
    np.testing.assert_array_equal(recorded.labels, plain.labels)
    assert [snapshot.iteration for snapshot in recorded.path] == list(range(plain.iterations + 1))
    assert plain.iterations == max_iter
    assert recorded.path[-1].error == pytest.approx(plain.error)


def test_time_that_runs_out_between_epochs_leaves_exact_labels(patches):
    def run_out(progress):
        if progress.stage == "searching" and progress.done == 3:
            control.spend(1e6)

    control = Control(1e6, run_out)
    result = fit(patches, control=control, k=200)
    assert (result.stopped, result.iterations, len(result.sizes)) == ("time_limit", 3, 200)
    assert_consistent(patches, result)
