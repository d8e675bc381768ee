"""`replayed-outcome-v1`: a call went as in the parent, unless its grader now ends otherwise."""

from harness.judge.causes import OUTCOME, VOID
from harness.judge.rules.outcome_v1 import CallOutcome, Outcomes
from harness.records.rows import Call, Observation, Usage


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


RULE = ReplayedOutcomes
