"""Reserving more for a model whose provider has billed more than was reserved."""

from typing import NamedTuple

from attrs import evolve

from harness.records.rows import Request, Tokens
from harness.rules.calls.cost import RequestCosts

# What is added for each excess. It is more than the excess, since the next may be larger.
_HEADROOM = 2


class _Margin(NamedTuple):
    input: int = 0
    output: int = 0
    usd: float = 0.0
    tiers: tuple[str, ...] = ()


class Margins:
    """It learns from the lines of `requests.jsonl`, so a resumed run knows what this one did."""

    def __init__(self) -> None:
        self._by_model: dict[str | None, _Margin] = {}

    def widened(self, wanted: Request) -> Request:
        if (margin := self._by_model.get(wanted.model)) is None:
            return wanted
        tokens = (wanted.tokens or Tokens()) + Tokens(input=margin.input, output=margin.output)
        return evolve(wanted, tokens=tokens, usd=margin.usd or None, tiers=margin.tiers)

    def post(self, costs: RequestCosts, line: Request) -> None:
        """Enter a line in its call's costs, and learn from it."""
        reserve, before = costs.in_flight.get(line.request), costs.settled
        costs.post(line)
        if not (reserve and reserve.tokens):
            return
        charged, reserved = costs.settled.minus(before), costs.worth(reserve)
        too_dear = 0 < reserved.billionths < charged.billionths
        if charged.tokens > reserved.tokens or too_dear:
            old = self._by_model.get(reserve.model, _Margin())
            excess = (line.tokens or Tokens()).without(reserve.tokens)
            self._by_model[reserve.model] = _Margin(
                old.input + _HEADROOM * excess.input,
                old.output + _HEADROOM * excess.output,
                max(old.usd, _HEADROOM * charged.usd if too_dear else 0),
                line.tiers if line.usd is None else old.tiers,
            )
