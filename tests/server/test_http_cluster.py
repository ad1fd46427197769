import gzip
import io
import json
from urllib.parse import urlencode

import httpx
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kmeansd
from kmeansd.api.body import FormReader
from tests.server.samples import ENDLESS, LABELS, PEOPLE, POINTS, begin_post, metric, noise, npy, problem
from tests.servers import eventually

OBJECT = json.dumps({"data": POINTS, "k": 2}).encode()
AS_CURL_SENDS = {"Content-Type": "application/x-www-form-urlencoded"}
FORMS = {
    "object": {"content": OBJECT},
    "object by curl -d": {"content": OBJECT, "headers": AS_CURL_SENDS},
    "gzipped object": {"content": gzip.compress(OBJECT), "headers": {"Content-Encoding": "gzip"}},
    "array": {"json": POINTS, "params": {"k": 2}},
    "npy": {"content": npy(POINTS), "params": {"k": 2}},
    "csv": {"content": PEOPLE, "params": {"k": 2}},
    "chunked": {"content": [PEOPLE[:9], PEOPLE[9:]], "params": {"k": 2}},
    "form": {"files": {"file": PEOPLE}, "data": {"k": 2, "columns": ["age", "income"]}},
    "form and query": {"files": {"file": npy(POINTS)}, "params": {"k": 2}},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_body(http, form):
    assert http.post("/v1/cluster", **FORMS[form]).json()["labels"] == LABELS


@pytest.mark.parametrize("rows", [200, 50_000])
def test_the_answer_is_that_of_the_python_call(http, rows):
    values = noise(rows, 2)
    expected = kmeansd.fit(values, k=3, seed=4)
    for request in ({"json": values.tolist()}, {"content": npy(values)}, {"files": {"file": npy(values)}}):
        answer = http.post("/v1/cluster?k=3&seed=4", **request).json()
        assert answer["labels"] == expected.labels.tolist()
        assert answer["centroids"] == expected.centroids.tolist()


def test_a_plus_in_the_query_needs_no_escape(http):
    assert http.post("/v1/cluster?k=2&init=k-means++", json=POINTS).json()["labels"] == LABELS


def test_other_outputs_carry_the_summary_in_headers(http):
    response = http.post("/v1/cluster?k=3&output=npz&save=true", json=[1, 1, 1, 5])
    assert np.load(io.BytesIO(response.content))["labels"].tolist() == [0, 0, 0, 1]
    assert (response.headers["Kmeansd-K"], float(response.headers["Kmeansd-Error"])) == ("2", 0)
    assert len(json.loads(response.headers["Kmeansd-Warnings"])) == 1
    assert http.get(f"/v1/models/{response.headers['Kmeansd-Model']}").json()["k"] == 2


def test_nothing_is_stored_unless_asked(http):
    before = http.get("/v1/models").json()
    http.post("/v1/cluster?k=2", content=PEOPLE).raise_for_status()
    problem(http.post("/v1/cluster?k=2&save=true&output=image", content=PEOPLE), 422)
    assert http.get("/v1/models").json() == before


@pytest.mark.parametrize(
    ("target", "request_", "status", "cause"),
    [
        ("/v1/cluster?k=2", {}, 422, "empty"),
        ("/v1/cluster?k=9", {"json": POINTS}, 422, "5 rows"),
        ("/v1/cluster?k=2000000000", {"json": POINTS}, 422, "5 rows"),
        ("/v1/cluster?k=2&sead=1", {"json": POINTS}, 422, "'seed'"),
        ("/v1/cluster?k=2&columns=%ff", {"json": POINTS}, 422, "UTF-8"),
        ("/v1/cluster?k=2", {"content": b"[[1,2],[3,NaN]]"}, 422, "row 1"),
        ("/v1/cluster?k=2", {"content": b"[" * 100_000}, 422, "nest|deep|JSON"),
        ("/v1/cluster?k=2", {"content": b"%PDF-1.7"}, 415, "PDF"),
        ("/v1/cluster?k=2", {"content": OBJECT, "headers": {"Content-Encoding": "br"}}, 415, "gzip"),
        ("/v1/cluster?k=2", {"files": {"upload": PEOPLE}}, 422, "'file'"),
        ("/v1/cluster?k=2", {"files": [("file", PEOPLE), ("file", PEOPLE)]}, 422, "more than one"),
        ("/v1/cluster", {"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 422, "boundary"),
        ("/v1/cluster", {"content": b"x", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, 422, "form"),
        ("/v1/cluster", {"json": {"dataset": "../../etc"}}, 404, "no dataset"),
        ("/v1/cluster", {"json": {"data": POINTS, "start_from": "x\0"}}, 404, "no model"),
        ("/v1/nothing", {}, 404, "/docs"),
        ("/healthz", {}, 405, "GET"),
    ],
)
def test_failures_name_their_cause(http, target, request_, status, cause):
    detail = problem(http.post(target, **request_), status).lower()
    assert any(word in detail for word in cause.lower().split("|"))


def test_a_wrong_method_is_told_the_right_ones(http):
    assert http.put("/v1/jobs").headers["Allow"] == "GET, POST"


def test_a_long_body_with_one_bad_option_gets_a_short_reply(http):
    response = http.post("/v1/cluster", json={"data": noise(25_000).tolist(), "k": "many"})
    assert len(problem(response, 422)) < 200


def test_small_requests_pass_large_ones_and_hanging_up_stops_those(server, http):
    callers = [begin_post(server, f"/v1/cluster?{urlencode(ENDLESS)}", npy(noise(rows))) for rows in (300, 5000, 5000)]
    eventually(lambda: metric(server, "kmeansd_requests_in_progress") == len(callers))
    assert http.get("/healthz").json() == {"status": "ok"}
    assert http.post("/v1/cluster?k=2", content=PEOPLE).json()["labels"] == LABELS
    for caller in callers:
        caller.close()
    eventually(lambda: metric(server, "kmeansd_requests_in_progress") == 0)
    assert metric(server, "kmeansd_memory_claimed_bytes") == 0


def test_a_refused_body_is_let_go_at_once(server, http):
    body, process = npy(np.zeros((2**21, 8))), psutil.Process(server.process.pid)
    before = process.memory_info().rss
    problem(http.post("/v1/cluster?k=2000000000", content=body), 422)
    assert process.memory_info().rss < before + len(body) / 2


def test_logs_follow_a_request_by_its_id_and_hold_none_of_its_data(server, http):
    response = http.post("/v1/cluster?columns=s3cret", content=b"s3cret,b\n", headers={"X-Request-ID": "trace-1"})
    http.get("/v1/models/s3cret")
    http.get("/s3cret")
    assert response.headers["X-Request-ID"] == "trace-1"
    (line,) = eventually(lambda: [line for line in server.events("Request") if line["request_id"] == "trace-1"])
    assert (line["route"], line["status"]) == ("/v1/cluster", 422)
    assert "s3cret" not in http.get("/metrics").text + server.output
    assert metric(server, 'kmeansd_request_seconds_count{method="POST",route="/v1/cluster",status="422"}') >= 1


def test_info_gives_the_device_and_limits(http):
    info = http.get("/v1/info").json()
    assert (info["version"], info["limits"]["max_body_bytes"]) == (kmeansd.__version__, 2**30)
    assert info["device"] in ("cpu", "gpu")
    assert info["reason"]


@settings(max_examples=100)
@given(st.binary() | st.just(b"\r\n--\r\n\r\n--x"), st.text(min_size=1), st.integers(1, 200))
def test_a_form_reads_the_same_however_it_is_cut(file, value, step):
    request = httpx.Request("POST", "http://localhost", files={"file": file}, data={"sheet": value})
    body, form = request.read(), FormReader.for_content_type(request.headers["Content-Type"].encode())
    pieces = (body[start : start + step] for start in range(0, len(body), step))
    assert b"".join(form.stream_file(pieces, lambda _: None)) == file
    assert form.fields == [("sheet", value)]


def test_a_large_body_reads_the_same_declared_chunked_or_in_a_form(http, client):
    rows = np.tile(POINTS, (60_000, 1))
    for content in (npy(rows), json.dumps((rows + 1e-9).tolist()).encode()):
        for request in ({"content": content}, {"content": iter([content])}, {"files": {"file": content}}):
            assert http.post("/v1/cluster?k=2", **request).json()["labels"] == LABELS * 60_000
    assert client.cluster(rows, k=2, weights=np.ones(len(rows))).labels.tolist() == LABELS * 60_000


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http2_is_declined_and_the_body_kept(http, chunked):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    for content in (npy(POINTS), npy(POINTS * 20_000)):  # on one connection
        response = http.post("/v1/cluster?k=2", content=iter([content]) if chunked else content, headers=offer)
        assert response.json()["labels"][-5:] == LABELS


def test_options_that_an_endpoint_lacks_are_refused(http):
    assert "limit, cursor" in problem(http.get("/v1/jobs?failed=true"), 422)
    assert "'output'" in problem(http.get(f"/v1/jobs/job_{'0' * 32}/result?ouput=csv"), 422)
    assert "'centers'" in problem(http.post("/v1/datasets/generate", json={"centres": 3}), 422)
    assert "JSON body" in problem(http.post(f"/v1/jobs?dataset=dataset_{'0' * 32}&k=2"), 422)
