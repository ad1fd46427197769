"""The default from a hundred clusters up. `test_auto.py` has its far clusters, outliers and empty clusters."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

from kmeansd_kernels.control import Control
from kmeansd_kernels.resources import Resources
from tests.kernels.matrices import assert_consistent, blobs, fit, grid, missed_clusters


@pytest.fixture(scope="module")
def patches():
    """Real vectors with no distinct clusters: the 5 × 5 windows of the digits."""
    windows = np.lib.stride_tricks.sliding_window_view(load_digits().images, (5, 5), axis=(1, 2))
    return windows.reshape(-1, 25).astype(np.float32)


def test_it_ends_below_converged_k_means_and_max_iter_takes_it_lower(patches):
    usual, longer = fit(patches, k=400), fit(patches, k=400, max_iter=30)
    assert_consistent(patches, usual)
    assert usual.inertia < 0.995 * KMeans(400, random_state=0).fit(patches).inertia_
    assert longer.inertia < 0.998 * usual.inertia
    assert longer.iterations == 30


def test_clusters_of_a_few_rows_do_not_swing_between_epochs(patches):
    values = patches[:12_000]
    assert fit(values, k=3000).inertia < 1.03 * KMeans(3000, random_state=0).fit(values).inertia_


@pytest.mark.parametrize("seed", range(3))
def test_every_group_is_found_among_hundreds_of_wide_ones(seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(12_000, 64))
    values = rng.normal(0, 10, (400, 64))[rng.integers(400, size=12_000)] + noise
    assert fit(values.astype(np.float32), k=400).inertia < (noise**2).sum()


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
