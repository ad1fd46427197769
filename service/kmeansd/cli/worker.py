"""`kmeansd worker`."""

import argparse
import signal
import threading

from kmeansd.cli.flags import add_settings, load_settings
from kmeansd.runtime.logs import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "data_dir", "workers")


def run(arguments: argparse.Namespace) -> int:
    from kmeansd.jobs.crew import Crew
    from kmeansd.storage.store import Store

    settings = load_settings(arguments)
    # KMEANSD_WORKERS=0 is meant for the servers, which often share an environment with their workers.
    settings = settings.model_copy(update={"workers": max(settings.workers, 1)})
    stop = threading.Event()
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: stop.set())
    crew = Crew(Store(settings), settings)
    log("Waiting for jobs", workers=settings.workers)
    stop.wait()
    crew.stop()
    return 0
