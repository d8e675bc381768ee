"""Prices from the maintained table, genai-prices."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

from harness.agents import agent_named
from harness.agents.base import Task
from harness.base import ceilings
from harness.records.fields import now
from harness.records.lock import Lock
from harness.records.plan import LongContext, ModelJudge, Plan, Price, Provider
from harness.rules.calls.prices import price_of, same_model, without_window

# A model, its other names and its provider.
Spender = tuple[str | None, tuple[str, ...], Provider | None]
# The table's name for each of our rates.
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


def own_prices(
    plan: Plan, tasks: Iterable[Task], judge: ModelJudge | None, expected: Lock | None
) -> dict[str, Price]:
    """The price of each model that the plan names and does not price.

    It is the dearest that the model has under any of its names, while an approval could last.
    """
    if expected:
        return {name: expected.prices[name] for name in expected.listed_prices}
    if plan.limits.usd == "unpriced":
        return {}
    found: dict[str, Price] = {}
    for model, served_as, provider in _spenders_in(tasks, judge):
        if model and price_of(plan.prices, model) is None:
            names, days = (model, *served_as), (0, ceilings.APPROVAL_DAYS)
            prices = [listed_price(name, provider, day) for name in names for day in days]
            if known := list(filter(None, (*prices, found.get(model)))):
                found[model] = max(known, key=lambda price: price.output)
    return found


def _spenders_in(tasks: Iterable[Task], judge: ModelJudge | None) -> list[Spender]:
    of_arms = [
        (model, task.runtime.served_as, task.provider)
        for task in tasks
        for model in task.runtime.every_model
    ]
    return [*of_arms, (judge.model, judge.served_as, judge.provider)] if judge else of_arms


def helper_prices(plan: Plan, tasks: Sequence[Task], expected: Lock | None) -> dict[str, Price]:
    """The price of each other model that a side request may be for. One with none ends a run."""
    if expected:
        return {name: expected.prices[name] for name in expected.helper_prices}
    own = [one for model, others, _ in _spenders_in(tasks, plan.judge) for one in (model, *others)]
    found = {}
    for task in (task for task in tasks if task.limits.usd_cap is not None):
        for name in _helpers_of(task):
            is_own = any(same_model(name, one) or same_model(one, name) for one in own if one)
            if name not in found and not is_own and price_of(plan.prices, name) is None:
                found[name] = listed_price(name, task.provider)
    return {name: price for name, price in found.items() if price}


def _helpers_of(task: Task) -> Iterator[str]:
    pattern = agent_named(task.runtime.adapter).facts.helper_names
    if pattern and task.runtime.is_shipped:
        from genai_prices.data import providers

        makers = (one for one in providers if one.id in ("anthropic", "openai", "google"))
        yield from (m.id for maker in makers for m in maker.models if re.match(pattern, m.id))


def listed_price(model: str, provider: Provider | None, days_ahead: int = 0) -> Price | None:
    """The table's price in the dearest hour of a day: at this provider, or else at the maker."""
    import genai_prices  # slow to import, and only a plan with a limit on dollars needs it

    usage = genai_prices.Usage(input_tokens=1)
    hours = [now() + timedelta(days=days_ahead, hours=hour) for hour in range(24)]
    addresses = (provider.url, None) if provider else (None,)
    for address in addresses:
        try:
            found = genai_prices.calc_price(usage, without_window(model), provider_api_url=address)
            prices = [_as_price(found.model.get_prices(hour)) for hour in hours]
        except LookupError:
            continue
        return max(filter(None, prices), key=lambda price: price.output, default=None)
    return None


def _as_price(listed: object) -> Price | None:
    rates = {name: getattr(listed, key, None) for name, key in _RATES.items()}
    rates = {name: rate for name, rate in rates.items() if rate is not None}
    if not rates.keys() >= {"input", "output"}:
        return None
    starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())})

    def at(start: int) -> dict[str, Any]:
        return {name: _rate_at(rate, start) for name, rate in rates.items()}

    return Price(**at(-1), above=tuple(LongContext(tokens=start, **at(start)) for start in starts))


def _rate_at(rate: Any, tokens: int) -> float:
    """A rate of the table, which may have tiers, for a request with so much input."""
    if isinstance(rate, Decimal):
        return float(rate)
    reached = [tier.price for tier in rate.tiers if tier.start <= tokens]
    return float(reached[-1] if reached else rate.base)
