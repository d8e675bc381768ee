"""The gateway: it reserves, forwards, passes bytes on as they arrive, and settles."""

import asyncio
import json
import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec import ValidationError

from harness.base.digests import sha256
from harness.base.disk import new_socket_folder
from harness.base.scrub import Scrubber
from harness.gateway.call import GatewayCall, Outgoing
from harness.gateway.dialects import BY_PATH, COUNT_TOKENS
from harness.gateway.errors import EndingError
from harness.gateway.exchange import (
    NETWORK_ERRORS,
    Exchange,
    Upstream,
    error_response,
    whole_response,
)
from harness.gateway.loopback import Loopback
from harness.gateway.wire import Json
from harness.records.rows import Ending, Request

# What a client may put between the base address and an API's own path. The last is Azure's.
_PREFIX = re.compile(r"(?:/openai)?(?:/v1|/deployments/[\w-][\w.-]*)?")


class Gateway:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._upstream = Upstream(environ)
        self._open: dict[str, tuple[GatewayCall, set[asyncio.Task[Any]]]] = {}
        # A reservation may wait for another to settle, so neither may wait for a thread.
        self._budget_threads = ThreadPoolExecutor(max_workers=4096)
        self._server = Loopback(self._handle)
        self._guard = threading.Lock()
        self._socket_folder: str | None = None

    def base_url(self, call: GatewayCall) -> str:
        return self._server.url + urlsplit(call.terms.provider.url).path.rstrip("/")

    def for_sandbox(self) -> tuple[int, str]:
        """The port, and a socket file that reaches the gateway from another network namespace."""
        with self._guard:
            if self._socket_folder is None:
                self._socket_folder = new_socket_folder()
                self._server.also_at(f"{self._socket_folder}/gateway")
        return self._server.port, f"{self._socket_folder}/gateway"

    @contextmanager
    def serving(self, call: GatewayCall) -> Iterator[None]:
        """The call's token works inside this block. After it, all its requests are settled."""
        self._open[call.token] = call, set()
        try:
            yield
        finally:
            self._server.wait(self._retire(call))
        if call.bug:
            raise call.bug

    def close(self) -> None:
        self._server.wait(self._upstream.close())
        self._server.close()
        self._budget_threads.shutdown(wait=False)
        if self._socket_folder:
            shutil.rmtree(self._socket_folder)

    async def _retire(self, call: GatewayCall) -> None:
        if tasks := self._open.pop(call.token)[1]:
            # A runtime can exit on a reply's last word, a moment before the usage arrives.
            _, unfinished = await asyncio.wait(tasks, timeout=0.25)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        token = request.headers.get("x-api-key") or request.headers.get("api-key") or bearer
        if token not in self._open:
            return error_response(401, "this token is not that of a running call")
        call, tasks = self._open[token]
        task = asyncio.create_task(self._serve_loudly(request, call))
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        return await task

    async def _serve_loudly(self, request: web.Request, call: GatewayCall) -> web.StreamResponse:
        """aiohttp would turn a bug of ours into a 500, which looks like the provider's."""
        try:
            raw = await request.read()
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            return error_response(400, "the request was cut off")
        try:
            return await self._serve(request, raw, call)
        except Exception as error:
            call.bug = call.bug or error
            return error_response(400, str(call.refuse(Ending("crash", "the gateway failed"))))

    async def _serve(
        self, request: web.Request, raw: bytes, call: GatewayCall
    ) -> web.StreamResponse:
        provider = urlsplit(call.terms.provider.url)
        base = provider.path.rstrip("/")
        path = _PREFIX.sub("", request.rel_url.raw_path.removeprefix(base), count=1)
        known = path in BY_PATH or path == COUNT_TOKENS
        if request.method != "POST" or not known or not request.rel_url.raw_path.startswith(base):
            return error_response(404, "the gateway does not serve this path")
        url = f"{provider.scheme}://{provider.netloc}{request.rel_url.raw_path_qs}"
        if path == COUNT_TOKENS:
            return await self._count_tokens(request, call, url, raw)
        dialect = BY_PATH[path]
        try:
            outgoing = call.admit(dialect, raw, _as_object(raw))
            number = await self._reserve(call, outgoing)
        except EndingError as refusal:
            return error_response(dialect.refusal_status, str(refusal))
        except (ValidationError, RecursionError):
            return error_response(400, f"the body is not a request of the {dialect.name} API")
        exchange = Exchange(self._upstream, request, url, call, outgoing, number)
        try:
            return await exchange.run()
        finally:
            settling = self._budget_threads.submit(call.budget.settle, exchange.settlement())
            await _even_if_cancelled(asyncio.wrap_future(settling))

    async def _reserve(self, call: GatewayCall, outgoing: Outgoing) -> int:
        wanted = Request(
            call=call.terms.call,
            request=1,
            by_judge=call.terms.by_judge,
            event="reserved",
            model=outgoing.model,
            tokens=outgoing.bound,
            sha256=sha256(outgoing.raw),
            tool_results=outgoing.tool_results,
        )
        number = await asyncio.wrap_future(self._budget_threads.submit(call.budget.reserve, wanted))
        if isinstance(number, Ending):
            raise call.refuse(number)
        return number

    async def _count_tokens(
        self, request: web.Request, call: GatewayCall, url: str, raw: bytes
    ) -> web.Response:
        """Free of charge, and no model sees it: so no reserve, and no evidence."""
        key = call.terms.key
        try:
            async with await self._upstream.post(url, request.headers, raw, key) as answer:
                return (await whole_response(answer, Scrubber([key or ""])))[0]
        except NETWORK_ERRORS:
            return error_response(502, "no reply from the provider")


def _as_object(raw: bytes) -> Json:
    try:
        body = json.loads(raw)
    except ValueError as error:
        raise ValidationError(str(error)) from error
    if not isinstance(body, dict):
        raise ValidationError("no object")
    return body


async def _even_if_cancelled(work: "asyncio.Future[None]") -> None:
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        await work
