"""An HTTP server on loopback, in a thread of its own."""

import logging
from collections.abc import Awaitable, Callable

from aiohttp import web

from harness.base import ceilings
from harness.gateway.event_loop import EventLoop

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

# aiohttp would print a client's malformed bytes, which nothing has scrubbed.
_SILENT = logging.Logger("harness.gateway", logging.CRITICAL)


class Loopback(EventLoop):
    def __init__(self, handler: Handler) -> None:
        super().__init__()
        app = web.Application(client_max_size=ceilings.REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", handler)
        self._runner = web.AppRunner(app, access_log=None, logger=_SILENT, shutdown_timeout=0.1)
        self.port = self.wait(self._start())
        self.url = f"http://127.0.0.1:{self.port}"

    def also_at(self, socket_path: str) -> None:
        self.wait(web.UnixSite(self._runner, socket_path).start())

    def close(self) -> None:
        self.wait(self._runner.cleanup())
        super().close()

    async def _start(self) -> int:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return int(self._runner.addresses[0][1])
