import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

import kmeansd
from tests.server.samples import LABELS, PEOPLE, POINTS, noise
from tests.servers import ROOT

VALUES = noise(3000, 4)
ARRAYS = {
    "float32": VALUES.astype(np.float32),
    "strided": np.asfortranarray(VALUES)[::2, ::-1],
    "bytes": (VALUES * 20 + 100).astype(np.uint8),
    "flat list": VALUES[:, 0].tolist(),
    "frame": pd.DataFrame(VALUES, columns=list("abcd")).assign(note="text"),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_it_answers_as_the_local_call_does(client, name):
    options = {"k": 4, "include": ["distances", "metrics", "history"], "init": "k-means++"}
    remote, local = client.cluster(ARRAYS[name], **options).to_dict(), kmeansd.fit(ARRAYS[name], **options).to_dict()
    np.testing.assert_equal(remote | {"seconds": 0}, local | {"seconds": 0})


def test_long_options_travel_too(client):
    options = {"weights": np.abs(VALUES[:, 0]), "init": VALUES[:5]}
    np.testing.assert_array_equal(client.cluster(VALUES, **options).centroids, kmeansd.fit(VALUES, **options).centroids)


def test_files_go_as_they_are(client, tmp_path):
    (tmp_path / "people.csv").write_bytes(PEOPLE)
    rendered = client.render(tmp_path / "people.csv", "csv", k=2)
    assert (rendered.k, rendered.warnings) == (2, [])
    assert rendered.content.startswith(b"name,age,income,cluster,distance")
    assert client.cluster(str(tmp_path / "people.csv"), k=2, columns=["age"]).labels.tolist() == LABELS


def test_jobs_show_progress(client, capsys):
    seen = []
    job = client.submit(noise(), k=50, algorithm="batch", n_init=10**8, time_limit=1.5)
    assert client.wait(job, progress=seen.append).status == "succeeded"
    assert any(state.progress for state in seen)
    client.result(job, progress=True)
    assert "succeeded" in capsys.readouterr().err


def test_failures_are_typed(client):
    with pytest.raises(kmeansd.BadOptionError, match="seed"):
        client.cluster(POINTS, sead=1)
    with pytest.raises(kmeansd.UnsupportedFormatError):
        client.cluster(b"%PDF-1.7")
    with pytest.raises(kmeansd.NotFoundError):
        client.job("job_" + "0" * 32)


@contextmanager
def flaky_relay(server, script):
    """Passes requests on to the server, but treats the first ones as the script says."""

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            step, body = script.pop(0) if script else "pass", self.rfile.read(int(self.headers["Content-Length"]))
            status, content = 503, b""
            if step != "refuse":
                response = server.http.post(self.path, content=body, headers=dict(self.headers))
                status, content = response.status_code, response.content
            if step != "lose the reply":
                self.send_response(status)
                self.end_headers()
                self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        try:
            yield kmeansd.Client(f"127.0.0.1:{relay.server_port}", retries=2)
        finally:
            relay.shutdown()


def test_a_retried_submission_makes_one_job(server, client):
    before = {job.id for job in client.jobs()}
    with flaky_relay(server, ["refuse", "lose the reply"]) as relayed:
        job = relayed.submit(POINTS, k=2)
    assert {each.id for each in client.jobs()} - before == {job.id}


def test_an_upload_is_repeated_only_if_it_cannot_have_been_stored(server, client):
    before = len(list(client.datasets()))
    with flaky_relay(server, ["refuse", "lose the reply"]) as relayed, pytest.raises(kmeansd.UnavailableError):
        relayed.upload(POINTS)
    assert len(list(client.datasets())) == before + 1


def test_retries_end(server):
    with flaky_relay(server, ["refuse"] * 3) as relayed, pytest.raises(kmeansd.UnavailableError):
        relayed.cluster(POINTS, k=2)


def test_it_loads_neither_numba_nor_the_server(server):
    script = f"""
import sys, kmeansd
kmeansd.Client({server.url!r}).cluster([1, 2, 9], k=2)
print(sorted({{"numba", "fastapi", "starlette", "uvicorn", "sqlalchemy"}} & sys.modules.keys()))"""
    environment = {"PYTHONPATH": f"{ROOT}/service:{ROOT}/kernels"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == "[]"


def test_a_long_poll_fits_within_the_timeout_which_is_not_retried():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        kmeansd.Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.4) as impatient,
    ):
        with pytest.raises(kmeansd.UnavailableError, match="timed out"):
            impatient.wait("job_" + "0" * 32)
        with silent.accept()[0] as first:
            assert b"?wait=0.200 " in first.recv(1000)
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_result_stands_for_its_model(client):
    result = client.cluster(PEOPLE, k=2, save=True)
    assert client.predict(result, PEOPLE).labels.tolist() == LABELS
    assert client.cluster(PEOPLE, start_from=client.model(result)).labels.tolist() == LABELS
    assert client.render_prediction(result, PEOPLE).content.startswith(b"name,age,income,cluster,distance")
    with pytest.raises(kmeansd.BadOptionError, match="include=metrics"):
        client.predict(result, PEOPLE, include=["distances", "metrics"])
    with pytest.raises(kmeansd.NotFoundError, match="save=True"):
        client.predict(client.cluster(PEOPLE, k=2).model, PEOPLE)


def test_lloyd_and_random_are_batch_and_rows_through_every_interface(client, http, tmp_path):
    rows, names = noise(300, 2), {"k": 6, "algorithm": "lloyd", "init": "random"}
    np.save(path := tmp_path / "rows.npy", rows)
    command = [
        sys.executable,
        "-m",
        "kmeansd",
        "fit",
        path,
        "--json",
        *(f"--{name}={value}" for name, value in names.items()),
    ]
    printed = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, capture_output=True, check=True
    )
    answers = [
        kmeansd.fit(rows, **names).to_dict(),
        client.result(client.submit(rows, **names)).to_dict(),
        http.post("/v1/cluster", params=names, content=path.read_bytes()).json(),
        http.post("/v1/cluster", json={"data": rows.tolist(), **names}).json(),
        json.loads(printed.stdout),
    ]
    expected = kmeansd.fit(rows, k=6, algorithm="batch", init="rows")
    for answer in answers:
        assert answer["algorithm"] == "batch"
        np.testing.assert_array_equal(answer["centroids"], expected.centroids)
