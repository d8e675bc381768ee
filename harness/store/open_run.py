"""A run that is being written: its journals, its approvals and, in the end, its seal."""

import os
import shutil
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from harness.digests import sha256
from harness.errors import BlockedError, EvidenceError
from harness.records.codec import pretty
from harness.records.fields import now
from harness.records.report import Report
from harness.records.rows import Call, Request, Row
from harness.records.statements import Approval, Seal
from harness.store import layout
from harness.store.blobs import Blobs
from harness.store.disk import DRAFT, sync_path, try_lock, write_whole
from harness.store.folder import RunFolder
from harness.store.journal import Journal
from harness.store.receipts import Receipt, SpentError, receipt_of
from harness.trust.envelopes import Signed, sign
from harness.trust.keys import Key


class OpenRun(RunFolder):
    """Holds the folder's lock until it is closed, so that one process writes at a time."""

    def __init__(
        self, project: layout.Layout, path: Path, key: Key, *, first_use: bool = False
    ) -> None:
        super().__init__(path)
        self._key = key
        self._guard = threading.Lock()
        with ExitStack() as held:
            descriptor = os.open(path, os.O_RDONLY)
            held.callback(os.close, descriptor)
            if not try_lock(descriptor):
                raise BlockedError(f"{path.name} is being run by another process; wait for it")
            if self.sealed:
                raise BlockedError(f"{path.name} is already sealed")
            self.signed = self.approvals()
            first = self.signed[0]
            self._receipt = Receipt(receipt_of(project, first.predicate.nonce), first_use=first_use)
            held.callback(self._receipt.close)
            secret = key.journal_secret(first.predicate.nonce)
            self._journals = [Journal(self.file(n), first.sha256, secret) for n in layout.JOURNALS]
            for journal in self._journals:
                held.callback(journal.close)
            self.calls, self.requests, self.rows = self._journals
            self._held = held.pop_all()

    @classmethod
    def create(
        cls,
        project: layout.Layout,
        run_id: str,
        lock: bytes,
        approval: bytes,
        inputs: Mapping[str, bytes | Path],
        key: Key,
    ) -> Self:
        """The folder appears whole or not at all, and only one of two racing runs can make it."""
        path = project.runs / run_id
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=DRAFT, dir=path.parent) as workspace:
            draft = Path(workspace, "run")
            (draft / layout.BLOBS).mkdir(parents=True)
            Blobs(draft / layout.BLOBS).fill(inputs)
            for name in layout.JOURNALS:
                (draft / name).touch()
            write_whole(draft / layout.LOCK, lock)
            write_whole(draft / layout.approval_name(1), approval)
            try:
                draft.rename(path)
            except OSError as error:
                if not path.exists():
                    raise
                raise BlockedError(f"another process has just started {path.name}") from error
        sync_path(path.parent)
        try:
            return cls(project, path, key, first_use=True)
        except SpentError:
            shutil.rmtree(path)  # another clone won the approval, and nothing was launched here
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def recover(self) -> None:
        """Once the journals have been replayed: refuse lost lines, and set torn ones aside."""
        if self._receipt.sealed:
            raise EvidenceError(f"{self.path.name} was sealed before; put its seal.json back")
        for journal, written in zip(self._journals, self._receipt.lines, strict=False):
            if journal.lines + bool(journal.torn) < written:
                raise EvidenceError(
                    f"{journal.path.name} has {journal.lines} lines, but {written} were written: "
                    "lines were removed, or this is an older copy of the run"
                )
        for draft in list(self.path.rglob(f"{DRAFT}*")):
            draft.unlink()
        for journal in self._journals:
            if journal.torn:
                aside = self.path / layout.TORN / f"{journal.path.stem}-{sha256(journal.torn)[:12]}"
                aside.parent.mkdir(exist_ok=True)
                write_whole(aside, journal.torn)
                self._note_lines()
                journal.cut_torn_line()

    def append(self, record: Call | Request | Row) -> None:
        journal = {Call: self.calls, Request: self.requests, Row: self.rows}[type(record)]
        if journal is self.rows:
            self.blobs.sync()  # a row never names a blob that could still be lost
        with self._guard:
            journal.append(record)
            self._note_lines()

    def adopt(self, approval: Signed[Approval]) -> None:
        write_whole(self.path / layout.approval_name(len(self.signed) + 1), approval.raw)
        self.signed.append(approval)

    def close_with_seal(self, report: Report, stopped: str | None) -> None:
        self.blobs.sync()
        write_whole(self.path / layout.REPORT, pretty(report))
        subjects = {}
        for name, digest in self.digests().items():
            if digest is None or name not in self._own_names(name, digest):
                raise EvidenceError(
                    f"{name} was added or changed while the run was open; remove it"
                )
            subjects[name] = digest
        seal = Seal(run_id=report.run_id, sealed_at=now(), stopped=stopped)
        write_whole(self.path / layout.SEAL, sign(self._key, seal, subjects))
        self._receipt.note_sealed()

    def _own_names(self, name: str, digest: str) -> tuple[str, ...]:
        """The names that a file with this digest may have."""
        if name.startswith(f"{layout.BLOBS}/"):
            return (f"{layout.BLOBS}/{digest}",)
        approvals = map(layout.approval_name, range(1, len(self.signed) + 1))
        torn = (f"{layout.TORN}/{j.path.stem}-{digest[:12]}" for j in self._journals)
        return (layout.LOCK, layout.REPORT, *layout.JOURNALS, *approvals, *torn)

    def _note_lines(self) -> None:
        self._receipt.note([journal.lines for journal in self._journals])
