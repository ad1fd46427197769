"""`kmeansd serve` and `kmeansd worker`, which take settings as flags."""

import argparse
import gc
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress

from kmeansd.runtime import logs
from kmeansd.runtime.logs import log
from kmeansd.runtime.settings import PREFIX, Settings
from kmeansd.schema.errors import UnavailableError
from kmeansd.storage.disk import make_data_dir


def add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    _add_settings(parser, "host", "port", "data_dir", "workers")


def run_serve(arguments: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again after its own shutdown
    settings = _load_settings(arguments)
    make_data_dir(settings.data_dir)
    _allow_many_connections()
    with _listen(settings) as listener:  # first, so that early callers wait rather than fail
        gc.disable()  # until the server is warm: imports make many objects, and no garbage
        from kmeansd.api.server import serve

        return serve(settings, listener)


def _allow_many_connections() -> None:
    """The usual soft limit is 1,024 open files, and a fleet's idle connections can pass it."""
    with suppress(OSError, ValueError):  # macOS reports a hard limit that it does not grant
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        address = (settings.host, settings.port)
        return socket.create_server(address, family=family, backlog=2048, dualstack_ipv6=settings.host == "::")
    except (OSError, ValueError) as error:
        cause = str(error).partition(" (while")[0]
        raise UnavailableError(f"Cannot listen on {settings.host}:{settings.port}: {cause}.") from None


def add_worker_arguments(parser: argparse.ArgumentParser) -> None:
    _add_settings(parser, "data_dir", "workers")


def run_worker(arguments: argparse.Namespace) -> int:
    from kmeansd.jobs.pool import WorkerPool
    from kmeansd.storage.store import Store

    settings = _load_settings(arguments)
    # KMEANSD_WORKERS=0 is meant for the servers, which often share an environment with their workers.
    settings = settings.model_copy(update={"workers": max(settings.workers, 1)})
    stop = threading.Event()
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: stop.set())
    store = Store(settings)
    pool = WorkerPool(store, settings)
    log("Waiting for jobs", workers=settings.workers)
    stop.wait()
    pool.stop()
    store.close()
    return 0


def _add_settings(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name.replace('_', '-')}", help=Settings.model_fields[name].description)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "settings, from the environment:\n" + "\n".join(
        f"  {PREFIX + name.upper():30}{field.description}" for name, field in Settings.model_fields.items()
    )


def _load_settings(arguments: argparse.Namespace) -> Settings:
    settings = Settings.load(
        **{name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    )
    logs.configure(settings.log_level)
    return settings
