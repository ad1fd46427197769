"""Tries a back end against the plain one on the host. The cases reach every GPU kernel, and so compile them all."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.array import ArrayBackend
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

ROWS = 270
CASES = [  # width, stored type, k, norm
    (2, "float16", 5, 2),
    (3, "float32", 21, 2),
    (4, "float64", 5, 2),
    (7, "float32", 5, 2),
    (9, "float32", 5, 1),
    (20, "float16", 70, 2),
    (50, "float64", 70, 2),
    (100, "float32", 70, 2),
    (140, "float32", 260, 2),
]


class SelfCheckError(Exception):
    pass


def check_backend(backend: Backend) -> None:
    for case in CASES:
        for (name, found), (_, expected) in zip(answers(backend, *case), answers(ArrayBackend(), *case), strict=True):
            if not np.allclose(found, expected, rtol=1e-9, atol=1e-9):
                raise SelfCheckError(f"wrong {name} on {case[0]} columns of {case[1]}")


def answers(backend: Backend, width: int, dtype: str, k: int, norm: int) -> Iterator[tuple[str, Any]]:
    rng = np.random.default_rng(width)
    points = _random_points(rng, width, dtype)
    centers = points.take(slice(k))
    # Too close for a filter to tell apart: neighbours in the list, and pairs and triples from all over it.
    centers[1] = centers[0] + 1e-7
    centers[-(k // 3) :] = centers[rng.integers(k // 2, size=k // 3)] + rng.normal(0, 1e-7, (k // 3, width))
    with closing(backend.load(points, norm, Watch())) as rows:
        rows.assign(centers)
        centers[-1] += 0.05
        totals = rows.assign(centers)
        yield from {"labels": rows.labels(), "sums": totals.sums, "weights": totals.weights}.items()
        yield from {"count of moved rows": totals.moved, "costs": rows.measure()}.items()
        yield "total cost", (rows.reset_gaps(True), rows.add_center(centers.mean(axis=0)))
        yield "trial costs", rows.trial_costs(points.take(slice(-3, None)))
        yield "draws", rows.draw(rng.random(4))
        yield "farthest row", rows.farthest()
        yield "sample sums", rows.sample_totals(rng.integers(ROWS, size=9), centers[:3]).sums
        yield "means", _walked(rows, centers)


def _walked(rows: Rows, centers: Floats) -> Floats:
    totals = rows.assign(centers)
    if walk := rows.walk(spherical=False):
        walk.aim()
        walk.move()
        return walk.position()[0]
    return np.divide(totals.sums, totals.weights[:, None], out=centers.copy(), where=totals.weights[:, None] > 0)


def _random_points(rng: np.random.Generator, width: int, dtype: str) -> Points:
    values = rng.uniform(0, 4, (ROWS, width)).astype(dtype)
    offset, gain, ones = rng.random(width), rng.uniform(0.5, 1, width), np.ones(width)
    return Points(values, rng.uniform(0.5, 2, ROWS), offset, gain, None, -ones, 4 * ones, ones)
