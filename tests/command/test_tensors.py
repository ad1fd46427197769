"""Tensors on the CPU. The tests of PyTorch and JAX themselves run only where they are installed."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import kmeansd
from kmeansd.schema.errors import BadInputError
from tests.backends.reference import blobs
from tests.tensors import BFLOAT, FLOAT8, OldTensor, Tensor, cut_to_bfloat16

BITS, VALUES = cut_to_bfloat16(blobs(200, 4, 3))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_fitted_as(tensor, values):
    found, expected = kmeansd.fit(tensor, k=3), kmeansd.fit(values, k=3)
    np.testing.assert_array_equal(found.centroids, expected.centroids)
    np.testing.assert_array_equal(kmeansd.predict(found, tensor).labels, expected.labels)
    if values.ndim == 2:
        distances = (kmeansd.KMeans(3, random_state=0).fit_transform(each) for each in (tensor, values))
        np.testing.assert_allclose(*distances, rtol=1e-12)


@pytest.mark.parametrize("wrap", [Tensor, OldTensor])
@pytest.mark.parametrize(
    "values", [VALUES, VALUES.astype(np.float16), VALUES.astype(int), VALUES[::2, ::2], VALUES[:, 0]]
)
def test_anything_with_dlpack_is_a_matrix(wrap, values):
    assert_fitted_as(wrap(values), values)


@pytest.mark.parametrize("wrap", [Tensor, OldTensor])
def test_bfloat16_is_read_exactly(wrap):
    assert_fitted_as(wrap(BITS, BFLOAT), VALUES)
    assert_fitted_as(wrap(BITS.T, BFLOAT), VALUES.T)


def test_a_list_of_tensors_is_read_as_rows():
    found = kmeansd.fit([Tensor(row, BFLOAT) for row in BITS], k=3)
    np.testing.assert_array_equal(found.centroids, kmeansd.fit(VALUES, k=3).centroids)
    labels = kmeansd.KMeans(3, init=found.centroids).fit_predict([Tensor(row, BFLOAT) for row in BITS])
    np.testing.assert_array_equal(labels, found.labels)


def test_a_dict_of_tensors_is_read_as_columns():
    found = kmeansd.fit({"a": Tensor(BITS[:, 0], BFLOAT), "b": Tensor(VALUES[:, 1])}, k=3)
    np.testing.assert_array_equal(found.centroids, kmeansd.fit({"a": VALUES[:, 0], "b": VALUES[:, 1]}, k=3).centroids)


def test_weights_and_init_may_be_tensors():
    weights = np.arange(len(VALUES)) % 3
    found = kmeansd.fit(VALUES, init=Tensor(BITS[:3], BFLOAT), weights=Tensor(weights))
    np.testing.assert_array_equal(found.centroids, kmeansd.fit(VALUES, init=VALUES[:3], weights=weights).centroids)
    found = kmeansd.KMeans(3, init=Tensor(BITS[:3], BFLOAT)).fit(VALUES, sample_weight=Tensor(weights))
    expected = kmeansd.KMeans(3, init=VALUES[:3]).fit(VALUES, sample_weight=weights)
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize("library", ["dlpack", "torch"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tensor_is_fitted_in_place(library, dtype):
    values = blobs(100_000, 16, 3).astype(dtype)
    tensor, peaks = Tensor(values) if library == "dlpack" else pytest.importorskip("torch").from_numpy(values), []
    for data in (values, values, tensor):  # The first fit loads the kernels.
        tracemalloc.start()
        kmeansd.fit(data, k=3, algorithm="batch", max_iter=2)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < min(peaks[1] + values.nbytes / 10, values.nbytes)


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (Tensor(np.ones((4, 3, 2))), "one or two dimensions, not 3"),
        (Tensor(np.ones((0, 3))), "no rows"),
        (Tensor(np.ones((4, 3), np.complex64)), "real numbers, not complex64"),
        (Tensor(np.ones((4, 3), np.uint8), FLOAT8), "cannot be read through DLPack.*dtype"),
        (pa.array([1.0, None, 3.0]), "row 1, column 0 .* is NaN"),
    ],
)
def test_an_unusable_tensor_is_explained(tensor, words):
    with pytest.raises(BadInputError, match=words):
        kmeansd.fit(tensor, k=2)


def test_pytorch_tensors_of_every_kind_are_read(torch):
    tensor = torch.tensor(VALUES)
    assert_fitted_as(tensor.bfloat16(), VALUES)
    assert_fitted_as(torch.nn.Parameter(tensor) * 1, VALUES)
    assert_fitted_as(tensor.T, VALUES.T)
    assert_fitted_as(torch.complex(tensor, tensor).conj().imag, -VALUES)
    assert torch.equal(tensor, torch.tensor(VALUES))


def test_pytorch_tensors_with_no_dense_values_are_explained(torch):
    with pytest.raises(BadInputError, match=r"sparse tensor.*SciPy"):
        kmeansd.fit(torch.eye(4).to_sparse(), k=2)
    with pytest.raises(BadInputError, match="on device meta"):
        kmeansd.fit(torch.empty(4, 3, device="meta"), k=2)


def test_jax_arrays_are_read_and_sparse_ones_explained():
    jnp, sparse = pytest.importorskip("jax.numpy"), pytest.importorskip("jax.experimental.sparse")
    halved = jnp.asarray(VALUES, jnp.bfloat16)
    for array in (jnp.asarray(VALUES), halved, np.asarray(halved)):
        assert_fitted_as(array, VALUES)
    with pytest.raises(BadInputError, match=r"sparse tensor.*SciPy"):
        kmeansd.fit(sparse.BCOO.fromdense(jnp.eye(4)), k=2)
