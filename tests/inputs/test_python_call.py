import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kmeansd
from tests.inputs.reading import HEADER, NUMBERS, ROWS, text

FRAME = pd.DataFrame(ROWS, columns=HEADER)
TABLES = {
    "pandas": FRAME,
    "pandas, mixed": FRAME.astype({"name": "category", "age": "Int64"}).assign(
        score=["0" if n == 0 else str(n) if n < 0 else n for n in FRAME.score]
    ),
    "polars": pl.from_pandas(FRAME),
    "polars, lazy": pl.from_pandas(FRAME).lazy().cast({"name": pl.Categorical}),
    "arrow": pa.table(FRAME),
    "records": FRAME.to_dict("records"),
    "columns": {name: FRAME[name].to_numpy() for name in HEADER},
    "structured": FRAME.to_records(index=False),
    "bytes": text().encode(),
}


@pytest.mark.parametrize("name", TABLES)
def test_frames_are_tables(name):
    result = kmeansd.fit(TABLES[name], k=3)
    assert result.features == HEADER[1:]
    assert_array_equal(result.labels, kmeansd.fit(NUMBERS, k=3, scale="standard").labels)


def test_a_path_is_read_with_its_options(tmp_path):
    path = tmp_path / "people.txt"
    path.write_text(text(delimiter=":"))
    for data in (path, str(path)):
        assert kmeansd.fit(data, k=2, delimiter=":").features == HEADER[1:]


def test_seven_points_as_lists():
    points = [[1, 1], [1.5, 2], [3, 4], [5, 7], [3.5, 5], [4.5, 5], [3.5, 4.5]]
    result = kmeansd.fit(points, k=np.int64(2), algorithm="batch", init="farthest", include=["history", "distances"])
    assert_allclose(result.centroids, [[3.9, 5.1], [1.25, 1.5]])
    assert_allclose([result.inertia, (result.distances**2).sum()], 8.525)
    assert len(result.history) == result.iterations
    assert sorted(result.start["centroids"].tolist()) == [[1, 1], [5, 7]]
    assert (result.scaling, result.columns) == (None, None)


def test_a_result_and_its_file_label_new_rows_and_start_a_refit(tmp_path):
    result = kmeansd.fit(FRAME, k=3, include=["distances"])
    result.save(tmp_path / "people.model")
    reordered = FRAME.iloc[::-1, ::-1]
    for model in (result, tmp_path / "people.model"):
        assert_allclose(kmeansd.predict(model, reordered).distances, result.distances[::-1])
        assert_array_equal(kmeansd.fit(reordered, start_from=model).labels, result.labels[::-1])
    with pytest.raises(kmeansd.BadOptionError, match="'k' belongs to a fit"):
        kmeansd.predict(result, FRAME, k=2)
    with pytest.raises(kmeansd.BadOptionError, match="the model sets it"):
        kmeansd.fit(FRAME, start_from=result, exclude=["age"])


def test_flat_and_wide_data():
    assert kmeansd.fit([0, 1, 10, 11], k=2).centroids.shape == (2, 1)
    assert kmeansd.fit(np.eye(4, 300), k=2).centroids.shape == (2, 300)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ([[1, 2], [3]], {}, "Row 1 of 'data' has length 1"),
        ([[1, 2], [3, None]], {}, "Row 1, column 1"),
        ([[1, 2], [3, "x"]], {}, "Row 1, column 1"),
        ([[1, 2], [3, np.nan]], {}, "(?i)row 1, column 1"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 4), {}, "(?i)row 1, column 1"),
        ([], {}, "no rows"),
        (None, {}, "real numbers"),
        ([1, 2], {"weights": [1]}, "1 number, but the data has 2 rows"),
        ([1, 2], {"columns": "a"}, "only a table"),
        ([1, 2], {"save": True}, "call save"),
        ([1, 2], {"start_from": 7}, "result of kmeansd.fit"),
    ],
)
def test_bad_data_raises_a_value_error_that_names_the_place(data, options, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        kmeansd.fit(data, k=1, **options)
    assert isinstance(caught.value, kmeansd.KmeansdError)


def test_importing_the_light_names_loads_nothing_heavy():
    script = "import sys, kmeansd.schema.options; from kmeansd import Result; print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    loaded = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()
    assert "kmeansd.schema.result" in loaded
    assert not {"numba", "pyarrow", "fastapi", "PIL"} & set(loaded)


def test_predict_chooses_columns_only_for_a_model_that_knows_no_names():
    table = {"x": [0, 10], "spare": [5, 7], "y": [0, 10]}
    unnamed = kmeansd.fit([[0, 0], [10, 10]], init=[[0, 0], [10, 10]])
    assert list(kmeansd.predict(unnamed, table, exclude="spare").labels) == [0, 1]
    with pytest.raises(kmeansd.BadOptionError, match="knows its columns by name"):
        kmeansd.predict(kmeansd.fit(table, k=2), table, exclude="spare")
