"""`trials-v1`: the schedule of samples and of chains. A sample is a chain of one step."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, islice

from harness.records.lock import Lock
from harness.records.rows import Call, Cause, Row
from harness.rules.calls.causes import NEED_MENDING, RETRIED, VOID
from harness.rules.run_files import RunFiles
from harness.rules.runs.order import draw, units_in_order
from harness.rules.trials import Block, NextCall, Schedule, Trial, trial_of

# After one of these the trial is called again, even in a diagnostic, and no retry is used up.
_EXCUSED: frozenset[Cause] = frozenset({"signal", "crash", "drift", "suspended", *NEED_MENDING})


class Trials(Schedule):
    first_call = NextCall()

    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        self.lock = lock
        # Only whole chains can decide an early stop.
        self.is_depth_first = lock.early_scope is not None
        # The cases whose trials wait for no other.
        self.first_cases: Collection[str] = lock.prompts
        self._under_way: dict[Trial, NextCall] = {}
        # By arm and repeat: the cases whose first step has had a row.
        self._started: defaultdict[tuple[str, int], set[str]] = defaultdict(set)
        self._had_outage: set[Trial] = set()
        self._provider_is_up = False

    def waiting(self) -> Iterator[Trial]:
        """The trials that are under way, and then the fresh ones in order.

        In a study, a trial that met an outage lets others show whether that is over. It goes last,
        unless an early stop waits for its result.
        """
        held_back = self._had_outage if self.lock.kind == "study" else set()
        fresh = filter(self._is_fresh, self._first_steps())
        yield from [trial for trial in self._under_way if trial not in held_back]
        yield from islice(fresh, self.lock.concurrency if self.lock.early_scope else None)
        yield from [trial for trial in self._under_way if trial in held_back]
        yield from fresh

    def next_call(self, trial: Trial) -> NextCall | None:
        if trial in self._under_way:
            return self._under_way[trial]
        is_planned = (
            trial.case in self.first_cases
            and trial.arm in self.lock.arms
            and trial.repeat <= self.lock.repeats
        )
        if is_planned and trial.step == 1 and self._is_fresh(trial):
            return self.first_call
        return None

    def calls_left(self, trial: Trial) -> int:
        return self.lock.steps - trial.step + 1

    def counts(self, call: Call, cause: Cause, *, may_submit_again: bool) -> bool:
        if cause in VOID or cause in _EXCUSED or cause == "context" or may_submit_again:
            return False
        if self._is_outage(trial_of(call), cause):
            return False
        if cause in RETRIED:
            due = self.next_call(trial_of(call))
            return due is None or due.failures >= self.lock.retries
        return True

    def enter(self, row: Row) -> Trial | None:
        trial = trial_of(row)
        self._note_provider(trial, row)
        self._note_started(row)
        is_excused = row.cause in _EXCUSED or self.outage is not None
        if self.lock.kind == "diagnostic" and row.outcome != "completed" and not is_excused:
            self.ended_diagnostic = row

        called = self._under_way.pop(trial, self.first_call)
        failures = called.failures
        if row.cause in RETRIED and not is_excused:
            failures += 1
        if row.counted or failures > self.lock.retries:
            self.settled += 1
            again = None
        else:
            again = called._replace(attempt=row.attempt + 1, failures=failures)

        if (following := self.following(row, again)) is None:
            return None
        next_trial, due = following
        self._under_way[next_trial] = due
        return next_trial

    def following(self, row: Row, again: NextCall | None) -> tuple[Trial, NextCall] | None:
        """The call that a row leads to. `again` repeats its own, and is None if it is settled."""
        trial, completed = trial_of(row), row.outcome == "completed"
        if again is None:
            if completed and row.step < self.lock.steps:
                return trial._replace(step=row.step + 1), NextCall(input=row.room)
            return None
        if completed and row.grading:
            feedback = row.grading.output.sha256
            again = again._replace(submission=row.submission + 1, input=row.room, feedback=feedback)
        return trial, again

    def fixed_order(self) -> Iterator[Trial] | None:
        return self._first_steps() if self.lock.kind == "diagnostic" else None

    def stages(self) -> list[list[Block]]:
        return self._blocks_in_order() if self.lock.early_scope else []

    def _blocks_in_order(self) -> list[list[Block]]:
        """A diagnostic goes in written order, and a study is shuffled.

        One that may stop early goes a whole case at a time, or a whole repeat of its suite.
        """
        repeats = range(1, self.lock.repeats + 1)
        if self.lock.early_scope == "population":
            firsts = (
                [case for case in unit if case in self.first_cases]
                for unit in units_in_order(self.lock)
            )
            return [[Block(case, n) for case in cases for n in repeats] for cases in firsts]
        stages = [[Block(case, repeat) for case in self.first_cases] for repeat in repeats]
        if self.lock.early_scope is None:
            stages = [list(chain(*stages))]
        if self.lock.kind == "study":
            for stage in stages:
                stage.sort(key=lambda block: draw(self.lock, *block))
        return stages

    def _first_steps(self) -> Iterator[Trial]:
        """The first step of every chain, in order. A case's arms are kept together."""
        for case, repeat in chain(*self._blocks_in_order()):
            arms = list(self.lock.arms)
            if self.lock.kind == "study" and len(arms) > 1:
                arms.sort(key=lambda arm: draw(self.lock, case, repeat, arm))
            yield from (Trial(case, arm, repeat, 1) for arm in arms)

    def _is_fresh(self, first_step: Trial) -> bool:
        return first_step.case not in self._started.get((first_step.arm, first_step.repeat), ())

    def _note_started(self, row: Row) -> None:
        if row.step == 1:
            self._started[row.arm, row.repeat].add(row.case)

    def _note_provider(self, trial: Trial, row: Row) -> None:
        self.outage = None
        if self._is_outage(trial, row.cause):
            self.outage = row
            self._had_outage.add(trial)
            self._provider_is_up = False
        elif row.outcome == "completed":
            self._provider_is_up = True

    def _is_outage(self, trial: Trial, cause: Cause) -> bool:
        """Whether a busy provider is down for all, so that the trial is not to blame.

        With no gateway to wait within the call, the plan's retries come first. A trial that fails
        again while others succeed has a fault of its own.
        """
        if cause != "outage":
            return False
        failures = self._under_way.get(trial, self.first_call).failures
        if self.lock.arms[trial.arm].provider is None and failures < self.lock.retries:
            return False
        return not (trial in self._had_outage and self._provider_is_up)
