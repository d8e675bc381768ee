"""When a run stops launching calls, and stays open."""

from typing import Literal, NamedTuple

from harness.base import ceilings
from harness.base.words import seconds_in_words
from harness.records.rows import Row
from harness.records.statements import RunLimits
from harness.rules.calls.causes import THE_AGENTS_OWN
from harness.rules.referee import Referee
from harness.rules.trials import trial_of

_LONGEST_WAIT_SECONDS = 600
_OF_THE_PROVIDER = {
    "quota": "the provider's quota is exhausted",
    "account": "the provider does not accept the key, the model or a setting",
    "outage": "the provider is busy or down",
}


class Stop(NamedTuple):
    """Why no more calls are launched. `fix` is what the user must change before resuming."""

    reason: str
    fix: Literal["budget", "approval", "plan"] | None = None


class Pauses:
    """Reads each new row for a reason why further calls would be wasted."""

    def __init__(self, referee: Referee, limits: RunLimits) -> None:
        self._totals, self._trials, self._limits = referee.totals, referee.trials, limits
        self._failures_in_a_row = 0

    def after(self, row: Row, delay: float) -> Stop | None:
        """`delay` is how long the row's trial must wait for its next call."""
        failed = row.cause not in THE_AGENTS_OWN
        self._failures_in_a_row = self._failures_in_a_row + 1 if failed else 0
        reason = f"call {row.call}: {row.reason}"
        if self._totals.held.over(self._limits):
            return Stop(self._totals.passed(self._limits)[0], "budget")
        if row.cause in ("budget", "allowance"):
            return Stop(reason, "budget" if row.cause == "budget" else "plan")
        if row.cause in ("drift", "machine", "price", "model"):
            renamed = row.cause == "model" and row.model.observed != row.model.requested
            return Stop(reason, "approval" if renamed else None)
        if row.cause in _OF_THE_PROVIDER and (row.cause != "outage" or row is self._trials.outage):
            return Stop(f"{_OF_THE_PROVIDER[row.cause]} ({reason}){self._doubt_about(row)}")
        if self._failures_in_a_row >= ceilings.FAILURES_IN_A_ROW:
            return Stop(f"{self._failures_in_a_row} calls failed in a row ({reason})")
        if delay > min(_LONGEST_WAIT_SECONDS, self._limits.seconds - row.elapsed):
            return Stop(f"the next try must wait {seconds_in_words(delay)} ({reason})")
        return None

    def _doubt_about(self, row: Row) -> str:
        others = (trial for trial in self._trials.waiting() if trial != trial_of(row))
        if row.cause != "outage" or row.attempt == 1 or any(others):
            return ""
        return "; no other trial is left to show if the fault is this one's own; if it is, seal"
