"""How a number is written for a reader."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from harness.analysis.uptake import Observed
from harness.records.report import Spent

UNKNOWN = "unknown"


def _decimals(value: float) -> int:
    """The decimal places for a share: two, or more if two would round it to 0 or to 1."""
    return next((places for places in range(2, 7) if 0 < round(value * 10**places) < 10**places), 2)


def share(value: float) -> str:
    """A number from 0 to 1, as a decimal."""
    return f"{value:.{_decimals(value)}f}"


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.{_decimals(value) - 2}%}"


def span(interval: Sequence[float] | None) -> str:
    return "n/a" if interval is None else " to ".join(map(percent, interval))


def short_span(interval: Sequence[float]) -> str:
    low, high = interval
    return f"{100 * low:.0f}\N{EN DASH}{high:.0%}"


def points(value: float) -> str:
    """A difference between two shares, in percentage points."""
    return f"{100 * value:+z.1f}"


def unsigned_points(value: float) -> str:
    return f"{100 * abs(value):.1f}"


def amount(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 999.95 else f"{value:.4g}"


def dollars(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or UNKNOWN
    if value >= 0.1 or not value:
        return f"${value:,.2f}"
    return f"${value:.{1 - math.floor(math.log10(value))}f}"


def metric(value: float | None) -> str:
    return "not a number" if value is None else f"{value:.10g}"


def seconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value < 10:
        return f"{value:.2f} s"
    if value < 100:
        return f"{value:.1f} s"
    if value < 6000:
        return f"{value / 60:,.0f} min"
    return f"{value / 3600:,.1f} h"


def cost_in(value: float | None, unit: str) -> str:
    if unit == "usd":
        return dollars(value)
    if unit == "seconds":
        return f"{value:.3f} s" if value and value < 0.1 else seconds(value)
    return amount(value)


def dollars_or_tokens(usd: float | None, tokens: int | None) -> str | None:
    if usd:
        return dollars(usd)
    return f"{amount(tokens)} tokens" if tokens else None


def signed_cost(value: float, unit: str) -> str:
    written = f"{'-' if value < 0 else '+'}{cost_in(abs(value), unit)}"
    return f"{written} tokens" if unit == "tokens" else written


def relative(value: float) -> str:
    return f"{value:+z,.1%}" if abs(value) < 0.1 else f"{value:+,.0%}"


def word(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return UNKNOWN if value is None else str(value)


def known_and_assumed(known: float | None, assumed: float, unit: Literal["tokens", "usd"]) -> str:
    if not assumed:
        return cost_in(known, unit)
    return f"{cost_in(known, unit)} known, and {cost_in(assumed, unit)} assumed"


def spent_of(spent: Spent, unit: Literal["tokens", "usd"], at_least: Mapping[str, float]) -> str:
    """`at_least` has what is known of each unit, for where nothing bounds the total."""
    total, assumed = getattr(spent, unit), getattr(spent.unknown, unit)
    if total is None:
        return f"at least {cost_in(at_least[unit], unit)}" if at_least[unit] else UNKNOWN
    return known_and_assumed(max(round(total - assumed, 9), 0), assumed, unit)


def long_date(time: datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def observed(found: Observed, trials: int, in_part: int = 0) -> str:
    """How often a fact held, out of `trials`."""
    if not found.known:
        return UNKNOWN
    text = f"{found.trials:,} of {found.known:,}"
    if in_part:
        text += f" ({in_part:,} in part)"
    if found.known < trials:
        text += f"; unknown in {trials - found.known:,} more"
    return text
