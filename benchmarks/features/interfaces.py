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
from scipy import sparse

import kmeansd
from benchmarks.features import forms, measure, peer_files, peer_fits
from tests.servers import serve


def size_of(given):
    if isinstance(given, dict):
        return sum(map(len, given.values()))
    if sparse.issparse(given):
        return given.data.nbytes + given.indices.nbytes + given.indptr.nbytes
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
def _in_python(case, options, call):
    def ours(given):
        return measure.in_this_process(partial(call, given), size_of(given))

    yield ours, partial(_peer_here, case, options)


def python(case, options):
    return _in_python(case, options, lambda given: kmeansd.fit(given, **options).to_dict())


def dlpack(case, options):
    from tests.tensors import Tensor

    return _in_python(case, options, lambda values: kmeansd.fit(Tensor(values), **options).to_dict())


def estimator(case, options):
    model = kmeansd.KMeans(options["k"], random_state=0)
    return _in_python(case, options, lambda values: peer_fits.fields_of(model.fit(values)))


def local_predict(case, options):
    model = kmeansd.fit(options["init"], init=options["init"])
    return _in_python(case, options, lambda rows: kmeansd.predict(model, rows, nearest=options["nearest"]).to_dict())


@contextmanager
def paths(case, options):
    """Both sides read files that have just been written, and so are in the system's cache."""
    with tempfile.TemporaryDirectory() as folder:

        def ours(files):
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            os.sync()
            listed = [Path(folder, name) for name in files]
            return measure.in_this_process(lambda: kmeansd.fit(listed, **options).to_dict(), 0)

        def peer(files, _):
            read = partial(peer_files.read_paths, [str(Path(folder, name)) for name in files], case.form.__name__)
            return measure.in_this_process(lambda: case.peer(read(), **options), 0)

        yield ours, peer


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


def predict(case, options, name=None):
    def connect(url):
        with kmeansd.Client(url) as client:
            model = client.cluster(case.make(1000, case.shape[1]), save=True, k=options["k"]).model
            if name:
                client.set_alias(name, model)
        query = urlencode({option: each for option, each in options.items() if option != "k"})
        return _posting(url, f"/v1/models/{name or model}/predict?{query}")

    return _served(case, options, connect)


def alias(case, options):
    return predict(case, options, "segments")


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
