"""Rows that are deleted or written over while a request maps them."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kmeansd
from kmeansd.inputs.source import Matrix
from kmeansd.inputs.store import open_source, save_source
from kmeansd.runtime.memory import MemoryBudget
from kmeansd.runtime.settings import Settings
from kmeansd.storage.store import Store
from kmeansd_kernels.control import Control
from tests.server.samples import ENDLESS, LABELS, POINTS, metric, noise, problem
from tests.servers import eventually, serve


@pytest.mark.parametrize("cause", ["deletion", "retention"])
def test_files_stay_until_the_last_request_on_them_has_ended(tmp_path, cause):
    settings = Settings.load(data_dir=tmp_path, retention_days=1e-12 if cause == "retention" else None)
    with closing(Store(settings)) as store, closing(Store(settings)) as other:
        with store.folders.draft("dataset") as folder:
            save_source(Matrix(noise(3)), folder)
            identifier = store.datasets.add(folder).id
        with MemoryBudget(0).claim() as claim:
            store.datasets.open(identifier, claim, Control())
            if cause == "deletion":
                other.datasets.delete(identifier)
            other.clean_up()
            with pytest.raises(kmeansd.NotFoundError):
                store.datasets.open(identifier, claim, Control())
            np.testing.assert_array_equal(open_source(folder).values, noise(3))  # by name, as Dask's workers do
        other.clean_up()
        assert not list(tmp_path.glob("*/*"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's leases")
def test_saving_over_a_file_that_is_being_clustered_stops_that_request_alone(tmp_path):
    np.save(tmp_path / "rows.npy", noise())
    with ThreadPoolExecutor() as pool, serve(datasets_dir=tmp_path, workers=0) as server:

        def cluster(**options):
            (dataset,) = server.http.get("/v1/datasets").json()["items"]
            return server.http.post("/v1/cluster", json={"dataset": dataset["id"], **options})

        endless = pool.submit(cluster, **ENDLESS)
        eventually(lambda: metric(server, "kmeansd_memory_claimed_bytes") > 0)
        time.sleep(0.2)  # the body's own claim comes just before the file is opened
        np.save(tmp_path / "rows.npy", POINTS)
        assert "written to" in problem(endless.result(30), 409)
        assert cluster(k=2).json()["labels"] == LABELS


def test_a_change_that_cannot_be_held_off_fails_the_request_but_a_rename_does_not(tmp_path):
    (directory := tmp_path / "directory").mkdir()
    np.save(path := directory / "rows.npy", noise())
    os.utime(path, (0, 0))
    with closing(Store(Settings.load(data_dir=tmp_path, datasets_dir=directory))) as store:

        def sum_after(change):
            store.datasets.scan_directory()
            with MemoryBudget(0).claim() as claim:
                source = store.datasets.open(store.datasets.page(1).items[0].id, claim, Control())
                change()
                return source.values.sum()

        with path.open("r+b", buffering=0) as writer, pytest.raises(kmeansd.ConflictError):
            sum_after(lambda: np.save(writer, np.ones_like(noise())))
        np.save(tmp_path / "next.npy", POINTS)
        assert sum_after(lambda: (tmp_path / "next.npy").replace(path)) == noise().size


def test_the_first_read_of_the_operators_parquet_can_be_cancelled(tmp_path):
    (directory := tmp_path / "directory").mkdir()
    pq.write_table(pa.table({"x": noise()[:, 0]}), directory / "rows.parquet")
    with closing(Store(Settings.load(data_dir=tmp_path, datasets_dir=directory))) as store:
        store.datasets.scan_directory()
        identifier, cancelled = store.datasets.page(1).items[0].id, Control()
        cancelled.cancel()
        with MemoryBudget(2**30).claim() as claim:
            with pytest.raises(kmeansd.CancelledError):
                store.datasets.open(identifier, claim, cancelled)
            assert not list(tmp_path.glob("datasets/*"))
            assert store.datasets.open(identifier, claim, Control()).rows == len(noise())
