"""The nearest peer of each method. Each takes a matrix and our options, and returns the fields that we would."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.preprocessing import normalize
from threadpoolctl import ThreadpoolController

from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.tuning.scores import RESAMPLES, STABILITY_ROWS

_THREAD_POOLS = ThreadpoolController()


def fitted(values, k, init="k-means++", max_iter=300, tol=1e-4, n_init=1, weights=None, **_):
    init = {"rows": "random"}.get(init, init) if isinstance(init, str) else init
    model = KMeans(k, init=init, n_init=n_init, max_iter=max_iter, tol=tol, random_state=0)
    return model.fit(values, sample_weight=weights)


def fields_of(model):
    return {"centroids": model.cluster_centers_, "labels": model.labels_}


def kmeans(values, **options):
    return fields_of(fitted(values, **options))


def ten_restarts(values, k, **_):
    return kmeans(values, k=k, n_init=10)


def best_silhouette(values, k_max, **_):
    def score(model):
        return metrics.silhouette_score(values, model.labels_, sample_size=2000, random_state=0)

    return fields_of(max((fitted(values, k) for k in range(2, k_max + 1)), key=score))


def minibatches(values, k, init, sample_rate, max_iter, **_):
    size, passes = int(sample_rate * len(values)), round(sample_rate * max_iter)
    model = MiniBatchKMeans(k, init=init, batch_size=size, max_iter=passes, max_no_improvement=None, random_state=0)
    return fields_of(model.fit(values))


def unpruned_passes(values, init, max_iter, **_):
    """Run our own full pass. Rows that have just been loaded have no bounds to skip by."""
    from kmeansd_kernels.backends.cpu import CpuBackend
    from kmeansd_kernels.control import Control
    from kmeansd_kernels.validate import validate_matrix

    points, _ = validate_matrix(values, None, "none", False, Control())
    for _ in range(max_iter):
        CpuBackend().load(points, METRICS["euclidean"], Control()).assign(np.array(init))


def partial_fits(values, k, init, **_):
    """Make one pass. It keeps the same running means as `online`, but moves them once for 1,024 rows."""
    model = MiniBatchKMeans(k, init=init, n_init=1, reassignment_ratio=0, compute_labels=False)
    with _THREAD_POOLS.limit(limits=1):  # on batches this small, threads only slow it down
        for first in range(0, len(values), 1024):
            model.partial_fit(values[first : first + 1024])
    return {"centroids": model.cluster_centers_, "labels": model.predict(values)}


def numpy_medians(values, init, max_iter, **_):
    for _ in range(max_iter):
        labels = cdist(values, init, "cityblock").argmin(axis=1)
        init = np.array([np.median(values[labels == cluster], axis=0) for cluster in np.unique(labels)])
    return {"centroids": init, "labels": cdist(values, init, "cityblock").argmin(axis=1)}


def fasterpam(values, k, metric, **_):
    import kmedoids

    distances = metrics.pairwise_distances(values, metric=metric, n_jobs=-1 if metric == "manhattan" else None)
    return {"centroids": values[kmedoids.fasterpam(distances, k, random_state=0).medoids]}


def spherical_faiss(values, k, init, max_iter, **_):
    import faiss

    units = normalize(values)
    model = faiss.Kmeans(
        values.shape[1], k, niter=max_iter, spherical=True, min_points_per_centroid=1, max_points_per_centroid=2**20
    )
    model.train(units, init_centroids=normalize(init).astype(np.float32))
    return {"centroids": model.centroids, "labels": model.assign(units)[1]}


def e_means(values, k, **_):
    from benchmarks.many_clusters import by_e_means

    return {"centroids": by_e_means(values, k, epochs=5)}


def balanced(values, k, **_):
    from k_means_constrained import KMeansConstrained

    limits = {"size_min": len(values) // k, "size_max": -(-len(values) // k)}
    return fields_of(KMeansConstrained(k, n_init=1, random_state=0, **limits).fit(values))


def on_unit_vectors(places, **options):
    latitudes, longitudes = np.radians(places).T
    across = np.cos(latitudes)
    model = fitted(np.c_[across * np.cos(longitudes), across * np.sin(longitudes), np.sin(latitudes)], **options)
    x, y, z = model.cluster_centers_.T
    return {"centroids": np.degrees(np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]), "labels": model.labels_}


def optimal_groups(values, k, **_):
    import ckmeans

    return {"centroids": [[group.mean()] for group in ckmeans.ckmeans(values.ravel(), k)]}


def nearest_centers(values, init, nearest, **_):
    import faiss

    sq_dists, labels = faiss.knn(values, init.astype(np.float32), nearest)
    return {"nearest_labels": labels, "nearest_distances": np.sqrt(sq_dists)}


def bootstrapped(values, k, **options):
    """Refit as many resamples as we do, of as many rows, and average each cluster's best Jaccard overlap."""
    fields, rng, overlaps = kmeans(values, k=k, **options), np.random.default_rng(0), []
    with _THREAD_POOLS.limit(limits=1):  # on samples this small, threads only slow it down
        for rows in rng.integers(len(values), size=(RESAMPLES, min(len(values), STABILITY_ROWS))):
            pairs = fields["labels"][rows] * k + fitted(values[rows], k).labels_
            shared = np.bincount(pairs, minlength=k * k).reshape(k, k)
            overlaps.append((shared / (shared.sum(axis=1)[:, None] + shared.sum(axis=0) - shared)).max(axis=1))
    return fields | {"stability": np.mean(overlaps, axis=0)}


def from_uniform(values, k, **options):
    start = np.random.default_rng(0).uniform(values.min(axis=0), values.max(axis=0), (k, values.shape[1]))
    return kmeans(values, k=k, **options | {"init": start})


def from_partition(values, k, **options):
    parts = np.array_split(np.random.default_rng(0).permutation(len(values)), k)
    return kmeans(values, k=k, **options | {"init": np.array([values[part].mean(axis=0) for part in parts])})


def from_farthest(values, k, **options):
    chosen, gaps, norms = [0], np.inf, np.einsum("rc,rc->r", values, values)
    while len(chosen) < k:
        gaps = np.minimum(gaps, norms - 2 * (values @ values[chosen[-1]]) + norms[chosen[-1]])
        chosen.append(gaps.argmax())
    return kmeans(values, k=k, **options | {"init": values[chosen]})


def scored(values, ours, **options):
    """Score with a silhouette on as many rows as we sample."""
    fields = kmeans(values, **options)
    size = ours["metrics"]["sample_size"]
    return fields | {
        "metrics": {
            "silhouette": metrics.silhouette_score(values, fields["labels"], sample_size=size, random_state=0),
            "davies_bouldin": metrics.davies_bouldin_score(values, fields["labels"]),
            "calinski_harabasz": metrics.calinski_harabasz_score(values, fields["labels"]),
        }
    }
