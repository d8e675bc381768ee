"""All that the analysis knows of a rescored run: one that grades an earlier run's calls again."""

from collections.abc import Sequence

from attrs import frozen

from harness.integrity.envelopes import Signed, open_envelope
from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.rows import Row
from harness.records.statements import Seal
from harness.rules.rescoring.parent import VerdictChange, verdict_changes
from harness.rules.run_files import RunFiles


@frozen(kw_only=True)
class AfterTheFact:
    """The run that was graded again, and the verdicts that changed."""

    parent: str
    changes: tuple[VerdictChange, ...]


def after_the_fact(lock: Lock, run_files: RunFiles, rows: Sequence[Row]) -> AfterTheFact | None:
    if lock.parent is None:
        return None
    changes = verdict_changes(run_files.parent.rows, rows)
    return AfterTheFact(parent=lock.parent.run_id, changes=changes)


def is_first_hand(report: Report) -> bool:
    """Whether the run made its own calls, and graded them as it had planned beforehand."""
    return report.rescored_from is None


def earlier_locks(lock: Lock, run_files: RunFiles) -> list[Lock]:
    """The locks of the runs that this one takes its calls from."""
    return [run_files.parent.lock] if lock.parent else []


def earlier_seals(lock: Lock, run_files: RunFiles) -> list[Signed[Seal]]:
    """The seals of the runs that this one takes its calls from."""
    if lock.parent is None:
        return []
    return [open_envelope(Seal, run_files.read(lock.parent.seal), lock.parent.run_id)]
