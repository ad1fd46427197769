"""Every test here runs on every back end. With a GPU present, the real one takes the place of the emulated ones."""

import sys
from functools import cache

import pytest

from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.cpu.hamerly_float32 import HamerlyFloat32
from kmeansd_kernels.backends.cpu.hamerly_int16 import HamerlyInt16
from kmeansd_kernels.backends.cpu.yinyang import Yinyang
from kmeansd_kernels.backends.dask.backend import DaskBackend
from kmeansd_kernels.backends.gpu.probe import has_driver
from kmeansd_kernels.backends.gpu.transfer import upload
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.backends.small import SmallBackend
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import MANHATTAN, METRICS
from tests.backends.reference import CheckedRows, make_points


@cache
def gpu_arrays():
    if sys.platform != "linux":
        pytest.skip("Triton is built for Linux alone")
    import cupy

    if cupy.cuda.is_available():
        return cupy
    from tests.gpu.strict_cupy import StrictCupy

    return StrictCupy()


@cache
def tuned_gpu(streaming):
    arrays = gpu_arrays()
    from kmeansd_kernels.backends.gpu.backend import GpuBackend

    backend = GpuBackend(arrays)
    if streaming:  # the second half of whatever it is given
        backend.cuts_for = lambda points: [points.n_rows // 2] if points.n_rows > 1 else []
    return backend


BACKENDS = {
    "numpy": ArrayBackend,
    "small": SmallBackend,
    "cpu": CpuBackend,
    "cpu-int16": CpuBackend,
    "cpu-yinyang": CpuBackend,
    "cpu-yinyang-cramped": CpuBackend,
    "cupy": lambda: ArrayBackend(gpu_arrays(), upload),
    "triton": lambda: tuned_gpu(streaming=False),
    "streamed": lambda: tuned_gpu(streaming=True),
}


def pytest_collection_modifyitems(items):
    """Emulation is slow, so it is spared what adds no kernel of its own: long searches, and wide streamed cases."""

    def is_spared(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        searching = given.get("backend") in ("triton", "streamed") and "auto" in given.get("name", "")
        return (
            searching or (given.get("backend") == "streamed" and given.get("n_features", 0) > 3)
        ) and not has_driver()

    for item in filter(is_spared, items):
        item.add_marker(pytest.mark.skip(reason="too slow in emulation: it runs on a real GPU"))


@pytest.fixture(scope="package")
def dask_address():
    pytest.importorskip("distributed")
    from tests.clusters import DaskCluster

    with DaskCluster() as cluster:
        yield cluster.address


@pytest.fixture(params=[*BACKENDS, "dask"])
def backend(request, monkeypatch):
    if request.param == "dask":
        return DaskBackend(request.getfixturevalue("dask_address"))
    if request.param.startswith("cpu-"):  # at sizes that it would leave to the float32 filter
        chosen = Yinyang if "yinyang" in request.param else HamerlyInt16
        monkeypatch.setattr(
            "kmeansd_kernels.backends.cpu.assigner.choose_filter",
            lambda n_features, k, metric: HamerlyFloat32 if metric == MANHATTAN else chosen,
        )
        monkeypatch.setattr("kmeansd_kernels.tuning.cpu.MIN_FEATURES_TO_START_IN_INT16", 0)
    if "cramped" in request.param:
        monkeypatch.setattr("kmeansd_kernels.tuning.cpu.MAX_BOUNDS_BYTES", 2000)
        monkeypatch.setattr("kmeansd_kernels.tuning.cpu.MAX_CACHE_BYTES", 5000)
    return BACKENDS[request.param]()


@pytest.fixture
def load(backend):
    """Puts values on the back end, and returns a checker for them."""
    loaded = []

    def load(values, norm=2, **how):
        points, exact = make_points(values, **how)
        loaded.append(backend.load(points, METRICS["manhattan" if norm == 1 else "euclidean"], Control()))
        return CheckedRows(loaded[-1], exact)

    yield load
    for rows in loaded:
        rows.close()
