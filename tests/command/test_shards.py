"""Shards and vector files give the answers of one file, through Python, the command and a server."""

import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kmeansd
from kmeansd.inputs.objects import read_object
from kmeansd.schema.options import Options
from tests.servers import serve
from tests.shards import CUTS, VALUES, write, write_shards


def run(*words, cwd):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "kmeansd", *map(str, words)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def whole():
    return kmeansd.fit(VALUES, k=6)


@pytest.mark.parametrize("suffix", [".npy", ".parquet", ".fvecs", ".bvecs", ".fbin"])
def test_a_folder_a_glob_and_a_list_are_one_matrix(tmp_path, whole, suffix):
    paths = write_shards(tmp_path, suffix)
    for data in (tmp_path, str(tmp_path / "part-*"), f"{tmp_path}/**/*", paths, list(map(str, paths))):
        result = kmeansd.fit(data, k=6, include=["profile", "projection"])
        np.testing.assert_array_equal(result.labels, whole.labels)
        np.testing.assert_array_equal(result.centroids, whole.centroids)
    backwards = np.concatenate(np.split(whole.labels, CUTS)[::-1])
    np.testing.assert_array_equal(kmeansd.predict(whole, paths[::-1]).labels, backwards)
    one_file = write(tmp_path / f"all{suffix}", VALUES)
    np.testing.assert_array_equal(kmeansd.fit(one_file, k=6).labels, whole.labels)


def test_shards_in_column_order_or_big_endian_are_read_too(tmp_path, whole):
    paths = write_shards(tmp_path, ".npy")
    np.save(paths[3], np.asfortranarray(np.load(paths[3])))
    np.testing.assert_array_equal(kmeansd.predict(whole, tmp_path).labels, whole.labels)
    np.save(paths[3], np.load(paths[3]).astype(">f4", order="C"))
    np.testing.assert_array_equal(kmeansd.predict(whole, tmp_path).labels, whole.labels)


def test_shards_of_a_table_are_matched_by_column_name(tmp_path):
    pq.write_table(pa.table({"age": [20, 30, 21], "income": [1.5, 7.0, 2.0]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"income": [8.0, 1.0], "age": [31.5, None]}), tmp_path / "b.parquet")
    table = pa.table({"age": [20, 30, 21, 31.5, None], "income": [1.5, 7, 2, 8, 1]})
    np.testing.assert_array_equal(kmeansd.fit(tmp_path, k=2).centroids, kmeansd.fit(table, k=2).centroids)


@pytest.mark.parametrize("suffix", [".npy", ".parquet", ".fvecs"])
def test_shards_are_not_joined_in_memory(tmp_path, suffix):
    values = np.random.default_rng(0).random((12_000, 768), np.float32)
    write_shards(tmp_path, suffix, values, [4000, 8000])
    expected = kmeansd.fit(values, k=3, algorithm="batch", init="rows", max_iter=1)
    held = pa.total_allocated_bytes()
    source = read_object(tmp_path, Options())
    assert pa.total_allocated_bytes() - held < values.nbytes / 4
    assert source.rows == len(values)
    tracemalloc.start()
    labels = kmeansd.predict(expected, tmp_path).labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(labels, expected.labels)
    assert peak < values.nbytes * 3 / 4  # Rows in 16 bits take half.


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-5])


def with_a_longer_row(path):
    path.write_bytes(path.read_bytes() + write(path, np.ones((3, 14))).read_bytes())


@pytest.mark.parametrize(
    ("suffix", "spoil", "message"),
    [
        *((suffix, cut_short, "part-4.*truncated") for suffix in (".npy", ".parquet", ".fvecs", ".bvecs", ".fbin")),
        *(
            (suffix, lambda path: path.write_bytes(b""), "part-4.*truncated")
            for suffix in (".npy", ".parquet", ".fbin")
        ),
        (".npy", lambda path: write(path, VALUES[:, :5]), "part-4.npy: A row has 5 × float32, but in part-0.npy"),
        (".npy", lambda path: write(path, VALUES.astype("f8")), "part-4.npy: A row has 13 × float64"),
        (".npy", lambda path: write(path, np.ones((2, 2, 2))), "part-4.npy: A matrix has one or two dimensions"),
        (".npy", lambda path: write(path, VALUES * np.nan), "row 200, column 0"),
        (".npy", lambda path: write(path.with_suffix(".parquet"), VALUES), "must have one format"),
        (".fvecs", with_a_longer_row, "part-4.fvecs: Row 133 has length 14"),
        (".parquet", lambda path: write(path, VALUES[:, :5]), "part-4.parquet: The vectors of 'vector' have length 5"),
        (".parquet", lambda path: write(path, VALUES.astype("f8")), "part-4.parquet: Column 'vector' holds"),
        (".parquet", lambda path: pq.write_table(pa.table({"id": [1]}), path), "part-4.parquet: Column 'vector' is in"),
    ],
)
def test_a_bad_shard_is_named(tmp_path, suffix, spoil, message):
    spoil(write_shards(tmp_path, suffix)[4])
    with pytest.raises(kmeansd.BadInputError, match=message):
        kmeansd.fit(tmp_path, k=2)


def test_nothing_to_read_is_explained(tmp_path):
    (tmp_path / "notes.txt").write_text("1,2")
    cases = {"holds no shards": tmp_path, "matches no": tmp_path / "*.npy", "is no shard": [tmp_path / "notes.txt"]}
    for message, data in cases.items():
        with pytest.raises(kmeansd.BadInputError, match=message):
            kmeansd.fit(data)
    with pytest.raises(kmeansd.BadInputError, match="no rows"):
        kmeansd.fit([write(tmp_path / "empty.npy", VALUES[:0])])


def test_there_may_be_more_shards_than_the_soft_limit_on_open_files(tmp_path, whole):
    write_shards(tmp_path, ".npy", cuts=list(range(4, len(VALUES), 4)))
    program = "import kmeansd, resource as r; r.setrlimit(r.RLIMIT_NOFILE, (128, r.getrlimit(r.RLIMIT_NOFILE)[1]))\n"
    program += f"print(kmeansd.fit({str(tmp_path)!r}, k=6).labels.tolist())"
    assert json.loads(subprocess.check_output([sys.executable, "-c", program])) == whole.labels.tolist()


def test_the_command_takes_shards(tmp_path, whole):
    paths = write_shards(tmp_path / "rows", ".parquet")
    assert run("fit", "rows", "-k", 6, "--save", "a.model", "-o", "out.parquet", cwd=tmp_path).returncode == 0
    written = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (written["id"], written["cluster"]) == (list(range(len(VALUES))), whole.labels.tolist())
    listed = [tmp_path / "rows/_SUCCESS", *write_shards(tmp_path / "vectors", ".fvecs")]
    assert json.loads(run("predict", "a.model", *listed, "--json", cwd=tmp_path).stdout)["labels"] == written["cluster"]
    assert "is the input" in run("fit", "rows/*.parquet", "-o", paths[5], cwd=tmp_path).stderr


def test_a_server_takes_shards_from_its_folder_and_from_the_client(tmp_path, whole):
    for suffix in (".npy", ".parquet", ".bvecs"):
        write_shards(tmp_path / suffix[1:], suffix)
    write(tmp_path / "one.fbin", VALUES)
    with serve(datasets_dir=tmp_path) as server, kmeansd.Client(server.url) as client:
        listed = {each.file: each for each in client.datasets()}
        assert listed["npy/part-2.npy"].rows == 89
        for name in ("npy", "parquet", "bvecs", "one.fbin"):
            assert listed[name].rows == len(VALUES)
            result = client.result(client.submit(listed[name], k=6))
            for labels in (result, client.predict(result, listed[name]), client.cluster(tmp_path / name, k=6)):
                np.testing.assert_array_equal(labels.labels, whole.labels)
        write(tmp_path / "npy/part-12.npy", VALUES)
        with pytest.raises(kmeansd.NotFoundError, match="has changed"):
            client.cluster(listed["npy"], k=6)
        assert {each.file: each.rows for each in client.datasets()}["npy"] == 2 * len(VALUES)
