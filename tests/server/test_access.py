import re

import pytest

import kmeansd
from kmeansd.api.access import Access, choose_key
from kmeansd.runtime.settings import Settings
from tests.server.samples import LABELS, POINTS, problem
from tests.servers import serve


@pytest.fixture(scope="module")
def guarded():
    with serve(api_key="sesame", workers=0) as server:
        yield server


def test_the_default_is_loopback(server):
    assert server.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame"])
@pytest.mark.parametrize("path", ["/v1/info", "/v1/jobs", "/metrics"])
def test_the_key_is_needed(guarded, path, authorization):
    response = guarded.http.get(path, headers={"Authorization": authorization})
    assert "Bearer" in problem(response, 401)
    assert response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/", "/docs", "/openapi.json", "/docs/assets/swagger-ui.css"])
def test_probes_and_pages_need_no_key(guarded, path):
    assert guarded.http.get(path).status_code == 200


def test_the_key_opens_it_under_any_host(guarded):
    headers = {"Authorization": "Bearer sesame", "Host": "kmeans.example"}
    assert guarded.http.post("/v1/cluster?k=2", json=POINTS, headers=headers).json()["labels"] == LABELS
    assert "sesame" not in guarded.output


def test_the_client_sends_the_key(guarded, monkeypatch):
    with pytest.raises(kmeansd.UnauthorizedError):
        kmeansd.Client(guarded.url, "wrong").cluster(POINTS, k=2)
    monkeypatch.setenv("KMEANSD_API_KEY", "sesame")
    assert kmeansd.Client(guarded.url).cluster(POINTS, k=2).labels.tolist() == LABELS


@pytest.mark.parametrize("origin", ["https://elsewhere.example", "null", "http://127.0.0.1:1"])
def test_another_origin_is_refused(http, guarded, origin):
    headers = {"Origin": origin, "Authorization": "Bearer sesame"}
    for each in (http, guarded.http):
        assert "origin" in problem(each.post("/v1/cluster?k=2", json=POINTS, headers=headers), 403)


def test_our_own_origin_is_served(server, http):
    behind_a_proxy = {"Origin": "https://kmeans.example", "Sec-Fetch-Site": "same-origin"}
    for headers in ({"Origin": server.url}, behind_a_proxy):
        assert http.post("/v1/cluster?k=2", json=POINTS, headers=headers).status_code == 200


@pytest.mark.parametrize("host", ["elsewhere.example", "localhost.example:80", "127.0.0.1.example", "192.0.2.1"])
def test_without_a_key_another_host_is_refused(http, host):
    assert "KMEANSD_ALLOWED_HOSTS" in problem(http.get("/v1/info", headers={"Host": host}), 403)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.2:1", "[::1]:8000"])
def test_loopback_hosts_are_served(http, host):
    assert http.get("/v1/info", headers={"Host": host}).status_code == 200


def test_a_probe_may_come_by_address(http):
    assert http.get("/healthz", headers={"Host": "192.0.2.1:8000"}).status_code == 200


def test_allowed_hosts_are_served(monkeypatch):
    monkeypatch.setenv("KMEANSD_ALLOWED_HOSTS", "kmeansd, Other:8000")
    access = Access(None, Settings.load().allowed_hosts)
    for host in (b"kmeansd:8000", b"other"):
        access.check("/v1/info", {b"host": host})
    with pytest.raises(kmeansd.ForbiddenError):
        access.check("/v1/info", {b"host": b"third"})


def test_beyond_loopback_a_key_is_made_printed_and_kept(tmp_path, capsys):
    settings = Settings.load(data_dir=tmp_path)
    key = choose_key(settings, "0.0.0.0")
    assert re.fullmatch(r"[\w-]{43}", key)
    assert key in capsys.readouterr().out
    assert choose_key(settings, "::") == key
    assert (tmp_path / "api-key").stat().st_mode & 0o077 == 0
    assert choose_key(settings, "127.0.0.1") is None
    assert choose_key(Settings.load(data_dir=tmp_path, open=True), "0.0.0.0") is None
