"""Reading a run's folder, open or sealed."""

import os
from collections.abc import Collection, Iterator
from itertools import count
from pathlib import Path

from harness.base import ceilings
from harness.base.digests import sha256, sha256_file
from harness.base.disk import is_locked
from harness.base.errors import EvidenceError, InputError
from harness.base.paths import shown
from harness.integrity import layout
from harness.integrity.blobs import Blobs
from harness.integrity.chain import raw_lines
from harness.integrity.envelopes import Signed, open_envelope
from harness.integrity.signers import Signers
from harness.records.codec import decode
from harness.records.formats import load_lock, load_rows
from harness.records.lock import Lock
from harness.records.project import ProjectFiles
from harness.records.rows import Row
from harness.records.statements import Approval, Seal


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.blobs = Blobs(path / layout.BLOBS)

    @classmethod
    def named(cls, path: Path) -> "RunFolder":
        """One that a user has named."""
        if not (path / layout.LOCK).is_file():
            raise InputError(f"{shown(path)} is not a run's folder; name one under runs/")
        return cls(path)

    @property
    def sealed(self) -> bool:
        return (self.path / layout.SEAL).exists()

    @property
    def is_open(self) -> bool:
        return (self.path / layout.LOCK).exists() and not self.sealed

    @property
    def is_running(self) -> bool:
        return is_locked(self.path)

    def whole_lines(self, name: str) -> Iterator[bytes]:
        """Of a journal that may be growing, or torn."""
        return (line for line in raw_lines(self.file(name)) if line.endswith(b"\n"))

    def file(self, name: str) -> Path:
        """The path of a regular file. A link or a pipe in its place is never opened."""
        path = self.path / name
        if path.is_symlink() or not path.is_file():
            raise EvidenceError(f"{name} is missing, or is not a regular file")
        return path

    def read(self, name: str) -> bytes:
        path = self.file(name)
        if path.stat().st_size > ceilings.DOCUMENT_BYTES:
            raise EvidenceError(f"{name} is over {ceilings.DOCUMENT_BYTES // ceilings.MB} MB")
        return path.read_bytes()

    def lock(self) -> Lock:
        return load_lock(self.read(layout.LOCK), layout.LOCK)

    def rows(self, lock: Lock) -> Iterator[Row]:
        """In the order in which they were written. Nothing here checks them."""
        path = self.file(layout.ROWS)
        lines = raw_lines(path) if self.sealed else self.whole_lines(layout.ROWS)
        return load_rows(lines, lock.version, layout.ROWS)

    def approvals(self) -> list[Signed[Approval]]:
        found: list[Signed[Approval]] = []
        for name in map(layout.approval_name, count(1)):
            if found and not (self.path / name).exists():
                break
            found.append(open_envelope(Approval, self.read(name), name))
        return found

    def anchor(self) -> str:
        """The `prev` of each journal's first line: the digest of the approval, or of its token."""
        token = layout.token_name(name := layout.approval_name(1))
        return sha256(self.read(token if (self.path / token).exists() else name))

    def project(self) -> ProjectFiles | None:
        if not (self.path / layout.PROJECT).exists():
            return None
        return decode(ProjectFiles, self.read(layout.PROJECT), layout.PROJECT)

    def seal(self) -> Signed[Seal]:
        if not self.sealed:
            raise EvidenceError(
                f"{shown(self.path)} has no seal, so it is open or incomplete: close it with "
                f"`harness seal {shown(self.path)}` or, if a plan began it, finish it with "
                "`harness run PLAN --resume`"
            )
        return open_envelope(Seal, self.read(layout.SEAL), layout.SEAL)

    def digests(self) -> dict[str, str | None]:
        """Every file but the seal. One that is not a regular file has no digest."""
        return {
            name: sha256_file(entry.path) if entry.is_file(follow_symlinks=False) else None
            for name, entry in _walk(self.path, "")
            if name != layout.SEAL
        }

    def differences(self, sealed: dict[str, str], withheld: Collection[str] = ()) -> list[str]:
        """How the files differ from what the seal lists."""
        found = self.digests()
        if self.sealed:
            found.pop(layout.WITHHELD, None)  # it is signed by itself
            if layout.token_name(layout.approval_name(1)) in sealed:
                found.pop(layout.SEAL_TOKEN, None)  # and so is this
        problems = [f"{name} was added" for name in sorted(found) if name not in sealed]
        for name, digest in sealed.items():
            if name not in found:
                problems += [] if name in withheld else [f"{name} is missing"]
            elif found[name] != digest:
                problems.append(self._changed(name, digest, found[name]))
        return problems

    def check_seal(self, signers: Signers) -> Signed[Seal]:
        """Enough to trust the files as the operator's word, though not to trust the scores."""
        seal = self.seal()
        seal.signer(signers)
        if problems := self.differences(seal.subjects):
            raise EvidenceError(problems[0])
        return seal

    def _changed(self, name: str, sealed: str, found: str | None) -> str:
        if found is None:
            return f"{name} is not a regular file"
        problem = f"{name} was changed: it was {sealed}, and is now {found}"
        if (self.path / name).stat().st_size <= ceilings.DOCUMENT_BYTES:
            with_lf = self.read(name).replace(b"\r\n", b"\n")
            if sealed in (sha256(with_lf), sha256(with_lf.replace(b"\n", b"\r\n"))):
                problem += (
                    ". Only its line endings differ, as after git's conversion: put "
                    "`runs/** -text` in .gitattributes, as `harness init` does, "
                    "and check the run out again"
                )
        return problem


def _walk(folder: str | Path, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and prefix.count("/") < ceilings.NESTING:
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            elif not layout.is_litter(entry.name):
                yield prefix + entry.name, entry
