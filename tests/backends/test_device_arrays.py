"""An array that is already on the GPU gets the answers of the same array on the host."""

import sys

import numpy as np
import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.backends.gpu import state
from kmeansd_kernels.backends.gpu.probe import GpuStatus
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dlpack import read_tensor
from tests.backends.reference import blobs
from tests.tensors import BFLOAT, Tensor, cut_to_bfloat16

pytestmark = pytest.mark.parametrize("backend", ["cupy", "triton", "streamed"], indirect=True)

BITS, VALUES = cut_to_bfloat16(blobs(61, 3, 3))
# Each makes a tensor, and gives the values that it holds.
LAYOUTS = {
    "plain": lambda xp: (xp.asarray(VALUES), VALUES),
    "misaligned": lambda xp: (xp.asarray(VALUES)[1:], VALUES[1:]),
    "transposed float16": lambda xp: (xp.asarray(VALUES.T, np.float16, order="C").T, VALUES.astype(np.float16)),
    "bfloat16": lambda xp: (Tensor(xp.asarray(BITS), BFLOAT), VALUES),
}


@pytest.fixture
def xp(backend, monkeypatch):
    xp = getattr(backend, "gpu", backend).xp
    monkeypatch.setattr(state, "_status", GpuStatus("triton", "", backend, xp, card=0))
    monkeypatch.setitem(sys.modules, "cupy", xp)
    return xp


@pytest.mark.parametrize(
    ("layout", "metric"), list(zip(LAYOUTS, ["euclidean", "cosine", "euclidean", "cosine"], strict=True))
)
def test_a_fit_is_that_of_the_host_array(xp, layout, metric):
    tensor, values = LAYOUTS[layout](xp)
    config = Config(k=3, algorithm="batch", init="partition", metric=metric, scale="standard", max_iter=2)
    weights = np.linspace(0, 2, len(values))
    on_card = read_tensor(tensor)
    found, expected = (engine.cluster(each, config, weights) for each in (on_card, values))
    assert (found.device, expected.device) == ("gpu", "cpu")
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.centroids, expected.centroids, rtol=1e-9)
    np.testing.assert_array_equal(on_card[:], values)


def test_a_pytorch_tensor_is_read_after_the_work_queued_on_its_stream(xp):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    source, config = torch.tensor(VALUES, device="cuda"), Config(k=3)
    tensor = torch.zeros_like(source, dtype=torch.bfloat16)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # This many cycles keep the values from arriving for about half a second.
        found = engine.cluster(read_tensor(tensor.copy_(source)), config)
    np.testing.assert_array_equal(found.labels, engine.cluster(VALUES, config).labels)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_nearest_centres_are_those_by_float64(xp, metric):
    centers = VALUES[[0, 1, 1, 2]].astype(np.float64)
    distances = np.linalg.norm(VALUES[:, None] - centers, 1 if metric == "manhattan" else 2, axis=2)
    labels, nearest = engine.find_nearest(read_tensor(xp.asarray(VALUES)), centers, metric, None, 3, Control())
    np.testing.assert_array_equal(labels, distances.argsort(axis=1, kind="stable")[:, :3])
    np.testing.assert_allclose(nearest, np.sort(distances, axis=1)[:, :3], rtol=1e-12)
