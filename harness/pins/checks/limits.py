"""Checks of the limits: the size of the run, and the prices that a limit on dollars rests on.

Prices from the maintained table are only proposed. What counts is what the plan pins.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata

from harness.base import ceilings
from harness.base.errors import Problem
from harness.pins.listed_prices import RATES, listed_price
from harness.records.fields import now
from harness.records.lock import Lock
from harness.records.plan import Price, Provider, Rates
from harness.records.rows import Tokens
from harness.rules.calls.prices import bill, price_of


def size_problems(lock: Lock) -> Iterator[Problem]:
    if lock.trials > ceilings.TRIALS:
        yield Problem("too-many-trials", "repeats", f"a run has at most {ceilings.TRIALS:,} trials")
    if lock.kind == "diagnostic" and len(lock.prompts) > ceilings.DIAGNOSTIC_CASES:
        message = (
            f"a diagnostic has at most {ceilings.DIAGNOSTIC_CASES} cases, and this has "
            f'{len(lock.prompts)}; choose some with `cases`, or set kind = "study"'
        )
        yield Problem("diagnostic-too-large", "cases", message)
    if lock.least_calls > lock.limits.calls:
        each = f" of {lock.calls_per_trial} calls" if lock.calls_per_trial > 1 else ""
        message = (
            f"{lock.trials} trials{each} need more than {lock.limits.calls} "
            f"calls; raise it to at least {lock.least_calls}, or run fewer trials"
        )
        yield Problem("too-few-calls", "limits.calls", message)


def price_problems(lock: Lock) -> Iterator[Problem]:
    """A limit on dollars needs a price for every model."""
    if lock.limits.usd_cap is None:
        return
    spenders = [
        (f"{arm.runtime.adapter} (arm {name})", model, arm.runtime.served_as, arm.provider)
        for name, arm in lock.arms.items()
        for model in arm.runtime.every_model
    ]
    if judge := lock.judge:
        spenders.append(("the judge", judge.model, judge.served_as, judge.provider))
    proposed: dict[str, str] = {}
    for who, model, served_as, provider in spenders:
        if price_of(lock.prices, model):
            continue
        lines = _proposal(model, served_as, provider) if model else None
        if model and lines:
            proposed[model] = lines
        else:
            fix = 'set runtime.model and add [prices."MODEL"]'
            if model:
                fix = f'the table does not know its model, so add [prices."{model}"]'
            message = f'{who} has no price; {fix}, or use usd = "unpriced"'
            yield Problem("price-missing", "limits.usd", message)
    if proposed:
        message = (
            f"the plan has no price for {' or '.join(proposed)}; check these lines "
            "against your provider's, and add them to the plan:"
        )
        yield Problem("price-proposed", "limits.usd", "\n\n".join((message, *proposed.values())))


def price_warnings(lock: Lock, added_names: Mapping[str, Sequence[str]]) -> Iterator[Problem]:
    """Each price that is too low. `added_names` has what an extension adds to each `served_as`."""
    if lock.limits.usd_cap is None:
        return
    for arm_name, arm in lock.arms.items():
        for model in filter(None, arm.runtime.every_model):
            price = price_of(lock.prices, model)
            if price is None:
                continue
            if _is_dearer(listed_price(model, arm.provider), price):
                message = (
                    f"the price of {model} is below that in the genai-prices table, or lacks a "
                    "long-context tier, so the bill may pass the limit; remove it to see the "
                    "table's"
                )
                yield Problem("price-too-low", "", message)
            for name in (*arm.runtime.served_as, *added_names.get(arm_name, ())):
                other = price_of(lock.prices, name) or listed_price(name, arm.provider)
                if _is_dearer(other, price):
                    message = (
                        f"{model} is served as {name}, which costs more, so the bill may pass the "
                        f"limit; a new run should give {model} that price"
                    )
                    yield Problem("served-as-dearer", "", message)


def _proposal(model: str, served_as: Sequence[str], provider: Provider | None) -> str | None:
    """The lines to put in a plan, for the dearest of the names that the model goes by."""
    listed = {name: listed_price(name, provider) for name in (model, *served_as)}
    known = [(name, price) for name, price in listed.items() if price]
    if not known:
        return None
    name, price = max(known, key=lambda found: found[1].output)
    source = f"genai-prices {metadata.version('genai-prices')}, {now():%Y-%m-%d}"
    if name != model:
        source += f", for {json.dumps(name)}"
    table = f"[prices.{json.dumps(model, ensure_ascii=False)}]"
    lines = [f"{table}  # USD per million tokens, from {source}", *_as_toml(price)]
    if price.above:
        tiers = (", ".join([f"tokens = {long.tokens}", *_as_toml(long)]) for long in price.above)
        tables = ", ".join("{ " + tier + " }" for tier in tiers)
        lines.append(f"above = [{tables}]")
    days = ceilings.APPROVAL_DAYS
    if _is_dearer(listed_price(name, provider, days), price):
        lines.append(f"# The table has a higher price within the next {days} days.")
    return "\n".join(lines)


def _is_dearer(other: Price | None, price: Price) -> bool:
    """Whether some request would cost more at the other price."""
    if other is None:
        return False
    sizes = (1_000, *(long.tokens + 1 for long in other.above))
    requests = (Tokens(input=size, output=output) for size in sizes for output in (0, size))
    return any(bill(tokens, other).usd > bill(tokens, price).usd for tokens in requests)


def _as_toml(rates: Rates) -> list[str]:
    stated = ((name, getattr(rates, name)) for name in RATES)
    return [f"{name} = {rate}" for name, rate in stated if rate is not None]
