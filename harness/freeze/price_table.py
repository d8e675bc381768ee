"""Prices from a maintained table. They are only proposed: what counts is what the plan pins."""

import json
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from importlib import metadata
from typing import Any

from harness.judge.models import without_window
from harness.judge.prices import bill
from harness.records.fields import now
from harness.records.plan import LongContext, Price, Rates
from harness.records.rows import Tokens

_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


def listed_price(model: str, url: str | None) -> Price | None:
    """The table's price at this address, or else at the model's maker; for the dearest hour."""
    import genai_prices  # slow to import, and only a plan with a limit on dollars needs it

    for address in dict.fromkeys((url, None)):
        with suppress(LookupError):
            usage = genai_prices.Usage(input_tokens=1)
            found = genai_prices.calc_price(
                usage, without_window(model), provider_api_url=address
            ).model
            hours = (found.get_prices(now() + timedelta(hours=hour)) for hour in range(24))
            return max(
                filter(None, map(_as_price, hours)), key=lambda price: price.output, default=None
            )
    return None


def proposal(model: str, url: str | None) -> str | None:
    """The lines to put in a plan."""
    if (price := listed_price(model, url)) is None:
        return None
    source = f"genai-prices {metadata.version('genai-prices')}, {now():%Y-%m-%d}"
    lines = [
        f"[prices.{json.dumps(model, ensure_ascii=False)}]  # USD per million tokens, from "
        f"{source}",
        *_pairs(price),
    ]
    if price.above:
        tiers = (", ".join([f"tokens = {long.tokens}", *_pairs(long)]) for long in price.above)
        lines.append(f"above = [{', '.join(f'{{ {tier} }}' for tier in tiers)}]")
    return "\n".join(lines)


def is_below_the_table(price: Price, model: str, url: str | None) -> bool:
    """Whether some request would cost more by the table than the plan would charge for it."""
    if (listed := listed_price(model, url)) is None:
        return False
    sizes = (1_000, *(long.tokens + 1 for long in listed.above))
    requests = (Tokens(input=size, output=output) for size in sizes for output in (0, size))
    return any(bill(tokens, listed).usd > bill(tokens, price).usd for tokens in requests)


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
