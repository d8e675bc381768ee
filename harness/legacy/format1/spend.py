"""What the calls of a format 1 run cost, and whether its limits had room for them."""

from collections.abc import Mapping
from typing import NamedTuple

from harness.base.errors import EvidenceError
from harness.legacy.format1.evidence import same_model
from harness.legacy.format1.lock import Lock, Price, RunLimits
from harness.legacy.format1.rows import (
    Call,
    Charge,
    Observation,
    Request,
    Row,
    Spent,
    Tokens,
    Unknown,
    Usage,
)

_UNBOUNDED = Charge(tokens=None, usd=None)


class Cost(NamedTuple):
    usage: Usage | None
    charged: Charge


def money(usd: float) -> float:
    """Rounded to a billionth, so that a sum does not depend on the order of its terms."""
    return round(usd, 9)


def price_of(prices: Mapping[str, Price], model: str | None) -> Price | None:
    if model is None:
        return None
    return prices.get(model) or next((p for n, p in prices.items() if same_model(n, model)), None)


def dollars(tokens: Tokens, price: Price | None) -> float | None:
    if price is None:
        return None
    fresh = max(tokens.input - tokens.cached - tokens.cache_write, 0)
    total = (
        fresh * price.input
        + tokens.cached * (price.input if price.cached is None else price.cached)
        + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
        + tokens.output * price.output
    )
    return money(total / 1e6)


def most_dollars(bound: Tokens, price: Price | None) -> float | None:
    """The cost if every input token is billed at the dearest rate for input."""
    if price is None:
        return None
    dearest = max(price.input, price.cached or 0, price.cache_write or 0)
    return money((bound.input * dearest + bound.output * price.output) / 1e6)


def most_dollars_in_all(tokens: int, price: Price | None) -> float | None:
    """The most that so many tokens can cost, however they divide into input and output."""
    splits = (most_dollars(Tokens(input=tokens), price), most_dollars(Tokens(output=tokens), price))
    return max((usd for usd in splits if usd is not None), default=None)


class Spend(NamedTuple):
    tokens: int = 0
    usd: float = 0.0

    def plus(self, other: "Spend") -> "Spend":
        return Spend(self.tokens + other.tokens, money(self.usd + other.usd))

    def over(self, budget: RunLimits) -> str | None:
        """The run-wide limit that this passes, if any."""
        if budget.token_cap is not None and self.tokens > budget.token_cap:
            return f"the limit of {budget.token_cap:,} tokens"
        if budget.usd_cap is not None and self.usd > budget.usd_cap:
            return f"the limit of ${budget.usd_cap:g}"
        return None


class CallCosts:
    """One call's requests. A reserve stays until the provider gives usage or rejects it."""

    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices
        self._in_flight: dict[int, Request] = {}
        self._kept: list[Request] = []
        self._known = Tokens()
        self._known_usd = 0.0
        self._priced = True
        self.requests = 0
        # A running sum of what is known and what is reserved, for a check after each line.
        self.held = Spend()

    def post(self, line: Request) -> None:
        if line.event == "reserved":
            if line.request != self.requests + 1 or line.tokens is None:
                raise EvidenceError(f"request {line.request} of call {line.call} is out of turn")
            self.requests += 1
            self._in_flight[line.request] = line
            self.held = self.held.plus(self.worth(line))
            self._priced &= price_of(self._prices, line.model) is not None
            return
        if (reserve := self._in_flight.pop(line.request, None)) is None:
            raise EvidenceError(f"request {line.request} of call {line.call} has no reservation")
        if line.event == "answered" and line.tokens is not None:
            usd = dollars(line.tokens, price_of(self._prices, reserve.model))
            self._known += line.tokens
            self._known_usd = money(self._known_usd + (usd or 0))
            self.held = self.held.plus(Spend(line.tokens.total, usd or 0))
        elif line.event != "rejected":
            self._kept.append(reserve)
            return
        released = self.worth(reserve)
        self.held = self.held.plus(Spend(-released.tokens, -released.usd))

    def worth(self, *reserves: Request) -> Spend:
        held = Spend()
        for line in reserves:
            bound = line.tokens or Tokens()
            usd = most_dollars(bound, price_of(self._prices, line.model))
            held = held.plus(Spend(bound.total, usd or 0))
        return held

    def cost(self) -> Cost:
        unsettled = [*self._kept, *self._in_flight.values()]
        settled = Spend(self._known.total, self._known_usd).plus(self.worth(*self._kept))
        held, assumed = settled.plus(self.worth(*self._in_flight.values())), self.worth(*unsettled)
        usd = held.usd if self._priced else None
        charge = Charge(
            tokens=held.tokens, usd=usd, assumed_tokens=assumed.tokens, assumed_usd=assumed.usd
        )
        return Cost(None if unsettled else _usage(self._known, usd), charge)


def cost_of(lock: Lock, call: Call, seen: Observation, costs: CallCosts | None) -> Cost:
    """The gateway's count where it has one, else the runtime's, else the call's whole allowance."""
    if costs is not None and costs.requests:
        return costs.cost()
    arm, allowance = lock.arms[call.arm], lock.limits.tokens_per_call
    if seen.reported is None and arm.provider is None and allowance is None:
        return Cost(None, _UNBOUNDED)
    price = price_of(lock.prices, arm.runtime.model_at(call.step))
    if seen.reported is not None or arm.provider is not None:
        tokens = seen.reported or Tokens()  # a gateway that forwarded nothing knows it
        usd = dollars(tokens, price)
        return Cost(_usage(tokens, usd), Charge(tokens=tokens.total, usd=usd))
    assumed = max(allowance or 0, seen.tokens_at_least)
    usd = most_dollars_in_all(assumed, price)
    return Cost(None, Charge(tokens=assumed, usd=usd, assumed_tokens=assumed, assumed_usd=usd or 0))


def _usage(tokens: Tokens, usd: float | None) -> Usage:
    return Usage(
        input_tokens=tokens.input, cached_tokens=tokens.cached, output_tokens=tokens.output, usd=usd
    )


class Totals:
    """The sums over all rows so far."""

    def __init__(self) -> None:
        self.calls = 0
        self.seconds = 0.0
        self.tokens = 0
        self.usd = 0.0
        # The last call whose usage nothing bounds, and the approval that it ran under.
        self.unbounded: Call | None = None
        self._how_it_ended = ""
        self._unpriced = False
        self._unknown_calls = 0
        self._assumed = Spend()

    @property
    def held(self) -> Spend:
        return Spend(self.tokens, self.usd)

    def add(self, call: Call, row: Row) -> None:
        charge = row.charged
        self.calls += 1
        self.seconds = max(self.seconds, row.elapsed)
        self._unknown_calls += row.usage is None
        if charge.tokens is None:
            self.unbounded = call
            self._how_it_ended = row.reason or row.outcome
        else:
            self.tokens += charge.tokens
        if charge.usd is None:
            self._unpriced = True
        else:
            self.usd = money(self.usd + charge.usd)
        if charge.assumed_tokens:
            self._assumed = self._assumed.plus(Spend(charge.assumed_tokens, charge.assumed_usd))

    def no_room(self, budget: RunLimits, approval: int, call: int, elapsed: float) -> str | None:
        """Why call number `call` may not be launched under approval number `approval`."""
        if call > budget.calls:
            return f"the limit of {budget.calls:,} calls is spent"
        if elapsed >= budget.seconds:
            return f"the limit of {budget.seconds:g} seconds is spent"
        if not budget.metered:
            return None
        if self.unbounded and self.unbounded.approval >= approval:
            return (
                f"call {self.unbounded.call} ({self._how_it_ended}) reported no usage, and with no "
                "limits.tokens_per_call nothing bounds what it spent"
            )
        if limit := self.held.plus(Spend(1, 1e-9)).over(budget):
            return f"{limit} is spent ({self._against(budget)})"
        return None

    def passed(self, budget: RunLimits) -> list[str]:
        """The limits that were overshot, or that the rows cannot show to have held."""
        reasons = []
        if limit := self.held.over(budget):
            reasons.append(f"{limit} was passed ({self._against(budget)})")
        if self.seconds > budget.seconds:
            over = self.seconds - budget.seconds
            reasons.append(f"the limit of {budget.seconds:g} seconds was passed by {over:.3f}")
        if budget.metered and self.unbounded:
            reasons.append(
                f"the usage of call {self.unbounded.call} is unknown, "
                "so the run cannot show that it kept to its limits"
            )
        return reasons

    def spent(self) -> Spent:
        return Spent(
            calls=self.calls,
            seconds=self.seconds,
            tokens=None if self.unbounded else self.tokens,
            usd=None if self._unpriced or not self.calls else self.usd,
            unknown=Unknown(
                calls=self._unknown_calls, tokens=self._assumed.tokens, usd=self._assumed.usd
            ),
        )

    def _against(self, budget: RunLimits) -> str:
        if budget.token_cap is not None and self.tokens >= budget.token_cap:
            return f"{self.tokens:,} spent, {self.tokens - budget.token_cap:,} over"
        return f"${self.usd:g} spent, ${money(self.usd - (budget.usd_cap or 0)):g} over"
