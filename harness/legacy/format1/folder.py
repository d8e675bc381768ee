"""Reading the folder of a format 1 run."""

import os
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import count
from pathlib import Path

from harness.base.digests import sha256, sha256_file
from harness.base.errors import EvidenceError
from harness.legacy.format1.fields import decode
from harness.legacy.format1.lock import Lock, Tree
from harness.legacy.format1.rows import Row
from harness.legacy.format1.statements import Approval, Seal, Signed, Withholdable, open_envelope

_DOCUMENT_BYTES = 256_000_000
_LINE_BYTES = 64_000_000
_NESTING = 64

LOCK = "lock.json"
CALLS = "calls.jsonl"
REQUESTS = "requests.jsonl"
ROWS = "rows.jsonl"
REPORT = "report.json"
SEAL = "seal.json"
WITHHELD = "withheld.json"
BLOBS = "blobs"


def approval_name(number: int) -> str:
    return "approval.json" if number == 1 else f"approval-{number}.json"


def is_litter(name: str) -> bool:
    """Files that file managers leave behind. They are ignored and never read."""
    return name in (".DS_Store", "Thumbs.db") or name.startswith("._")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, name: str) -> Path:
        """The path of a regular file. A link or a pipe in its place is never opened."""
        path = self.path / name
        if path.is_symlink() or not path.is_file():
            raise EvidenceError(f"{name} is missing, or is not a regular file")
        return path

    def read(self, name: str) -> bytes:
        path = self.file(name)
        if path.stat().st_size > _DOCUMENT_BYTES:
            raise EvidenceError(f"{name} is over {_DOCUMENT_BYTES:,} bytes")
        return path.read_bytes()

    def lock(self) -> Lock:
        return decode(Lock, self.read(LOCK), LOCK)

    def approvals(self) -> list[Signed[Approval]]:
        found: list[Signed[Approval]] = []
        for name in map(approval_name, count(1)):
            if found and not (self.path / name).exists():
                break
            found.append(open_envelope(Approval, self.read(name), name))
        return found

    def seal(self) -> Signed[Seal]:
        return open_envelope(Seal, self.read(SEAL), SEAL)

    def lines(self, name: str) -> Iterator[bytes]:
        with self.file(name).open("rb") as file:
            yield from iter(partial(file.readline, _LINE_BYTES), b"")

    def blob(self, digest: str) -> bytes:
        data = self.file(f"{BLOBS}/{digest}").read_bytes()
        if sha256(data) != digest:
            raise EvidenceError(f"{BLOBS}/{digest} was changed")
        return data

    def digests(self) -> dict[str, str | None]:
        """Every file but the seal. One that is not a regular file has no digest."""
        return {
            name: sha256_file(entry.path) if entry.is_file(follow_symlinks=False) else None
            for name, entry in sorted(_walk(self.path, ""), key=lambda found: found[0])
            if name != SEAL
        }

    def differences(self, sealed: dict[str, str], withheld: Collection[str] = ()) -> list[str]:
        """How the files differ from what the seal lists."""
        found = self.digests()
        found.pop(WITHHELD, None)  # it is signed by itself
        problems = [f"{name} was added" for name in found if name not in sealed]
        for name, digest in sealed.items():
            if name not in found:
                problems += [] if name in withheld else [f"{name} is missing"]
            elif found[name] != digest:
                problems.append(self._changed(name, digest, found[name]))
        return problems

    def _changed(self, name: str, sealed: str, found: str | None) -> str:
        if found is None:
            return f"{name} is not a regular file"
        problem = f"{name} was changed: sealed as {sealed}, now {found}"
        if (self.path / name).stat().st_size <= _DOCUMENT_BYTES:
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
            if entry.is_dir(follow_symlinks=False) and prefix.count("/") < _NESTING:
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            elif not is_litter(entry.name):
                yield prefix + entry.name, entry


Reference = tuple[Withholdable, str]


def of_lock(lock: Lock) -> Iterator[Reference]:
    yield "corpus", lock.corpus_sha256
    yield from (("corpus", digest) for arms in lock.prompts.values() for digest in arms.values())
    yield from (("corpus", e.sha256) for files in lock.sources.values() for e in files.values())
    yield from (("corpus", a.artifact.entry.sha256) for a in lock.arms.values() if a.artifact)
    if (patch := lock.pin("patch")) and patch.sha256:
        yield "outputs", patch.sha256


def of_row(row: Row, tree: Callable[[str], Tree | None]) -> Iterator[Reference]:
    """`tree` gives None for one that is withheld or has been looked into already."""
    for kept in (*row.logs.values(), *([row.grading.output] if row.grading else ())):
        yield "transcripts", kept.sha256
    if row.series:
        yield "transcripts", row.series
    for kept in (*row.outputs.values(), *([row.patch.diff] if row.patch else ())):
        yield "outputs", kept.sha256
    if row.scratch:
        yield "outputs", row.scratch.first  # its files are the corpus's, or an earlier row's
    for digest in filter(None, (row.room, row.scratch.last if row.scratch else None)):
        yield "outputs", digest
        if listed := tree(digest):
            yield from (("outputs", entry.sha256) for entry in listed.files.values())
