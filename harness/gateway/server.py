"""The gateway: it reserves, forwards, passes bytes on as they arrive, and settles."""

import asyncio
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from attrs import evolve

from harness.digests import sha256
from harness.gateway import dialects
from harness.gateway.call import GatewayCall, Outgoing, RefusedError
from harness.gateway.loopback import Loopback
from harness.gateway.replies import ReplyReader
from harness.gateway.upstream import Upstream, passed_back
from harness.records.rows import Ending, Request
from harness.scrub import ScrubbedStream, Scrubber

_ERROR_BYTES = 1 << 20
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, aiohttp.InvalidURL)
_NETWORK = (aiohttp.ClientError, OSError)


def _error(status: int, message: str) -> web.Response:
    """In a shape that both OpenAI's and Anthropic's clients read, and do not retry."""
    error = {"type": "invalid_request_error", "code": "harness", "message": f"harness: {message}"}
    headers = {"x-should-retry": "false"} if status < 500 else None
    return web.json_response({"type": "error", "error": error}, status=status, headers=headers)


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
        return self._server.url + urlsplit(call.provider.url).path.rstrip("/")

    def for_sandbox(self) -> tuple[int, str]:
        """The port, and a socket file that reaches the gateway from another network namespace."""
        with self._guard:
            if self._socket_folder is None:
                # Not under TMPDIR, since a socket's path must be short.
                self._socket_folder = tempfile.mkdtemp(prefix="harness-", dir="/tmp")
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
        token = request.headers.get("x-api-key") or bearer
        if token not in self._open:
            return _error(401, "this token is not that of a running call")
        call, tasks = self._open[token]
        task = asyncio.create_task(self._serve(request, call))
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        return await task

    async def _serve(self, request: web.Request, call: GatewayCall) -> web.StreamResponse:
        provider = urlsplit(call.provider.url)
        base = provider.path.rstrip("/")
        path = request.rel_url.raw_path.removeprefix(base).removeprefix("/v1")
        known = path in dialects.BY_PATH or path == dialects.COUNT_TOKENS
        if request.method != "POST" or not known or not request.rel_url.raw_path.startswith(base):
            return _error(404, "the gateway does not serve this path")
        url = f"{provider.scheme}://{provider.netloc}{request.rel_url.raw_path_qs}"
        raw = await request.read()
        if path == dialects.COUNT_TOKENS:
            return await self._count_tokens(request, call, url, raw)
        dialect = dialects.BY_PATH[path]
        try:
            outgoing = call.admit(dialect, raw)
            reservation = await self._reserve(call, outgoing)
        except RefusedError as refusal:
            return _error(dialect.refusal_status, str(refusal))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return _error(400, f"the body is not a request of the {dialect.name} API")
        return await self._forward(request, call, url, outgoing, reservation)

    async def _reserve(self, call: GatewayCall, outgoing: Outgoing) -> Request:
        asked = call.call, outgoing.model, outgoing.bound, sha256(outgoing.raw)
        number = await asyncio.wrap_future(self._budget_threads.submit(call.budget.reserve, *asked))
        if isinstance(number, Ending):
            raise call.refuse(number)
        return Request(call=call.call, request=number, event="cut", model=None)

    async def _forward(
        self, request: web.Request, call: GatewayCall, url: str, outgoing: Outgoing, line: Request
    ) -> web.StreamResponse:
        """`line` is what gets journalled however this ends, so it starts as the worst case."""
        reader = None
        try:
            async with await self._upstream.post(
                url, request.headers, outgoing.raw, call.key
            ) as answer:
                line = evolve(line, status=answer.status)
                if answer.status >= 300:
                    line = evolve(line, event="rejected")
                    response = await _whole(answer, call)
                    said = response.body if isinstance(response.body, bytes) else b""
                    call.rejected(answer.status, said, answer.headers.get("Retry-After"))
                    return response
                reader = ReplyReader(outgoing, streamed=answer.content_type == "text/event-stream")
                reader.reply.note_origin({"model": answer.headers.get("openai-model")})
                return await _relay(request, answer, reader, call, outgoing)
        except _NETWORK as error:
            if isinstance(error, _NEVER_SENT):
                line = evolve(line, event="rejected")
            call.trouble = Ending("provider", f"no reply from the provider: {error}")
            return _error(502, "no reply from the provider")
        finally:
            if reader:
                line = _settlement(line, reader.reply, call)
            settled = asyncio.wrap_future(self._budget_threads.submit(call.budget.settle, line))
            if reader:
                call.answered(outgoing, reader.reply)
            await _even_if_cancelled(settled)

    async def _count_tokens(
        self, request: web.Request, call: GatewayCall, url: str, raw: bytes
    ) -> web.Response:
        """Free of charge, and no model sees it: so no reserve, and no evidence."""
        try:
            async with await self._upstream.post(url, request.headers, raw, call.key) as answer:
                return await _whole(answer, call)
        except _NETWORK:
            return _error(502, "no reply from the provider")


async def _even_if_cancelled(work: "asyncio.Future[None]") -> None:
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        await work


def _settlement(line: Request, reply: dialects.Reply, call: GatewayCall) -> Request:
    return evolve(
        line,
        event="answered" if reply.complete else "cut",
        model=next(map(call.scrub, reply.models), None),
        # No request costs nothing, so zeros mean that the server did not count.
        tokens=reply.tokens if reply.complete and reply.tokens and reply.tokens.total else None,
        capped=reply.capped,
    )


async def _whole(answer: aiohttp.ClientResponse, call: GatewayCall) -> web.Response:
    """A short reply, with the key taken out, since an error message may quote it."""
    body = b""
    while len(body) < _ERROR_BYTES and (chunk := await answer.content.readany()):
        body += chunk
    scrubber = Scrubber([call.key or ""])
    headers = {name: scrubber.text(value) for name, value in passed_back(answer.headers).items()}
    return web.Response(status=answer.status, body=scrubber.scrub(body), headers=headers)


async def _relay(
    request: web.Request,
    answer: aiohttp.ClientResponse,
    reader: ReplyReader,
    call: GatewayCall,
    outgoing: Outgoing,
) -> web.StreamResponse:
    scrubber = Scrubber([call.key or ""])
    headers = {name: scrubber.text(value) for name, value in passed_back(answer.headers).items()}
    response = web.StreamResponse(status=answer.status, headers=headers)
    stream, reply = ScrubbedStream(scrubber), reader.reply
    with suppress(ConnectionError):  # the runtime has gone
        await response.prepare(request)
        while not reply.ended:
            try:
                chunk = await answer.content.readany()
            except _NETWORK:
                reply.ended = True
                if request.transport:  # a clean end would pass a cut reply off as a whole one
                    request.transport.close()
                break
            counted, reply.ended = reply.tokens, not chunk
            passed = stream.feed(reader.feed(chunk) if chunk else reader.finish())
            # Before the runtime sees the reply's end, for its next request follows at once.
            if reply.tokens and reply.tokens.total and reply.tokens != counted:
                call.counted(outgoing, reply.tokens)
            await response.write(passed + stream.flush() if reply.ended else passed)
            call.scrubbed_a_reply |= stream.found
    return response
