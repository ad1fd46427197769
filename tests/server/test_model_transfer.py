"""Model files out of a server and into one."""

import gzip
import io
import json
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
from numpy.lib import format as npy_format

import kmeansd
from kmeansd.runtime.archive import pack, unpack
from tests.server.samples import LABELS, PEOPLE, POINTS, npy, problem, stored_names
from tests.server.test_stored_folders import STORED

PARCELS = "city,weight,sent,paid,rating,price\n" + "".join(
    f"{['Oslo', 'Rome', 'Bern'][row % 3]},{row % 7 + 1} kg,2024-01-{row % 28 + 1:02},{row % 2 == 0},"
    f"{['agree', 'neutral', 'disagree'][row // 3 % 3]},{1.2**row:.2f}\n"
    for row in range(60)
)


@pytest.fixture(scope="module")
def parcels():
    """This file uses every kind of column."""
    return kmeansd.fit(PARCELS.encode(), k=2, columns=PARCELS.partition("\n")[0].split(","))._model.to_bytes()


def test_a_model_goes_from_a_notebook_to_a_server_and_back(client, tmp_path):
    fitted = kmeansd.fit(PEOPLE, k=2)
    fitted.save(tmp_path / "a.model")
    for model in (fitted, tmp_path / "a.model", (tmp_path / "a.model").read_bytes()):
        stored = client.upload_model(model)
        assert (stored.kind, stored.k, stored.columns) == ("table", 2, 2)
        assert client.predict(stored, PEOPLE).labels.tolist() == LABELS
        client.download_model(stored, tmp_path / "b.model")
        assert (tmp_path / "b.model").read_bytes() == (tmp_path / "a.model").read_bytes()


def test_a_file_comes_bare_gzipped_or_in_a_form(http, client):
    download = http.get(f"/v1/models/{(model := client.cluster(POINTS, k=2, save=True).model)}/file")
    assert download.headers["content-disposition"] == f'attachment; filename="{model}.model"'
    file = download.content
    for body in ({"content": file}, {"content": gzip.compress(file)}, {"files": {"file": file}}):
        response = http.post("/v1/models", **body)
        assert response.status_code == 201
        assert http.post(f"{response.headers['location']}/predict", json=POINTS).json()["labels"] == LABELS
    assert "'k'" in problem(http.post("/v1/models?k=3", content=file), 422)


def test_the_first_releases_files_are_accepted(client):
    with ZipFile(STORED / "0.1.0.zip") as archive:
        for name, then in json.loads(archive.read("written.json"))["model files"].items():
            stored = client.upload_model(archive.read(f"files/{name}.model"))
            assert client.predict(stored, archive.read(f"files/{name}")).labels.tolist() == then["labels"]


def replace_member(file, name, content):
    changed = io.BytesIO()
    with ZipFile(io.BytesIO(file)) as old, ZipFile(changed, "w", ZIP_DEFLATED) as new:
        for member in old.namelist():
            new.writestr(member, content if member == name else old.read(member))
    return changed.getvalue()


def test_a_damaged_or_oversized_file_is_refused_and_leaves_nothing(server, http, parcels):
    before, header = stored_names(server), io.BytesIO()
    npy_format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    promises_much = replace_member(parcels, "centers.npy", header.getvalue())
    for content in (b"", PEOPLE, npy(POINTS), parcels[:-9], parcels.replace(b"Oslo", b"Olso"), promises_much):
        assert "not a whole model" in problem(http.post("/v1/models", content=content), 422)
    bomb = replace_member(parcels, "centers.npy", npy(np.zeros(2**21)))
    assert "unpacks to" in problem(http.post("/v1/models", content=bomb), 413)
    later = pack(unpack(parcels) | {"version": 99})
    assert "later version" in problem(http.post("/v1/models", content=later), 422)
    assert stored_names(server) == before


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine"])
@pytest.mark.parametrize("algorithm", ["auto", "medoids"])
def test_centroids_must_be_the_centres_that_label(client, metric, algorithm):
    places = np.random.default_rng(0).uniform([-60, 0], [60, 360], (50, 2)).astype("f4")
    stored = unpack(kmeansd.fit(places, k=3, metric=metric, algorithm=algorithm)._model.to_bytes())
    assert client.upload_model(pack(stored)).k == 3
    with pytest.raises(kmeansd.BadInputError, match="not a whole model"):
        client.upload_model(pack(stored | {"centroids": stored["centroids"][::-1]}))


@pytest.mark.parametrize("part", [{"names": ["one"]}, {"names": [1, 2]}, {"sizes": [3, -1]}, {"sizes": "12"}])
def test_names_and_sizes_must_be_one_for_each_cluster(client, part):
    stored = unpack(kmeansd.fit(np.eye(4), k=2, include="profile")._model.to_bytes())
    with pytest.raises(kmeansd.BadInputError, match="not a whole model"):
        client.upload_model(pack(stored | part))


def iter_changed(value):
    """Yield copies of a stored model in which one part is replaced."""
    if isinstance(value, np.ndarray):
        yield from (
            value[1:],
            np.zeros_like(value),
            -value,
            value * 1e200,
            value.astype("f4"),
            np.asfortranarray(value),
        )
    yield from (None, "%Q\\E(", -1, 0, 1e300, 1e-320, [], {}, [1], ["a"])
    if isinstance(value, dict):
        for name, each in value.items():
            yield from (value | {name: changed} for changed in iter_changed(each))
    elif isinstance(value, list):
        for index in range(len(value) if value and isinstance(value[0], dict) else min(len(value), 1)):
            yield from ([*value[:index], each, *value[index + 1 :]] for each in iter_changed(value[index]))


def test_whatever_is_accepted_predicts(parcels, tmp_path):
    path, rows, n_accepted = tmp_path / "a.model", (PARCELS + ",3 kg,,,,\nParis,,,,,7\n").encode(), 0
    for changed in iter_changed(unpack(parcels)):
        if isinstance(changed, dict):
            path.write_bytes(pack(changed))
            try:
                assert np.isfinite(kmeansd.predict(path, rows).distances).all()
                n_accepted += 1
            except kmeansd.BadInputError as error:
                if not any(cause in str(error) for cause in ("not a whole", "later version", "needs a column")):
                    raise
    assert n_accepted > 20
