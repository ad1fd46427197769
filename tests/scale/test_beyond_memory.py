import io

import numpy as np
import psutil
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

import kmeansd
from benchmarks.beyond_memory import write_npy, write_parquet
from kmeansd import pipeline
from kmeansd.inputs.preprocess.prepare import prepare
from kmeansd.inputs.source import Matrix
from kmeansd.inputs.store import open_source, store_file
from kmeansd.schema.options import Options
from kmeansd_kernels.backends.dask.span import span_of
from kmeansd_kernels.resources import Resources
from tests.servers import serve

VECTORS = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)


@pytest.fixture
def always_spill(monkeypatch):
    monkeypatch.setattr("kmeansd.inputs.readers.parquet._MIN_SPILLED_VALUES", 1)
    monkeypatch.setattr("kmeansd.inputs.readers.parquet._SPILL_BATCH_VALUES", 200)


def as_parquet(**columns):
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file, row_group_size=70)
    return file.getvalue()


def stored(content, tmp_path):
    (tmp_path / "upload").write_bytes(content)
    store_file(tmp_path / "upload", tmp_path, {})
    return open_source(tmp_path)


def test_a_capped_server_clusters_datasets_that_it_could_not_copy(tmp_path):
    """The cap leaves the processes far less than the data's size beyond what they hold when idle."""
    rows, width, options = 200_000, 512, {"k": 8, "metric": "cosine", "seed": 0, "max_iter": 3}
    write_npy(tmp_path / "rows.npy", rows, width, "float32")
    write_parquet(tmp_path / "rows.parquet", rows, width, "float32")
    expected = kmeansd.fit(tmp_path / "rows.npy", **options)
    with serve(threads=2, max_memory_bytes="380MB") as server:
        client = kmeansd.Client(server.url)
        client.result(client.submit(as_parquet(vector=VECTORS.tolist()), k=2))
        cap_growth(server, 380_000_000)
        for file in sorted(tmp_path.iterdir()):
            found = client.result(client.submit(client.upload(file), **options))
            file.unlink()
            assert_array_equal(found.labels, expected.labels)
            assert_array_equal(found.centroids, expected.centroids)


def cap_growth(server, allowed):
    for process in [psutil.Process(server.process.pid), *server.workers()]:
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + allowed,) * 2)


@pytest.mark.parametrize(
    ("rows", "width", "dtype"), [(12_000_000, 128, "f4"), (4_000_000, 768, "f2"), (2_000_000, 768, "f4")]
)
@pytest.mark.parametrize("options", [{}, {"k": 64, "metric": "cosine"}, {"k": 4096}])
def test_six_gigabytes_are_admitted_under_a_small_budget(tmp_path, rows, width, dtype, options):
    budget = 810_000_000  # the default under a cap of 1.5 GB
    resources = Resources(memory_bytes=budget)
    sparse = np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", dtype, (rows, width))
    assert pipeline.memory_needed(Matrix(sparse), Options.parse(options), resources=resources) < budget
    assert (
        pipeline.memory_needed(Matrix(sparse.reshape(width, rows).T), Options.parse(options), resources=resources)
        > sparse.nbytes
    )


@pytest.mark.parametrize("value", [pa.float32(), pa.float16(), pa.int8()], ids=str)
@pytest.mark.parametrize("listed", [pa.list_, pa.large_list, lambda value: pa.list_(value, 5)])
@pytest.mark.parametrize("alone", [True, False])
def test_parquet_vectors_are_stored_as_they_were_and_used_in_place(tmp_path, always_spill, value, listed, alone):
    values = (10 * VECTORS).astype(value.to_pandas_dtype())
    columns = {"id": list(map(str, range(300))), "e.v": pa.array(list(values), listed(value)), "n": range(300)}
    content = as_parquet(**{"e.v": columns["e.v"]} if alone else columns)
    source = stored(content, tmp_path)
    assert source.cells.equals(parquet.read_table(io.BytesIO(content)))
    prepared = prepare(source, Options.parse({}))
    assert_array_equal(prepared.values, values, strict=True)
    assert span_of(prepared.values).path.parent == tmp_path


@pytest.mark.parametrize(
    ("faulty", "message"), [(None, "is empty"), ([1.0, 2], "has length 2"), ([1.0, None, 3, 4, 5], "lacks a number")]
)
def test_a_faulty_vector_in_a_large_file_is_named(always_spill, faulty, message):
    vectors = VECTORS.tolist()
    vectors[211] = faulty
    with pytest.raises(kmeansd.BadInputError, match=f"Row 211 of .vector. {message}"):
        kmeansd.fit(as_parquet(vector=vectors), k=2)


def test_a_matrix_in_column_order_is_stored_in_row_order(tmp_path):
    file = io.BytesIO()
    np.save(file, np.asfortranarray(VECTORS))
    values = stored(file.getvalue(), tmp_path).values
    assert values.flags.c_contiguous
    assert_array_equal(values, VECTORS, strict=True)
