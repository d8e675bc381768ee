"""`replayed-trials-v1`: the calls are the parent's, in its order.

As in any run, a trial's first submission that passes is the one that counts. A trial whose last
submission now fails, with others still due, has no result: the agent was never given those.
"""

from collections import deque
from collections.abc import Iterator

from harness.records.lock import Lock
from harness.records.plan import RunLimits
from harness.records.rows import Call, Cause, Charge, Observation, Row, Usage
from harness.rules.calls.causes import OUTCOME, VOID
from harness.rules.calls.cost import Cost, Costs, RequestCosts
from harness.rules.calls.outcome import CallOutcome, Outcomes
from harness.rules.run_files import RunFiles
from harness.rules.runs.schedule import Trials
from harness.rules.runs.spend import Spend, Totals
from harness.rules.runs.tally import Tally
from harness.rules.trials import NextCall, Trial, trial_of


class ReplayedTrials(Trials):
    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        self._left: dict[Trial, deque[Row]] = {}
        for row in run_files.parent.rows:
            self._left.setdefault(trial_of(row), deque()).append(row)
        self._had_result = {trial_of(row) for row in run_files.parent.rows if row.counted}
        self._has_result: set[Trial] = set()

    def next_call(self, trial: Trial) -> NextCall | None:
        if not (rows := self._left.get(trial)):
            return None
        was = rows[0]
        return NextCall(
            was.attempt, was.submission, input=was.input, round=was.round, handed=was.handed
        )

    def waiting(self) -> Iterator[Trial]:
        left = [row for rows in self._left.values() for row in rows]
        return map(trial_of, sorted(left, key=lambda row: row.call))

    def fixed_order(self) -> None:
        """Each row is compared with the parent's row of the same number, which is stricter."""

    def counts(self, call: Call, cause: Cause, *, may_submit_again: bool) -> bool:
        trial = trial_of(call)
        if cause in VOID or may_submit_again or trial in self._has_result:
            return False
        if cause == "finished":
            return call.round in (None, self.lock.rounds)
        return len(self._left[trial]) == 1 and trial in self._had_result

    def enter(self, row: Row) -> None:
        self._left[trial_of(row)].popleft()
        if row.counted:
            self._has_result.add(trial_of(row))
            self.settled += 1


# `replayed-outcome-v1`: a call went as in the parent, unless its grader now ends otherwise.


class ReplayedOutcomes(Outcomes):
    def of(
        self, call: Call, seen: Observation, usage: Usage | None
    ) -> tuple[CallOutcome, str | None]:
        was = self.run_files.parent.row(call.call)
        cause, reason = was.cause, was.reason
        failed_a_check = was.cause != was.ending.cause
        if seen.ending.cause in VOID or not (failed_a_check or seen.ending == was.ending):
            cause, reason = self.by_ending(call, seen, usage)
        return CallOutcome(
            OUTCOME[cause], cause, was.model, was.context_differs, was.repeated_ids
        ), reason


# `replayed-cost-v1`: a call's usage is the parent's, and the parent was charged for it.


class ReplayedCosts(Costs):
    def of_agent(self, call: Call, seen: Observation, requests: RequestCosts | None) -> Cost:
        return Cost(self.run_files.parent.row(call.call).usage, Charge(tokens=0, usd=0.0))

    def seconds(self, seen: Observation) -> float:
        return seen.grading.seconds if seen.grading else 0


# `replayed-tally-v1`: new scores do not make good a limit that the parent passed.


class ReplayedTally(Tally):
    def why_uncounted(self, row: Row) -> str | None:
        if row.is_failed_submission and self.run_files.parent.row(row.call).counted:
            return "this submission now fails, and the agent was never given the next"
        return super().why_uncounted(row)

    def limits_passed(self, totals: Totals, limits: RunLimits) -> list[str]:
        report = self.run_files.parent.report
        spent, theirs = report.spent, report.limits
        kept = not (
            Spend.of(spent.tokens, spent.usd).over(theirs)
            or spent.seconds > theirs.seconds
            or (theirs.metered and spent.tokens is None)
            or (theirs.usd_cap is not None and spent.usd is None and spent.calls)
        )
        inherited = [] if kept else [f"{report.run_id} cannot show that it kept to its limits"]
        return [*inherited, *super().limits_passed(totals, limits)]
