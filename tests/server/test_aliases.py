"""Aliases, through real servers. test_store.py has their races on both databases."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kmeansd
from tests.server.samples import LABELS, PEOPLE, POINTS, problem
from tests.servers import Server


def save(client):
    return client.cluster(POINTS, k=2, save=True).model


def test_a_job_that_has_succeeded_stands_for_its_model(client):
    job = client.wait(client.submit(POINTS, k=2))
    assert client.set_alias("nightly", job).model == job.model
    client.delete_alias("nightly")


def test_an_alias_from_making_to_removal(http, client):
    old, new = save(client), save(client)
    made = client.set_alias("live", old)
    assert client.predict("live", POINTS).model == old
    for name in (old, "live"):
        assert "'live'" in problem(http.delete(f"/v1/models/{name}"), 409)
    moved = client.set_alias("live", new)
    assert (moved.model, moved.created_at) == (new, made.created_at)
    assert client.predict(made, POINTS).model == new
    assert client.alias("live") == moved == next(client.aliases())
    client.delete(old)
    client.delete_alias("live")
    assert "'live'" in problem(http.post("/v1/models/live/predict", json=POINTS), 404)
    problem(http.delete("/v1/aliases/live"), 404)
    client.delete(new)


def test_the_name_works_wherever_an_id_does(server, http, client, tmp_path):
    model = client.set_alias("people.v-1", client.cluster(PEOPLE, k=2, save=True)).model
    assert client.model("people.v-1").id == model
    assert client.render_prediction("people.v-1", PEOPLE).model == model
    assert http.get("/v1/models/people.v-1/file").content == http.get(f"/v1/models/{model}/file").content
    assert client.cluster(PEOPLE, start_from="people.v-1").labels.tolist() == LABELS
    assert client.result(client.submit(PEOPLE, start_from="people.v-1")).labels.tolist() == LABELS
    assert client.set_alias("copy", "people.v-1").model == model
    command = [sys.executable, "-m", "kmeansd", "predict", "people.v-1", "-", "--server", server.url, "--json"]
    run = subprocess.run([*command, "-o", tmp_path / "a.csv"], input=PEOPLE, capture_output=True, check=True)
    assert json.loads(run.stdout)["model"] == model


def test_a_bad_name_or_target_is_refused(http, client):
    model = save(client)
    for name in (model, "-a", "a b", "ö", "a%00", "a" * 65):
        assert "cannot be an alias" in problem(http.put(f"/v1/aliases/{name}", json={"model": model}), 422)
        problem(http.get(f"/v1/aliases/{name}"), 404)
    for body in (b"", b"[]", b'{"model": 1}', b'{"model": "a", "k": 2}'):
        assert "must name a model" in problem(http.put("/v1/aliases/a", content=body), 422)
    for target in ("model_" + "0" * 32, "nothing", "\0", client.upload(POINTS).id):
        problem(http.put("/v1/aliases/a", json={"model": target}), 404)
    with pytest.raises(kmeansd.BadInputError, match="cannot be an alias"):
        client.delete_alias(f"../models/{model}")


def test_moving_under_load_fails_no_request_and_reaches_another_server(server, client):
    model, done = client.set_alias("busy", save(client)).model, threading.Event()

    def keep_asking(url):
        with kmeansd.Client(url, retries=0) as caller:
            while not done.is_set():
                assert caller.predict("busy", POINTS).labels.tolist() == LABELS
                assert caller.model("busy").k == caller.cluster(POINTS, start_from="busy").k == 2

    with Server(server.data_dir, workers=0) as other, ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_asking, url) for url in (server.url, other.url) * 2]
        try:
            for _ in range(15):
                old, model = model, client.set_alias("busy", save(client)).model
                client.delete(old)
                assert client.predict("busy", POINTS).model == model
            time.sleep(1)
            assert other.http.post("/v1/models/busy/predict", json=POINTS).json()["model"] == model
        finally:
            done.set()
        for caller in callers:
            caller.result()
