"""One call's way through the gateway, and everything that is decided about its requests."""

import re
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol
from urllib.parse import urlsplit

from attrs import evolve, frozen

from harness.agents.evidence.delivery import unconnected
from harness.base import ceilings
from harness.gateway.bounds import Bounds, Shape, shape_of, why_unbounded
from harness.gateway.errors import EndingError, ending_for, wait_after
from harness.gateway.evidence import RequestEvidence, RequestSteps
from harness.gateway.wire import Dialect, Json, Reply, compact, dearer_tiers_in, table
from harness.records.plan import Limits, Price, Provider
from harness.records.rows import Cause, Ending, Request, Tokens
from harness.rules.calls.causes import NEED_MENDING, OUTCOME
from harness.rules.calls.outcome import differing_parts
from harness.rules.calls.prices import answered_instead, price_of, unknown_name

# Where OpenRouter's name for a provider in a reply differs from the slug by more than spacing.
_NAMES = {
    "googlevertex": "google",
    "mancer": "mancer2",
    "sakana": "sakanaai",
    "claudeonaws": "claudeplatformonaws",
}


def _served_by_another(route: str, dialect: Dialect, reply: Reply) -> str | None:
    """Who answered in place of the pinned provider, if the reply shows or should show that."""
    if reply.error or not reply.complete:
        return None
    if not reply.routes:
        return "a provider that was not named" if dialect.names_route else None
    return None if set(map(_plain, reply.routes)) == {_plain(route)} else ", ".join(reply.routes)


def _plain(route: str) -> str:
    name = re.sub(r"[\W_]", "", route.partition("/")[0].lower())
    return _NAMES.get(name, name)


_SHORTEST_WAIT_SECONDS = 0.05


class Waits:
    """How long one call may wait for a busy provider. That time is not the agent's.

    `allowance` is for all of the call's waits, and `deadline` is the end of the run's time.
    `give_back` is told of each stretch that is added to the agent's clock.
    """

    def __init__(
        self, allowance: float, deadline: float, give_back: Callable[[float], None]
    ) -> None:
        self._allowance, self._deadline, self._give_back = allowance, deadline, give_back
        self._granted = 0.0
        self._until = 0.0

    def seconds(self, until: float) -> float:
        """How long the call had waited by a moment of the monotonic clock."""
        return self._granted - min(max(self._until - until, 0), self._granted)

    def before_next_try(self, began: float, tries: int, asked: float | None) -> float | None:
        """Seconds to sleep after a try that began then and was turned away. None to give up."""
        moment = time.monotonic()
        # Requests that wait side by side cost the call that time only once.
        start = max(began, self._until)
        left = min(start + self._allowance - self._granted, self._deadline) - moment
        if (asked or 0) > left or left < _SHORTEST_WAIT_SECONDS:
            return None
        sleep = min(wait_after(tries, asked), left)
        if (more := moment + sleep - start) > 0:
            self._granted, self._until = self._granted + more, moment + sleep
            self._give_back(more)
        return float(sleep)


# After one of these, a further request could only repeat it.
_FINAL: frozenset[Cause] = frozenset({"refusal", *NEED_MENDING})


class RequestBudget(Protocol):
    """The run's budget and journal, which may be on another machine."""

    def reserve(self, wanted: Request) -> int | Ending:
        """The request's number once its reservation is on disk, or why it may not go. May wait."""

    def settle(self, line: Request) -> None: ...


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
    # The tool results that no earlier request held, where messages are limited.
    tool_results: int | None = None


@frozen(kw_only=True)
class CallTerms:
    """What one call's requests are held to."""

    call: int
    by_judge: bool = False
    provider: Provider
    key: str | None
    model: str | None
    served_as: Sequence[str]
    # The runtime may ask for other models by itself, and its stream shows which one answers.
    has_helpers: bool = False
    limits: Limits
    prices: Mapping[str, Price]
    golden: Mapping[str, str] | None = None


def key_of(provider: Provider, environ: Mapping[str, str]) -> str | None:
    return environ.get(provider.key_env or "", "").strip() or None


class GatewayCall:
    """Admits or refuses each request of one call, and keeps what the replies showed."""

    def __init__(
        self,
        terms: CallTerms,
        budget: RequestBudget,
        evidence: RequestEvidence | None,
        waits: Waits,
        scrub: Callable[[str], str],
        stop: Callable[[Ending], None],
        steps: RequestSteps | None = None,
    ) -> None:
        self.steps = steps
        self.terms, self.budget, self.evidence = terms, budget, evidence
        self.waits, self.scrub = waits, scrub
        self.token = f"harness-{secrets.token_hex(24)}"
        self.models: dict[str, None] = {}
        self.helper_models: dict[str, None] = {}
        self.reply_ids: list[str] = []
        self.scrubbed_a_reply = False
        self.had_a_reply = False
        # What went wrong with the last reply, if anything did.
        self.trouble: Ending | None = None
        # For how long the provider had sent nothing at all, when the call's end cut a request off.
        self.silent_seconds = 0.0
        # An error in the gateway's own code, which the call raises once it has ended.
        self.bug: Exception | None = None
        self._stop = stop
        self._bounds = Bounds()
        # By their ids, which some providers give again in each reply.
        self._tool_results: Counter[str | None] = Counter()
        self.refusal: Ending | None = None

    def refuse(self, ending: Ending) -> EndingError:
        """One refusal ends the call, and every later request gets the same."""
        is_used_up = ending.cause in ("requests", "messages", "tokens")
        if is_used_up and self.trouble and OUTCOME[self.trouble.cause] == "provider_error":
            ending = self.trouble  # the allowance went on retrying the provider
        self.refusal = self.refusal or ending
        self._stop(self.refusal)
        return EndingError(self.refusal)

    def admit(self, dialect: Dialect, raw: bytes, body: Json) -> Outgoing:
        if self.refusal:
            raise EndingError(self.refusal)
        limits, golden = self.terms.limits, self.terms.golden
        if self.evidence and self.evidence.context is None:
            context = self.evidence.first_request(dialect, body)
            if context.leaked or (golden is not None and differing_parts(context.parts, golden)):
                raise self.refuse(Ending("context", "the injected context is not as it must be"))
            if missing := self.evidence.deliveries.missing_servers(dialect.tool_names(body)):
                raise self.refuse(unconnected(missing[0]))
        if (limits.metered or limits.tokens_per_call) and (why := why_unbounded(dialect, body)):
            raise self.refuse(Ending("runtime", f"a request's cost has no bound: {why}"))
        model = self.scrub(str(body["model"]))[:200] if body.get("model") else self.terms.model
        tiers = dearer_tiers_in(body)
        asked = body.get("modalities")
        kinds = [str(kind) for kind in asked if kind != "text"] if isinstance(asked, list) else []
        if unpriced := self._unpriced(model, tiers, kinds):
            raise self.refuse(Ending("price", f"the runtime asked for {unpriced}"))
        if added := self._additions(dialect, body):
            body |= added
            raw = compact(body)
        shape = shape_of(dialect, body)
        return Outgoing(
            dialect=dialect,
            body=body,
            raw=raw,
            model=model,
            shape=shape,
            bound=self._bounds.of(dialect, body, shape, raw),
            added_usage="stream_options" in added,
            tool_results=self._new_results(dialect, body) if limits.messages_per_call else None,
        )

    def heard(self, outgoing: Outgoing, reply: Reply) -> None:
        """Called before the runtime sees a reply's end, as its next request follows at once."""
        if reply.counted:
            self._bounds.remember(outgoing.shape, reply.counted)
        self._note_models(outgoing, reply)
        if self.steps:
            self.steps.ended(outgoing.dialect, reply)
        self.trouble = trouble_with(outgoing, reply)
        if reply.complete and self.trouble is None:
            self.had_a_reply = True
        if objection := self._objection(outgoing, reply):
            self.refuse(objection)
        elif self.trouble and self.trouble.cause in _FINAL:
            self.refuse(self.trouble)

    def answered(self, outgoing: Outgoing, reply: Reply) -> None:
        self.heard(outgoing, reply)
        if reply.tokens or reply.has_output or not reply.error:  # some refuse under the status 200
            if self.evidence:
                self.evidence.accepted(outgoing.dialect, outgoing.body)
            if "reply" in reply.ids and len(self.reply_ids) < ceilings.PROVIDER_IDS:
                self.reply_ids.append(self.scrub(reply.ids["reply"]))

    def turned_away(self, ending: Ending) -> None:
        self.trouble = ending
        if ending.cause in _FINAL:
            self.refuse(ending)

    def _new_results(self, dialect: Dialect, body: Json) -> int:
        steps = (step for item in dialect.history(body) for step in dialect.steps_of_item(item))
        new = Counter(step.id for step in steps if step.kind == "tool") - self._tool_results
        self._tool_results += new
        return new.total()

    def _note_models(self, outgoing: Outgoing, reply: Reply) -> None:
        terms, named = self.terms, list(map(self.scrub, reply.models))
        if outgoing.model and unknown_name(terms.model, terms.served_as, [outgoing.model]):
            if terms.has_helpers and not unknown_name(outgoing.model, terms.served_as, named):
                self.helper_models |= dict.fromkeys(named or [outgoing.model])
                return
            named = named or [outgoing.model]
        self.models |= dict.fromkeys(named)

    def _objection(self, outgoing: Outgoing, reply: Reply) -> Ending | None:
        terms = self.terms
        if other := unknown_name(terms.model, terms.served_as, self.models):
            return Ending("model", answered_instead(terms.model, other))
        route = terms.provider.route
        if route and (served := _served_by_another(route, outgoing.dialect, reply)):
            return Ending("model", f"the plan pins the provider {route}, but {served} answered")
        if not reply.tokens or reply.usd is not None:  # it needs no pinned price
            return None
        unpriced = self._unpriced(outgoing.model, reply.tiers, reply.other_tokens)
        return Ending("price", f"the provider billed {unpriced}") if unpriced else None

    def _unpriced(
        self, model: str | None, tiers: Iterable[str], kinds: Iterable[str]
    ) -> str | None:
        """What a run with a limit on dollars cannot go on with, since it has no pinned price."""
        if self.terms.limits.usd_cap is None:
            return None
        if (price := price_of(self.terms.prices, model)) is None:
            return f'{model}, which has no pinned price; a new run needs [prices."{model}"]'
        if tier := next((tier for tier in tiers if tier not in price.tiers), None):
            return (
                f"the service tier {tier!r}, which has no pinned price; turn it off, or in a new "
                f"run give its multiple as tiers.{tier} in the model's prices"
            )
        for kind in kinds:
            return f"{kind} tokens, which a plan cannot price"
        return None

    def _additions(self, dialect: Dialect, body: Json) -> Json:
        added, provider = dialect.additions(body), self.terms.provider
        if dialect.cap(body) is None:
            host = urlsplit(provider.url).hostname or ""
            added[dialect.cap_key(host)] = self.terms.limits.output_tokens_per_request
        if route := provider.route:
            pinned = {"order": [route], "only": [route], "allow_fallbacks": False}
            added["provider"] = table(body.get("provider")) | pinned
        return added


def trouble_with(outgoing: Outgoing, reply: Reply) -> Ending | None:
    failed = ending_for(reply.error, "the provider's reply failed: ") if reply.error else None
    if reply.capped and not (failed and failed.cause == "refusal"):
        cap = outgoing.dialect.cap(outgoing.body)
        return Ending("output", f"a reply was cut at its cap of {cap:,} output tokens")
    if failed and failed.cause == "outage" and reply.has_output:
        return evolve(failed, cause="provider")  # one that had begun to answer is not down
    if failed:
        return failed
    if reply.ended and not reply.complete:
        return Ending("provider", "the provider's reply was cut off")
    return None
