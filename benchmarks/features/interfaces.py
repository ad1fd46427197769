"""The ways in. Each is a context that gives two functions of the input, which measure our side and the peer's."""

import os
import sys
import tempfile
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

import kmeansd
from benchmarks.features import forms, measure, peer_files
from tests.servers import serve


def size_of(given):
    return len(given) if isinstance(given, bytes) else sys.getsizeof(given) if hasattr(given, "iloc") else given.nbytes


def _peer_here(case, options, given, ours):
    """Measure the peer with no HTTP in its way, whichever interface ours goes through."""

    def call():
        if case.peer is None:
            return bytearray(given)
        is_read = case.form and case.form not in (forms.png, forms.jpeg)
        return case.peer(peer_files.read(given, case.form.__name__) if is_read else given, ours=ours, **options)

    return measure.in_this_process(call, size_of(given))


@contextmanager
def python(case, options):
    def ours(given):
        return measure.in_this_process(lambda: kmeansd.fit(given, **options).to_dict(), size_of(given))

    yield ours, partial(_peer_here, case, options)


@contextmanager
def _served(case, options, connect, workers=0):
    """Start a fresh server. Its memory counts from after a small request, which loads what the case needs."""
    with serve(workers=workers) as server, connect(server.url) as send:
        small = case.make(200, case.shape[1])
        send(case.form(small) if case.form else small)
        pids = [server.process.pid, *(worker.pid for worker in server.workers())]
        baseline = measure.resident(pids)

        def ours(given):
            return measure.best_of(lambda: measure.measure_call(lambda: send(given), pids, baseline))

        yield ours, partial(_peer_here, case, options)


@contextmanager
def _posting(url, path):
    def send(body):
        try:
            connection.request("POST", path, body)
            reply = connection.getresponse()
        except ConnectionError:  # it had been idle for too long
            connection.close()
            connection.request("POST", path, body)
            reply = connection.getresponse()
        content = reply.read()
        assert reply.status < 300, content
        return content

    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        yield send


def http(case, options):
    query = urlencode({name: each.tolist() if isinstance(each, np.ndarray) else each for name, each in options.items()})
    return _served(case, options, partial(_posting, path=f"/v1/cluster?{query}"))


def upload(case, options):
    return _served(case, options, partial(_posting, path="/v1/datasets"))


def predict(case, options):
    def connect(url):
        with kmeansd.Client(url) as client:
            model = client.cluster(case.make(1000, case.shape[1]), save=True, **options).model
        return _posting(url, f"/v1/models/{model}/predict")

    return _served(case, options, connect)


@contextmanager
def _calling(url, call):
    with kmeansd.Client(url) as client:
        yield lambda given: call(client, given).to_dict()


def client(case, options):
    return _served(case, options, partial(_calling, call=lambda client, rows: client.cluster(rows, **options)))


def job(case, options):
    call = partial(_calling, call=lambda client, rows: client.result(client.submit(rows, **options)))
    return _served(case, options, call, workers=1)


@contextmanager
def command(case, options):
    """Measure whole processes, start-up included."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # both sides run from bytecode, however they were installed
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "input"), Path(folder, "output.json")

        def ours(body):
            source.write_bytes(body)
            flags = (f"--{name}={value}" for name, value in options.items())
            return measure.in_own_process(["-m", "kmeansd", "fit", source, *flags, "-o", target], target)

        def peer(*_):
            words = "-m", peer_files.__name__, case.peer.__name__, source, target, options.get("k", 0)
            return measure.in_own_process(words, target)

        yield ours, peer
