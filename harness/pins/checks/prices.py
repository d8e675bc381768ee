"""Prices from a maintained table. They are only proposed: what counts is what the plan pins."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from importlib import metadata
from typing import Any

from harness.base.ceilings import APPROVAL_DAYS
from harness.records.fields import now
from harness.records.lock import Lock
from harness.records.plan import LongContext, Price, Rates
from harness.records.rows import Tokens
from harness.rules.calls.prices import bill, price_of, without_window

_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


def listed_price(model: str, url: str | None, days_ahead: int = 0) -> Price | None:
    """The table's price at this address, or else at the model's maker; for the dearest hour."""
    import genai_prices  # slow to import, and only a plan with a limit on dollars needs it

    for address in dict.fromkeys((url, None)):
        with suppress(LookupError):
            usage = genai_prices.Usage(input_tokens=1)
            found = genai_prices.calc_price(
                usage, without_window(model), provider_api_url=address
            ).model
            hours = (now() + timedelta(days=days_ahead, hours=hour) for hour in range(24))
            prices = filter(None, map(_as_price, map(found.get_prices, hours)))
            return max(prices, key=lambda price: price.output, default=None)
    return None


def proposal(model: str, served_as: Sequence[str], url: str | None) -> str | None:
    """The lines to put in a plan: for the dearest of the names that the model goes by."""
    listed = {name: price for name in (model, *served_as) if (price := listed_price(name, url))}
    if not listed:
        return None
    name, price = max(listed.items(), key=lambda found: found[1].output)
    source = f"genai-prices {metadata.version('genai-prices')}, {now():%Y-%m-%d}"
    source += "" if name == model else f", for {json.dumps(name)}"
    lines = [
        f"[prices.{json.dumps(model, ensure_ascii=False)}]  # USD per million tokens, from "
        f"{source}",
        *_pairs(price),
    ]
    if price.above:
        tiers = (", ".join([f"tokens = {long.tokens}", *_pairs(long)]) for long in price.above)
        lines.append(f"above = [{', '.join(f'{{ {tier} }}' for tier in tiers)}]")
    if _is_dearer(listed_price(name, url, APPROVAL_DAYS), price):
        lines.append(f"# The table has a higher price within the next {APPROVAL_DAYS} days.")
    return "\n".join(lines)


def price_warnings(lock: Lock, added_names: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """For each price that is too low. `added_names` has, by arm, those an extension accepts."""
    for arm_name, arm in lock.arms.items() if lock.limits.usd_cap is not None else ():
        url = arm.provider.url if arm.provider else None
        for model in filter(None, arm.runtime.every_model):
            if (price := price_of(lock.prices, model)) is None:
                continue
            if _is_dearer(listed_price(model, url), price):
                yield (
                    f"the price of {model} is below that in the genai-prices table, or lacks a "
                    "long-context tier, so the bill may pass the limit; remove it to see the "
                    "table's"
                )
            for name in (*arm.runtime.served_as, *added_names.get(arm_name, ())):
                if _is_dearer(price_of(lock.prices, name) or listed_price(name, url), price):
                    yield (
                        f"{model} is served as {name}, which costs more, so the bill may pass the "
                        f"limit; a new run should give {model} that price"
                    )


def _is_dearer(other: Price | None, price: Price) -> bool:
    """Whether some request would cost more at the other price."""
    if other is None:
        return False
    sizes = (1_000, *(long.tokens + 1 for long in other.above))
    requests = (Tokens(input=size, output=output) for size in sizes for output in (0, size))
    return any(bill(tokens, other).usd > bill(tokens, price).usd for tokens in requests)


def _as_price(listed: object) -> Price | None:
    rates = {
        name: rate
        for name, key in _KEYS.items()
        if (rate := getattr(listed, key, None)) is not None
    }
    if not rates.keys() >= {"input", "output"}:
        return None
    starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())})

    def at(start: int) -> dict[str, Any]:
        return {name: _rate_from(rate, start) for name, rate in rates.items()}

    return Price(**at(-1), above=tuple(LongContext(tokens=start, **at(start)) for start in starts))


def _rate_from(rate: Any, start: int) -> float:
    if isinstance(rate, Decimal):
        return float(rate)
    return float([rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1])


def _pairs(rates: Rates) -> list[str]:
    return [f"{name} = {rate}" for name in _KEYS if (rate := getattr(rates, name)) is not None]
