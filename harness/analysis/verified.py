"""A run that is read whole. Every report and export starts from one that passed the checklist."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import frozen

from harness.base.errors import EvidenceError, InputError
from harness.base.paths import shown
from harness.base.words import suggestion
from harness.integrity import layout
from harness.integrity.envelopes import Signed, open_envelope
from harness.integrity.folder import RunFolder
from harness.integrity.keys import Key, sign
from harness.integrity.policy import Policy
from harness.integrity.results import Verification
from harness.integrity.signers import Signer
from harness.records.fields import now
from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.rows import Row, Verdict
from harness.records.statements import REVIEW_LABELS, Review, Seal, Withheld, Withholdable
from harness.rules.run_files import RunFiles, UnavailableError
from harness.store.ledger import append_line
from harness.verify.checklist import verify_run
from harness.verify.reviews import read_reviews
from harness.verify.sealed_run import run_files_of, withheld_blobs
from harness.verify.targets import runs_in

HALTED = ("context", "drift")


@frozen(kw_only=True)
class StoredRun:
    """A run as its folder has it, with its rows by the number of their call."""

    folder: RunFolder
    lock: Lock
    rows: Sequence[Row]
    run_files: RunFiles
    reviews: Sequence[tuple[Review, Signer]] = ()

    @cached_property
    def verdicts_before(self) -> dict[int, Verdict | None]:
        """Of a rescored run: each call's verdict in its parent."""
        return {row.call: row.verdict for row in self.run_files.parent.rows}

    def text(self, digest: str | None) -> str | None:
        """A blob as text, or None if it is withheld."""
        try:
            return self.run_files.read(digest).decode(errors="replace") if digest else None
        except UnavailableError:
            return None

    def prompt(self, row: Row) -> str | None:
        """The pinned one, with the notice of the call's round."""
        pinned = self.text(self.lock.prompts[row.case][row.arm])
        return pinned and pinned + self.lock.notice_of(row.round)

    def row(self, call: int) -> Row:
        if found := next((row for row in self.rows if row.call == call), None):
            return found
        launched = sum(1 for _ in self.folder.whole_lines(layout.CALLS))
        if 1 <= call <= launched:
            raise InputError(
                f"--call {call} has no row yet: it is under way, or was lost in a crash"
            )
        has = f"has calls 1 to {launched}" if launched else "has no call"
        raise InputError(f"--call {call}: {self.lock.run_id} {has}")

    def is_private(self, row: Row) -> bool:
        """Whether the call's transcripts may hold what its operator never meant to publish."""
        return row.cause in HALTED or self.lock.arms[row.arm].replica


@frozen(kw_only=True)
class VerifiedRun(StoredRun):
    report: Report
    verification: Verification
    withheld: Mapping[str, Withholdable]
    # Those whom a reader must trust for it to verify.
    signers: tuple[Signer, ...]

    @property
    def needs_list_of_keys(self) -> bool:
        """Format 1 does not hold its signers' keys, so their fingerprints are not enough."""
        return 1 in (self.lock.version, self.lock.parent and self.run_files.parent.lock.version)


@contextmanager
def one_run(path: Path, policy: Policy) -> Iterator[StoredRun]:
    """A sealed run must verify. An open one is only read, so whoever shows it must say so."""
    if (folder := RunFolder(path)).is_open and not (path / layout.REPORT).exists():
        lock = folder.lock()
        rows = sorted(folder.rows(lock), key=lambda row: row.call)
        yield StoredRun(
            folder=folder, lock=lock, rows=rows, run_files=run_files_of(folder, lock, {})
        )
        return
    with runs_in([path]) as folders:
        if len(folders) > 1:
            raise InputError(f"{shown(path)} holds {len(folders)} runs; name one")
        yield verified_run(RunFolder(folders[0]), policy)


@contextmanager
def verified_runs(paths: Sequence[Path], policy: Policy) -> Iterator[list[VerifiedRun]]:
    with runs_in(paths) as folders:
        runs = [verified_run(RunFolder(path), policy) for path in folders]
        ids = [run.lock.run_id for run in runs]
        if repeated := next((name for name in ids if ids.count(name) > 1), None):
            raise InputError(f"two of these runs have the id {repeated}; give one at a time")
        yield runs


def refuse_inside_a_run(target: Path) -> None:
    for folder in (target.resolve(), *target.resolve().parents):
        if (folder / layout.LOCK).exists() and (folder / layout.ROWS).exists():
            raise InputError(
                f"{shown(target)} is inside a run, whose seal it would break; choose another"
            )


def add_review(path: Path, policy: Policy, key: Key, call: int, label: str, note: str) -> Path:
    run = verified_run(RunFolder.named(path.resolve()), policy)
    run.row(call)
    if label not in (known := (*REVIEW_LABELS, *run.lock.review_labels)):
        raise InputError(
            f"--label {label}: {suggestion(label, known)}; a plan lists its own in review_labels"
        )
    if barred := policy.signers.why_not(key.fingerprint, "review"):
        raise InputError(f"no one would accept this review: {barred}")
    review = Review(
        version=run.lock.version,
        run_id=run.lock.run_id,
        call=call,
        label=label,
        note=note,
        reviewed_at=now(),
    )
    target = layout.reviews_of(run.folder.path)
    append_line(target, sign(key, review, {layout.SEAL: run.folder.seal().sha256}))
    return target


def verified_run(folder: RunFolder, policy: Policy) -> VerifiedRun:
    verification = verify_run(folder.path, policy)
    if not verification.ok or not isinstance(verification.report, Report):
        raise EvidenceError(f"{folder.path.name} does not verify: {verification.failure}")
    lock, withheld = folder.lock(), withheld_blobs(folder, folder.seal(), policy.signers)
    if not layout.RUN_ID.fullmatch(lock.run_id):  # it becomes the name of a folder
        raise EvidenceError(f"{layout.LOCK}: {lock.run_id!r} is no run id")
    run_files = run_files_of(folder, lock, withheld)
    signed: list[Signed[Any]] = [folder.seal(), *folder.approvals()]
    if lock.parent:
        signed.append(open_envelope(Seal, run_files.read(lock.parent.seal), lock.parent.run_id))
    if withheld:
        signed.append(open_envelope(Withheld, folder.read(layout.WITHHELD), layout.WITHHELD))
    return VerifiedRun(
        signers=tuple(dict.fromkeys(one.signer(policy.signers) for one in signed)),
        folder=folder,
        lock=lock,
        rows=sorted(folder.rows(lock), key=lambda row: row.call),
        report=verification.report,
        verification=verification,
        run_files=run_files,
        withheld=withheld,
        reviews=read_reviews(folder, policy.signers)[0],
    )
