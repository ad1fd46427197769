import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from tests.server.samples import ENDLESS, LABELS, PEOPLE, POINTS, begin_post, metric, noise, npy, problem, stored_names
from tests.servers import eventually, serve

MIB = 2**20


@pytest.fixture(scope="module")
def small():
    limits = {"max_body_bytes": "8MiB", "max_dataset_bytes": "12MiB", "max_memory_bytes": "30MiB", "max_requests": 6}
    with serve(**limits, max_queued_jobs=2, max_waiters=1, workers=0) as server:
        yield server


def rows_of_size(mebibytes):
    return npy(noise(mebibytes * MIB // 1024, 128))


def test_a_declared_size_is_refused_before_the_body_is_sent(small):
    with begin_post(small, "/v1/cluster", b"", length=10**12) as caller:
        assert caller.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("path", ["/v1/cluster", "/v1/datasets", "/v1/jobs"])
def test_the_limit_holds_when_chunked_gzipped_or_in_a_form(small, path):
    large, before = rows_of_size(13), stored_names(small)
    bomb = gzip.compress(b"0,0\n" * 4 * MIB)
    for request in ({"content": iter([large])}, {"content": bomb}, {"files": {"file": large}}):
        assert "limit" in problem(small.http.post(path, **request), 413)
    assert stored_names(small) == before


@pytest.mark.parametrize("path", ["/v1/cluster", "/v1/jobs"])
def test_a_caller_with_keep_alive_off_hears_the_refusal(small, path):
    with pytest.raises(HTTPError, match="413") as refusal:
        build_opener(ProxyHandler({})).open(small.url + path, bytes(64 * MIB))
    refusal.value.close()


def test_a_forms_options_count_against_the_memory(small):
    response = small.http.post("/v1/cluster", files={"file": PEOPLE}, data={"weights": "1," * MIB})
    assert "KMEANSD_MAX_MEMORY_BYTES" in problem(response, 413)
    assert metric(small, "kmeansd_memory_claimed_bytes") == 0


def test_datasets_have_a_limit_of_their_own(small):
    problem(small.http.post("/v1/cluster?k=2", content=rows_of_size(10)), 413)
    assert small.http.post("/v1/datasets", content=rows_of_size(10)).status_code == 201
    assert "limit" in problem(small.http.post("/v1/datasets/generate", json={"rows_per_center": 10**9}), 413)


def test_a_fit_that_can_never_have_its_memory_is_refused(small):
    response = small.http.post("/v1/cluster?k=2", content=npy(noise(4 * MIB, 1).astype("i1")))
    assert "KMEANSD_MAX_MEMORY_BYTES" in problem(response, 413)


def test_an_upload_that_can_never_be_parsed_is_refused_before_its_end(small):
    with begin_post(small, "/v1/datasets", b"1,2\n" * 2 * MIB, length=11 * MIB) as caller:
        assert caller.recv(100).startswith(b"HTTP/1.1 413")


def test_large_requests_share_one_budget_and_small_ones_still_pass(small):
    large = rows_of_size(7)
    with ExitStack() as callers:
        for _ in range(4):
            callers.enter_context(begin_post(small, "/v1/cluster?k=2", large[:MIB], len(large)))
        eventually(lambda: metric(small, "kmeansd_memory_claimed_bytes") >= 28 * MIB)
        refused = small.http.post("/v1/cluster?k=2", content=large)
        assert "memory" in problem(refused, 503)
        assert refused.headers["Retry-After"]
        assert small.http.post("/v1/cluster?k=2", content=PEOPLE).json()["labels"] == LABELS
    eventually(lambda: metric(small, "kmeansd_memory_claimed_bytes") == 0)


def test_twenty_at_once_each_get_an_answer_or_a_refusal(small):
    large = rows_of_size(5)
    with ThreadPoolExecutor(20) as pool:
        statuses = set(pool.map(lambda _: small.http.post("/v1/cluster?k=2", content=large).status_code, range(20)))
    assert {200} <= statuses <= {200, 503}


def test_requests_in_progress_are_bounded(small):
    with ExitStack() as callers:
        for _ in range(6):
            callers.enter_context(begin_post(small, f"/v1/cluster?{urlencode(ENDLESS)}", npy(noise(300))))
        eventually(lambda: metric(small, "kmeansd_requests_in_progress") == 6)
        assert "in progress" in problem(small.http.post("/v1/cluster?k=2", content=PEOPLE), 503)
        assert small.http.post("/v1/cluster?k=2", json=POINTS).json()["labels"] == LABELS
    eventually(lambda: metric(small, "kmeansd_requests_in_progress") == 0)


def test_the_queue_and_its_waiters_are_bounded(small):
    first, _, refused = (small.http.post("/v1/jobs?k=2", json=POINTS) for _ in range(3))
    assert "waiting" in problem(refused, 429)
    assert refused.headers["Retry-After"]
    with small.http.stream("GET", first.headers["Location"] + "/events"):
        eventually(lambda: metric(small, "kmeansd_waiters") == 1)
        problem(small.http.get(first.headers["Location"] + "?wait=5"), 429)
    eventually(lambda: metric(small, "kmeansd_waiters") == 0)
    small.http.post(first.headers["Location"] + "/cancel")
    assert small.http.post("/v1/jobs?k=2", json=POINTS).status_code == 202


def test_an_upload_that_stalls_or_breaks_off_leaves_nothing():
    large = rows_of_size(2)
    with serve(body_timeout_seconds=0.5, workers=0) as server:
        begin_post(server, "/v1/jobs", large[:MIB], len(large)).close()
        with begin_post(server, "/v1/datasets", large[:MIB], len(large)) as caller:
            assert caller.recv(100).startswith(b"HTTP/1.1 408")
        eventually(lambda: not stored_names(server))
        begin_post(server, "/v1/datasets", b"1.5,2\n" * 5 * MIB).close()  # gone before it is parsed
        eventually(lambda: len(server.events("Request")) == 3)
        assert not stored_names(server)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux")
def test_a_disk_that_takes_no_more_harms_nothing_stored():
    with serve(workers=0) as server:
        kept = server.http.post("/v1/datasets", json=POINTS).json()["id"]
        psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_FSIZE, (MIB, MIB))
        assert "disk is full" in problem(server.http.post("/v1/datasets", content=rows_of_size(2)), 507)
        with begin_post(server, "/v1/datasets", bytes(MIB // 8), length=10**17) as caller:
            assert caller.recv(100).startswith(b"HTTP/1.1 507")
        assert stored_names(server) == {kept}
        assert server.http.post("/v1/cluster", json={"dataset": kept, "k": 2}).json()["labels"] == LABELS


def test_single_rows_take_little_memory_from_a_large_model():
    centers = noise(600, 500)
    with serve(max_memory_bytes="160MiB", workers=0) as server, ThreadPoolExecutor(12) as pool:
        model = server.http.post("/v1/cluster?k=600&algorithm=batch&init=rows&save=true", content=npy(centers)).json()
        path = f"/v1/models/{model['model']}/predict?device=cpu"
        replies = list(pool.map(lambda row: server.http.post(path, content=npy(row[None])), centers[::10]))
    assert [reply.json().get("labels") for reply in replies] == [[label] for label in model["labels"][::10]]
