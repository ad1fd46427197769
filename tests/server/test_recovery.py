import signal

import numpy as np
import pytest

import kmeansd
from benchmarks.soak import soak
from tests.server.samples import ENDLESS, LABELS, POINTS, noise
from tests.servers import Command, Server, eventually, is_alive


def await_attempt(client, job, number):
    eventually(lambda: (state := client.job(job)).attempts == number and state.status == "running")


def test_only_deaths_that_a_supervisor_saw_count_and_the_third_fails_the_job(tmp_path):
    with Server(tmp_path, workers=0) as server:
        client = kmeansd.Client(server.url)
        job = client.submit(noise(), **ENDLESS)
        for attempt, how in enumerate([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL], start=1):
            with Command("worker", tmp_path) as supervisor:
                await_attempt(client, job, attempt)
                (worker,) = supervisor.workers()
                supervisor.stop(how)
                eventually(lambda worker=worker: not is_alive(worker) and client.job(job).status == "queued")
        with Command("worker", tmp_path) as supervisor:
            for attempt in (4, 5, 6):
                await_attempt(client, job, attempt)
                supervisor.workers()[0].kill()
            with pytest.raises(kmeansd.WorkerDiedError, match=r"3 times.*SIGKILL"):
                client.result(job)
            assert client.result(client.submit(POINTS, k=2)).labels.tolist() == LABELS


def test_sigterm_hands_jobs_back_and_lets_waiters_go(tmp_path):
    with Server(tmp_path) as server:
        client = kmeansd.Client(server.url)
        job = client.submit(noise(), **ENDLESS)
        await_attempt(client, job, 1)
        (worker,) = server.workers()
        with server.http.stream("GET", f"/v1/jobs/{job.id}/events") as events:
            assert server.stop() == 0
            assert events.read().startswith(b"data: ")
        assert not is_alive(worker)
        assert not list(tmp_path.glob("pending/*"))
    with Server(tmp_path, workers=0) as server:
        assert kmeansd.Client(server.url).job(job).status == "queued"


def test_a_short_soak():
    assert "intact" in soak(kills=4)


def test_three_workers_on_postgresql_finish_each_job_once_while_being_killed(tmp_path, postgres_url):
    settings = {"database_url": postgres_url}
    with Server(tmp_path, workers=0, **settings) as one, Server(tmp_path, workers=0, **settings) as other:
        clients = [kmeansd.Client(one.url), kmeansd.Client(other.url)]
        values = noise(2000)
        dataset = clients[0].upload(values)
        jobs = [clients[seed % 2].submit(dataset, k=8, algorithm="batch", seed=seed) for seed in range(200)]
        workers = [Command("worker", tmp_path, **settings) for _ in range(3)]
        try:
            for kill in range(6):
                clients[0].wait(jobs[25 * kill])
                if kill % 2:
                    workers[kill % 3].close()
                    workers[kill % 3] = Command("worker", tmp_path, **settings)
                else:
                    eventually(workers[kill % 3].workers)[0].kill()
            results = [clients[1].result(job) for job in jobs]
        finally:
            for worker in workers:
                worker.close()
        for seed, result in enumerate(results):
            np.testing.assert_array_equal(result.labels, kmeansd.fit(values, k=8, algorithm="batch", seed=seed).labels)
        assert sorted(result.model for result in results) == sorted(model.id for model in clients[0].models())
        eventually(lambda: len(list(tmp_path.glob("results/*"))) == len(list(tmp_path.glob("models/*"))) == 200)
