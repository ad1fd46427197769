"""The start-up check, which compares a GPU back end with the reference on the host.

The cases reach every GPU kernel, and so compile them all.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.gpu import tiles, transfer
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.means import cluster_means
from kmeansd_kernels.backends.nearby import NearbySearch
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import METRICS, Metric, MetricName
from kmeansd_kernels.tuning import gpu as tuning

if TYPE_CHECKING:
    from kmeansd_kernels.backends.gpu.backend import GpuBackend

Load = Callable[[DenseMatrix, Metric, Control], Rows]
Results = Iterator[tuple[str, Any]]

LLOYD_STEPS = 2  # The first records a CUDA graph, and the second launches it again.
TOLERANCES = {"nearby removal_costs": 1e-2}  # These are differences of low-precision scores. All else is float64.


class Case(NamedTuple):
    n_features: int
    dtype: str
    k: int
    n_rows: int = 270
    metric: MetricName = "euclidean"


# Each kernel variant meets a case with more rows than its tile holds.
CASES = [
    Case(2, "float16", 5, n_rows=2100),
    Case(3, "float32", 21, n_rows=1050),
    Case(4, "float64", 5, n_rows=530, metric="cosine"),
    Case(7, "float32", 5, n_rows=530),
    Case(9, "float32", 5, metric="manhattan"),
    Case(20, "float16", 70, n_rows=530),
    Case(50, "float64", 70, metric="cosine"),
    Case(100, "float32", 70),
    Case(140, "float32", 260),
]
STREAMED_CASES = [Case(20, "float16", 5, n_rows=64, metric="cosine")]
CONTENDED_CASES = [Case(20, "float16", 70)]
# Each has more columns and candidates than a tile holds, and a cluster with more rows.
NEARBY_CASES = [Case(40, dtype, 70, n_rows=150) for dtype in ("float16", "float32", "float64")]
NEIGHBOUR_CASES, N_NEIGHBOURS = [Case(3, "float32", 80)], 9  # It has more centres than groups, and groups than a tile.


class SelfCheckError(Exception):
    pass


def check_upload(xp: ModuleType) -> None:
    """Upload one piece more than there are threads, so that a page-locked buffer is used again."""
    control = Control()
    values = np.arange((transfer.count_staging_threads(control) + 1) * tuning.STAGED_VALUES + 1, dtype=np.int32)
    if not np.array_equal(transfer.upload(xp, values, control, np.int32).get(), values):
        raise SelfCheckError("wrong values after an upload in pieces")


def compare(ours: Results, reference: Results, case: Case) -> None:
    for (name, found), (_, expected) in zip(ours, reference, strict=True):
        if not np.allclose(found, expected, rtol=TOLERANCES.get(name, 1e-9), atol=1e-9):
            raise SelfCheckError(f"wrong {name} on {case.n_features} columns of {case.dtype}")


def collect_results(load: Load, case: Case) -> Results:
    rng = np.random.default_rng(case.n_features)
    points, centers = make_problem(rng, case)
    with closing(load(points, METRICS[case.metric], Control())) as rows:
        rows.assign(centers)
        centers[-1] += 0.05
        totals = rows.assign(centers)
        yield from {"labels": rows.labels(), "sums": totals.sums, "weights": totals.weights}.items()
        yield from {"count of moved rows": totals.moved, "costs": rows.measure()}.items()
        yield "total cost", (rows.reset_sq_dists(True), rows.add_center(centers.mean(axis=0)))
        yield "trial costs", rows.candidate_costs(points.take(slice(-3, None)))
        yield "draws", rows.draw(rng.random(4))
        yield "farthest row", rows.farthest()
        yield "sample sums", rows.sample_totals(rng.integers(case.n_rows, size=9), centers[:3]).sums
        yield "means", run_lloyd(rows, points.take(slice(case.k)), LLOYD_STEPS)  # This start leaves no cluster empty.


def collect_nearby_results(load: Load, case: Case) -> Results:
    """The rows lie close around three of the centres, so low precision cannot change a label."""
    rng, k = np.random.default_rng(case.n_features), case.k
    scattered, _ = make_problem(rng, case)
    owners = rng.choice([0, k // 2, k - 1], case.n_rows, p=[0.2, 0.2, 0.6])
    values = scattered.values[owners] + rng.normal(0, 0.1, scattered.values.shape)
    points, centers = replace(scattered, values=values.astype(case.dtype)), scattered.take(slice(k))
    axes = centers / np.linalg.norm(centers, axis=1, keepdims=True)
    candidates = (np.arange(k)[:, None] + np.arange(k)).astype(np.int32) % k
    candidates[k // 2, 3:] = -1
    first = NearbySearch(centers, candidates, 1.2, axes, restart=True)
    with closing(load(points, METRICS[case.metric], Control())) as rows:
        rows.assign(centers[:2])
        for search in (first, first._replace(restart=False)):
            yield from ((f"nearby {name}", total) for name, total in rows.assign_nearby(search)._asdict().items())
            yield "nearby labels", rows.nearby_labels()


def collect_neighbour_results(load: Load, case: Case) -> Results:
    """The centres lie in order along a line, ever farther apart, so no two neighbours tie or share a group."""
    points, _ = make_problem(np.random.default_rng(case.n_features), case)
    centers = np.outer(1.01 ** np.arange(case.k), points.take(slice(1)))
    with closing(load(points, METRICS[case.metric], Control())) as rows:
        yield "neighbours", rows.find_neighbours(rows.centers_xp.asarray(centers), N_NEIGHBOURS)


def check_cases(load: Load, cases: list[Case], collect: Callable[[Load, Case], Results] = collect_results) -> None:
    for case in cases:
        compare(collect(load, case), collect(ArrayBackend().load, case), case)


def run_lloyd(rows: Rows, centers: Floats, n_steps: int) -> Floats:
    """Return the centres after exactly `n_steps` Lloyd steps. The host takes any step that the back end declines."""
    while True:
        centers, totals, n_taken = rows.lloyd_steps(centers, n_steps, -math.inf, math.inf)
        if n_taken == n_steps:
            return centers
        centers, _ = cluster_means(centers, totals, rows.metric.spherical)
        n_steps -= n_taken + 1


def make_problem(rng: np.random.Generator, case: Case) -> tuple[DenseMatrix, Floats]:
    """Return random weighted points, and centres among them."""
    n_features, k = case.n_features, case.k
    values = rng.uniform(0, 4, (case.n_rows, n_features)).astype(case.dtype)
    offset, gain, ones = rng.random(n_features), rng.uniform(0.5, 1, n_features), np.ones(n_features)
    points = DenseMatrix(values, rng.uniform(0.5, 2, case.n_rows), offset, gain, None, -ones, 4 * ones, ones)
    if case.metric == "cosine":
        lengths = np.linalg.norm(points.take(slice(None)), axis=1)
        points = replace(points, row_gain=1 / lengths, high=ones, origin=0 * ones)
    centers = points.take(slice(k))
    # Some are too close for a filter to tell apart: neighbours in the list, and pairs and triples from all over it.
    centers[1] = centers[0] + 1e-7
    centers[-(k // 3) :] = centers[rng.integers(k // 2, size=k // 3)] + rng.normal(0, 1e-7, (k // 3, n_features))
    return points, centers


def check_tuned(backend: "GpuBackend") -> None:
    """Check the Triton kernels: under contention, in a single program, and on streamed rows."""

    def load_streamed(points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        chunk = points.n_rows // (transfer.N_COPY_STREAMS + 2)  # One is resident, and some stream takes two.
        return backend.load_split(points, range(chunk, points.n_rows, chunk), metric, control)

    for case in CONTENDED_CASES:
        _check_contended(backend, case)
    with backend.gpu.limit_programs(programs=1):  # It must then go round each strided loop more than once.
        check_cases(backend.load, CASES)
        check_cases(backend.load, NEARBY_CASES, collect_nearby_results)
        check_cases(backend.load, NEIGHBOUR_CASES, collect_neighbour_results)
    check_cases(load_streamed, STREAMED_CASES)


def _check_contended(backend: "GpuBackend", case: Case) -> None:
    """Give a tile to every program that the device runs at once, so that all add to the same few lists and sums.

    The rows are copies of the case's, so the host's reference needs only the originals, weighted by their copies.
    """
    rng = np.random.default_rng(case.n_features)
    tile = tiles.choose_for_filter(backend.gpu.capability, case.n_features)
    points, centers = make_problem(rng, case)
    originals = rng.integers(case.n_rows, size=backend.gpu.max_programs * tile.rows + 1)
    weights = rng.uniform(0.5, 2, len(originals))
    copies = points.subset(originals, weights)
    merged = points.subset(slice(None), np.bincount(originals, weights, case.n_rows).astype(np.float64))

    def collect(rows: Rows, order: slice | np.ndarray) -> Results:
        with closing(rows):
            yield "weights under contention", rows.assign(centers).weights
            yield "labels under contention", rows.labels()[order]
            yield "means under contention", run_lloyd(rows, points.take(slice(case.k)), LLOYD_STEPS)
            yield "last labels under contention", rows.labels()[order]

    ours = backend.load_split(copies, [], METRICS[case.metric], Control())
    reference = ArrayBackend().load(merged, METRICS[case.metric], Control())
    compare(collect(ours, slice(None)), collect(reference, originals), case)
