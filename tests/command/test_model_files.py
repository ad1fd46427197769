import re
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kmeansd
from kmeansd.runtime.archive import pack, unpack

ROWS = np.random.default_rng(0).normal(size=(40, 300))  # so that an array is longer than one read of the archive


@pytest.fixture(scope="module")
def result():
    return kmeansd.fit(ROWS, k=12, algorithm="batch", scale="standard")


@pytest.fixture
def path(result, tmp_path):
    result.save(tmp_path / "a.model")
    return tmp_path / "a.model"


def test_a_damaged_file_is_refused_or_unharmed(path):
    whole, expected = path.read_bytes(), kmeansd.predict(path, ROWS).distances
    headers = [place for found in re.finditer(b"NUMPY", whole) for place in range(found.end(), found.end() + 70)]
    for index in [*headers, *range(len(whole) - 400, len(whole))]:  # the directory at the end has no checksum
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 2]) + whole[index + 1 :])
        with suppress(kmeansd.BadInputError):
            assert_array_equal(kmeansd.predict(path, ROWS).distances, expected)


@pytest.mark.parametrize("kept", [0, 3, 5_000, -1])
def test_a_truncated_file_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(kmeansd.BadInputError, match="not a whole model"):
        kmeansd.predict(path, ROWS)


@pytest.mark.parametrize(
    "change",
    [
        {"scale": np.ones(1)},
        {"centers": np.zeros(300)},
        {"centers": np.full((12, 300), np.nan)},
        {"counts": np.ones(2)},
        {"metric": "chebyshev"},
    ],
)
def test_a_file_whose_parts_disagree_is_refused(path, change):
    path.write_bytes(pack(unpack(path) | change))
    with pytest.raises(kmeansd.BadInputError, match="not a whole model"):
        kmeansd.predict(path, ROWS)


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_data_in_a_models_place_is_refused_unread(path, save):
    with path.open("wb") as file:
        save(file, np.zeros(2**21))
    tracemalloc.start()
    try:
        with pytest.raises(kmeansd.BadInputError, match="not a whole model"):
            kmeansd.predict(path, ROWS)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_saving_replaces_no_table_and_names_the_path_that_failed(result, tmp_path):
    (table := tmp_path / "customers.csv").write_text("earlier")
    with pytest.raises(kmeansd.BadOptionError, match="For the labelled rows"):
        result.save(table)
    assert table.read_text() == "earlier"
    with pytest.raises(FileNotFoundError, match=r"nowhere/a\.model"):
        result.save(tmp_path / "nowhere" / "a.model")


def test_rows_in_a_models_place_are_explained(result):
    with pytest.raises(kmeansd.BadOptionError, match="A model is a result"):
        kmeansd.predict(ROWS, result)
    with pytest.raises(kmeansd.BadOptionError, match="A model is a result"):
        kmeansd.fit(ROWS, start_from=result.centroids)


def test_a_model_of_a_table_with_a_vast_value_opens(path):
    table = {"a": [*ROWS[:, 0], 1e200], "b": [*ROWS[:, 1], 0]}
    (result := kmeansd.fit(table, k=2)).save(path)
    assert_array_equal(kmeansd.predict(path, table).labels, result.labels)
