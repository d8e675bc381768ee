"""Where a run's evidence comes from: its own calls, or those of a parent that it scores again."""

from functools import cached_property

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.integrity.envelopes import Signed, open_envelope
from harness.integrity.signers import Signers
from harness.records.lock import HOW_CALLS_ARE_MADE, Parent
from harness.records.rows import AGENTS_EVIDENCE, Origin, Row
from harness.records.statements import Seal
from harness.rules.calls.causes import ANSWERED, VOID
from harness.rules.rescoring import has_answered
from harness.rules.run_files import RunFiles, StoredCopy
from harness.rules.trials import SCHEDULED, Trial
from harness.store.folder import digests_of

_SAME_IN_A_ROW = (*Trial._fields, *SCHEDULED, *AGENTS_EVIDENCE, "agent_ending")


class OwnCalls:
    """A run that made its own calls."""

    # How the rows came to be, in the words of check 6.
    made = "for as many launches"
    # Whether the requests of the run's agents are in its own journal.
    has_agents_requests = True

    def check_lock(self, signers: Signers) -> None:
        pass

    def check_row(self, row: Row) -> None:
        if row.origin:
            message = f"call {row.call} has an origin, but the lock takes no rows from another run"
            raise EvidenceError(message, code="another-origin")

    def supplied_judgement(self, row: Row) -> bool:
        """Whether the row's reply from the judge needed no request in this run."""
        return False


class _Rescored(OwnCalls):
    """Part of check 6: a run that was scored again holds its parent's evidence, unchanged."""

    has_agents_requests = False

    def __init__(self, run_files: RunFiles, pinned: Parent) -> None:
        self._lock, self._run_files, self._pinned = run_files.lock, run_files, pinned
        self.made = f"replayed from {pinned.run_id}"

    def check_lock(self, signers: Signers) -> None:
        for origin in self._lock.origins:
            stored_seal(self._run_files, origin).signer(signers)
        for key in HOW_CALLS_ARE_MADE:
            if getattr(self._lock, key) != getattr(self._run_files.parent.lock, key):
                raise EvidenceError(
                    f"{layout.LOCK}: {key} is not as it was in {self._pinned.run_id}",
                    code="not-the-parents",
                )

    def check_row(self, row: Row) -> None:
        # A row of release two names no origin.
        if row.origin not in (None, Origin(seal=self._pinned.seal, call=row.call)):
            raise EvidenceError(
                f"call {row.call}: origin is not its parent's call", code="another-origin"
            )
        was = self._run_files.parent.row(row.call)
        changed = [name for name in _SAME_IN_A_ROW if getattr(row, name) != getattr(was, name)]
        if row.grading != was.grading and not self._lock.can_be_regraded(row.case):
            changed.append("grading")
        if row.ending != was.ending and not self._may_end_otherwise(row, was):
            if row.ending.cause in VOID:
                return  # the replay itself was interrupted, so the row counts for nothing
            changed.append("ending")
        if changed:
            raise EvidenceError(
                f"call {row.call}: {changed[0]} is not the parent's", code="not-the-parents"
            )

    def supplied_judgement(self, row: Row) -> bool:
        if row.judgement is None:
            return False
        runs = (run for run in (self._run_files.parent, *self._tries) if row.call <= len(run.rows))
        judge, asked = self._lock.judge, row.judgement.asked
        return any(row.judgement == run.judgement(row.call, judge, asked) for run in runs)

    @cached_property
    def _tries(self) -> list[StoredCopy]:
        """The stopped tries at the same rescoring, whose replies this run did not pay for again."""
        return [StoredCopy.load(one, self._run_files.read) for one in self._lock.judged_in]

    def _may_end_otherwise(self, row: Row, was: Row) -> bool:
        before, after = was.ending.cause, row.ending.cause
        if self._lock.can_be_regraded(row.case):
            return has_answered(was) and after in ANSWERED
        # A reward that is kept may be given the part that it lacked.
        return row.grading is not None and (before, after) == ("grader", "finished")


def provenance_of(run_files: RunFiles) -> OwnCalls:
    parent = run_files.lock.parent
    return _Rescored(run_files, parent) if parent else OwnCalls()


def stored_seal(run_files: RunFiles, other: Parent) -> Signed[Seal]:
    """The seal of another run, which must list the copies that this run has of its files."""
    name = f"the seal of {other.run_id}"
    seal = open_envelope(Seal, run_files.read(other.seal), name)
    stored = {layout.LOCK: other.lock, layout.ROWS: other.rows, layout.REPORT: other.report}
    are_listed = all(digest in digests_of(name, seal) for name, digest in stored.items())
    if seal.predicate.run_id != other.run_id or not are_listed:
        raise EvidenceError(
            f"{name} does not list the files that are stored as its own", code="another-seal"
        )
    return seal
