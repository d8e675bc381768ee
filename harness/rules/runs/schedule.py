"""`trials-v1`: which trials a lock plans, in what order, and which call counts for each."""

from collections.abc import Collection, Iterator
from itertools import chain, islice

from harness.base.digests import sha256_text
from harness.records.lock import Lock
from harness.records.rows import Call, Cause, Row
from harness.rules.calls.causes import NEED_MENDING, RETRIED, VOID
from harness.rules.revisions import Rule
from harness.rules.run_files import RunFiles
from harness.rules.trials import Block, NextCall, Trial, trial_of

# After one of these the trial is called again, even in a diagnostic, and no retry is used up.
_EXCUSED: frozenset[Cause] = frozenset({"signal", "crash", "drift", "suspended", *NEED_MENDING})


def _draw(lock: Lock, *names: object) -> str:
    """A digest, because the `random` module may shuffle otherwise in another Python."""
    return sha256_text("\0".join(map(str, (lock.seed, *names))))[:16]


def _stages(lock: Lock, cases: Collection[str]) -> list[list[Block]]:
    """A diagnostic goes in written order, and a study is shuffled.

    One that may stop early goes a whole case at a time, or a whole repeat of its suite.
    """
    repeats = range(1, lock.repeats + 1)
    if lock.early_scope == "population":
        drawn = sorted(cases, key=lambda case: _draw(lock, case, 1))
        return [[Block(case, repeat) for repeat in repeats] for case in drawn]
    stages = [[Block(case, repeat) for case in cases] for repeat in repeats]
    if lock.early_scope is None:
        stages = [list(chain(*stages))]
    for stage in stages if lock.kind == "study" else ():
        stage.sort(key=lambda block: _draw(lock, *block))
    return stages


def _first_steps(lock: Lock, cases: Collection[str]) -> Iterator[Trial]:
    """A case's arms are kept together."""
    for case, repeat in chain(*_stages(lock, cases)):
        arms = list(lock.arms)
        if lock.kind == "study" and len(arms) > 1:
            arms.sort(key=lambda arm: _draw(lock, case, repeat, arm))
        yield from (Trial(case, arm, repeat, 1) for arm in arms)


class Trials(Rule):
    first_call = NextCall()

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        # The cases whose trials wait for no other.
        self.first_cases: Collection[str] = lock.prompts
        self._begun: dict[Trial, NextCall] = {}
        # For each case and arm, a bit for each repeat whose first step has had a row.
        self._touched: dict[tuple[str, str], int] = {}
        self._had_outage: set[Trial] = set()
        self._provider_is_up = False
        self.settled = 0
        # The latest row, if it showed that the provider is down.
        self.outage: Row | None = None
        self.ended_diagnostic: Row | None = None

    def next_call(self, trial: Trial) -> NextCall | None:
        """None if the trial is unplanned, done, or a step that its chain has not reached."""
        if (known := self._begun.get(trial)) is not None:
            return known
        lock = self.lock
        planned = trial.case in self.first_cases and trial.arm in lock.arms
        if not planned or trial.step > 1 or trial.repeat > lock.repeats:
            return None
        return None if self._touched.get(trial[:2], 0) >> trial.repeat & 1 else self.first_call

    def waiting(self) -> Iterator[Trial]:
        """Every trial that can be called now: those under way, then the fresh ones in order.

        In a study, one that met an outage lets others show whether that is over. It goes last,
        unless an early stop waits for its result.
        """
        last = self._had_outage if self.lock.kind == "study" else set()
        yield from [trial for trial in self._begun if trial not in last]
        fresh = (
            trial
            for trial in _first_steps(self.lock, self.first_cases)
            if self.next_call(trial) is self.first_call
        )
        yield from islice(fresh, self.lock.concurrency if self.lock.early_scope else None)
        yield from [trial for trial in self._begun if trial in last]
        yield from fresh

    def stages(self) -> list[list[Block]]:
        """The parts of the run, in order, after each of which it may stop early."""
        return _stages(self.lock, self.first_cases)

    def fixed_order(self) -> Iterator[Trial] | None:
        """The order in which trials must begin, where no other is allowed."""
        return _first_steps(self.lock, self.first_cases) if self.lock.kind == "diagnostic" else None

    def counts(self, call: Call, cause: Cause, *, may_submit_again: bool) -> bool:
        """Whether a call that went this way is the one that stands for its trial."""
        if cause in VOID or cause in _EXCUSED or cause == "context" or may_submit_again:
            return False
        if self._is_outage(trial_of(call), cause):
            return False
        if cause in RETRIED:
            due = self.next_call(trial_of(call))
            return due is None or due.failures >= self.lock.retries
        return True

    def enter(self, row: Row) -> Trial | None:
        """Take in a row, and give the trial to call next: its own again, or the next step."""
        trial = trial_of(row)
        self.outage = row if self._is_outage(trial, row.cause) else None
        if self.outage:
            self._had_outage.add(trial)
        if self.outage or row.outcome == "completed":
            self._provider_is_up = not self.outage
        excused = row.cause in _EXCUSED or self.outage
        before = self._begun.pop(trial, self.first_call)
        if row.step == 1 and row.repeat <= self.lock.repeats:
            self._touched[trial[:2]] = self._touched.get(trial[:2], 0) | 1 << row.repeat
        completed = row.outcome == "completed"
        if self.lock.kind == "diagnostic" and not completed and not excused:
            self.ended_diagnostic = row
        failures = before.failures + (row.cause in RETRIED and not excused)
        is_settled = row.counted or failures > self.lock.retries
        self.settled += is_settled
        again = before._replace(attempt=row.attempt + 1, failures=failures)
        if following := self.following(row, None if is_settled else again):
            self._begun[following[0]] = following[1]
        return following[0] if following else None

    def following(self, row: Row, again: NextCall | None) -> tuple[Trial, NextCall] | None:
        """`again` would repeat the row's call, and is None once its trial is settled."""
        trial, completed = trial_of(row), row.outcome == "completed"
        if again is None:
            goes_on = completed and row.step < self.lock.steps
            return (
                (trial._replace(step=row.step + 1), NextCall(input=row.room)) if goes_on else None
            )
        if completed and row.grading:
            feedback = row.grading.output.sha256
            again = again._replace(submission=row.submission + 1, input=row.room, feedback=feedback)
        return trial, again

    def calls_left(self, trial: Trial) -> int:
        """The fewest that follow from a trial that can be called now, with its own."""
        return self.lock.steps - trial.step + 1

    def _is_outage(self, trial: Trial, cause: Cause) -> bool:
        """Whether a busy provider is down for all, so that the trial is not to blame.

        With no gateway to wait within the call, the plan's retries come first. A trial that fails
        again while others succeed has a fault of its own.
        """
        if cause != "outage":
            return False
        failures = self._begun.get(trial, self.first_call).failures
        if self.lock.arms[trial.arm].provider is None and failures < self.lock.retries:
            return False
        return not (trial in self._had_outage and self._provider_is_up)
