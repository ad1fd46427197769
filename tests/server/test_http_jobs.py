import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import kmeansd
from tests.server.samples import ENDLESS, LABELS, PEOPLE, POINTS, noise, problem, stored_names
from tests.servers import eventually


@pytest.fixture
def endless(client):
    """Submit a job that occupies the worker until it is cancelled."""
    job = client.submit(noise(), **ENDLESS)
    eventually(lambda: client.job(job).progress)
    yield job
    if job.id in [each.id for each in client.jobs()]:
        client.cancel(job)


def without_times(result):
    return {name: value for name, value in result.items() if name not in ("seconds", "model")}


def test_a_job_gives_what_cluster_gives(http):
    request = {"content": PEOPLE, "params": {"k": 2, "include": "distances,history", "weights": "1,2,3,4,5"}}
    accepted = http.post("/v1/jobs", **request)
    place = accepted.headers["Location"]
    assert (accepted.status_code, place) == (202, f"/v1/jobs/{accepted.json()['id']}")
    job = http.get(f"{place}?wait=600").json()
    result = http.get(f"{place}/result").json()
    assert (job["status"], job["attempts"], job["problem"]) == ("succeeded", 1, None)
    assert result["model"] == job["model"]
    assert without_times(result) == without_times(http.post("/v1/cluster", **request).json())
    assert (
        http.get(f"{place}/result?output=csv").text
        == http.post("/v1/cluster", content=PEOPLE, params=request["params"] | {"output": "csv"}).text
    )


def test_a_failure_names_its_cause(http, client):
    job = client.wait(client.submit(POINTS, k=9))
    assert (job.status, job.problem.status, job.model) == ("failed", 422, None)
    assert "5 rows" in problem(http.get(f"/v1/jobs/{job.id}/result"), 409)
    with pytest.raises(kmeansd.BadInputError, match="5 rows"):
        client.result(job)


def test_a_result_comes_in_any_output_that_suits_its_rows(http, client):
    job = client.wait(client.submit(POINTS, k=2))
    assert client.render_result(job, "plot").content.startswith(b"\x89PNG")
    assert "image" in problem(http.get(f"/v1/jobs/{job.id}/result?output=image"), 422)


def test_bad_requests_are_refused_at_once(http):
    problem(http.post("/v1/jobs?k=0", json=POINTS), 422)
    problem(http.post("/v1/jobs", json={"dataset": "dataset_" + "0" * 32}), 404)
    problem(http.post("/v1/jobs", json={"data": POINTS, "start_from": "model_" + "0" * 32}), 404)


def test_a_key_gives_one_job_and_refuses_a_changed_request(http):
    def submit(**request):
        return http.post("/v1/jobs", headers={"Idempotency-Key": "monday"}, **request)

    with ThreadPoolExecutor(6) as pool:
        (job,) = set(pool.map(lambda _: submit(json={"data": POINTS, "k": 2, "seed": 1}).json()["id"], range(6)))
    assert submit(json={"seed": 1, "k": 2, "data": POINTS}).json()["id"] == job
    assert "Idempotency-Key" in problem(submit(json={"data": POINTS, "k": 3, "seed": 1}), 422)
    assert "Idempotency-Key" in problem(submit(json={"data": POINTS[::-1], "k": 2, "seed": 1}), 422)


def test_events_follow_a_job_to_its_end(http, client, endless):
    states = []
    with http.stream("GET", f"/v1/jobs/{endless.id}/events") as stream:
        assert stream.headers["Content-Type"].startswith("text/event-stream")
        for line in stream.iter_lines():
            if line.startswith("data: "):
                states.append(json.loads(line.removeprefix("data: ")))
                client.cancel(endless)
    assert states[0]["progress"].keys() == {"stage", "done", "limit"}
    assert (states[0]["status"], states[-1]["status"]) == ("running", "cancelled")


def test_cancelling_frees_the_worker(http, client, endless):
    queued, following = client.submit(POINTS, k=2), client.submit(POINTS, k=2)
    assert http.get(f"/v1/jobs/{queued.id}?wait=0.1").json()["status"] == "queued"
    assert "queued" in problem(http.get(f"/v1/jobs/{queued.id}/result"), 409)
    assert [client.cancel(job).status for job in (queued, endless)] == ["cancelled"] * 2
    assert client.result(following).labels.tolist() == LABELS
    assert client.cancel(following).status == "succeeded"
    assert client.job(queued).attempts == 0
    with pytest.raises(kmeansd.CancelledError):
        client.result(endless)


def test_a_worker_that_does_not_heed_a_cancel_is_replaced(server, client, endless):
    (worker,) = server.workers()
    worker.suspend()
    client.cancel(endless)
    assert client.result(client.submit(POINTS, k=2)).labels.tolist() == LABELS
    assert not psutil.pid_exists(worker.pid)


def test_deleting_what_a_job_needs_does_not_break_it(server, http, client, endless):
    dataset, model = client.upload(PEOPLE), client.cluster(PEOPLE, k=2, save=True).model
    job = client.submit(dataset, start_from=model, output="csv")
    client.delete(dataset)
    client.delete(model)
    problem(http.post("/v1/jobs", json={"dataset": dataset.id}), 404)
    client.delete(endless)
    assert client.result(job).labels.tolist() == LABELS
    assert http.get(f"/v1/jobs/{job.id}/result").text.startswith("name,age,income,cluster,distance")
    assert "dataset" in problem(http.get(f"/v1/jobs/{job.id}/result?output=parquet"), 409)
    eventually(lambda: not {dataset.id, model, endless.id} & stored_names(server))


def test_a_job_and_its_model_are_deleted_separately(server, client):
    first, second = (client.wait(client.submit(PEOPLE, k=2)) for _ in range(2))
    before = stored_names(server)
    client.delete(first)
    client.delete(second.model)
    assert sorted(name.partition("_")[0] for name in before - stored_names(server)) == ["job", "model", "result"]
    assert client.predict(first.model, PEOPLE).labels.tolist() == LABELS
    assert client.render_result(second, "csv").content.count(b"\n") == 6
