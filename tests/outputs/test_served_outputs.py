import io
import json
import re
import shutil
import socket

import numpy as np
import psutil
import pytest
from PIL import Image

import kmeansd
from tests.answers import as_csv, as_png, customers, rendered
from tests.servers import ROOT, Server, eventually, serve


@pytest.fixture(scope="module")
def server():
    with serve() as running:
        yield running


@pytest.mark.parametrize(
    ("body", "later"),
    [
        pytest.param(as_csv(customers()), ["csv", "parquet", "plot", "steps"], id="table"),
        pytest.param(b"lng,lat\n179,1\n-179,2\n178,\n170,5\n-170,9\n175,-4\n", ["csv", "plot", "steps"], id="places"),
        pytest.param(as_png(Image.linear_gradient("L").resize((9, 30))), ["csv", "image", "plot"], id="image"),
    ],
)
def test_a_stored_job_gives_each_output_as_a_direct_call_does(server, body, later):
    with kmeansd.Client(server.url) as client:
        job = client.submit(body, k=4, algorithm="auto")
        for output in later:
            assert client.render_result(job, output).content == rendered(body, output, k=4, algorithm="auto"), output


def test_a_columns_name_stays_text_in_the_headers(server):
    name = "<script>\x1b=1+1 é"
    body = f'"{name}\r\nSet-Cookie: a=b",y\n' + "".join(f"{row}.5,{row % 3}\n" for row in range(20)) + "oops,1\n"
    reply = server.http.post("/v1/cluster?k=2&output=csv", content=body)
    header = reply.headers["Kmeansd-Warnings"]
    assert (header.isascii(), header.isprintable(), "Set-Cookie" in reply.headers) == (True, True, False)
    assert "=1+1 é" in json.loads(header)[0]


def test_a_small_job_of_many_iterations_gives_its_steps_afterwards(server):
    with kmeansd.Client(server.url) as client:
        job = client.submit(as_csv(customers()), k=4, algorithm="sampled", sample_rate=0.2, max_iter=500)
        assert Image.open(io.BytesIO(client.render_result(job, "steps").content)).n_frames == 60


def test_hanging_up_stops_a_drawing_and_frees_its_memory(server):
    def claimed():
        return float(re.search(r"^kmeansd_memory_claimed_bytes (\S+)", server.http.get("/metrics").text, re.M)[1])

    points = np.random.default_rng(0).normal(size=(20_000, 2))
    with kmeansd.Client(server.url) as client:
        job = client.submit(points, k=10_000, algorithm="sampled", sample_rate=0.01, init="rows", max_iter=60)
        client.result(job)
    with socket.create_connection((server.http.base_url.host, server.http.base_url.port)) as caller:
        caller.sendall(f"GET /v1/jobs/{job.id}/result?output=steps HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        eventually(claimed)
        process = psutil.Process(server.process.pid)
        began = process.cpu_times().user
    eventually(lambda: not claimed())
    assert process.cpu_times().user - began < 3  # the first drawing also imports Matplotlib


def test_a_first_releases_jobs_still_give_their_steps(tmp_path):
    shutil.unpack_archive(ROOT / "tests/server/stored/0.1.0.zip", tmp_path)
    with Server(tmp_path, workers=0) as server, kmeansd.Client(server.url) as client:
        for job in json.loads((tmp_path / "written.json").read_text())["fits"].values():
            steps = Image.open(io.BytesIO(client.render_result(job, "steps").content))
            assert steps.n_frames == client.result(job).iterations + 1


def test_empty_vectors_are_refused_as_bad_input(server):
    assert server.http.post("/v1/cluster?k=1&output=csv", json=[{"vector": []}] * 40).status_code in (400, 422)


@pytest.fixture(scope="module")
def small_server():
    with serve(max_memory_bytes="128MiB") as running:
        yield running


def as_npy(*shape):
    np.save(file := io.BytesIO(), np.random.default_rng(0).normal(size=shape))
    return file.getvalue()


@pytest.mark.parametrize(
    ("make_body", "query"),
    [
        pytest.param(
            lambda: as_png(Image.linear_gradient("L").resize((2000, 2000)).quantize(16)), "k=8&output=image", id="image"
        ),
        pytest.param(lambda: b"a,b,c\n" + b"1.25,2.25,3.5\n4.25,5.5,6.25\n" * 150_000, "k=2&output=csv", id="csv"),
        pytest.param(lambda: as_npy(60, 5000), "k=4&include=history&output=npz", id="history"),
    ],
)
def test_a_request_that_fits_the_budget_is_not_refused(small_server, make_body, query):
    assert small_server.http.post(f"/v1/cluster?{query}", content=make_body()).status_code == 200


def test_a_history_is_refused_only_once_it_outgrows_the_budget(small_server):
    rows = np.random.default_rng(0).normal(size=(60, 5000))
    endless = {"algorithm": "sampled", "sample_rate": 0.2, "max_iter": 10**6, "time_limit": 600}
    with kmeansd.Client(small_server.url) as client:
        assert client.result(client.submit(rows, k=4, include="history", max_iter=10**6)).history
        with pytest.raises(kmeansd.TooLargeError, match="KMEANSD_MAX_MEMORY_BYTES"):
            client.cluster(rows, k=4, include="history", **endless)
        job = client.submit(rows, k=4, include="history", **endless)
        with pytest.raises(kmeansd.KmeansdError, match="KMEANSD_MAX_MEMORY_BYTES"):
            client.result(job)
