"""A run that another one takes rows from or repeats, as that other run stores it."""

from collections.abc import Callable, Sequence

from attrs import frozen

from harness.base.errors import EvidenceError
from harness.records.formats import load_lock, load_report, load_rows
from harness.records.lock import Lock, Parent
from harness.records.plan import ModelJudge
from harness.records.report import Report
from harness.records.rows import Judgement, Row


@frozen
class StoredCopy:
    lock: Lock
    # In the order of their calls.
    rows: Sequence[Row]
    report: Report

    @classmethod
    def load(cls, pinned: Parent, read: Callable[[str], bytes]) -> "StoredCopy":
        lock = load_lock(read(pinned.lock), f"the lock of {pinned.run_id}")
        lines = read(pinned.rows).split(b"\n")[:-1]
        rows = load_rows(lines, lock.version, f"the rows of {pinned.run_id}")
        report = load_report(read(pinned.report), f"the report of {pinned.run_id}")
        return cls(lock, sorted(rows, key=lambda row: row.call), report)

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
