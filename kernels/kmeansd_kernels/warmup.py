"""Calls every kernel once, so that no request waits for one to be loaded or compiled."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kmeansd_kernels.arrays import Numbers
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseValues
from kmeansd_kernels.engine import cluster, find_nearest, measure_all, predict
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.native.jit import on_first_compile
from kmeansd_kernels.native.ranges import count_outside

_COMPILING = "The first start is compiling kernels for this CPU, which takes about a minute. Later starts reuse them."


def warm_up(announce: Callable[[str], None]) -> None:
    """Load or compile every kernel, and find the device."""
    with on_first_compile(lambda: announce(_COMPILING)):
        call_every_kernel()
    dispatch.warm_up(announce)


def call_every_kernel() -> None:
    """Whatever this calls is also what a wheel holds compiled."""
    for values, config in _list_warm_up_fits():
        cluster(values, config, np.ones(len(values)))
    find_nearest(np.eye(2), np.eye(2), "euclidean", None, 2, Control())
    predict(np.zeros((256, 5), np.float32), np.eye(5), "euclidean", None, "cpu", measures=False)
    measure_all(np.eye(2), np.eye(2), "euclidean", False, Control())
    count_outside(np.eye(2), *np.ones((5, 2)))
    _call_sparse_kernels()
    _call_size_limit_kernels()


def _call_size_limit_kernels() -> None:
    rng = np.random.default_rng(0)
    cluster(rng.random((600, 70)), Config(k=20, balanced=True, max_iter=1))
    cluster(rng.random((400, 2)) ** 4, Config(k=20, balanced=True, algorithm="batch", max_iter=1))
    cluster(rng.random((1024, 2)), Config(k=512, balanced=True, algorithm="batch", max_iter=1))
    with suppress(BadDataError):  # No packing exists, so every way of looking for one is tried.
        cluster(np.eye(7), Config(k=4, size_max=10), np.array([7.0, 7, 7, 4, 4, 4, 4]))
    cluster(rng.random((60, 2)) ** 4, Config(k=3, size_max=11, max_iter=1), np.linspace(0, 1, 60))


def _call_sparse_kernels() -> None:
    rng = np.random.default_rng(0)
    values = SparseValues(rng.random(1800), rng.integers(2000, size=1800), np.arange(0, 1801, 4), (450, 2000))
    fit = cluster(values, Config(k_min=3, k_max=3, max_iter=4, metric="cosine", metrics=True))
    cluster(values, Config(k=3, algorithm="batch", init="partition", max_iter=4, metric="cosine"))
    find_nearest(values, fit.centers, "cosine", None, 2, Control())
    predict(values, fit.centers, "cosine", None)
    many = SparseValues(rng.random(80_000), rng.integers(50, size=80_000), np.arange(80_001), (80_000, 50))
    cluster(many, Config(k=2, max_iter=1, shift_tol=1e-4, brief_search=True))  # Threads share its passes.


def _list_warm_up_fits() -> Iterator[tuple[Numbers, Config]]:
    """Yield quick fits that between them call every kernel, so that no request waits for the compiler."""
    rng = np.random.default_rng(0)
    config = Config(k=3, max_iter=2, device="cpu")
    tiny = rng.random((60, 2))
    yield tiny, replace(config, k=None, k_max=3, init="farthest", scale="standard", metric="cosine")
    yield tiny, replace(config, k=None, k_max=3)  # is compared with noise
    yield tiny, replace(config, init="partition", algorithm="online", metrics=True)
    yield tiny, replace(config, algorithm="medians", metric="manhattan")
    yield tiny, replace(config, algorithm="medoids")
    yield tiny, config
    yield tiny.astype(np.float32), config
    yield rng.random((1000, 1)), config  # has enough values to be binned
    yield tiny[[0] * 60], replace(config, algorithm="batch", init="rows")  # runs out of distinct rows
    yield tiny, replace(config, algorithm="batch", init="uniform", init_range=(8, 9))  # leaves clusters empty
    yield tiny, replace(config, algorithm="batch", max_iter=4)
    # These reach Hamerly in float32, Yinyang in int16 and Hamerly in int16.
    for n_rows, n_features, k in ((45_000, 2, 8), (150, 500, 30), (450, 500, 8)):
        values = rng.random((n_rows, n_features))
        yield values, replace(config, k=k, algorithm="batch", init="farthest")
        yield values, replace(config, k=k, algorithm="batch")
    yield values, replace(config, k=8)  # searches a projection
    yield values, replace(config, k=8, init="rows")
    yield rng.random((5000, 2)), replace(config, k=200)  # runs epochs, and refines their result
    yield values[:70, :70], replace(config, algorithm="medoids")  # keeps its distances
