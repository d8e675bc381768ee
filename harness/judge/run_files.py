"""The files and texts of a run, found by their digests."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from attrs import evolve, frozen

from harness.digests import sha256
from harness.errors import EvidenceError
from harness.judge.parent import ParentRun
from harness.judge.trees import joined, moved
from harness.records.codec import decode
from harness.records.corpus import Case, File, stored_cases
from harness.records.lock import Entry, Lock, Tree

Sources = Mapping[str, Mapping[str, Entry]]
# Gives the bytes that have a digest, a piece at a time.
Chunks = Callable[[str], Iterable[bytes]]


class UnavailableError(Exception):
    """The bytes are not at hand, as when an export withholds them."""


@frozen
class Supplied:
    path: str
    id: str
    entry: Entry
    content: str | None


def expand(files: Iterable[File], sources: Sources) -> list[Supplied]:
    """One entry for each file that would be in the room, with folders unfolded."""
    supplied = []
    for file in files:
        path = posixpath.normpath(file.path)
        if file.source is None:
            data = (file.content or "").encode()
            entry = Entry(sha256=sha256(data), bytes=len(data), executable=file.executable)
            supplied.append(Supplied(path, file.id or path, entry, file.content))
            continue
        for inner, entry in sources[file.source].items():
            inner_path = posixpath.normpath(posixpath.join(path, inner))
            name = inner_path if inner else file.id or path
            runs = entry.executable or file.executable
            placed = Entry(sha256=entry.sha256, bytes=entry.bytes, executable=runs)
            supplied.append(Supplied(inner_path, name, placed, None))
    return supplied


def files_for(case: Case, arm: str, sources: Sources) -> list[Supplied]:
    return expand(case.files_in(arm), sources)


def shapes_of(files: Iterable[File], shapes: Mapping[str, Tree]) -> Iterator[Tree]:
    """What the files' sources hold besides the content of files, each in its place."""
    for file in files:
        if shape := shapes.get(file.source or ""):
            placed = moved(shape, file.path)
            runs = {path: mode | 0o100 for path, mode in placed.modes.items()}
            yield evolve(placed, modes=runs) if file.executable else placed


class RunFiles:
    """Looks in the corpus first, since inline files are not stored a second time."""

    def __init__(self, lock: Lock, cases: Mapping[str, Case] | None, blobs: Chunks) -> None:
        self._lock = lock
        self._cases = cases
        self._blobs = blobs
        self._inline: dict[str, str] = {}
        self._supplied: dict[tuple[str, str], dict[str, Supplied]] = {}

    @classmethod
    def stored(cls, lock: Lock, blobs: Chunks) -> "RunFiles":
        """With the cases of the run's own copy of its corpus, unless that is withheld."""
        try:
            cases = stored_cases(b"".join(blobs(lock.corpus_sha256)))
        except UnavailableError:
            return cls(lock, None, blobs)
        sources = {file.source for case in cases.values() for file in case.every_file} - {None}
        if not (lock.prompts.keys() <= cases.keys() and sources <= lock.sources.keys()):
            raise EvidenceError("the lock does not fit the run's corpus")
        return cls(lock, cases, blobs)

    def case(self, name: str) -> Case:
        if self._cases is None:
            raise UnavailableError("the corpus")
        return self._cases[name]

    def chunks(self, digest: str) -> Iterable[bytes]:
        inline = self._inline.get(digest)
        return self._blobs(digest) if inline is None else (inline.encode(),)

    def read(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    @cached_property
    def parent(self) -> ParentRun:
        if (pinned := self._lock.parent) is None:
            raise EvidenceError("the lock names rules for a replay, but no run to replay")
        return ParentRun.load(pinned, self.read)

    def tree(self, digest: str) -> Tree:
        return decode(Tree, self.read(digest), f"blobs/{digest}")

    def tree_unless_withheld(self, digest: str) -> Tree | None:
        try:
            return self.tree(digest)
        except UnavailableError:
            return None

    def supplied(self, case: str, arm: str) -> dict[str, Supplied]:
        if (known := self._supplied.get((case, arm))) is None:
            files = self._noted(files_for(self.case(case), arm, self._lock.sources))
            known = self._supplied[case, arm] = {file.path: file for file in files}
        return known

    def tree_of(self, files: Sequence[File]) -> Tree:
        entries = {f.path: f.entry for f in self._noted(expand(files, self._lock.sources))}
        return joined(Tree(files=entries), *shapes_of(files, self._lock.source_shapes))

    def first_room(self, case: str, arm: str, left_by_earlier_call: str | None = None) -> Tree:
        """The room as a call finds it."""
        seed = {path: file.entry for path, file in self.supplied(case, arm).items()}
        if left_by_earlier_call:
            return self.tree(left_by_earlier_call)
        lock = self._lock
        if artifact := lock.arms[arm].artifact:
            seed[artifact.path] = artifact.entry
        room = Tree(files=seed, empty_folders=(lock.scratch,) if lock.scratch else ())
        shapes = list(shapes_of(self.case(case).files_in(arm), lock.source_shapes))
        return joined(room, *shapes) if shapes or lock.scratch else room

    def followed(self, case: str, arm: str, left_by_earlier_call: str | None) -> dict[str, str]:
        """The paths whose reads a row records, each with its digest in the call's room."""
        artifact = self._lock.arms[arm].artifact
        if not (artifact or left_by_earlier_call):
            return {path: file.entry.sha256 for path, file in self.supplied(case, arm).items()}
        room = self.first_room(case, arm, left_by_earlier_call).files
        paths = (*self.supplied(case, arm), *([artifact.path] if artifact else ()))
        return {path: room[path].sha256 for path in paths if path in room}

    def _noted(self, files: list[Supplied]) -> list[Supplied]:
        self._inline.update((f.entry.sha256, f.content) for f in files if f.content is not None)
        return files
