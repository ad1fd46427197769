"""Every estimate of the memory that a fit or a prediction takes, in bytes, beyond the values themselves."""

from dataclasses import replace

from kmeansd_kernels.algorithms import fasterpam, medians
from kmeansd_kernels.algorithms.auto.many_clusters import has_many_clusters
from kmeansd_kernels.algorithms.auto.one_column import has_one_column
from kmeansd_kernels.algorithms.init.coreset import count_coreset_rows
from kmeansd_kernels.backends.cpu import nearby_int16
from kmeansd_kernels.backends.cpu.rows import cpu_memory
from kmeansd_kernels.backends.shortlist import CHUNK_VALUES
from kmeansd_kernels.config import Config
from kmeansd_kernels.metric import METRICS, MetricName
from kmeansd_kernels.native.nearest import count_scratch_bytes
from kmeansd_kernels.native.pairwise import table_bytes
from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources
from kmeansd_kernels.tuning import algorithms as tuning
from kmeansd_kernels.tuning import many_clusters, one_column, scores, select_k, size_limits

_BYTES_PER_ROW = {"online": 32, "medians": 40, "medoids": 64}
# A sample has an assigner of its own, and `online` has sums of its own. Up to 70 and 6 were measured.
_BYTES_PER_CENTER_VALUE = {"sampled": 96, "online": 24}
# A search was measured to take up to 51 beyond its back end, and the allocator to hold back up to 15 MB more.
_SEARCH_BYTES_PER_CENTER_VALUE, _MAX_HELD_BACK_BYTES = 56, 2**25
_EPOCH_BYTES_PER_CENTER_VALUE = 120  # At the peak, two epochs hold fifteen float64 arrays between them.
_SEED_BYTES_PER_CENTER_VALUE = 48  # the rows drawn, the seeds, their axes and the copies made on the way
_BYTES_PER_NEIGHBOUR = 28  # five lists and a distance
_BYTES_PER_REFINED_ROW = 180  # eight candidates, twice, with their distances, and the row's cost in three partitions
_BYTES_PER_PAIRWISE_VALUE = 24  # three float64 copies at the peak
_SMALL_BACKEND_BYTES = 6 * 2**20  # It copies a small input or a sample. Up to 4.5 MB was measured.
_BYTES_PER_SORTED_VALUE = 88  # the column, a pass's five arrays, and three divisions
_UNIT_VECTOR_BYTES = 24  # of a place
# Under size limits, an arc is held in two assignments, a shortlist and a heap, and more arcs may be added.
_BYTES_PER_ARC, _BYTES_PER_EDGE, _BYTES_PER_LIMITED_ROW = 160, 64, 160
_LIMITED_BYTES_PER_CENTER_VALUE, _BYTES_PER_LIMITED_CENTER = 96, 4096  # The latter is mostly lists of neighbours.
_SNAPSHOT_BYTES = 400  # its Python objects


def memory_needed(
    n_rows: int, n_features: int, config: Config, itemsize: int = 8, resources: Resources = DEFAULT_RESOURCES
) -> int:
    """Estimate a fit of values that have `itemsize` bytes each."""
    if config.metric == "haversine":
        return _UNIT_VECTOR_BYTES * n_rows + memory_needed(n_rows, 3, replace(config, metric="cosine"), 8, resources)
    k, metric, is_auto = config.likely_k, METRICS[config.metric], config.algorithm == "auto"

    def estimate_backend(n_rows: int, k: int) -> int:
        return cpu_memory(n_rows, n_features, k, metric.code, resources)

    starts_farthest = isinstance(config.init, str) and config.init == "farthest"
    per_row = 8 * (metric.spherical + starts_farthest) + 4 * (config.n_init > 1)  # The best run's labels are kept.
    if config.algorithm == "sampled":
        per_row += int(24 * (config.sample_rate or tuning.DEFAULT_SAMPLE_RATE))
    # While a coreset is searched, all the rows have been assigned only to a few rough centres.
    n_sampled = min(n_rows, max(tuning.MAX_CORESET_ROWS, tuning.SEEDING_ROWS_PER_CENTER * k))
    if is_auto and config.given_k:
        n_sampled = min(n_sampled, count_coreset_rows(n_rows, tuning.search_rows(n_rows, n_features, k)))
    searching = n_sampled * (n_features + 8) * (itemsize + 4) + estimate_backend(n_rows, min(k, tuning.ROUGH_CENTERS))
    if is_auto:  # With few rows for each centre, the search's copies of the centres weigh most.
        copies = _SEARCH_BYTES_PER_CENTER_VALUE * k * n_features
        searching = max(searching, estimate_backend(n_sampled, k) + copies + min(copies // 2, _MAX_HELD_BACK_BYTES))
    if has_many_clusters(n_rows, n_features, k, config):
        per_row += 4  # The epochs' labels stay beside the exact ones.
        coarse = estimate_backend(n_rows, k // many_clusters.CENTERS_PER_COARSE_CLUSTER + tuning.ROUGH_CENTERS)
        seeding = coarse + 8 * n_rows + _SEED_BYTES_PER_CENTER_VALUE * k * n_features
        refining = _estimate_refinement(n_rows, n_features, k, itemsize, estimate_backend(n_rows, k))
        finding = count_scratch_bytes(n_rows, n_features, k, resources.threads)
        in_epochs = max(seeding, finding + max(refining, _estimate_epochs(n_rows, n_features, config)))
        searching = in_epochs if config.given_k else max(searching, in_epochs)
    if has_one_column(n_features, config):
        searching = max(searching, _BYTES_PER_SORTED_VALUE * min(n_rows, one_column.MAX_VALUES_HELD))
    iterating = estimate_backend(n_rows, k) + 8 * n_rows * (metric.spherical or config.distances)
    history = history_memory(n_features, config) * min(config.n_init, 2)  # The best run's is kept too.
    small = min(40 * n_rows * (n_features + 4), _SMALL_BACKEND_BYTES)
    on_host = _estimate_host_work(n_rows, n_features, config, resources)
    if not config.given_k and select_k.can_order_rows(n_rows, n_features):
        searching += n_rows * (n_features * itemsize + 40)
    if config.has_size_limits:  # The free fit's back end is still held.
        iterating += _estimate_size_limits(n_rows, n_features, k, itemsize, resources)
    return n_rows * per_row + history + small + max(searching, iterating) + on_host


def _estimate_size_limits(n_rows: int, n_features: int, k: int, itemsize: int, resources: Resources) -> int:
    """Count the arcs and their graph, copies of the distinct rows and of samples, and a chunk of distances."""
    n_arcs = n_rows * size_limits.count_arcs(k, n_features) + min(n_rows * k, size_limits.allow_arcs(0) // 2)
    graph = _BYTES_PER_ARC * n_arcs + _BYTES_PER_EDGE * min(k * k, n_arcs)
    rows = n_rows * (_BYTES_PER_LIMITED_ROW + 2 * n_features * itemsize) + 24 * min(n_rows * k, CHUNK_VALUES)
    centers = k * (_LIMITED_BYTES_PER_CENTER_VALUE * (n_features + 16) + _BYTES_PER_LIMITED_CENTER)
    return graph + rows + centers + count_scratch_bytes(n_rows, n_features, k, resources.threads)


def _estimate_epochs(n_rows: int, n_features: int, config: Config) -> int:
    """Estimate what `auto` takes in its epochs, which begin by freeing the coarse clusters' assignment."""
    k = config.likely_k
    n_epochs = many_clusters.count_epochs(n_rows, n_features, k, config.max_iter)
    per_value = _EPOCH_BYTES_PER_CENTER_VALUE + 8 * n_epochs * (count_snapshots(config) > 0)
    n_neighbours = many_clusters.count_neighbours(n_features, k, config.max_iter, n_rows / k)
    per_center = per_value * n_features + _BYTES_PER_NEIGHBOUR * n_neighbours
    return k * per_center + nearby_int16.estimate_bytes(n_rows, n_features, k)


def _estimate_refinement(n_rows: int, n_features: int, k: int, itemsize: int, backend_bytes: int) -> int:
    n_refined = many_clusters.count_refined_rows(n_rows, n_features, k)
    searching = n_refined * _BYTES_PER_REFINED_ROW + _EPOCH_BYTES_PER_CENTER_VALUE * k * n_features
    if 0 < n_refined < n_rows:  # A sample is a copy, and is drawn by an assignment of all the rows.
        return searching + n_refined * n_features * itemsize + backend_bytes
    return searching


def _estimate_host_work(n_rows: int, n_features: int, config: Config, resources: Resources) -> int:
    """Estimate what an algorithm takes besides its back end. The scores are computed after it has let go of that."""
    k = config.likely_k
    fitting = n_rows * _BYTES_PER_ROW.get(config.algorithm, 0)
    fitting += k * n_features * _BYTES_PER_CENTER_VALUE.get(config.algorithm, 0)
    if config.algorithm == "medians" or (config.algorithm, config.metric) == ("medoids", "manhattan"):
        fitting += 8 * min(resources.threads * medians.SCRATCH_VALUES, 2 * n_rows * n_features)
    if config.algorithm == "medoids":
        n_candidates = min(n_rows, 2 * tuning.medoid_search_rows(k, n_features)) + k
        fitting += n_candidates * (n_features + 4) * _BYTES_PER_PAIRWISE_VALUE
        fitting += table_bytes(n_candidates, n_features, fasterpam.USUAL_PASSES)
    n_scored = min(n_rows, tuning.exact_silhouette_rows(n_features) + scores.SILHOUETTE_ROWS_PER_CLUSTER * k)
    scoring = n_rows * 32 + n_scored * n_features * _BYTES_PER_PAIRWISE_VALUE + table_bytes(n_scored, n_features, 1)
    if config.stability or not config.given_k:  # A sample and one resample of it are held, and fitted as the rows were.
        n_sampled = min(n_rows, scores.STABILITY_ROWS + scores.STABILITY_ROWS_PER_CLUSTER * k)
        backend = cpu_memory(n_sampled, n_features, k, METRICS[config.metric].code, resources)
        fitting += n_rows * 32 + 2 * (backend + n_sampled * (n_features + 8) * _BYTES_PER_PAIRWISE_VALUE)
    return max(fitting, scoring if config.metrics else 0)


def memory_to_predict(
    n_rows: int, n_features: int, k: int, metric: MetricName, resources: Resources = DEFAULT_RESOURCES
) -> int:
    """Estimate a prediction, leaving out the model's own centres."""
    if metric == "haversine":
        return _UNIT_VECTOR_BYTES * n_rows + memory_to_predict(n_rows, 3, k, "cosine", resources)
    n_centers = min(k, n_rows + count_centers_at_once(n_rows, n_features))
    return 24 * n_rows + cpu_memory(n_rows, n_features, n_centers, METRICS[metric].code, resources)


def memory_to_find_nearest(n_rows: int, n_features: int, k: int, m: int, resources: Resources) -> int:
    """Estimate a search for each row's m nearest centres, with its answer and the rows' lengths or unit vectors."""
    return (12 * m + _UNIT_VECTOR_BYTES) * n_rows + count_scratch_bytes(n_rows, n_features, k, resources.threads)


def count_centers_at_once(n_rows: int, n_features: int) -> int:
    """A back end keeps several copies of the centres, so a few rows are compared with a large model in parts."""
    return max(2 * n_rows, 8, 2**15 // (n_features + 16))


def history_memory(n_features: int, config: Config) -> int:
    return count_snapshots(config) * (8 * config.likely_k * n_features + _SNAPSHOT_BYTES)


def count_snapshots(config: Config) -> int:
    """Return the most snapshots that a fit may keep."""
    every = config.iteration_limit + 1
    return every if config.history else min(every, config.max_snapshots)
