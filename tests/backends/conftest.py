"""Every test here runs on every back end. With a GPU present, the real one takes the place of the emulated ones."""

from functools import cache

import cupy
import pytest

from kmeansd_kernels.backends.array import ArrayBackend
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.backends.small import SmallBackend
from kmeansd_kernels.watch import Watch
from tests.backends.reference import Referee, make_points


@cache
def gpu_arrays():
    if cupy.cuda.is_available():
        return cupy
    from tests.gpu.strict_cupy import StrictCupy

    return StrictCupy()


class CrampedBackend(GpuBackend):
    """Streams the second half of whatever it is given."""

    def cuts_for(self, points):
        return [points.count // 2] if points.count > 1 else []


BACKENDS = {
    "numpy": ArrayBackend,
    "small": SmallBackend,
    "cpu": CpuBackend,
    "cupy": lambda: ArrayBackend(gpu_arrays()),
    "triton": cache(lambda: GpuBackend(gpu_arrays())),
    "streamed": cache(lambda: CrampedBackend(gpu_arrays())),
}


@pytest.fixture(params=BACKENDS)
def backend(request):
    return BACKENDS[request.param]()


@pytest.fixture
def load(backend):
    """Puts values on the back end, and returns a referee for them."""
    loaded = []

    def load(values, norm=2, **how):
        points, exact = make_points(values, **how)
        loaded.append(backend.load(points, norm, Watch()))
        return Referee(loaded[-1], exact)

    yield load
    for rows in loaded:
        rows.close()
