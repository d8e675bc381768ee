"""A run that another one scores again or repeats, as that other run stores it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from attrs import frozen

from harness.base.errors import EvidenceError
from harness.records.formats import load_lock, load_report, load_rows
from harness.records.lock import Lock, Parent
from harness.records.plan import ModelJudge
from harness.records.report import Report
from harness.records.rows import Judgement, Row, Verdict
from harness.rules.calls.causes import ANSWERED, GRADED_ALL_THE_SAME
from harness.rules.trials import Trial, trial_of


@frozen
class ParentRun:
    lock: Lock
    # In the order of their calls.
    rows: Sequence[Row]
    report: Report

    @classmethod
    def load(cls, pinned: Parent, read: Callable[[str], bytes]) -> "ParentRun":
        lock = load_lock(read(pinned.lock), f"the lock of {pinned.run_id}")
        lines = read(pinned.rows).split(b"\n")[:-1]
        rows = load_rows(lines, lock.version, f"the rows of {pinned.run_id}")
        report = load_report(read(pinned.report), f"the report of {pinned.run_id}")
        return cls(lock, sorted(rows, key=lambda row: row.call), report)

    @classmethod
    def of(cls, lock: Lock, read: Callable[[str], bytes]) -> "ParentRun":
        """The run that this lock scores again."""
        if lock.parent is None:
            raise EvidenceError(
                "the lock names rules for a replay, but no run to replay", code="no-parent"
            )
        return cls.load(lock.parent, read)

    def row(self, call: int) -> Row:
        if call > len(self.rows):
            raise EvidenceError(
                f"{self.lock.run_id} has no call {call} to replay", code="no-parent-call"
            )
        return self.rows[call - 1]

    def judgement(self, call: int, judge: ModelJudge | None, asked: str) -> Judgement | None:
        """The reply that gave a score, if this very judge was asked this very question."""
        row = self.row(call)
        if self.lock.judge != judge or row.ending.cause != "finished" or row.judgement is None:
            return None
        return row.judgement if row.judgement.asked == asked else None


def can_be_graded(row: Row) -> bool:
    """Whether the agent's room was kept for a grader, whatever then became of that grader."""
    return row.room is not None and row.ending.cause in (*ANSWERED, *GRADED_ALL_THE_SAME)


@frozen(kw_only=True)
class VerdictChange:
    call: int
    case: str
    arm: str
    repeat: int
    step: int
    was: Verdict | Literal["missing"] | None
    now: Verdict | Literal["missing"] | None

    def __str__(self) -> str:
        was, now = (verdict or "unscored" for verdict in (self.was, self.now))
        return f"call {self.call} ({self.case} in {self.arm}, repeat {self.repeat}): {was} -> {now}"


def verdict_changes(parents: Iterable[Row], rows: Iterable[Row]) -> tuple[VerdictChange, ...]:
    """The trials whose verdict differs. One that a rescoring never reached is left out."""
    before = {trial_of(row): row for row in parents if row.counted}
    after: dict[Trial, Row] = {}
    for row in sorted(rows, key=lambda row: row.call):
        trial = trial_of(row)
        counted_before = trial in before and before[trial].call == row.call
        now_fails = counted_before and row.is_failed_submission
        if row.counted or (now_fails and trial not in after):
            after[trial] = row
    changes = (
        VerdictChange(
            call=row.call,
            **trial._asdict(),
            was=before[trial].verdict if trial in before else "missing",
            now=row.verdict if row.counted else "missing",
        )
        for trial, row in after.items()
    )
    return tuple(change for change in changes if change.was != change.now)
