"""`replayed-trials-v1`: the calls are the parent's, in its order.

As in any run, a trial's first submission that passes is the one that counts. A trial whose last
submission now fails, with others still due, has no result: the agent was never given those.
"""

from collections import deque
from collections.abc import Iterator

from harness.judge.causes import VOID
from harness.judge.rules.trials_v1 import Trials
from harness.judge.run_files import RunFiles
from harness.judge.trials import NextCall, Trial, trial_of
from harness.records.lock import Lock
from harness.records.rows import Call, Cause, Row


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


RULE = ReplayedTrials
