"""The judge. It rules on each call by the lock's rules, which the verifier applies again."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from harness.base import ceilings
from harness.records.codec import fields_of
from harness.records.lock import Lock
from harness.records.plan import RunLimits
from harness.records.report import EarlyStop, Report
from harness.records.rows import Call, Cause, Delivery, Observation, Place, Read, Row
from harness.rules.calls.cost import CallCosts, Costs
from harness.rules.calls.files import Files
from harness.rules.calls.flags import Flags
from harness.rules.calls.outcome import Outcomes
from harness.rules.calls.score import Scores
from harness.rules.patterns import Searches
from harness.rules.revisions import in_force, require_known
from harness.rules.run_files import RunFiles
from harness.rules.runs.schedule import Trials
from harness.rules.runs.spend import Totals
from harness.rules.runs.tally import Tally
from harness.rules.trials import Block, NextCall, Trial, block_of, unit_of

if TYPE_CHECKING:
    from harness.rules.runs.stop import Stopping
    from harness.rules.teams.turns import Turns

ROLES = ("trials", "outcome", "cost", "score", "flags", "files", "tally", "comparison", "stop")
# Part of format 2, since the verifier composes each later submission's prompt again.
_FEEDBACK_BYTES = 16_000
# For each seat. Fewer would leave seats empty behind a slow call, and more would waste calls.
_TRIALS_AHEAD = 4


class Referee:
    """It remembers what the rows so far imply, since a ruling can depend on earlier ones."""

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        require_known(lock.rules.values())
        self.lock = lock
        self.run_files = run_files
        self.totals = Totals()
        self.trials = in_force(lock, "trials", Trials)(lock, run_files)
        self.outcomes = in_force(lock, "outcome", Outcomes)(lock, run_files)
        self.costs = in_force(lock, "cost", Costs)(lock, run_files)
        self.scores = in_force(lock, "score", Scores)(lock, run_files)
        self.flags = in_force(lock, "flags", Flags)(lock, run_files)
        self.files = in_force(lock, "files", Files)(lock, run_files)
        self.tally = in_force(lock, "tally", Tally)(lock, run_files)
        self.turns: Turns | None = None
        if lock.team:
            from harness.rules.teams import turns  # no other run rests on it

            self.turns = in_force(lock, "turns", turns.Turns)(lock, run_files)
        self._stopping: Stopping | None = None
        self._scope = inherited.scope if (inherited := self.early_stop) else lock.early_scope
        self._begun: set[Block] = set()
        if self._scope and not lock.parent:
            from harness.rules.runs import stop as stop_v1  # NumPy is slow to import

            rule = in_force(lock, "stop", stop_v1.Stopping)
            self._stopping = rule(lock, self._scope, self.trials.stages())

    @property
    def early_stop(self) -> EarlyStop | None:
        """A run that is scored again has the trials that its parent stopped at."""
        if self.lock.parent:
            return self.run_files.parent.report.early_stop
        return self._stopping.decision if self._stopping else None

    def is_needed(self, trial: Trial, in_flight: Iterable[Trial] = ()) -> bool:
        """After an early stop, only what has been begun is finished."""
        if (stop := self.early_stop) is None or self.lock.parent:
            return True
        unit, *busy = (unit_of(self.lock, one, stop.scope) for one in (trial, *in_flight))
        return unit in self._begun or unit in busy

    def is_far_ahead(self, trial: Trial) -> bool:
        """Of the stage on which an early stop waits. Such a trial may never be needed."""
        if not self._stopping or self._stopping.decision:
            return False
        units = len(self.lock.teams or self.lock.prompts)
        blocks = units if self._scope == "suite" else self.lock.repeats
        trials = self._stopping.stages_before(block_of(trial)) * blocks * len(self.lock.arms)
        return trials > _TRIALS_AHEAD * self.lock.concurrency

    def waiting(self) -> Iterator[Trial]:
        return filter(self.is_needed, self.trials.waiting())

    def calls_needed(self) -> int:
        """To end the run, if all goes well."""
        return sum(map(self.trials.calls_left, self.waiting()))

    def assemble(
        self, call: Call, seen: Observation, requests: CallCosts | None, clock: Callable[[], float]
    ) -> Row:
        """`clock` is read last, since judging is part of the run's time."""
        followed = self.run_files.followed(call)
        unseen = {p: Read(supplied_sha256=d) for p, d in followed.items() if p not in seen.reads}
        searches = Searches(ceilings.PATTERN_SECONDS)
        cost = self.costs.of(call, seen, requests)
        outcome, reason = self.outcomes.of(call, seen, cost.usage)
        facts = self.files.of(call, seen)
        score, why = self.scores.of(
            call, seen, outcome.cause, searches, tests_changed=facts.tests_changed
        )
        reason = reason or why
        fields: dict[str, Any] = fields_of(call, Place) | fields_of(seen, Observation)
        fields["reads"] = seen.reads | unseen
        fields["treatments"] = seen.treatments or tuple(
            map(Delivery.of, self.lock.treatments_in(call.case))
        )
        for part in (cost, outcome, score, self.flags.of(seen, searches), facts):
            fields |= part._asdict()
        return Row(
            **fields,
            reason=reason and reason[: ceilings.REASON_CHARACTERS],
            counted=self.counts(call, outcome.cause, passed=score.passed),
            timed_out_patterns=tuple(searches.timed_out),
            turn=self.turns.of(call, seen, outcome.cause) if self.turns else None,
            # A worker's clock may run a little faster than the run's.
            elapsed=max(clock(), round(call.elapsed + self.costs.seconds(seen), 6)),
        )

    def counts(self, call: Call, cause: Cause, *, passed: bool | None) -> bool:
        failed = cause == "finished" and passed is False
        grader = self.run_files.case(call.case).grader if failed else None
        again = grader is not None and call.submission < grader.submissions
        return self.trials.counts(call, cause, may_submit_again=again)

    def enter(self, call: Call, row: Row) -> Trial | None:
        """Take in a row, and give the trial that it leaves to be called."""
        self.totals.add(call, row)
        self.tally.add(row)
        self.outcomes.enter(row)
        if self.turns:
            self.turns.enter(row)
        following = self.trials.enter(row)
        if self._scope:
            self._begun.add(unit_of(self.lock, row, self._scope))
        if self._stopping:
            self._stopping.enter(row, is_last=following is None)
        return following

    def prompt(self, trial: Trial, due: NextCall) -> bytes:
        pinned = self.run_files.read(self.lock.prompts[trial.case][trial.arm])
        if notice := self.lock.notice_of(due.round):
            return pinned + notice.encode()
        if due.feedback is None:
            return pinned
        output = self.run_files.read(due.feedback)[-_FEEDBACK_BYTES:].decode(errors="replace")
        return pinned + f"\n\n{self.lock.resubmission}\n\n{output}".encode()

    def report(self, limits: RunLimits, stopped: str | None) -> Report:
        spared = 0
        if early := self.early_stop:
            repeats = 1 if early.scope == "suite" else self.lock.repeats
            cases = len(self._begun) * self.lock.cases_per_unit
            spared = self.lock.trials_per_arm - cases * repeats * self.lock.steps
        return self.tally.report(self.totals, limits, stopped, early, spared)
