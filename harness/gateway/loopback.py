"""An HTTP server on loopback, in a thread of its own."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from aiohttp import web

from harness.base import ceilings

T = TypeVar("T")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

# aiohttp would print a client's malformed bytes, which nothing has scrubbed.
_SILENT = logging.Logger("harness.gateway", logging.CRITICAL)


class Loopback:
    def __init__(self, handler: Handler) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        app = web.Application(client_max_size=ceilings.REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", handler)
        self._runner = web.AppRunner(app, access_log=None, logger=_SILENT, shutdown_timeout=0.1)
        self.port = self.wait(self._start())
        self.url = f"http://127.0.0.1:{self.port}"

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def also_at(self, socket_path: str) -> None:
        self.wait(web.UnixSite(self._runner, socket_path).start())

    def close(self) -> None:
        self.wait(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _stop(self) -> None:
        await self._runner.cleanup()
        if stragglers := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in stragglers:
                task.cancel()
            await asyncio.wait(stragglers)

    async def _start(self) -> int:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return int(self._runner.addresses[0][1])
