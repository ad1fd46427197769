"""Every release's data folder and model files must keep working. Run as a module, this writes this version's."""

import io
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kmeansd
from tests.server.samples import LABELS, PEOPLE, POINTS, npy
from tests.servers import Server

STORED = Path(__file__).with_name("stored")
WAITING = {"k": 2, "weights": [1, 2, 3, 4, 5], "idempotency_key": "left waiting"}


def assert_still_holds(now, then):
    """Later versions may add fields."""
    assert {name: now[name] for name in then} == then


@pytest.mark.parametrize("archive", sorted(STORED.glob("*.zip")), ids=lambda path: path.stem)
def test_a_released_versions_folder_opens(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    written = json.loads((tmp_path / "written.json").read_text())
    with Server(tmp_path) as server, kmeansd.Client(server.url) as client:
        for path, answer in written["answers"].items():
            assert_still_holds(server.http.get(path).json(), answer)
        for dataset, job in written["fits"].items():
            result = client.result(job)
            assert client.predict(result.model, dataset).labels.tolist() == result.labels.tolist()
            assert client.cluster(dataset, start_from=result.model).labels.tolist() == result.labels.tolist()
            assert client.render_result(job, "csv").content.count(b"\n") == len(result.labels) + 1
        assert client.submit(POINTS, **WAITING).id == written["waiting"]
        assert client.result(written["waiting"]).labels.tolist() == LABELS


@pytest.mark.parametrize("archive", sorted(STORED.glob("*.zip")), ids=lambda path: path.stem)
def test_a_released_versions_model_files_label_as_they_did(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    for name, then in json.loads((tmp_path / "written.json").read_text())["model files"].items():
        model, rows = tmp_path / "files" / f"{name}.model", tmp_path / "files" / name
        prediction = kmeansd.predict(model, rows)
        assert prediction.labels.tolist() == then["labels"]
        assert prediction.distances == pytest.approx(then["distances"])
        assert kmeansd.fit(rows, start_from=model).labels.tolist() == then["labels"]


def test_this_version_has_one():
    assert (STORED / f"{kmeansd.__version__}.zip").exists()


def picture():
    file = io.BytesIO()
    Image.fromarray(np.uint8([[[250, 0, 0], [240, 9, 0], [0, 0, 200]]] * 2)).save(file, "PNG")
    return file.getvalue()


def save_models(folder):
    """Between them, these use every part of the format."""
    parcels = "city;weight;price\nOslo;2 kg;1,5\nOslo;3 kg;\n;2 kg;1,25\nRome;40 kg;9,5\nRome;44 kg;9,75\n"
    fits = {
        "table": (parcels.encode(), {"columns": ["city", "weight", "price"]}),
        "vectors": (json.dumps([{"embedding": row} for row in POINTS]).encode(), {"metric": "cosine"}),
        "matrix": (npy(POINTS), {}),
        "picture": (picture(), {}),
    }
    folder.mkdir()
    for name, (content, options) in fits.items():
        (folder / name).write_bytes(content)
        result = kmeansd.fit(content, k=2, include=["distances"], **options)
        result.save(folder / f"{name}.model")
        yield name, {"labels": result.labels.tolist(), "distances": result.distances.tolist()}


def fill(server, client):
    fits = {
        client.upload(POINTS).id: {"metric": "cosine", "include": ["distances", "metrics", "history"]},
        client.upload(PEOPLE).id: {"columns": ["name", "age", "income"], "include": ["profile"], "output": "csv"},
        client.upload(picture()).id: {},
        client.generate(centers=2, rows_per_center=5).id: {"algorithm": "medoids"},
    }
    jobs = {dataset: client.wait(client.submit(dataset, k=2, **options)).id for dataset, options in fits.items()}
    client.wait(client.submit(POINTS, k=99))
    records = {"datasets": client.datasets(), "jobs": client.jobs(), "models": client.models()}
    paths = [f"/v1/{kind}/{record.id}" for kind, listed in records.items() for record in listed]
    paths += [f"/v1/jobs/{job}/result?output=json" for job in jobs.values()]
    return {"fits": jobs, "answers": {path: server.http.get(path).raise_for_status().json() for path in paths}}


def write_current():
    if (STORED / f"{kmeansd.__version__}.zip").exists():
        raise SystemExit("This version's folder is stored already.")
    with tempfile.TemporaryDirectory() as folder:
        with Server(folder) as server:
            written = fill(server, kmeansd.Client(server.url))
            server.stop()
        with Server(folder, workers=0) as server:
            written["waiting"] = kmeansd.Client(server.url).submit(POINTS, **WAITING).id
            server.stop()
        written["model files"] = dict(save_models(Path(folder, "files")))
        Path(folder, "written.json").write_text(json.dumps(written, indent=1))
        shutil.make_archive(STORED / kmeansd.__version__, "zip", folder)


if __name__ == "__main__":
    write_current()
