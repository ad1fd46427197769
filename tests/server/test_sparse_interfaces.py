"""Sparse matrices through the server, its client and the command."""

import json
import subprocess
import sys

import numpy as np
import pytest

import kmeansd
from tests.inputs.test_sparse_files import FILES, MATRIX, as_libsvm
from tests.servers import serve


@pytest.fixture(scope="module")
def labels():
    return kmeansd.fit(MATRIX, k=3, metric="cosine").labels


def test_the_client_fits_stores_and_predicts(server, client, labels):
    result = client.cluster(MATRIX.tocoo(), k=3, metric="cosine", save=True)
    assert np.array_equal(result.labels, labels)
    assert np.array_equal(client.predict(result.model, MATRIX, nearest=2).nearest_labels[:, 0], labels)
    one_row = client.upload(as_libsvm(MATRIX[7, :-1], zero_based=False, comment="It states its base."))
    assert client.predict(result.model, one_row).labels.tolist() == [labels[7]]

    dataset = client.upload(FILES["one-based"])
    assert (dataset.rows, dataset.columns, dataset.nonzeros) == (*MATRIX.shape, MATRIX.nnz)
    manifest = json.loads((server.data_dir / "datasets" / dataset.id / "source.json").read_text())
    assert manifest["version"] == 2  # 0.1.0 refuses it.
    job = client.submit(dataset, k=3, metric="cosine")
    assert np.array_equal(client.result(job).labels, labels)
    assert client.render_result(job, "csv").content.startswith(b"row,cluster,distance\n0,")
    assert np.array_equal(client.predict(result.model, dataset).labels, labels)
    assert np.array_equal(client.result(client.submit(MATRIX, k=3, metric="cosine")).labels, labels)


def test_the_read_only_folder_and_the_memory_budget(tmp_path, labels):
    for name, kind in (("a.npz", "csc"), ("b.mtx", "market"), ("c.libsvm", "one-based")):
        (tmp_path / name).write_bytes(FILES[kind])
    with serve(datasets_dir=tmp_path, max_memory_bytes="200MiB", workers=0) as server:
        items = server.http.get("/v1/datasets").json()["items"]
        assert len(items) == 3
        for item in items:
            answer = server.http.post("/v1/cluster", json={"dataset": item["id"], "k": 3, "metric": "cosine"})
            assert answer.json()["labels"] == labels.tolist()
        wide = server.http.post("/v1/cluster?k=2", content="0 1:0.5\n1 60000000:1\n")
        assert (wide.status_code, "memory" in wide.json()["detail"]) == (413, True)


def test_the_command_fits_and_predicts(tmp_path, labels):
    def run(*words):
        command = [sys.executable, "-m", "kmeansd", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    (tmp_path / "rows.mtx").write_bytes(FILES["market"])
    assert "120 rows in 3 clusters" in run("fit", "rows.mtx", "-k", "3", "--metric", "cosine", "--save", "a.model")
    assert json.loads(run("predict", "a.model", "rows.mtx", "--json"))["labels"] == labels.tolist()
