"""The way in: check the numbers, choose a back end, fit, and describe the fit."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, distances_of
from kmeansd_kernels.algorithms.districts import MIN_CENTERS
from kmeansd_kernels.algorithms.solve import solve
from kmeansd_kernels.arrays import Floats, Labels, Numbers
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.backends.cpu.room import set_memory
from kmeansd_kernels.backends.cpu.rows import cpu_memory
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.config import Config, Device, Scaling
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.validate import LARGEST_VALUE, validate_matrix
from kmeansd_kernels.describe import describe
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.memory import method_memory
from kmeansd_kernels.metric import METRICS, MetricName
from kmeansd_kernels.native.jit import on_first_compile
from kmeansd_kernels.native.origins import choose_origin_spacing
from kmeansd_kernels.native.parallel import set_threads
from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources
from kmeansd_kernels.result import Fit
from kmeansd_kernels.warmup import warm_up_fits

__all__ = [
    "cluster",
    "device_report",
    "memory_needed",
    "memory_to_predict",
    "path_memory",
    "predict",
    "set_memory",
    "set_threads",
    "warm_up",
    "waypoint_count",
]

device_report = dispatch.report
_CENTER_VALUES_AT_ONCE, _MIN_CENTERS_AT_ONCE = 2**15, 8
_SMALL_BACKEND_BYTES = 6 * 2**20  # its copies of a small job or of a sample: up to 4.5 MB was measured
_SEARCH_BYTES_PER_CENTER_VALUE = 48  # up to 36 was measured
_WAYPOINT_BYTES = 400  # its Python objects
_COMPILING = "The first start is compiling kernels for this CPU, which takes about a minute. Later starts reuse them."


def cluster(values: Numbers, config: Config, weights: Numbers | None = None, control: Control | None = None) -> Fit:
    control = control or Control()
    points, scaling = validate_matrix(values, weights, config.scale, config.metric == "cosine", control)
    _check_against(points, config)
    if config.metric != "cosine" and (spacing := choose_origin_spacing(points)):
        points = replace(points, origin_spacing=spacing)

    def fit(backend: Backend) -> Fit:
        with closing(backend.load(points, METRICS[config.metric], control)) as rows:
            context = FitContext(rows, config, np.random.default_rng(config.seed))
            return describe(context, solve(context), scaling, backend.device)

    cheap_start = not isinstance(config.init, str) or config.init not in ("k-means++", "farthest")
    skips_seeding = config.algorithm == "batch" and cheap_start
    load = dispatch.Workload(
        points.n_rows, points.n_features, config.likely_k, True, skips_seeding, points.values.itemsize
    )
    return dispatch.run(config.device, load, fit)


def predict(
    values: Numbers,
    centers: Floats,
    metric: MetricName,
    scaling: Scaling | None,
    device: Device = "auto",
    control: Control | None = None,
) -> tuple[Labels, Floats]:
    """Each row's nearest of a fit's `centers`, and its distance."""
    control = control or Control()
    if values.ndim == 2 and values.shape[1] != centers.shape[1]:
        raise BadDataError(f"The model has {centers.shape[1]} columns, but the data has {values.shape[1]}.")
    points, _ = validate_matrix(values, None, scaling or "none", metric == "cosine", control)

    def label(backend: Backend) -> tuple[Labels, Floats]:
        with closing(backend.load(points, METRICS[metric], control)) as rows:
            return _label_by_parts(rows, centers), distances_of(rows, metric)

    load = dispatch.Workload(
        points.n_rows, points.n_features, len(centers), fitting=False, itemsize=points.values.itemsize
    )
    return dispatch.run(device, load, label)


def memory_to_predict(
    count: int, n_features: int, k: int, metric: MetricName, resources: Resources = DEFAULT_RESOURCES
) -> int:
    """Bytes that `predict` may take, beyond the values and the centres."""
    return 24 * count + cpu_memory(
        count, n_features, min(k, count + _centers_at_once(count, n_features)), METRICS[metric].norm
    )


def memory_needed(
    count: int, n_features: int, config: Config, itemsize: int = 8, resources: Resources = DEFAULT_RESOURCES
) -> int:
    """Bytes that a fit may take, beyond the values themselves, which have `itemsize` bytes each."""
    k, norm, cosine = config.likely_k, METRICS[config.metric].norm, config.metric == "cosine"
    starts_farthest = isinstance(config.init, str) and config.init == "farthest"
    per_row = 8 * (cosine + starts_farthest)
    if config.algorithm == "sampled":
        per_row += int(24 * (config.sample_rate or 0.1))
    # While a sample is searched, all the rows have met only a few rough centres.
    sampled = min(count, max(32_768, (16 if config.algorithm == "auto" else 24) * k))
    searching = sampled * (n_features + 8) * (itemsize + 4) + cpu_memory(count, n_features, min(k, 32), norm)
    if config.algorithm == "auto" and k >= MIN_CENTERS:
        searching += 12 * count
    if config.algorithm == "auto":  # with few rows for each centre, the search's copies of the centres weigh most
        searching = max(
            searching, cpu_memory(sampled, n_features, k, norm) + _SEARCH_BYTES_PER_CENTER_VALUE * k * n_features
        )
    iterating = cpu_memory(count, n_features, k, norm) + 8 * count * (cosine or config.distances)
    path = path_memory(n_features, config) * min(config.n_init, 2)  # the best run's is kept too
    small = min(40 * count * (n_features + 4), _SMALL_BACKEND_BYTES)
    return count * per_row + path + small + max(searching, iterating) + method_memory(count, n_features, config)


def path_memory(n_features: int, config: Config) -> int:
    return waypoint_count(config) * (8 * config.likely_k * n_features + _WAYPOINT_BYTES)


def waypoint_count(config: Config) -> int:
    """The most entries that a fit's path may have."""
    every = config.iteration_limit + 1
    return every if config.history else min(every, config.max_waypoints)


def warm_up(announce: Callable[[str], None]) -> None:
    """Load or compile every kernel, and find the device."""
    with on_first_compile(lambda: announce(_COMPILING)):
        for values, config in warm_up_fits():
            cluster(values, config, np.ones(len(values)))
    dispatch.warm_up(announce)


def _centers_at_once(count: int, n_features: int) -> int:
    """A back end keeps several copies of the centres, so a few rows meet a large model a part at a time."""
    return max(2 * count, _MIN_CENTERS_AT_ONCE, _CENTER_VALUES_AT_ONCE // (n_features + 16))


def _label_by_parts(rows: Rows, centers: Floats) -> Labels:
    """Each part meets the winners so far, so that the back end decides ties as it would among all the centres."""
    step = _centers_at_once(rows.matrix.n_rows, rows.matrix.n_features)
    rows.assign(centers[:step])
    labels = rows.labels()
    for first in range(step, len(centers), step):
        rivals = np.append(np.unique(labels), np.arange(first, min(first + step, len(centers)), dtype=labels.dtype))
        rows.assign(centers[rivals])
        labels = rivals[rows.labels()]
    return labels


def _check_against(points: DenseMatrix, config: Config) -> None:
    for name, k in (("k", config.given_k), ("k_min", config.k_min)):
        if k and k > points.n_rows and config.init_weights is None:
            raise BadDataError(f"{name} is {k:,}, but the data has only {points.n_rows:,} rows.")
    given = {"init": config.init, "init_range": config.init_range and np.array(config.init_range)[:, None]}
    for name, values in given.items():
        if isinstance(values, np.ndarray):
            if name == "init" and values.shape[1] != points.n_features:
                raise BadDataError(f"init has {values.shape[1]} columns, but the data has {points.n_features}.")
            if not np.abs(points.scaled(values)).max() <= LARGEST_VALUE:
                raise BadDataError(
                    f"Every value of {name} must be finite, and within ±{LARGEST_VALUE:g} after scaling."
                )
