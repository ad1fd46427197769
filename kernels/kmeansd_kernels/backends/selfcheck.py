"""Tries a back end against the plain one on the host. The cases reach every GPU kernel, and so compile them all."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends import copying
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.means import cluster_means
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import METRICS, Metric

Load = Callable[[DenseMatrix, Metric, Control], Rows]
Answers = Iterator[tuple[str, Any]]

WALKED_STEPS = 2  # the first records a CUDA graph, and the second launches it again


class Case(NamedTuple):
    n_features: int
    dtype: str
    k: int
    rows: int = 270
    norm: int = 2
    cosine: bool = False

    @property
    def metric(self) -> Metric:
        return METRICS["cosine" if self.cosine else "manhattan" if self.norm == 1 else "euclidean"]


# Each kernel variant meets a case with more rows than its tile holds.
CASES = [
    Case(2, "float16", 5, rows=2100),
    Case(3, "float32", 21, rows=1050),
    Case(4, "float64", 5, rows=530, cosine=True),
    Case(7, "float32", 5, rows=530),
    Case(9, "float32", 5, norm=1),
    Case(20, "float16", 70, rows=530),
    Case(50, "float64", 70, cosine=True),
    Case(100, "float32", 70),
    Case(140, "float32", 260),
]


class SelfCheckError(Exception):
    pass


def check_cases(load: Load, cases: list[Case]) -> None:
    for case in cases:
        compare(answers(load, case), answers(ArrayBackend().load, case), case)


def check_upload(xp: ModuleType) -> None:
    """There is one piece more than there are threads, so that page-locked memory is used again."""
    values = np.arange((copying.staging_threads() + 1) * copying.PIECE_VALUES + 1, dtype=np.int32)
    if not np.array_equal(copying.upload(xp, values, Control(), np.int32).get(), values):
        raise SelfCheckError("wrong values after an upload in pieces")


def compare(ours: Answers, reference: Answers, case: Case) -> None:
    for (name, found), (_, expected) in zip(ours, reference, strict=True):
        if not np.allclose(found, expected, rtol=1e-9, atol=1e-9):
            raise SelfCheckError(f"wrong {name} on {case.n_features} columns of {case.dtype}")


def answers(load: Load, case: Case) -> Answers:
    rng = np.random.default_rng(case.n_features)
    points, centers = make_problem(rng, case)
    with closing(load(points, case.metric, Control())) as rows:
        rows.assign(centers)
        centers[-1] += 0.05
        totals = rows.assign(centers)
        yield from {"labels": rows.labels(), "sums": totals.sums, "weights": totals.weights}.items()
        yield from {"count of moved rows": totals.moved, "costs": rows.measure()}.items()
        yield "total cost", (rows.reset_sq_dists(True), rows.add_center(centers.mean(axis=0)))
        yield "trial costs", rows.candidate_costs(points.take(slice(-3, None)))
        yield "draws", rows.draw(rng.random(4))
        yield "farthest row", rows.farthest()
        yield "sample sums", rows.sample_totals(rng.integers(case.rows, size=9), centers[:3]).sums
        yield "means", iterate(rows, centers, case.cosine)


def iterate(rows: Rows, centers: Floats, spherical: bool) -> Floats:
    """The centres after a few of Lloyd's steps. The rows end up assigned to them."""
    totals = rows.assign(centers)
    if walk := rows.walk(spherical):
        for _ in range(WALKED_STEPS):
            walk.aim()
            walk.move()
        return walk.position()[0]
    for _ in range(WALKED_STEPS):
        centers, _ = cluster_means(centers, totals, spherical)
        totals = rows.assign(centers)
    return centers


def make_problem(rng: np.random.Generator, case: Case) -> tuple[DenseMatrix, Floats]:
    """Random weighted points, and centres among them."""
    n_features, k = case.n_features, case.k
    values = rng.uniform(0, 4, (case.rows, n_features)).astype(case.dtype)
    offset, gain, ones = rng.random(n_features), rng.uniform(0.5, 1, n_features), np.ones(n_features)
    points = DenseMatrix(values, rng.uniform(0.5, 2, case.rows), offset, gain, None, -ones, 4 * ones, ones)
    if case.cosine:
        lengths = np.linalg.norm(points.take(slice(None)), axis=1)
        points = replace(points, row_gain=1 / lengths, high=ones, origin=0 * ones)
    centers = points.take(slice(k))
    # Too close for a filter to tell apart: neighbours in the list, and pairs and triples from all over it.
    centers[1] = centers[0] + 1e-7
    centers[-(k // 3) :] = centers[rng.integers(k // 2, size=k // 3)] + rng.normal(0, 1e-7, (k // 3, n_features))
    return points, centers
