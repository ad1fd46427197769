"""The way in: check the numbers, choose a back end, fit, and describe the fit."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.districts import LEAST_CENTERS
from kmeansd_kernels.algorithms.job import Job, distances_of
from kmeansd_kernels.algorithms.memory import method_memory
from kmeansd_kernels.algorithms.solve import solve
from kmeansd_kernels.arrays import Floats, Labels, Numbers
from kmeansd_kernels.backends import devices
from kmeansd_kernels.backends.cpu.room import set_memory
from kmeansd_kernels.backends.cpu.rows import cpu_memory
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.describe import describe
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.fit import Fit
from kmeansd_kernels.native.jit import on_first_compile
from kmeansd_kernels.native.origins import choose_origin_spacing
from kmeansd_kernels.native.threads import set_threads
from kmeansd_kernels.plan import Device, Metric, Plan, Scaling
from kmeansd_kernels.points import Points
from kmeansd_kernels.rehearsal import rehearsal
from kmeansd_kernels.survey import LARGEST_VALUE, survey_points
from kmeansd_kernels.watch import Watch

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

device_report = devices.report
_CENTER_VALUES_AT_ONCE, _FEWEST_CENTERS_AT_ONCE = 2**15, 8
_SMALL_BACKEND_BYTES = 6 * 2**20  # its copies of a small job or of a sample: up to 4.5 MB was measured
_SEARCH_BYTES_PER_CENTER_VALUE = 48  # up to 36 was measured
_WAYPOINT_BYTES = 400  # its Python objects
_COMPILING = "The first start is compiling kernels for this CPU, which takes about a minute. Later starts reuse them."


def cluster(values: Numbers, plan: Plan, weights: Numbers | None = None, watch: Watch | None = None) -> Fit:
    watch = watch or Watch()
    points, scaling = survey_points(values, weights, plan.scale, plan.metric == "cosine", watch)
    _check_against(points, plan)
    if plan.metric != "cosine" and (spacing := choose_origin_spacing(points)):
        points = replace(points, origin_spacing=spacing)

    def fit(backend: Backend) -> Fit:
        with closing(backend.load(points, _norm_of(plan.metric), watch)) as rows:
            job = Job(rows, plan, np.random.default_rng(plan.seed))
            return describe(job, solve(job), scaling, backend.device)

    cheap_start = not isinstance(plan.init, str) or plan.init not in ("k-means++", "farthest")
    skips_seeding = plan.algorithm == "batch" and cheap_start
    load = devices.Workload(points.count, points.width, plan.likely_k, True, skips_seeding, points.values.itemsize)
    return devices.run(plan.device, load, fit)


def predict(
    values: Numbers,
    centers: Floats,
    metric: Metric,
    scaling: Scaling | None,
    device: Device = "auto",
    watch: Watch | None = None,
) -> tuple[Labels, Floats]:
    """Each row's nearest of a fit's `centers`, and its distance."""
    watch = watch or Watch()
    if values.ndim == 2 and values.shape[1] != centers.shape[1]:
        raise BadDataError(f"The model has {centers.shape[1]} columns, but the data has {values.shape[1]}.")
    points, _ = survey_points(values, None, scaling or "none", metric == "cosine", watch)

    def label(backend: Backend) -> tuple[Labels, Floats]:
        with closing(backend.load(points, _norm_of(metric), watch)) as rows:
            return _label_by_parts(rows, centers), distances_of(rows, metric)

    load = devices.Workload(points.count, points.width, len(centers), fitting=False, itemsize=points.values.itemsize)
    return devices.run(device, load, label)


def memory_to_predict(count: int, width: int, k: int, metric: Metric) -> int:
    """Bytes that `predict` may take, beyond the values and the centres."""
    return 24 * count + cpu_memory(count, width, min(k, count + _centers_at_once(count, width)), _norm_of(metric))


def memory_needed(count: int, width: int, plan: Plan, itemsize: int = 8) -> int:
    """Bytes that a fit may take, beyond the values themselves, which have `itemsize` bytes each."""
    k, norm, cosine = plan.likely_k, _norm_of(plan.metric), plan.metric == "cosine"
    starts_farthest = isinstance(plan.init, str) and plan.init == "farthest"
    per_row = 8 * (cosine + starts_farthest)
    if plan.algorithm == "sampled":
        per_row += int(24 * (plan.sample_rate or 0.1))
    # While a sample is searched, all the rows have met only a few rough centres.
    sampled = min(count, max(32_768, (16 if plan.algorithm == "auto" else 24) * k))
    searching = sampled * (width + 8) * (itemsize + 4) + cpu_memory(count, width, min(k, 32), norm)
    if plan.algorithm == "auto" and k >= LEAST_CENTERS:
        searching += 12 * count
    if plan.algorithm == "auto":  # with few rows for each centre, the search's copies of the centres weigh most
        searching = max(searching, cpu_memory(sampled, width, k, norm) + _SEARCH_BYTES_PER_CENTER_VALUE * k * width)
    iterating = cpu_memory(count, width, k, norm) + 8 * count * (cosine or plan.distances)
    path = path_memory(width, plan) * min(plan.n_init, 2)  # the best run's is kept too
    small = min(40 * count * (width + 4), _SMALL_BACKEND_BYTES)
    return count * per_row + path + small + max(searching, iterating) + method_memory(count, width, plan)


def path_memory(width: int, plan: Plan) -> int:
    return waypoint_count(plan) * (8 * plan.likely_k * width + _WAYPOINT_BYTES)


def waypoint_count(plan: Plan) -> int:
    """The most entries that a fit's path may have."""
    every = plan.iteration_limit + 1
    return every if plan.history else min(every, plan.most_waypoints)


def warm_up(announce: Callable[[str], None]) -> None:
    """Load or compile every kernel, and find the device."""
    with on_first_compile(lambda: announce(_COMPILING)):
        for values, plan in rehearsal():
            cluster(values, plan, np.ones(len(values)))
    devices.warm_up(announce)


def _centers_at_once(count: int, width: int) -> int:
    """A back end keeps several copies of the centres, so a few rows meet a large model a part at a time."""
    return max(2 * count, _FEWEST_CENTERS_AT_ONCE, _CENTER_VALUES_AT_ONCE // (width + 16))


def _label_by_parts(rows: Rows, centers: Floats) -> Labels:
    """Each part meets the winners so far, so that the back end decides ties as it would among all the centres."""
    step = _centers_at_once(rows.points.count, rows.points.width)
    rows.assign(centers[:step])
    labels = rows.labels()
    for first in range(step, len(centers), step):
        rivals = np.append(np.unique(labels), np.arange(first, min(first + step, len(centers)), dtype=labels.dtype))
        rows.assign(centers[rivals])
        labels = rivals[rows.labels()]
    return labels


def _norm_of(metric: Metric) -> int:
    return 1 if metric == "manhattan" else 2


def _check_against(points: Points, plan: Plan) -> None:
    for name, k in (("k", plan.given_k), ("k_min", plan.k_min)):
        if k and k > points.count and plan.init_weights is None:
            raise BadDataError(f"{name} is {k:,}, but the data has only {points.count:,} rows.")
    given = {"init": plan.init, "init_range": plan.init_range and np.array(plan.init_range)[:, None]}
    for name, values in given.items():
        if isinstance(values, np.ndarray):
            if name == "init" and values.shape[1] != points.width:
                raise BadDataError(f"init has {values.shape[1]} columns, but the data has {points.width}.")
            if not np.abs(points.scaled(values)).max() <= LARGEST_VALUE:
                raise BadDataError(
                    f"Every value of {name} must be finite, and within ±{LARGEST_VALUE:g} after scaling."
                )
