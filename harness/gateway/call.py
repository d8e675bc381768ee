"""One call's way through the gateway, and everything that is decided about its requests."""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Protocol
from urllib.parse import urlsplit

from attrs import frozen

from harness.adapters.base import provider_failure
from harness.gateway.bounds import Bounds, Shape, shape_of, why_unbounded
from harness.gateway.dialects import ChatCompletions, Dialect, Json, Reply
from harness.gateway.evidence import RequestEvidence
from harness.judge.contexts import differing_parts
from harness.judge.models import same_model
from harness.records.fields import now
from harness.records.plan import Limits, Provider
from harness.records.rows import Ending, Request, Tokens

# Where OpenRouter's name for a provider in a reply is not its slug with other spacing.
_ROUTE_NAMES = {"googlevertex": "google"}


class RequestBudget(Protocol):
    """The run's budget and journal, which may be on another machine."""

    def reserve(self, call: int, model: str | None, bound: Tokens, sha256: str) -> int | Ending:
        """The request's number once its reservation is on disk, or why it may not go. May wait."""

    def settle(self, line: Request) -> None: ...


class RefusedError(Exception):
    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.detail)
        self.ending = ending


@frozen(kw_only=True)
class Outgoing:
    """A request as it will be forwarded."""

    dialect: Dialect
    body: Json
    raw: bytes
    model: str | None
    shape: Shape
    bound: Tokens
    # The gateway asked for the usage chunk, so the client does not expect it.
    added_usage: bool


class GatewayCall:
    def __init__(
        self,
        *,
        call: int,
        provider: Provider,
        key: str | None,
        model: str | None,
        limits: Limits,
        golden: Mapping[str, str] | None,
        budget: RequestBudget,
        evidence: RequestEvidence,
        scrub: Callable[[str], str],
        stop: Callable[[Ending], None],
    ) -> None:
        self.call, self.provider, self.key = call, provider, key
        self.budget, self.evidence, self.scrub = budget, evidence, scrub
        self.token = f"harness-{secrets.token_hex(24)}"
        self.models: dict[str, None] = {}
        # What went wrong with the last reply, if anything did.
        self.trouble: Ending | None = None
        self._model, self._limits, self._golden, self._stop = model, limits, golden, stop
        self.scrubbed_a_reply = False
        self._bounds = Bounds()
        self._refusal: Ending | None = None

    def refuse(self, ending: Ending) -> RefusedError:
        """One refusal ends the call, and every later request gets the same."""
        if (
            ending.cause in ("requests", "tokens")
            and self.trouble
            and self.trouble.cause != "output"
        ):
            ending = self.trouble  # the allowance went on retrying the provider
        self._refusal = self._refusal or ending
        self._stop(self._refusal)
        return RefusedError(self._refusal)

    def admit(self, dialect: Dialect, raw: bytes) -> Outgoing:
        if self._refusal:
            raise RefusedError(self._refusal)
        body = json.loads(raw)
        if self.evidence.context is None:
            context = self.evidence.first_request(dialect, body)
            differs = self._golden is not None and differing_parts(context.parts, self._golden)
            if context.leaked or differs:
                raise self.refuse(Ending("context", "the injected context is not as it must be"))
        metered = self._limits.metered or self._limits.tokens_per_call
        if metered and (why := why_unbounded(dialect, body)):
            raise self.refuse(Ending("runtime", f"a request's cost has no bound: {why}"))
        if added := self._additions(dialect, body):
            body |= added
            raw = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(
                errors="replace"
            )
        shape = shape_of(dialect, body)
        return Outgoing(
            dialect=dialect,
            body=body,
            raw=raw,
            model=self.scrub(str(body["model"]))[:200] if body.get("model") else self._model,
            shape=shape,
            bound=self._bounds.of(dialect, body, shape, len(raw)),
            added_usage="stream_options" in added,
        )

    def counted(self, outgoing: Outgoing, tokens: Tokens) -> None:
        self._bounds.remember(outgoing.shape, tokens)

    def answered(self, outgoing: Outgoing, reply: Reply) -> None:
        if reply.tokens or not reply.error:  # some providers refuse under the status 200
            self.evidence.accepted(outgoing.dialect, outgoing.body)
        self.models |= dict.fromkeys(map(self.scrub, reply.models))
        self.trouble = None
        if reply.error:
            self.trouble = provider_failure(f"the provider's reply failed: {reply.error}")
        elif reply.ended and not reply.complete:
            self.trouble = Ending("provider", "the provider's reply was cut off")
        elif reply.capped:
            cap = outgoing.dialect.cap(outgoing.body)
            self.trouble = Ending("output", f"a reply was cut at its cap of {cap:,} output tokens")
        asked_for_another = self._model and not same_model(self._model, outgoing.model or "")
        if asked_for_another and outgoing.model and not reply.models:
            self.models[outgoing.model] = None
        route = self.provider.route
        if route and reply.complete and set(map(_plain, reply.routes)) != {_plain(route)}:
            served = ", ".join(reply.routes) or "a provider that was not named"
            self.refuse(
                Ending("model", f"the plan pins the provider {route}, but {served} answered")
            )

    def rejected(self, status: int, body: bytes, retry_after: str | None) -> None:
        said = f"the provider answered HTTP {status}: {body.decode(errors='replace')}"
        self.trouble = provider_failure(said, _seconds(retry_after))
        if status == 402:
            self.trouble = Ending("quota", said)

    def _additions(self, dialect: Dialect, body: Json) -> Json:
        added: Json = {}
        if dialect.cap(body) is None:
            host = urlsplit(self.provider.url).hostname or ""
            added[dialect.cap_key(host)] = self._limits.output_tokens_per_request
        if isinstance(dialect, ChatCompletions) and body.get("stream"):
            options = body.get("stream_options") or {}
            if not options.get("include_usage"):
                added["stream_options"] = options | {"include_usage": True}
        if route := self.provider.route:
            pinned = {"order": [route], "only": [route], "allow_fallbacks": False}
            added["provider"] = (body.get("provider") or {}) | pinned
        return added


def _plain(route: str) -> str:
    name = re.sub(r"\W", "", route.partition("/")[0].lower())
    return _ROUTE_NAMES.get(name, name)


def _seconds(retry_after: str | None) -> float | None:
    """`Retry-After` is a number of seconds or a date."""
    if retry_after and re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after):
        return float(retry_after)
    with suppress(ValueError):
        when = parsedate_to_datetime(retry_after or "")
        return max((when.replace(tzinfo=when.tzinfo or UTC) - now()).total_seconds(), 0)
    return None
