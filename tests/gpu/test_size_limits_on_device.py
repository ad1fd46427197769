import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, make_rng
from kmeansd_kernels.algorithms.solve import solve
from kmeansd_kernels.backends.gpu.transfer import upload
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.engine import cluster
from kmeansd_kernels.metric import METRICS
from tests.backends.reference import blobs, make_points
from tests.gpu.strict_cupy import StrictCupy


def test_only_the_shortlists_leave_the_device():
    from kmeansd_kernels.backends.gpu.backend import GpuBackend

    device, values = StrictCupy(), blobs(2000, 5, 4)
    rows = GpuBackend(device).load(make_points(values)[0], METRICS["euclidean"], Control())
    before = device.downloaded
    rows.shortlist(values[:100], np.zeros(100), 4)
    assert device.downloaded - before == 2000 * 4 * 12


def test_a_fit_on_the_device_gives_the_labels_of_the_cpu(monkeypatch):
    monkeypatch.setattr("kmeansd_kernels.backends.host.is_small", lambda *_: False)
    values = blobs(300, 3, 4)
    config = Config(init=values[:10], balanced=True, algorithm="batch", max_iter=3, device="cpu")
    rows = ArrayBackend(StrictCupy(), upload).load(make_points(values)[0], METRICS["euclidean"], Control())
    fit = solve(FitContext(rows, config, make_rng(0)), None, "gpu")
    assert np.array_equal(fit.labels, cluster(values, config).labels)
