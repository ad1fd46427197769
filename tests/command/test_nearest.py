"""`nearest` on predict."""

import io
import json
import os
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

import kmeansd
from kmeansd import pipeline
from kmeansd.inputs.source import Matrix
from kmeansd.schema.options import Options
from kmeansd_kernels import engine
from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import FitCancelledError
from kmeansd_kernels.resources import Resources
from tests.answers import as_png
from tests.servers import serve

ROWS = np.random.default_rng(0).normal(size=(300, 5))


@pytest.fixture(scope="module")
def fitted():
    return kmeansd.fit(ROWS, k=9)


def hard_cases():
    rng = np.random.default_rng(0)
    for width in (1, 3, 8, 21, 130):
        yield rng.integers(4, size=(330, width)).astype(np.uint8), rng.integers(4, size=(150, width))  # ties
        yield rng.normal(size=(200, width)) + 1e9, rng.normal(size=(70, width)) + 1e9
        yield rng.normal(size=(7, width)) * 1e90, rng.normal(size=(1000, width)) * 1e90
        yield rng.normal(size=(100, width)) * 1e-90, rng.normal(size=(64, width)) * 1e-90
        # Within each of a few far groups, float32 cannot tell the centres apart.
        groups = rng.normal(size=(4, width)) * [[1], [1e3], [1e7], [1e11]]
        yield tuple(groups[rng.integers(4, size=n)] + rng.normal(size=(n, width)) for n in (200, 130))
        yield rng.normal(size=(50, width)), np.vstack([rng.normal(size=(40, width)), np.full(width, 1e80)])


@pytest.mark.parametrize(("metric", "name"), [("euclidean", "sqeuclidean"), ("manhattan", "cityblock")])
def test_the_order_is_that_of_float64_with_ties_to_the_lowest_index(metric, name):
    for values, centers in hard_cases():
        centers = centers.astype(float)
        between = cdist(values.astype(float), centers, name)
        for m in (1, 7, len(centers)):
            labels, distances = engine.find_nearest(values, centers, metric, None, m, Control())
            expected = np.sort(between, axis=1)[:, :m]
            np.testing.assert_allclose(distances ** (2 if metric == "euclidean" else 1), expected, rtol=1e-13)
            np.testing.assert_allclose(np.take_along_axis(between, labels, 1), expected, rtol=1e-13)
            np.testing.assert_array_equal(labels[:, 0], engine.predict(values, centers, metric, None, "cpu")[0])
            if values.dtype == np.uint8:
                np.testing.assert_array_equal(labels, between.argsort(axis=1, kind="stable")[:, :m])


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"scale": "standard"}])
def test_distances_are_the_models(options):
    rows = ROWS * [1, 10, 100, 1, 1]
    result = kmeansd.fit(rows, k=9, **options)
    unit = result.scaling["scale"] if result.scaling else 1
    between = cdist(rows / unit, result.centroids / unit, options.get("metric", "euclidean"))
    prediction = kmeansd.predict(result, rows, nearest=4)
    np.testing.assert_array_equal(prediction.nearest_labels, between.argsort(axis=1)[:, :4])
    np.testing.assert_allclose(prediction.nearest_distances, np.sort(between, axis=1)[:, :4], atol=1e-12)
    np.testing.assert_array_equal(prediction.labels, result.labels)
    assert kmeansd.predict(result, rows).nearest_labels is None


def test_each_pixel_gets_its_colours_nearest():
    pixels = np.random.default_rng(0).integers(3, size=(9, 11, 3), dtype=np.uint8) * 100
    picture = as_png(Image.fromarray(pixels))
    result = kmeansd.fit(picture, k=5)
    found, expected = (kmeansd.predict(result, data, nearest=2) for data in (picture, pixels.reshape(-1, 3)))
    np.testing.assert_array_equal(found.nearest_labels, expected.nearest_labels)


def test_what_is_not_built_is_refused_by_name(fitted):
    cases = {"has 9 centres": {"nearest": 10}, "'nearest' must": {"nearest": 0}}
    for message, options in (cases | {"device=dask": {"nearest": 2, "device": "dask"}}).items():
        with pytest.raises(kmeansd.BadOptionError, match=message):
            kmeansd.predict(fitted, ROWS, **options)
    with pytest.raises(kmeansd.BadOptionError, match="belongs to predict"):
        kmeansd.fit(ROWS, k=2, nearest=2)


def test_it_keeps_within_its_claim_and_can_be_cancelled():
    rows = np.random.default_rng(0).random((30_000, 16), np.float32)
    model = kmeansd.fit(rows[:2000], init=rows[:2000], algorithm="batch", max_iter=1)._model
    options, resources = Options.parse({"nearest": 20, "output": "npz"}), Resources(threads=2)
    pipeline.predict(Matrix(rows[:5]), model, options)
    tracemalloc.start()
    pipeline.predict(Matrix(rows), model, options, control=Control(resources=resources))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= pipeline.memory_to_predict(Matrix(rows), model, options, resources=resources) < 30_000 * 2000

    control, many = Control(), np.tile(rows, (10, 1))
    threading.Timer(0.2, control.cancel).start()
    with pytest.raises(FitCancelledError):
        engine.find_nearest(many, many.astype(float), "manhattan", None, 2, control)


def assert_columns_match(frame, expected):
    for rank in range(expected.nearest_labels.shape[1]):
        np.testing.assert_array_equal(frame[f"nearest_{rank + 1}_cluster"], expected.nearest_labels[:, rank])
        np.testing.assert_allclose(frame[f"nearest_{rank + 1}_distance"], expected.nearest_distances[:, rank])


def test_the_command_writes_it(fitted, tmp_path):
    fitted.save(tmp_path / "a.model")
    np.save(tmp_path / "rows.npy", ROWS)
    command = [
        sys.executable,
        "-m",
        "kmeansd",
        *["predict", "a.model", "rows.npy", "--nearest", "3", "-o", "out.csv", "--json"],
    ]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    expected = kmeansd.predict(fitted, ROWS, nearest=3)
    assert json.loads(printed)["nearest_labels"] == expected.nearest_labels.tolist()
    assert_columns_match(pd.read_csv(tmp_path / "out.csv"), expected)


def test_a_server_answers_it_in_each_output(fitted):
    expected = kmeansd.predict(fitted, ROWS, nearest=3)
    with serve() as server, kmeansd.Client(server.url) as client:
        model = client.cluster(ROWS, k=9, save=True).model
        found = client.predict(model, ROWS, nearest=3)
        np.testing.assert_array_equal(found.nearest_labels, expected.nearest_labels, strict=True)
        np.testing.assert_array_equal(found.nearest_distances, expected.nearest_distances)
        one_row = server.http.post(f"/v1/models/{model}/predict", json={"data": ROWS[:1].tolist(), "nearest": 3}).json()
        assert one_row["nearest_distances"] == expected.nearest_distances[:1].tolist()
        for output, read in (("csv", pd.read_csv), ("parquet", pd.read_parquet)):
            content = client.render_prediction(model, ROWS, output, nearest=3).content
            assert_columns_match(read(io.BytesIO(content)), expected)
        with pytest.raises(kmeansd.BadOptionError, match="output=plot"):
            client.render_prediction(model, ROWS, "plot", nearest=3)
        with pytest.raises(kmeansd.BadOptionError, match="belongs to predict"):
            client.submit(ROWS, k=2, nearest=3)
