"""One request's way to the provider and back, with as many tries as a busy provider needs.

A reply is held back until the model's first output. Up to then a request can be sent again, and the
runtime never learns of it.
"""

import asyncio
import hashlib
import json
import ssl
import time
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing, suppress
from functools import cached_property
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from attrs import evolve
from msgspec import ValidationError
from yarl import URL

from harness.agents.base import ProviderError
from harness.base import ceilings
from harness.base.digests import sha256
from harness.base.errors import OUT_OF_RESOURCES
from harness.base.hosts import proxy_for
from harness.base.lines import LineSplitter
from harness.base.scrub import ScrubbedStream, Scrubber, without_user_info
from harness.gateway.call import GatewayCall, Outgoing, trouble_with
from harness.gateway.errors import EndingError, ending_for, error_in, retry_after
from harness.gateway.keys import Keys
from harness.gateway.wire import Reply, table
from harness.records.plan import Provider
from harness.records.rows import Ending, Request

KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")
_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
_OF_THE_BODY = {"content-length", "content-encoding"}
_NOT_SENT = {"host", "expect", "cookie", "accept-encoding", "proxy-authorization"}
_NOT_PASSED_BACK = {"set-cookie", "location"}


def _without(headers: Mapping[str, str], others: set[str]) -> dict[str, str]:
    left_out = {*_HOP_BY_HOP, *_OF_THE_BODY, *KEY_HEADERS, *others}
    return {name: value for name, value in headers.items() if name.lower() not in left_out}


class Upstream:
    """The connection to providers, with TLS verified and the usual proxy and CA settings."""

    def __init__(self, environ: Mapping[str, str], keys: Keys) -> None:
        self._environ, self._keys = environ, keys
        self._session: aiohttp.ClientSession | None = None

    async def key_for(self, provider: Provider, refused: str | None = None) -> str | None:
        if provider.key_command:
            return await asyncio.to_thread(self._keys.of, provider, refused)
        return self._keys.of(provider)

    async def post(
        self, url: str, headers: Mapping[str, str], body: bytes, key: str | None
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                # The call's own time limit bounds a reply that stalls.
                timeout=aiohttp.ClientTimeout(sock_connect=30),
            )
        sent = _without(headers, _NOT_SENT)
        sent["Accept-Encoding"] = "identity"  # compression would hold a stream back
        if key:
            sent |= _credentials(url, {name.lower() for name in headers}, key)
        return await self._session.post(
            URL(url, encoded=True),
            data=body,
            headers=sent,
            allow_redirects=False,  # the key goes to the approved address and nowhere else
            # Not `trust_env`, which would also send credentials from `.netrc`.
            proxy=proxy_for(url, self._environ),
            ssl=self._tls if url.startswith("https:") else True,
        )

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
        for bundle in set(filter(None, map(self._environ.get, names))):
            context.load_verify_locations(bundle)
        return context


def _credentials(url: str, given: Collection[str], key: str) -> dict[str, str]:
    """The key goes in the header that the client used for its token. Azure has one of its own."""
    for header in ("x-api-key", "x-goog-api-key"):
        if header in given:
            return {header: key}
    is_azure = (urlsplit(url).hostname or "").endswith(".azure.com")
    is_entra_token = key.startswith("eyJ")
    if "api-key" in given or (is_azure and not is_entra_token):
        return {"api-key": key}
    return {"Authorization": f"Bearer {key}"}


class ReplyReader:
    """Reads a provider's reply as it passes."""

    def __init__(self, outgoing: Outgoing, *, streamed: bool) -> None:
        self.reply = Reply()
        self.digest = hashlib.sha256()
        self._outgoing = outgoing
        self._streamed = streamed
        self._lines = LineSplitter(ceilings.REQUEST_BYTES)
        self._skip_blank = False
        self._bytes = 0

    def feed(self, chunk: bytes) -> bytes:
        """What to pass on: the chunk, less any usage that only the gateway asked for."""
        self.digest.update(chunk)
        self._bytes += len(chunk)
        if not self._streamed:
            self.reply.begun |= bool(chunk.strip())
            self._lines.feed(chunk.replace(b"\n", b" "))  # one document, so one line
            return chunk
        wanted = [line for line in self._lines.feed(chunk) if line is not None and self._take(line)]
        return b"".join(line + b"\n" for line in wanted) if self._outgoing.added_usage else chunk

    def finish(self) -> bytes:
        wanted = [line for line in self._lines.flush() if line is not None and self._take(line)]
        return b"".join(wanted) if self._streamed and self._outgoing.added_usage else b""

    def _take(self, line: bytes) -> bool:
        """Read one line. False if it belongs to the event that holds nothing but usage."""
        if self._streamed and not line.startswith(b"data:"):
            skip, self._skip_blank = self._skip_blank and not line.strip(), False
            return not skip
        try:
            event = table(json.loads(line.removeprefix(b"data:")))
        except (ValueError, RecursionError):  # as `[DONE]` is
            return True
        self.reply.begun = True
        if self.reply.events is not None and self._bytes < ceilings.REQUEST_BYTES:
            self.reply.events.append(event)
        with suppress(ValidationError):  # a count that is no number, so the reserve stays
            self._outgoing.dialect.take(self.reply, event, streamed=self._streamed)
        has_more_than_usage = event.get("choices") or event.get("error")
        self._skip_blank = bool(event.get("usage")) and not has_more_than_usage
        return not self._skip_blank


_ERROR_BYTES = 1 << 20
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
)
NETWORK_ERRORS = (aiohttp.ClientError, OSError)
# An address that refuses connections is more often wrong than busy.
_TRIES_TO_CONNECT = 3
# A model may think for minutes before its first output, and a runtime gives up on silence.
_LONGEST_HOLD_SECONDS = 30
_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "x-generation-id")
# An error of these kinds that comes before any output, with no usage, was not billed.
_UNBILLED = ("outage", "quota", "account", "context_full")


def error_response(status: int, message: str) -> web.Response:
    """An error that the clients of every API can read, and do not retry."""
    error = {"type": "invalid_request_error", "code": "harness", "message": f"harness: {message}"}
    headers = {"x-should-retry": "false"} if status < 500 else None
    return web.json_response({"type": "error", "error": error}, status=status, headers=headers)


async def whole_response(
    answer: aiohttp.ClientResponse, scrubber: Scrubber
) -> tuple[web.Response, bytes]:
    """A short reply with the key taken out, since an error may quote it; and its own bytes."""
    body = b""
    with suppress(*NETWORK_ERRORS):
        while len(body) < _ERROR_BYTES and (chunk := await answer.content.readany()):
            body += chunk
    headers = _headers(answer, scrubber)
    return web.Response(status=answer.status, body=scrubber.scrub(body), headers=headers), body


class Exchange:
    """One request and its tries. However it ends, `settlement` gives its line for the journal."""

    def __init__(
        self,
        upstream: Upstream,
        request: web.Request,
        url: str,
        call: GatewayCall,
        outgoing: Outgoing,
        number: int,
    ) -> None:
        self._upstream, self._request, self._url = upstream, request, url
        self._call, self._outgoing = call, outgoing
        self._scrubber = Scrubber()
        # The line always holds the worst case, since the exchange may be cancelled at any moment.
        self._blank = Request(
            call=call.terms.call,
            request=number,
            by_judge=call.terms.by_judge,
            event="cut",
            model=None,
        )
        self._line = evolve(self._blank, event="rejected")  # nothing has been sent yet
        self._reader: ReplyReader | None = None
        self._tries = 0

    async def run(self) -> web.StreamResponse:
        while True:
            began = time.monotonic()
            try:
                response, trouble = await self._try_with_a_key()
            except EndingError as no_key:
                self._call.refuse(no_key.ending)
                return error_response(self._outgoing.dialect.refusal_status, str(no_key))
            except asyncio.CancelledError:
                if not (self._reader and self._reader.reply.begun):
                    self._call.note_silence(began)
                raise
            if trouble is None:
                return response
            self._call.turned_away(trouble)
            unreachable = self._line.status is None and self._tries >= _TRIES_TO_CONNECT
            if trouble.cause != "outage" or unreachable:
                return response
            sleep = self._call.waits.before_next_try(began, self._tries, trouble.retry_after)
            if sleep is None:
                return response
            await asyncio.sleep(sleep)

    def settlement(self) -> Request:
        """The request's line for the journal. Call this once, when the exchange is over."""
        if self._reader is None:
            return evolve(self._line, tries=self._tries)
        reply, scrub = self._reader.reply, self._call.scrub
        self._call.answered(self._outgoing, reply)
        return evolve(
            self._line_with(self._reader),
            tries=self._tries,
            event="answered" if reply.complete or (reply.error and reply.counted) else "cut",
            model=next(map(scrub, reply.models), None),
            tokens=reply.counted,
            capped=reply.capped,
            thinks_apart=reply.thinks_apart,
            usd=reply.usd,
            tiers=tuple(map(scrub, reply.tiers)),
            other_tokens=reply.other_tokens,
            route=next(map(scrub, reply.routes), None),
        )

    def _line_with(self, reader: ReplyReader) -> Request:
        """The journal's line, with the digest and the ids of the reply."""
        ids = {kind: self._call.scrub(name) for kind, name in reader.reply.ids.items()}
        return evolve(self._line, reply_sha256=reader.digest.hexdigest(), ids=self._line.ids | ids)

    async def _try_with_a_key(self) -> tuple[web.StreamResponse, Ending | None]:
        """A key that has expired is renewed, and the request is sent once more."""
        provider = self._call.terms.provider
        key = await self._upstream.key_for(provider)
        tried = await self._try(key)
        if self._line.status in (401, 403):
            renewed = await self._upstream.key_for(provider, refused=key)
            if renewed != key:
                return await self._try(renewed)
        return tried

    async def _try(self, key: str | None) -> tuple[web.StreamResponse, Ending | None]:
        """The response for the runtime, and why the request was turned away, if it was."""
        terms, self._line, self._reader = self._call.terms, self._blank, None
        self._tries += 1
        self._scrubber.learn([key or ""])
        headers = {**self._request.headers}
        if terms.provider.route:  # OpenRouter then names the provider in a reply of any API
            headers["X-OpenRouter-Metadata"] = "enabled"
        try:
            async with await self._upstream.post(
                self._url, headers, self._outgoing.raw, key
            ) as answer:
                ids = {
                    name: self._call.scrub(answer.headers[name])[:200]
                    for name in _ID_HEADERS
                    if name in answer.headers
                }
                self._line = evolve(self._line, status=answer.status, ids=ids)
                if answer.status >= 300:
                    return await self._rejected(answer)
                return await self._accepted(answer)
        except NETWORK_ERRORS as error:
            if isinstance(error, _NEVER_SENT):
                self._line = evolve(self._line, event="rejected")
            return error_response(502, "no reply from the provider"), _unreached(error)

    async def _rejected(self, answer: aiohttp.ClientResponse) -> tuple[web.Response, Ending]:
        self._line = evolve(self._line, event="rejected")
        response, body = await whole_response(answer, self._scrubber)
        self._line = evolve(self._line, reply_sha256=sha256(body))
        said: object = self._scrubber.scrub(body).decode(errors="replace")
        with suppress(ValueError, RecursionError):
            said = json.loads(str(said))
        error = evolve(error_in(said, answer.status), retry_after=retry_after(answer.headers))
        return response, ending_for(error, f"the provider answered HTTP {answer.status}: ")

    async def _accepted(
        self, answer: aiohttp.ClientResponse
    ) -> tuple[web.StreamResponse, Ending | None]:
        streamed = answer.content_type == "text/event-stream"
        reader = self._reader = ReplyReader(self._outgoing, streamed=streamed)
        reply, held, pieces = reader.reply, bytearray(), self._pieces(answer, reader)
        reply.note_origin({"model": answer.headers.get("openai-model")})
        steps = self._call.steps
        if steps:
            steps.follow(reply, self._outgoing.model if self._outgoing.is_side else None)
        hold_until = time.monotonic() + _LONGEST_HOLD_SECONDS
        async with aclosing(pieces):
            async for piece in pieces:
                held += piece
                is_overdue = streamed and time.monotonic() > hold_until
                too_long = is_overdue or len(held) > ceilings.REQUEST_BYTES
                if reply.has_output or reply.error or reply.complete or too_long:
                    break
            headers, trouble = _headers(answer, self._scrubber), trouble_with(self._outgoing, reply)
            billed = reply.has_output or reply.usd or reply.counted
            if trouble and trouble.cause in _UNBILLED and not billed:
                self._line, self._reader = evolve(self._line_with(reader), event="rejected"), None
                whole = web.Response(status=answer.status, body=bytes(held), headers=headers)
                return whole, trouble
            if steps:
                steps.began(self._outgoing.dialect, self._outgoing.body, reply)
            response = web.StreamResponse(status=answer.status, headers=headers)
            with suppress(ConnectionError):  # the runtime has gone
                await response.prepare(self._request)
                await response.write(held)
                async for piece in pieces:
                    await response.write(piece)
                if answer.content.exception() and self._request.transport:
                    self._request.transport.close()  # a clean end would pass it off as whole
        return response, None

    async def _pieces(
        self, answer: aiohttp.ClientResponse, reader: ReplyReader
    ) -> AsyncGenerator[bytes, None]:
        """The reply as it arrives, ready to be passed on."""
        stream, reply = ScrubbedStream(self._scrubber), reader.reply
        while not reply.ended:
            chunk = b""
            with suppress(*NETWORK_ERRORS):
                chunk = await answer.content.readany()
            reply.ended = not chunk
            if chunk:
                piece = stream.feed(reader.feed(chunk))
            else:
                piece = stream.feed(reader.finish()) + stream.flush()
            self._call.scrubbed_a_reply |= stream.found
            if reply.complete and (reply.has_output or not reply.error):
                self._call.heard(self._outgoing, reply)
            yield piece


def _headers(answer: aiohttp.ClientResponse, scrubber: Scrubber) -> dict[str, str]:
    passed_back = _without(answer.headers, _NOT_PASSED_BACK)
    return {name: scrubber.text(value) for name, value in passed_back.items()}


def _unreached(error: Exception) -> Ending:
    said = without_user_info(f"no reply from the provider: {error}")
    if getattr(error, "errno", None) in OUT_OF_RESOURCES:
        return Ending("machine", f"this machine could not open a connection: {error}")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return ending_for(ProviderError(said, error.status))
    if isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL):
        return Ending("account", said)
    return Ending("outage" if isinstance(error, _NEVER_SENT) else "provider", said)
