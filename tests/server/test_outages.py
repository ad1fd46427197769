"""A database or a server that stops answering. benchmarks/hosts cuts real links, which takes root."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa

import kmeansd
from kmeansd.runtime.settings import Settings
from kmeansd.storage.database import open_database
from tests.server.samples import POINTS
from tests.servers import Server, eventually


def test_callers_do_not_wait_in_turn_for_a_silent_database(tmp_path, postgres_url):
    database, waits = open_database(Settings.load(data_dir=tmp_path, database_url=postgres_url)), []
    database.dispose()

    def time_out(*_):
        waits.append(time.sleep(1.1))
        raise psycopg.OperationalError("connection timeout expired")

    sa.event.listen(database, "do_connect", time_out)
    for _ in range(20):
        with pytest.raises(kmeansd.UnavailableError):
            database.connect()
    assert len(waits) < 3
    sa.event.remove(database, "do_connect", time_out)
    time.sleep(1)
    with database.connect() as connection:
        assert connection.exec_driver_sql("SHOW tcp_keepalives_idle").scalar() == "10"
    database.dispose()


def test_nor_do_they_at_a_servers_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://kmeansd@127.0.0.1:{silent.getsockname()[1]}/kmeansd?connect_timeout=2"
        with Server(tmp_path, database_url=url) as server, ThreadPoolExecutor(20) as pool:
            assert set(pool.map(lambda _: server.http.get("/v1/jobs").status_code, range(20))) == {503}
            assert len(server.events("The database failed")) < 5


def test_an_event_stream_outlasts_an_outage(tmp_path, postgres, postgres_url):
    name = postgres_url.rpartition("/")[2]
    with (
        Server(tmp_path, database_url=postgres_url, workers=0) as server,
        kmeansd.Client(server.url) as client,
        psycopg.connect(f"{postgres}/postgres", autocommit=True) as operator,
        server.http.stream("GET", f"/v1/jobs/{(job := client.submit(POINTS, k=2).id)}/events") as stream,
    ):
        operator.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        operator.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        eventually(lambda: len(server.events("The database failed")) > 5)
        operator.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        client.cancel(job)
        events = [json.loads(line.removeprefix("data:")) for line in stream.iter_lines() if line.startswith("data:")]
    assert [event["status"] for event in events] == ["queued", "cancelled"]


def test_the_client_probes_a_silent_server(client):
    response = client._connection.send("GET", "/healthz")
    connected = response.extensions["network_stream"].get_extra_info("socket")
    assert connected.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert connected.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 3
