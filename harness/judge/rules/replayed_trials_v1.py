"""`replayed-trials-v1`: the calls are the parent's, in its order, and the same ones count."""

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

    def next_call(self, trial: Trial) -> NextCall | None:
        if not (rows := self._left.get(trial)):
            return None
        return NextCall(rows[0].attempt, rows[0].submission, input=rows[0].input)

    def waiting(self) -> Iterator[Trial]:
        left = [row for rows in self._left.values() for row in rows]
        return map(trial_of, sorted(left, key=lambda row: row.call))

    def fixed_order(self) -> None:
        """Each row is compared with the parent's row of the same number, which is stricter."""

    def counts(self, call: Call, cause: Cause, *, may_submit_again: bool) -> bool:
        return self.run_files.parent.row(call.call).counted and cause not in VOID

    def enter(self, row: Row) -> None:
        self._left[trial_of(row)].popleft()
        self.settled += row.counted


RULE = ReplayedTrials
