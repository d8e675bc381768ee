"""An HTTP server on loopback, in a thread of its own."""

import logging
import shutil
import threading
from collections.abc import Awaitable, Callable

from aiohttp import web

from harness.base import ceilings
from harness.base.disk import new_socket_folder
from harness.processes.event_loop import EventLoop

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
        self._guard = threading.Lock()
        self._socket_folder: str | None = None

    def for_sandbox(self) -> tuple[int, str]:
        """The port, and a socket file that reaches the server from another network namespace."""
        with self._guard:
            if self._socket_folder is None:
                self._socket_folder = new_socket_folder()
                self.wait(web.UnixSite(self._runner, f"{self._socket_folder}/gateway").start())
        return self.port, f"{self._socket_folder}/gateway"

    def close(self) -> None:
        self.wait(self._runner.cleanup())
        super().close()
        if self._socket_folder:
            shutil.rmtree(self._socket_folder)

    async def _start(self) -> int:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return int(self._runner.addresses[0][1])
