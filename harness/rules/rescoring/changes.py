"""Which calls a rescoring can grade again, and which verdicts it changed."""

from collections.abc import Iterable
from typing import Literal

from attrs import frozen

from harness.records.rows import Row, Verdict
from harness.rules.calls.causes import ANSWERED, GRADED_ALL_THE_SAME
from harness.rules.trials import Trial, trial_of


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
