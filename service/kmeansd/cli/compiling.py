"""Says why a first run is slow."""

from contextlib import AbstractContextManager

from numba.core import event

from kmeansd.cli.status import Status


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, status: Status) -> None:
        self._status, self._depth = status, 0

    def on_start(self, _: object) -> None:
        self._depth += 1
        self._status.show("compiling for this processor, on the first run only")

    def on_end(self, _: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._status.show("fitting")


def noticing_compilation(status: Status) -> AbstractContextManager[None]:
    listening: AbstractContextManager[None] = event.install_listener("numba:compile", _Listener(status))
    return listening
