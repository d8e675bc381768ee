"""Why a run that was left open had stopped, as far as its rows show. It is only a sentence."""

from collections.abc import Sequence

from harness.judge.causes import NEED_MENDING, VOID
from harness.records.plan import RunLimits
from harness.records.report import Spent
from harness.records.rows import Row

# A run launches nothing in the last moments of its time.
_LAST_SECONDS = 0.5


def spent_budget(spent: Spent, limits: RunLimits, latest: Sequence[Row]) -> str | None:
    """`latest` are the rows of the calls that could have been in flight at the end."""
    for used, most, unit in (
        (spent.calls, limits.calls, "calls"),
        (spent.seconds + _LAST_SECONDS, limits.seconds, "seconds"),
        (spent.tokens, limits.token_cap, "tokens"),
        (spent.usd, limits.usd_cap, "dollars"),
    ):
        if used is not None and most is not None and used >= most:
            return f"the budget ran out: the limit of {most:,.15g} {unit} is spent"
    row = next((row for row in latest if row.cause == "budget"), None)
    return f"the budget ran out (call {row.call}: {row.reason})" if row else None


def evident_stop(spent: Spent, limits: RunLimits, latest: Sequence[Row]) -> str | None:
    def pauses(row: Row) -> bool:
        is_unbounded = limits.metered and row.charged.tokens is None
        return is_unbounded or row.cause in (*VOID, *NEED_MENDING, "outage")

    row = next(filter(pauses, latest), None)
    paused = f"call {row.call}: {row.reason or 'its usage is unknown'}" if row else None
    return spent_budget(spent, limits, latest) or paused
