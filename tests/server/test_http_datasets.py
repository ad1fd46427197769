import gzip
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.server.samples import LABELS, PEOPLE, POINTS, noise, npy, problem, stored_names
from tests.servers import eventually, serve

UPLOADS = {
    "object": ({"json": {"data": POINTS}}, 2),
    "npy": ({"content": npy(POINTS)}, 2),
    "gzipped npy": ({"content": gzip.compress(npy(POINTS))}, 2),
    "csv": ({"content": PEOPLE.replace(b",", b";"), "params": {"delimiter": ";"}}, 3),
    "form": ({"files": {"file": PEOPLE}}, 3),
}


@pytest.mark.parametrize("form", UPLOADS)
def test_a_dataset_from_upload_to_deletion(server, http, form):
    request, columns = UPLOADS[form]
    created = http.post("/v1/datasets", **request)
    dataset, place = created.json(), created.headers["Location"]
    assert (created.status_code, dataset["rows"], dataset["columns"]) == (201, 5, columns)
    assert http.get(place).json() == dataset == http.get("/v1/datasets").json()["items"][0]
    assert http.post("/v1/cluster", json={"dataset": dataset["id"], "k": 2}).json()["labels"] == LABELS
    assert http.delete(place).status_code == 204
    assert dataset["id"] not in stored_names(server)
    problem(http.get(place), 404)
    problem(http.delete(place), 404)


def test_options_in_the_wrong_place_are_pointed_out(http):
    dataset = http.post("/v1/datasets?k=2", content=PEOPLE).json()
    assert "'k'" in dataset["warnings"][0]
    assert "upload" in problem(http.post("/v1/cluster", json={"dataset": dataset["id"], "decimal": ","}), 422)


def test_a_bad_upload_leaves_nothing(server, http):
    before = stored_names(server)
    assert "truncated" in problem(http.post("/v1/datasets", content=npy(noise())[:-8]), 422)
    assert stored_names(server) <= before


def test_pages_cover_every_dataset_once(http):
    made = [http.post("/v1/datasets", json=POINTS).json()["id"] for _ in range(5)]
    seen, query = [], {"limit": 2}
    while True:
        page = http.get("/v1/datasets", params=query).json()
        seen += [item["id"] for item in page["items"]]
        if page["next"] is None:
            break
        query["cursor"] = page["next"]
    assert seen[:5] == made[::-1]
    assert len(set(seen)) == len(seen)


def test_generated_blobs_have_their_centres_and_spread(client):
    blobs = {"centers": [[0, 0], [20, 5]], "rows_per_center": 4000, "std": 2, "seed": 3}
    first, again = (client.cluster(client.generate(**blobs), init=blobs["centers"]) for _ in range(2))
    assert first.sizes.tolist() == [4000, 4000]
    np.testing.assert_allclose(first.centroids, blobs["centers"], atol=0.15)
    assert first.inertia / 16_000 == pytest.approx(2**2, rel=0.05)
    assert first.inertia == again.inertia
    counted = client.generate(centers=4, columns=3, rows_per_center=10)
    assert (counted.rows, counted.columns) == (40, 3)


@pytest.mark.parametrize("blobs", [{"centers": [[1, 2], [3]]}, {"centers": 0}, {"std": -1}, {"rows": 5}, [1]])
def test_bad_blobs_are_refused(http, blobs):
    assert problem(http.post("/v1/datasets/generate", json=blobs), 422)


def test_the_operators_folder_gives_datasets_and_nothing_outside_it(tmp_path):
    directory, outside = tmp_path / "directory", tmp_path / "outside"
    (directory / "sub").mkdir(parents=True)
    outside.mkdir()
    np.save(directory / "points.npy", POINTS)
    pq.write_table(pa.table(dict(zip("xy", np.transpose(POINTS), strict=True))), directory / "sub" / "table.parquet")
    np.save(outside / "private.npy", POINTS)
    (directory / "link.npy").symlink_to(outside / "private.npy")
    (directory / "linked").symlink_to(outside)
    (directory / "broken.parquet").write_text("not Parquet")

    with serve(datasets_dir=directory) as server:
        http = server.http

        def listed():
            return {item["file"]: item for item in http.get("/v1/datasets").json()["items"]}

        found = listed()
        assert found == listed()
        assert {name: (item["rows"], item["columns"]) for name, item in found.items()} == {
            "points.npy": (5, 2),
            "sub": (5, 2),
            "sub/table.parquet": (5, 2),
        }
        for item in found.values():
            job = http.post("/v1/jobs", json={"dataset": item["id"], "k": 2}).headers["Location"]
            http.get(f"{job}?wait=600")
            assert http.get(f"{job}/result").json()["labels"] == LABELS
            assert "read-only" in problem(http.delete(f"/v1/datasets/{item['id']}"), 409)
        problem(http.post("/v1/cluster", json={"dataset": "../outside/private.npy"}), 404)

        stamp = (directory / "points.npy").stat().st_mtime_ns
        os.utime(outside / "private.npy", ns=(stamp, stamp))
        (directory / "link.npy").replace(directory / "points.npy")
        assert "changed" in problem(http.post("/v1/cluster", json={"dataset": found["points.npy"]["id"]}), 404)
        assert listed().keys() == {"sub", "sub/table.parquet"}
    assert (outside / "private.npy").exists()


def test_the_operators_parquet_is_read_once_within_the_budget_and_its_copy_goes_with_it(tmp_path):
    pq.write_table(pa.table(dict(zip("xy", np.transpose(POINTS), strict=True))), tmp_path / "small.parquet")
    pq.write_table(pa.table({"x": noise(2_000_000, 1)[:, 0]}), tmp_path / "large.parquet")
    with serve(datasets_dir=tmp_path, max_memory_bytes="20MiB", workers=0) as server:
        ids = {item["file"]: item["id"] for item in server.http.get("/v1/datasets").json()["items"]}
        assert "memory" in problem(server.http.post("/v1/jobs", json={"dataset": ids["large.parquet"]}), 413)

        def copy_after_a_fit():
            fit = server.http.post("/v1/cluster", json={"dataset": ids["small.parquet"], "k": 2})
            assert fit.json()["labels"] == LABELS
            return {path: path.stat().st_mtime_ns for path in server.data_dir.glob("datasets/*/*")}

        assert copy_after_a_fit() == copy_after_a_fit() != {}
        (tmp_path / "small.parquet").unlink()
        server.http.get("/v1/datasets")
        eventually(lambda: not stored_names(server))
