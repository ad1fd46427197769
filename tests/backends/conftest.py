import pytest

from kmeansd_kernels.backends.array import ArrayBackend
from kmeansd_kernels.watch import Watch
from tests.backends.reference import Referee, make_points


def cpu():
    return pytest.importorskip("kmeansd_kernels.backends.cpu").CpuBackend()


BACKENDS = {"numpy": ArrayBackend, "cpu": cpu}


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
