"""The entry points: each validates the matrix, chooses a back end, and runs on it."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from kmeansd_kernels import device_engine, sparse_engine
from kmeansd_kernels.algorithms.auto.many_clusters import has_many_clusters
from kmeansd_kernels.algorithms.context import COST_ROUNDING, FitContext, convert_distances, make_rng, measure_distances
from kmeansd_kernels.algorithms.haversine import convert_config, convert_places, restore_degrees, warn_of_radians
from kmeansd_kernels.algorithms.size_limits.limits import find_k_range, measure_load
from kmeansd_kernels.algorithms.solve import solve
from kmeansd_kernels.arrays import Floats, Labels, Numbers, plain
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.backends.host import load_for_shortlists
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.backends.sparse.validate import validate_sparse
from kmeansd_kernels.config import Config, Device, Scaling
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import Matrix, device_passes
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.data.sparse import SparseValues, Values
from kmeansd_kernels.data.sphere import convert_chords_to_km
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.memory import (
    count_centers_at_once,
    count_snapshots,
    history_memory,
    memory_needed,
    memory_to_find_nearest,
    memory_to_predict,
)
from kmeansd_kernels.metric import METRICS, MetricName
from kmeansd_kernels.native import all_distances, nearest, one_pass
from kmeansd_kernels.native.extent import find_ranges, measure_extent
from kmeansd_kernels.native.origins import choose_origin_spacing
from kmeansd_kernels.native.reader import DTYPES
from kmeansd_kernels.native.simd import LANES
from kmeansd_kernels.result import Fit
from kmeansd_kernels.tuning.one_pass import prefers_one_pass
from kmeansd_kernels.validate import LARGEST_VALUE, validate_matrix

__all__ = [
    "COST_ROUNDING",
    "cluster",
    "count_snapshots",
    "device_report",
    "find_nearest",
    "history_memory",
    "measure_all",
    "memory_needed",
    "memory_to_find_nearest",
    "memory_to_predict",
    "predict",
]

device_report = dispatch.report


def cluster(values: Values, config: Config, weights: Numbers | None = None, control: Control | None = None) -> Fit:
    control = control or Control()
    if isinstance(values, SparseValues):
        sparse_engine.refuse_unsupported(config)
        _check_config(matrix := validate_sparse(values, weights, config.metric == "cosine", control), config)
        return sparse_engine.cluster(matrix, config, control)
    if isinstance(values, DeviceValues):
        device_engine.refuse_unsupported(config)
        with device_engine.use_card(values, config.metric, config.device) as backend:
            return _cluster(values, config, weights, control, backend)
    if config.metric != "haversine":
        return _cluster(values, config, weights, control)
    fit = _cluster(convert_places(values, control), convert_config(config, control), weights, control)
    restore_degrees(fit, values, control)
    warn_of_radians(fit, values)
    return fit


def _cluster(
    values: DenseValues, config: Config, weights: Numbers | None, control: Control, chosen: Backend | None = None
) -> Fit:
    matrix, scaling = validate_matrix(values, weights, config.scale, config.metric == "cosine", control)
    _check_config(matrix, config)
    k = config.likely_k
    if config.has_size_limits:  # Impossible limits are refused here, before any rows are loaded.
        k = max(k, find_k_range(measure_load(matrix.n_rows, matrix.weights, config), config)[0])
    if not METRICS[config.metric].spherical and (spacing := choose_origin_spacing(matrix)):
        matrix = replace(matrix, origin_spacing=spacing)

    def fit(backend: Backend) -> Fit:
        with closing(backend.load(matrix, METRICS[config.metric], control)) as rows:
            return solve(FitContext(rows, config, make_rng(config.seed)), scaling, backend.device)

    cheap_start = not isinstance(config.init, str) or config.init not in ("k-means++", "farthest")
    skips_seeding = config.algorithm == "batch" and cheap_start
    n_rows, n_features = values.shape
    in_epochs = has_many_clusters(n_rows, n_features, k, config)
    workload = dispatch.Workload(n_rows, n_features, k, True, skips_seeding, matrix.values.itemsize, in_epochs)
    fitted = fit(chosen) if chosen else dispatch.run(config.device, workload, fit, control.resources)
    fitted.extremes = None if METRICS[config.metric].spherical else (matrix.low, matrix.high)
    return fitted


def predict(
    values: Values,
    centers: Floats,
    metric: MetricName,
    scaling: Scaling | None,
    device: Device = "auto",
    control: Control | None = None,
    measures: bool = True,
    prices: Floats | None = None,
) -> tuple[Labels, Floats]:
    """Return each row's nearest of a fit's `centers` and, if it `measures`, its distance.

    With `prices`, a row takes the centre of least squared distance plus price. Its distance is still the plain one.
    """
    control = control or Control()
    if isinstance(values, SparseValues):
        if sparse_engine.needs_dense_rows(metric, scaling) or prices is not None:
            arguments = centers, metric, scaling, device, control, measures, prices
            return sparse_engine.label_by_blocks(values, predict, *arguments)
        return sparse_engine.predict(values, centers, metric, device, control, measures)

    def label(backend: Backend) -> tuple[Labels, Floats]:
        with closing(backend.load(matrix, METRICS[metric], control)) as rows:
            if prices is not None:
                labels, sq_dists = load_for_shortlists(rows, None, len(centers)).shortlist(centers, prices, 1)
                return labels.ravel(), convert_distances(np.sqrt(sq_dists.ravel()), rows.metric)
            return _label_by_parts(rows, centers), measure_distances(rows) if measures else np.empty(0)

    if isinstance(values, DeviceValues):
        with device_engine.use_card(values, metric, device) as backend:
            matrix = _validate_for_model(values, centers, metric, scaling, control)
            return label(backend)
    stays_on_cpu = device == "cpu" or (device == "auto" and not control.resources.scheduler)
    if (
        stays_on_cpu
        and prices is None
        and (found := _label_in_one_pass(values, centers, metric, scaling, measures, control))
    ):
        return found
    matrix = _validate_for_model(values, centers, metric, scaling, control)
    n_rows, n_features = matrix.values.shape
    workload = dispatch.Workload(n_rows, n_features, len(centers), fitting=False, itemsize=matrix.values.itemsize)
    return dispatch.run(device, workload, label, control.resources)


def measure_all(values: Values, centers: Floats, metric: MetricName, in_float32: bool, control: Control) -> Numbers:
    """Return the distance from each row to every centre. Rows on the host are measured by the CPU."""
    if isinstance(values, SparseValues):
        return sparse_engine.measure_all(values, centers, metric, in_float32, control)
    if isinstance(values, DeviceValues):
        with device_engine.use_card(values, metric):
            matrix = _validate_for_model(values, centers, metric, None, control)
            return device_passes.measure_all(matrix, centers, METRICS[metric].code, in_float32, control)
    matrix = _validate_for_model(values, centers, metric, None, control)
    distances = all_distances.measure_all(matrix, centers, METRICS[metric].distance_code, in_float32, control)
    return convert_chords_to_km(distances) if metric == "haversine" else distances


def find_nearest(
    values: Values, centers: Floats, metric: MetricName, scaling: Scaling | None, m: int, control: Control
) -> tuple[Labels, Floats]:
    """Return each row's m nearest of a fit's `centers`, nearest first, and their distances, where the rows lie."""
    if isinstance(values, SparseValues):
        if sparse_engine.needs_dense_rows(metric, scaling):
            return sparse_engine.label_by_blocks(values, find_nearest, centers, metric, scaling, m, control)
        return sparse_engine.find_nearest(values, centers, metric, m, control)
    if isinstance(values, DeviceValues):
        with device_engine.use_card(values, metric) as backend:
            matrix = _validate_for_model(values, centers, metric, scaling, control)
            return device_engine.find_nearest(backend, matrix, centers, METRICS[metric], m, control)
    matrix = _validate_for_model(values, centers, metric, scaling, control)
    labels, distances = nearest.find_nearest(matrix, centers, m, METRICS[metric].distance_code, control)
    return labels, convert_chords_to_km(distances) if metric == "haversine" else distances


def _validate_for_model(
    values: DenseValues, centers: Floats, metric: MetricName, scaling: Scaling | None, control: Control
) -> DenseMatrix:
    if metric == "haversine":
        values = convert_places(values, control)
    if values.ndim == 2 and values.shape[1] != centers.shape[1]:
        raise BadDataError(f"The model has {centers.shape[1]} columns, but the data has {values.shape[1]}.")
    return validate_matrix(values, None, scaling or "none", metric == "cosine", control)[0]


def _label_in_one_pass(
    values: DenseValues, centers: Floats, metric: MetricName, scaling: Scaling | None, measures: bool, control: Control
) -> tuple[Labels, Floats] | None:
    """Return None unless the rows can be read as they are, and the centres are few. No upload would be as quick."""
    is_readable = isinstance(values, np.ndarray) and values.dtype in DTYPES and values.flags.c_contiguous
    if not is_readable or values.shape[1:] != centers.shape[1:] or not values.size or METRICS[metric].spherical:
        return None
    in_float32 = one_pass.filters_in_float32(values, len(centers), METRICS[metric].code, measures) and not scaling
    if not prefers_one_pass(len(values), centers.shape[1], len(centers), LANES * (1 + in_float32)):
        return None
    zeros = np.zeros(centers.shape[1])
    offset, gain = (scaling.offset, 1 / scaling.scale) if scaling else (zeros, zeros + 1)
    unchecked = DenseMatrix(values, None, offset, gain, None, zeros, zeros, zeros)
    return one_pass.label_rows(unchecked, centers, METRICS[metric].code, measures, control)


def _label_by_parts(rows: Rows, centers: Floats) -> Labels:
    """Compare each part of the centres with the winners so far, so that ties end as they would among all of them."""
    step = count_centers_at_once(rows.matrix.n_rows, rows.matrix.n_features)
    rows.assign(centers[:step])
    labels = rows.labels()
    for first in range(step, len(centers), step):
        candidates = np.append(np.unique(labels), np.arange(first, min(first + step, len(centers)), dtype=labels.dtype))
        rows.assign(centers[candidates])
        labels = candidates[rows.labels()]
    return labels


def _check_config(matrix: Matrix, config: Config) -> None:
    for name, k in (("k", config.given_k), ("k_min", config.k_min)):
        if k and k > matrix.n_rows and config.init_weights is None:
            raise BadDataError(f"{name} is {k:,}, but the data has only {matrix.n_rows:,} rows.")
    given = {"init": config.init, "init_range": config.init_range and np.array(config.init_range)[:, None]}
    for name, values in given.items():
        if isinstance(values, np.ndarray):
            if name == "init" and values.shape[1] != matrix.n_features:
                raise BadDataError(f"init has {values.shape[1]} columns, but the data has {matrix.n_features}.")
            ends = matrix.scaled(find_ranges(plain(values))).ravel()
            if measure_extent(ends, ends)[0] > LARGEST_VALUE:
                raise BadDataError(
                    f"Every value of {name} must be finite, and within ±{LARGEST_VALUE:g} after scaling."
                )
