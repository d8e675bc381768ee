"""`cost-v1`: what a call costs, by its requests or else by its runtime's own count."""

from collections.abc import Mapping
from typing import NamedTuple

from harness.errors import EvidenceError
from harness.judge.prices import dollars, most_dollars, most_dollars_in_all, price_of
from harness.judge.rules import Rule
from harness.judge.spend import Spend
from harness.records.plan import Price
from harness.records.rows import Call, Charge, Observation, Request, Tokens, Usage


class Cost(NamedTuple):
    usage: Usage | None
    charged: Charge


class CallCosts:
    """One call's requests. A reserve stays until the provider gives usage or rejects it."""

    def __init__(self, prices: Mapping[str, Price]) -> None:
        self.requests = 0
        # What no later settlement can lower, and that with the reserves in flight added.
        self.settled = self.held = Spend()
        self._prices = prices
        self._in_flight: dict[int, Request] = {}
        self._known = Tokens()
        self._billed = Spend()
        self._kept_reserves = 0
        self._priced = True

    def post(self, line: Request) -> None:
        if line.event == "reserved":
            if line.request != self.requests + 1 or line.tokens is None:
                raise EvidenceError(f"request {line.request} of call {line.call} is out of turn")
            self.requests += 1
            self._in_flight[line.request] = line
            self._priced &= price_of(self._prices, line.model) is not None
            self.held = self.held.plus(self.worth(line))
            return
        if (reserve := self._in_flight.pop(line.request, None)) is None:
            raise EvidenceError(f"request {line.request} of call {line.call} has no reservation")
        charge = reserved = self.worth(reserve)
        if line.event == "answered" and line.tokens is not None:
            usd = dollars(line.tokens, price_of(self._prices, reserve.model))
            charge = Spend.of(line.tokens.total, usd)
            self._known += line.tokens
            self._billed = self._billed.plus(charge)
        elif line.event == "rejected":
            charge = Spend()
        else:
            self._kept_reserves += 1
        self.settled = self.settled.plus(charge)
        self.held = self.held.minus(reserved).plus(charge)

    def worth(self, reserve: Request) -> Spend:
        bound = reserve.tokens or Tokens()
        return Spend.of(bound.total, most_dollars(bound, price_of(self._prices, reserve.model)))

    def cost(self) -> Cost:
        assumed, usd = self.held.minus(self._billed), self.held.usd if self._priced else None
        charge = Charge(
            tokens=self.held.tokens, usd=usd, assumed_tokens=assumed.tokens, assumed_usd=assumed.usd
        )
        is_known = not (self._kept_reserves or self._in_flight)
        return Cost(_usage(self._known, usd) if is_known else None, charge)


class Costs(Rule):
    def new_call(self) -> CallCosts:
        return CallCosts(self.lock.prices)

    def of(self, call: Call, seen: Observation, requests: CallCosts | None) -> Cost:
        """The gateway's count if it has one, else the runtime's, else the call's allowance."""
        if requests is not None and requests.requests:
            return requests.cost()
        arm, allowance = self.lock.arms[call.arm], self.lock.limits.tokens_per_call
        if seen.reported is None and arm.provider is None and allowance is None:
            return _UNBOUNDED
        price = price_of(self.lock.prices, arm.runtime.model_at(call.step))
        if seen.reported is not None or arm.provider is not None:
            tokens = seen.reported or Tokens()  # a gateway that forwarded nothing knows it
            usd = dollars(tokens, price)
            return Cost(_usage(tokens, usd), Charge(tokens=tokens.total, usd=usd))
        assumed = max(allowance or 0, seen.tokens_at_least)
        usd = most_dollars_in_all(assumed, price)
        return Cost(
            None, Charge(tokens=assumed, usd=usd, assumed_tokens=assumed, assumed_usd=usd or 0)
        )

    def seconds(self, seen: Observation) -> float:
        """The least by which the call moved the run's clock."""
        return seen.seconds or 0


_UNBOUNDED = Cost(None, Charge(tokens=None, usd=None))


def _usage(tokens: Tokens, usd: float | None) -> Usage:
    return Usage(
        input_tokens=tokens.input, cached_tokens=tokens.cached, output_tokens=tokens.output, usd=usd
    )


RULE = Costs
