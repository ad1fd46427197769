"""Every release's data folder must keep working. Run as a module, this writes the current version's, once."""

import io
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kmeansd
from tests.server.samples import LABELS, PEOPLE, POINTS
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


def test_this_version_has_one():
    assert (STORED / f"{kmeansd.__version__}.zip").exists()


def fill(server, client):
    picture = io.BytesIO()
    Image.fromarray(np.uint8([[[250, 0, 0], [240, 9, 0], [0, 0, 200]]] * 2)).save(picture, "PNG")
    fits = {
        client.upload(POINTS).id: {"metric": "cosine", "include": ["distances", "metrics", "history"]},
        client.upload(PEOPLE).id: {"columns": ["name", "age", "income"], "include": ["profile"], "output": "csv"},
        client.upload(picture.getvalue()).id: {},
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
        Path(folder, "written.json").write_text(json.dumps(written, indent=1))
        shutil.make_archive(STORED / kmeansd.__version__, "zip", folder)


if __name__ == "__main__":
    write_current()
