"""A tensor on a GPU stays there: the stand-in counts every byte that comes to the host."""

import sys

import numpy as np
import pytest

import kmeansd
from kmeansd.schema.errors import BadInputError, BadOptionError, DeviceUnavailableError, OverloadedError
from kmeansd_kernels.backends.gpu import state
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import device_passes
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.metric import METRICS
from tests.backends.reference import blobs
from tests.gpu.strict_cupy import StrictCupy
from tests.servers import serve
from tests.tensors import BFLOAT, Tensor, cut_to_bfloat16

pytestmark = pytest.mark.filterwarnings("ignore::kmeansd.KmeansdWarning")

LARGE, SMALL = blobs(30_000, 48, 3).astype(np.float32), blobs(300, 4, 3).astype(np.float32)


@pytest.fixture
def gpu(machine, monkeypatch):
    """It is too old for the Triton kernels, whose emulation would take minutes at these sizes."""
    monkeypatch.setattr(device_passes, "CHUNK_VALUES", 100_000)
    machine(device := StrictCupy(75))
    state.get_status(card=1)  # The check's own downloads must not count.
    return device


def put(gpu, values, card=1):
    with gpu.cuda.Device(card):
        tensor = gpu.asarray(values)
    gpu.downloaded = 0
    return tensor


@pytest.mark.parametrize(
    "options",
    [
        {"k": 3},
        {"k": 3, "algorithm": "batch", "scale": "standard", "include": ["distances"]},
        {"k": 3, "algorithm": "sampled", "metric": "cosine", "max_iter": 5},
    ],
    ids=str,
)
def test_a_fit_downloads_only_samples_and_results(gpu, options):
    found, expected = kmeansd.fit(put(gpu, LARGE), **options), kmeansd.fit(LARGE, **options)
    assert (found.device, expected.device) == ("gpu", "cpu")
    assert gpu.downloaded < 0.5 * LARGE.nbytes
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.centroids, expected.centroids, rtol=1e-9)
    scores = [kmeansd.predict(each, LARGE[:50], include=["anomalies"]).anomaly_scores for each in (found, expected)]
    np.testing.assert_allclose(*scores, rtol=1e-6)


def test_k_is_chosen_on_samples(gpu):
    values = blobs(100_000, 8, 3)
    found, expected = (kmeansd.fit(each, k_max=4) for each in (put(gpu, values), values))
    assert gpu.downloaded < 0.6 * values.nbytes
    np.testing.assert_array_equal(found.labels, expected.labels)


def test_wide_rows_are_searched_on_their_principal_components(gpu):
    values = blobs(10_000, 200, 4).astype(np.float32)
    found, expected = (kmeansd.fit(each, k=4) for each in (put(gpu, values), values))
    assert gpu.downloaded < 0.5 * values.nbytes
    np.testing.assert_array_equal(found.labels, expected.labels)


def test_heavy_tails_are_refined_as_on_the_host(gpu):
    values = np.random.default_rng(0).standard_cauchy((3000, 8))
    found, expected = (kmeansd.fit(each, k=128, max_iter=1) for each in (put(gpu, values), values))
    assert found.inertia == pytest.approx(expected.inertia, rel=0.1)


def test_the_epochs_of_many_clusters_download_no_rows(gpu, monkeypatch):
    values = np.random.default_rng(0).random((12_000, 16), np.float32)
    counted, get = [], type(tensor := put(gpu, values)).get
    monkeypatch.setattr(type(tensor), "get", lambda self: counted.append((self.dtype, self.nbytes)) or get(self))
    found, expected = (kmeansd.fit(each, k=100, max_iter=1) for each in (tensor, values))
    assert sum(size for dtype, size in counted if dtype == np.float32) < 0.8 * values.nbytes  # Totals are float64.
    assert found.inertia == pytest.approx(expected.inertia, rel=0.02)
    np.testing.assert_array_equal(found.labels, kmeansd.predict(found, values).labels)


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "medoids"},
        {"init": "uniform", "scale": "minmax", "include": ["metrics", "stability", "history", "projection"]},
        {"init": "farthest", "algorithm": "batch", "weights": np.arange(300) % 3},
    ],
    ids=lambda options: str(next(iter(options.values()))),
)
@pytest.mark.parametrize("offset", [0, 1e13])
def test_other_options_give_the_answers_of_the_host(gpu, options, offset):
    values = SMALL.astype(np.float64) + offset
    found, expected = (kmeansd.fit(each, k=3, **options) for each in (put(gpu, values), values))
    np.testing.assert_array_equal(found.labels, expected.labels)
    assert found.inertia == pytest.approx(expected.inertia, rel=1e-6)
    assert found.metrics == (expected.metrics and pytest.approx(expected.metrics))


@pytest.mark.parametrize("factor", [1, 1000])
def test_a_prediction_is_checked_on_the_card(gpu, factor):
    model, rows = kmeansd.fit(LARGE, k=3), LARGE.copy()
    rows[:, 5] *= factor
    rows[29_000, 7] = 1e6
    found, expected = (kmeansd.predict(model, each, include=["anomalies"]) for each in (put(gpu, rows), rows))
    assert gpu.downloaded < 0.2 * rows.nbytes
    assert found.warnings == expected.warnings != []
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.anomaly_scores, expected.anomaly_scores, rtol=1e-9)


def test_size_limits_are_refused_but_their_prices_label_on_the_card(gpu):
    with pytest.raises(BadInputError, match="size_min, size_max or balanced needs every row"):
        kmeansd.fit(put(gpu, SMALL), k=4, balanced=True)
    model = kmeansd.fit(LARGE[:400], k=4, balanced=True)
    found, expected = (kmeansd.predict(model, each) for each in (put(gpu, LARGE), LARGE))
    assert gpu.downloaded < 0.3 * LARGE.nbytes
    np.testing.assert_array_equal(found.labels, expected.labels)


def test_nearest_centres_under_cosine(gpu):
    model = kmeansd.fit(SMALL, k=5, metric="cosine")
    found, expected = (kmeansd.predict(model, each, nearest=3) for each in (put(gpu, SMALL), SMALL))
    np.testing.assert_array_equal(found.nearest_labels, expected.nearest_labels)
    np.testing.assert_allclose(found.nearest_distances, expected.nearest_distances, rtol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_estimator_works_on_the_card(gpu, metric):
    def run(place):
        rows, weights = place(LARGE), place(np.arange(len(LARGE)) % 3)
        fitted = kmeansd.KMeans(3, init=place(LARGE[:3]), metric=metric).fit(rows, sample_weight=weights)
        fitted.partial_fit(rows, sample_weight=weights)
        return fitted.cluster_centers_, fitted.predict(rows), fitted.transform(rows), np.array(fitted.score(rows))

    for found, expected in zip(run(lambda values: put(gpu, values)), run(np.asarray), strict=True):
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert gpu.downloaded < 0.8 * LARGE.nbytes  # All five calls return numbers for each row.


def test_the_estimator_checks_shapes_as_scikit_learn_does(gpu):
    fitted = kmeansd.KMeans(3, init="random", n_init=2).fit(put(gpu, SMALL))
    with pytest.raises(ValueError, match="X has 2 features, but KMeans is expecting 4"):
        fitted.predict(put(gpu, SMALL[:, :2]))
    with pytest.raises(ValueError, match="Expected 2D array"):
        fitted.fit(put(gpu, SMALL[:, 0]))


@pytest.mark.parametrize("values", [SMALL.astype(np.int64), SMALL > 0, SMALL[:, 0], SMALL.astype(np.float16)])
def test_other_types_and_one_dimension(gpu, values):
    found, expected = (kmeansd.fit(each, k=2) for each in (put(gpu, values), values))
    np.testing.assert_array_equal(found.labels, expected.labels)


def test_the_cpu_gets_a_copy_if_it_is_asked_for_and_needs_no_cupy(gpu, monkeypatch):
    bits, values = cut_to_bfloat16(SMALL)
    tensor = Tensor(put(gpu, bits), BFLOAT)
    monkeypatch.setitem(sys.modules, "cupy", None)
    found, expected = (kmeansd.fit(each, k=3, algorithm="medians", device="cpu") for each in (tensor, values))
    np.testing.assert_array_equal(found.centroids, expected.centroids)
    with pytest.raises(DeviceUnavailableError, match=r"CuPy, which is not installed.*pip install.*device=cpu"):
        kmeansd.fit(tensor, k=3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("algorithm", "online"),
        ("algorithm", "medians"),
        ("metric", "haversine"),
        ("scale", "robust"),
        ("include", "profile"),
        ("device", "dask"),
    ],
)
def test_what_needs_the_host_is_refused_by_name(gpu, name, value):
    with pytest.raises((BadInputError, BadOptionError), match=f"{name}={value} needs every row.*device=cpu"):
        kmeansd.fit(put(gpu, SMALL[:, :2]), k=3, **{name: value})
    assert not gpu.downloaded


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_a_bad_value_is_found_on_the_card(gpu, value, word):
    values = LARGE.copy()
    values[29_000, 7] = values[29_000, 9] = values[29_500, 2] = value
    with pytest.raises(BadInputError, match=f"row 29000, column 7 .* is {word}"):
        kmeansd.fit(put(gpu, values), k=3)
    assert gpu.downloaded < 0.01 * values.nbytes


def test_a_full_card_is_an_error_and_not_a_copy(gpu):
    tensor = put(gpu, LARGE)
    gpu.memory = gpu.used + 1000
    with pytest.raises(OverloadedError, match=r"out of memory.*device=cpu"):
        kmeansd.fit(tensor, k=3)


def test_the_tuned_kernels_run_on_the_tensors_own_card(machine):
    machine(gpu := StrictCupy())
    values, options = SMALL[:60], {"init": SMALL[:2], "algorithm": "batch", "max_iter": 1, "device": "gpu"}
    found, expected = (kmeansd.fit(each, **options) for each in (put(gpu, values), values))
    np.testing.assert_array_equal(found.labels, expected.labels)
    assert {kernel.card for kernel in gpu.kernels} == {0, 1}
    assert gpu.card == 0


def test_the_tuned_kernels_read_a_tensor_where_it_lies():
    backend, tensor = GpuBackend(gpu := StrictCupy(dry=True)), gpu.asarray(LARGE)
    zeros = np.zeros(LARGE.shape[1])
    matrix = DenseMatrix(DeviceValues(gpu, tensor, 0), None, zeros, zeros + 1, None, zeros, zeros + 1, zeros)
    gpu.used = gpu.uploaded = 0
    rows = backend.load(matrix, METRICS["euclidean"], Control())
    assert rows.matrix is matrix
    assert gpu.used + gpu.uploaded + gpu.downloaded < 0.01 * LARGE.nbytes


def test_the_client_sends_a_copy_and_needs_no_cupy(gpu, monkeypatch):
    bits, values = cut_to_bfloat16(SMALL)
    tensor, weights = Tensor(put(gpu, bits), BFLOAT), np.arange(len(values)) % 3
    monkeypatch.setitem(sys.modules, "cupy", None)
    with serve() as server, kmeansd.Client(server.url) as client:
        found = client.cluster(tensor, k=3, weights=put(gpu, weights), save=True)
        np.testing.assert_array_equal(found.centroids, kmeansd.fit(values, k=3, weights=weights).centroids)
        labelled = [client.render_prediction(found.model, each, "csv").content for each in (tensor, values)]
    assert labelled[0] == labelled[1]
