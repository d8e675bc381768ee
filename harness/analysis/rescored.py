"""What changed in a rescored run: one that grades an earlier run's calls again."""

from collections.abc import Sequence

from attrs import frozen

from harness.records.lock import Lock
from harness.records.rows import Row
from harness.rules.rescoring import VerdictChange, verdict_changes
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
