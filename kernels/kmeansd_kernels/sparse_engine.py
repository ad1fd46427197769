"""What `engine` does with sparse rows: what it refuses, and how it fits and labels them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, measure_distances
from kmeansd_kernels.algorithms.solve import solve
from kmeansd_kernels.arrays import Floats, Labels, Numbers
from kmeansd_kernels.backends.sparse.rows import SparseRows
from kmeansd_kernels.backends.sparse.validate import validate_sparse
from kmeansd_kernels.backends.sparse.vectors import compress
from kmeansd_kernels.config import Config, Device, Scaling
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseMatrix, SparseValues
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.metric import METRICS, MetricName
from kmeansd_kernels.result import Fit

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
    is_kept = np.full(matrix.n_features, config.init_range is not None or not matrix.values.nnz)
    is_kept[matrix.values.indices] = True
    if not isinstance(config.init, str) and not is_kept.all():
        is_kept |= config.init.any(axis=0)
        config = replace(config, init=config.init.compress(is_kept, axis=1))
    if config.shift_tol:  # It is a share of the mean variance of all the columns.
        config = replace(config, shift_tol=config.shift_tol * float(is_kept.mean()))
    rows = SparseRows(matrix if is_kept.all() else matrix.keep_columns(is_kept), METRICS[config.metric], control)
    fit = solve(FitContext(rows, config, np.random.default_rng(config.seed)), None, "cpu")
    del rows
    fit.centroids = fit.centers = _restore_columns(fit.centers, is_kept)  # Unscaled, they can share their memory.
    fit.path = [replace(each, centroids=_restore_columns(each.centroids, is_kept)) for each in fit.path]
    return fit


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
    rows = _load_for_model(values, centers, metric, device, control)
    rows.label(compress(centers, control))
    return rows.labels(), measure_distances(rows) if measures else np.empty(0)


def find_nearest(
    values: SparseValues, centers: Floats, metric: MetricName, m: int, control: Control
) -> tuple[Labels, Floats]:
    return _load_for_model(values, centers, metric, "cpu", control).find_nearest(centers, m)


def measure_all(
    values: SparseValues, centers: Floats, metric: MetricName, in_float32: bool, control: Control
) -> Numbers:
    rows = _load_for_model(values, centers, metric, "cpu", control)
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


def _load_for_model(
    values: SparseValues, centers: Floats, metric: MetricName, device: Device, control: Control
) -> SparseRows:
    _refuse_metric_and_device(metric, device)
    if values.shape[1] != centers.shape[1]:
        raise BadDataError(f"The model has {centers.shape[1]} columns, but the data has {values.shape[1]}.")
    return SparseRows(validate_sparse(values, None, metric == "cosine", control), METRICS[metric], control)
