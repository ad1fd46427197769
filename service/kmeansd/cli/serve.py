"""`kmeansd serve`."""

import argparse
import gc
import resource
import signal
import socket
import sys
from contextlib import suppress

from kmeansd.cli.flags import add_settings, load_settings
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import UnavailableError
from kmeansd.storage.disk import make_data_dir


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "host", "port", "data_dir", "workers")


def run(arguments: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again after its own shutdown
    settings = load_settings(arguments)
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
