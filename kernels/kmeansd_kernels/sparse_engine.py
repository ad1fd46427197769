"""What `engine` does with sparse rows: what it refuses, how it fits and labels them, and the memory that takes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kmeansd_kernels import memory
from kmeansd_kernels.algorithms.context import FitContext, measure_distances
from kmeansd_kernels.algorithms.solve import solve
from kmeansd_kernels.arrays import Floats, Labels, Numbers
from kmeansd_kernels.backends.sparse import one_pass
from kmeansd_kernels.backends.sparse.rows import SparseRows, convert_sq_dists
from kmeansd_kernels.backends.sparse.validate import validate_sparse
from kmeansd_kernels.backends.sparse.vectors import compress, count_columns
from kmeansd_kernels.config import Config, Device, Scaling
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseMatrix, SparseValues
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.metric import METRICS, MetricName
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.result import Fit
from kmeansd_kernels.tuning import sparse as tuning

_COPIES_OF_CENTERS, _ROWS_FOR_PCA = 7, 400  # These are dense, in the columns that are used.
BLOCK_VALUES = 2**21  # A model that scales its rows gets this many at a time, dense.
_METRICS = "euclidean", "cosine"


def refuse_unsupported(config: Config) -> None:
    _refuse_metric_and_device(config.metric, config.device)
    if config.algorithm not in ("auto", "batch", "sampled"):
        raise BadDataError(f"algorithm={config.algorithm} cannot take a sparse matrix. Use auto, batch or sampled.")
    if not isinstance(config.scale, str):
        raise BadDataError("The model in start_from scales its rows, which would make a sparse matrix dense.")
    if config.scale != "none":
        raise BadDataError(f"scale={config.scale} would make a sparse matrix dense. Scale its columns beforehand.")
    if config.has_size_limits:
        name = "balanced" if config.balanced else "size_max" if config.size_min is None else "size_min"
        raise BadDataError(f"{name} cannot go with a sparse matrix.")


def _refuse_metric_and_device(metric: str, device: Device) -> None:
    if metric not in _METRICS:
        raise BadDataError(f"metric={metric} cannot take a sparse matrix. Use euclidean or cosine.")
    if device not in ("auto", "cpu"):
        raise BadDataError(f"device={device} cannot take a sparse matrix, which is clustered on the CPU.")


def cluster(matrix: SparseMatrix, config: Config, control: Control) -> Fit:
    """Fit on the columns that hold values. With hashed features, those are a small share."""
    if matrix.weights is not None and not matrix.weights.any():
        raise BadDataError("Every row that counts is all zeros, so none has a direction for metric=cosine.")
    is_kept = count_columns(matrix.values.indices, matrix.n_features) > 0
    is_kept |= config.init_range is not None or not matrix.values.nnz
    if not isinstance(config.init, str) and not is_kept.all():
        is_kept |= config.init.any(axis=0)
        config = replace(config, init=config.init.compress(is_kept, axis=1))
    if config.shift_tol:  # It is a share of the mean variance of all the columns.
        config = replace(config, shift_tol=config.shift_tol * float(is_kept.mean()))
    rows = SparseRows(matrix if is_kept.all() else matrix.keep_columns(is_kept), METRICS[config.metric], control)
    fit = solve(FitContext(rows, config, np.random.default_rng(config.seed)), None, "cpu")
    del rows
    fit.warnings[:0] = warn_of_empty_rows(matrix.values, config.metric)
    fit.centroids = fit.centers = _restore_columns(fit.centers, is_kept)  # Unscaled, they can share their memory.
    fit.path = [replace(each, centroids=_restore_columns(each.centroids, is_kept)) for each in fit.path]
    return fit


def warn_of_empty_rows(values: SparseValues, metric: MetricName) -> list[str]:
    if metric != "cosine" or not (n_empty := values.count_empty_rows()):
        return []
    subject = "1 row is" if n_empty == 1 else f"{n_empty:,} rows are"
    return [f"{subject} all zeros, with no direction for cosine. Such a row gets label 0, and moves no centre."]


def _restore_columns(centers: Floats, is_kept: Numbers) -> Floats:
    if is_kept.all():
        return centers
    restored, columns = np.zeros((len(centers), len(is_kept))), np.flatnonzero(is_kept)
    for wide, narrow in zip(restored, centers, strict=True):
        wide[columns] = narrow
    return restored


def predict(
    values: SparseValues, centers: Floats, metric: MetricName, device: Device, control: Control, measures: bool
) -> tuple[Labels, Floats]:
    _check_for_model(values, centers, metric, device)
    found = None
    if tuning.prefers_one_pass(values.nnz, *centers.shape):
        values.check_structure()
        found = one_pass.label_rows(values, centers, metric == "cosine", measures, control)
    if not found:
        return _label_exactly(values, centers, metric, control, measures)
    labels, distances = found[0], convert_sq_dists(found[1], METRICS[metric]) if measures else np.empty(0)
    if len(ambiguous := (labels == one_pass.AMBIGUOUS).nonzero()[0]):
        labels[ambiguous], rechecked = _label_exactly(values.select(ambiguous), centers, metric, control, measures)
        if measures:
            distances[ambiguous] = rechecked
    return labels, distances


def _label_exactly(
    values: SparseValues, centers: Floats, metric: MetricName, control: Control, measures: bool
) -> tuple[Labels, Floats]:
    rows = _load_for_model(values, centers, metric, control)
    rows.label(compress(centers, control))
    return rows.labels(), measure_distances(rows) if measures else np.empty(0)


def find_nearest(
    values: SparseValues, centers: Floats, metric: MetricName, m: int, control: Control
) -> tuple[Labels, Floats]:
    return _load_for_model(values, centers, metric, control).find_nearest(centers, m)


def measure_all(
    values: SparseValues, centers: Floats, metric: MetricName, in_float32: bool, control: Control
) -> Numbers:
    rows = _load_for_model(values, centers, metric, control)
    return rows.measure_all(centers, np.float32 if in_float32 else np.float64)


def needs_dense_rows(metric: MetricName, scaling: Scaling | None) -> bool:
    """Only a model that was fitted on dense rows can have a scaling, or another metric."""
    return scaling is not None or metric not in _METRICS


def label_by_blocks(
    values: SparseValues, label: Callable[..., tuple[Labels, Floats]], *arguments: Any
) -> tuple[Labels, Floats]:
    """Call `label(rows, *arguments)` on a few dense rows at a time."""
    matrix, step = validate_sparse(values, None, False, Control()), max(BLOCK_VALUES // values.shape[1], 1)
    blocks = [label(matrix.take(slice(start, start + step)), *arguments) for start in range(0, len(values), step)]
    return np.concatenate([labels for labels, _ in blocks]), np.concatenate([distances for _, distances in blocks])


def _load_for_model(values: SparseValues, centers: Floats, metric: MetricName, control: Control) -> SparseRows:
    _check_for_model(values, centers, metric, "cpu")
    return SparseRows(validate_sparse(values, None, metric == "cosine", control), METRICS[metric], control)


def _check_for_model(values: SparseValues, centers: Floats, metric: MetricName, device: Device) -> None:
    _refuse_metric_and_device(metric, device)
    if values.shape[1] != centers.shape[1]:
        raise BadDataError(f"The model has {centers.shape[1]} columns, but the data has {values.shape[1]}.")


# Memory, in bytes beyond the values themselves. The factors count the arrays that are alive at the peak.


def memory_needed(values: SparseValues, n_features: int, config: Config, resources: Resources) -> int:
    k = config.likely_k
    n_used = n_features if config.init_range or not isinstance(config.init, str) else values.n_used_columns
    n_held = tuning.count_grown_clusters(k) if config.algorithm == "auto" else k
    n_dense = (_COPIES_OF_CENTERS + 2 * (config.n_init > 1)) * k
    if config.stability or config.metrics or not config.given_k:
        n_dense += _COPIES_OF_CENTERS * (k + 8) + _ROWS_FOR_PCA
    if not config.given_k:  # Each of three sweeps keeps the centres of every k that it tries.
        n_dense += 3 * min((k + 4) ** 2 // 2, 15 * k)
    starts_dense = not isinstance(config.init, str) or config.init == "uniform"
    n_center_values = min(n_held * n_used, values.nnz)
    fitting = estimate_rows(values, n_held, resources) + 96 * n_center_values + 48 * values.nnz
    fitting += 8 * n_used * n_dense + 12 * k * n_used * starts_dense
    return fitting + 8 * k * n_features + memory.history_memory(n_features + n_used, config) * min(config.n_init, 2)


def memory_to_predict(values: SparseValues, centers: Floats, m: int, is_scaled: bool, resources: Resources) -> int:
    """Estimate a search for each row's m nearest centres, leaving out the model's own."""
    n_rows, (k, n_features) = len(values), centers.shape
    needed = estimate_rows(values, k, resources) + 24 * (m + 1) * n_rows
    needed += 20 * n_features + 12 * np.count_nonzero(centers)
    if tuning.prefers_one_pass(values.nnz, k, n_features):  # This counts its table, and a copy of the ambiguous rows.
        needed += (8 * (k + 4) + 4 * resources.threads) * n_features + 16 * values.nnz
    if is_scaled:
        n_dense = min(n_rows, max(BLOCK_VALUES // n_features, 1))
        needed += 8 * n_dense * n_features + memory.memory_to_predict(n_dense, n_features, k, "cosine", resources)
    return int(needed)


def estimate_rows(values: SparseValues, k: int, resources: Resources) -> int:
    """Estimate the rows' copies, the table, and each thread's sums."""
    by_slot = 4 * (k + 16) + 96 + 9 * resources.threads
    return 56 * values.nnz + 240 * len(values) + 20 * values.shape[1] + by_slot * values.n_used_columns
