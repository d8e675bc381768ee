"""What tokens cost at a plan's pinned prices."""

from collections.abc import Mapping

from harness.judge.models import same_model
from harness.records.plan import Price
from harness.records.rows import Tokens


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
