"""The app under uvicorn, from warm-up to shutdown."""

import asyncio
import socket
import sys
from functools import partial

import uvicorn

from kmeansd.api.access import Access, choose_key
from kmeansd.api.app import create_app
from kmeansd.api.protocol import Protocol
from kmeansd.api.service import Service
from kmeansd.runtime.logs import log, log_failure
from kmeansd.runtime.settings import Settings

_SHUTDOWN_GRACE_SECONDS = 5
_KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep an idle connection, so they close it first
_SWITCH_SECONDS = 0.0005  # the longest that the event loop waits for a thread that is running Python code


def serve(settings: Settings, listener: socket.socket) -> int:
    host, port = listener.getsockname()[:2]
    service = Service(settings)
    config = uvicorn.Config(
        create_app(service, Access(choose_key(settings, host), settings.allowed_hosts)),
        http=partial(Protocol, timeout=settings.body_timeout_seconds),  # type: ignore[arg-type]
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS,
    )
    sys.setswitchinterval(_SWITCH_SECONDS)
    server = _Server(config, service, f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    server.run([listener])
    return 0 if service.ready.is_set() else 1


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, url: str) -> None:
        super().__init__(config)
        self._service = service
        self._url = url

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        log("Listening", url=self._url)
        self._starting = asyncio.create_task(self._start_service())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._starting.cancel()
        await asyncio.gather(self._service.stop(), super().shutdown(sockets))

    async def _start_service(self) -> None:
        try:
            await self._service.warm_up()
        except Exception as error:
            log_failure(f"The kernels cannot be loaded: {error}", error)
            self.should_exit = True
        else:
            log("Ready", url=self._url)
            await self._service.start_jobs()
