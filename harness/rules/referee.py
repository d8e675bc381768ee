"""The referee rules on each call by the lock's rules, in the run and again in the verifier."""

from collections.abc import Callable
from typing import Any

from harness.base import ceilings
from harness.records.codec import fields_of
from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.rows import Call, Cause, Delivery, Observation, Origin, Place, Read, Row
from harness.records.statements import RunLimits
from harness.rules.calls.cost import CallCosts, Costs
from harness.rules.calls.files import Files
from harness.rules.calls.flags import Flags
from harness.rules.calls.outcome import Outcomes
from harness.rules.calls.score import Scores
from harness.rules.patterns import Searches
from harness.rules.reuse.due import ReusedCalls
from harness.rules.revisions import class_in_force, require_known
from harness.rules.roles import schedule_for
from harness.rules.run_files import RunFiles
from harness.rules.runs.spend import Totals
from harness.rules.runs.tally import Tally
from harness.rules.trials import NextCall, Trial

# The roles that every lock fills.
ROLES = ("trials", "outcome", "cost", "score", "flags", "files", "tally", "comparison", "stop")


class Referee:
    """Remembers what the rows so far imply, since a ruling can depend on earlier ones."""

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        require_known(lock.rules.values())
        self.lock = lock
        self.run_files = run_files
        self.totals = Totals()
        self.trials = schedule_for(lock, run_files)
        self.reused = ReusedCalls(lock, run_files)
        self.outcomes: Outcomes = class_in_force(lock, "outcome")(lock, run_files)
        self.costs: Costs = class_in_force(lock, "cost")(lock, run_files)
        self.scores: Scores = class_in_force(lock, "score")(lock, run_files)
        self.flags: Flags = class_in_force(lock, "flags")(lock, run_files)
        self.files: Files = class_in_force(lock, "files")(lock, run_files)
        self.tally: Tally = class_in_force(lock, "tally")(lock, run_files)

    def prompt(self, trial: Trial, due: NextCall) -> bytes:
        pinned = self.run_files.read(self.lock.prompts[trial.case][trial.arm])
        if due.notice:
            return pinned + due.notice.encode()
        if due.feedback is None:
            return pinned
        return pinned + self.run_files.feedback(due.feedback).encode()

    def assemble(
        self, call: Call, seen: Observation, requests: CallCosts | None, clock: Callable[[], float]
    ) -> Row:
        """The row of a call. `clock` is read last, since this work is part of the run's time."""
        searches = Searches(ceilings.PATTERN_SECONDS)
        cost = self.costs.of(call, seen, requests)
        outcome, why_it_ended = self.outcomes.of(call, seen, cost.usage)
        facts = self.files.of(call, seen)
        score, why_it_scored = self.scores.of(
            call, seen, outcome.cause, searches, tests_changed=facts.tests_changed
        )
        flags = self.flags.of(seen, searches)
        exchange = self.trials.exchange(call, seen, outcome.cause)

        fields = fields_of(call, Place) | self._observed(call, seen)
        for part in (cost, outcome, score, flags, facts, exchange):
            fields |= part._asdict()
        reason = why_it_ended or why_it_scored
        return Row(
            **fields,
            reason=None if reason is None else reason[: ceilings.REASON_CHARACTERS],
            counted=self.counts(call, seen, outcome.cause, passed=score.passed),
            timed_out_patterns=tuple(searches.timed_out),
            # A worker's clock may run a little faster than the run's.
            elapsed=max(clock(), round(call.elapsed + self.costs.seconds(call, seen), 6)),
        )

    def counts(self, call: Call, seen: Observation, cause: Cause, *, passed: bool | None) -> bool:
        """Whether a call that went this way is the one that stands for its trial."""
        if self.trials.awaits_grade(call, seen, cause):
            return False
        may_submit_again = False
        if cause == "finished" and passed is False:
            grader = self.run_files.case(call.case).grader
            may_submit_again = grader is not None and call.submission < grader.submissions
        return self.trials.counts(call, cause, may_submit_again=may_submit_again)

    def enter(self, call: Call, row: Row) -> Trial | None:
        """Take in a row, and give the trial that it leaves to be called."""
        self.totals.add(call, row)
        self.tally.add(row)
        self.outcomes.enter(call, row)
        self.costs.enter(row)
        self.reused.enter(row)
        return self.trials.enter(row)

    def calls_needed(self) -> int:
        """How many more launches of an agent would end the run, if all went well."""
        launched = (trial for trial in self.trials.waiting() if not self.origin_of(trial))
        return sum(map(self.trials.calls_left, launched)) - len(self.trials.ungraded())

    def origin_of(self, trial: Trial) -> Origin | None:
        """The earlier run's call that stands in for a trial's next one, if there is one."""
        due = self.trials.next_call(trial) if self.lock.reuse else None
        return self.reused.origin_of(trial, due) if due else None

    def report(self, limits: RunLimits, stopped: str | None) -> Report:
        return self.tally.report(self.totals, limits, stopped, self.trials)

    def _observed(self, call: Call, seen: Observation) -> dict[str, Any]:
        """The observation's fields. Each read and treatment that it lacks is listed as unknown."""
        fields = fields_of(seen, Observation)
        fields["reads"] = seen.reads | {
            path: Read(supplied_sha256=digest)
            for path, digest in self.run_files.followed(call).items()
            if path not in seen.reads
        }
        if not seen.treatments:
            fields["treatments"] = tuple(map(Delivery.of, self.lock.treatments_in(call.case)))
        return fields
