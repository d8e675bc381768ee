"""Part of check 6: a run that was scored after the fact holds its parent's evidence, unchanged."""

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.integrity.envelopes import Signed, open_envelope
from harness.records.codec import field_names
from harness.records.lock import Parent
from harness.records.rows import Observation, Row
from harness.records.statements import Seal
from harness.rules.calls.causes import ANSWERED, VOID
from harness.verify.sealed_run import SealedRun

_SAME_IN_THE_LOCK = (
    *("kind", "instructions", "answer", "repeats", "mode", "steps", "reads", "scratch"),
    *("arms", "prompts", "measure", "starts", "environments"),
    *("team", "teams", "round_notices"),
)
_SAME_IN_A_ROW = (
    *("case", "arm", "repeat", "step", "attempt", "submission", "input", "team", "round", "handed"),
    *(name for name in field_names(Observation) if name not in ("ending", "grading", "judgement")),
)


def stored_seal(run: SealedRun, other: Parent) -> Signed[Seal]:
    """That of another run, which must list the copies that this run has of its files."""
    name = f"the seal of {other.run_id}"
    seal = open_envelope(Seal, run.judge.run_files.read(other.seal), name)
    stored = {layout.LOCK: other.lock, layout.ROWS: other.rows, layout.REPORT: other.report}
    if seal.predicate.run_id != other.run_id or not stored.items() <= seal.subjects.items():
        raise EvidenceError(f"{name} does not list the files that are stored as its own")
    return seal


def check_parent(run: SealedRun, pinned: Parent) -> None:
    run_files = run.judge.run_files
    stored_seal(run, pinned).signer(run.policy.signers)
    for key in _SAME_IN_THE_LOCK:
        if getattr(run.lock, key) != getattr(run_files.parent.lock, key):
            raise EvidenceError(f"{layout.LOCK}: {key} is not as it was in {pinned.run_id}")


def check_replayed(run: SealedRun, row: Row) -> None:
    was = run.judge.run_files.parent.row(row.call)
    changed = [name for name in _SAME_IN_A_ROW if getattr(row, name) != getattr(was, name)]
    is_kept = run.lock.is_graded_live(row.case)
    changed += ["grading"] if is_kept and row.grading != was.grading else []
    # A reward that is kept may be given the part that it lacked.
    is_settled = row.grading and (was.ending.cause, row.ending.cause) == ("grader", "finished")
    regraded = is_settled if is_kept else {was.ending.cause, row.ending.cause} <= ANSWERED
    if row.ending != was.ending and not regraded:
        if row.ending.cause in VOID:
            return  # the replay itself was interrupted, so the row counts for nothing
        changed.append("ending")
    if changed:
        raise EvidenceError(f"call {row.call}: {changed[0]} is not the parent's")
