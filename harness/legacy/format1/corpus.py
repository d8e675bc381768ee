"""The corpus of a format 1 run, and the files and texts that the run stored."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from attrs import Factory, frozen

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.legacy.format1.fields import Positive, Seconds, Text, decode
from harness.legacy.format1.lock import Entry, Lock, Tree

_NOT_BLANK = re.compile(r"\S")


@frozen(kw_only=True)
class File:
    """Text given inline as `content`, or a file or folder beside the corpus as `source`."""

    path: Text
    id: Text | None = None
    content: str | None = None
    source: Text | None = None
    executable: bool = False


@frozen(kw_only=True)
class Grader:
    command: tuple[str, ...]
    files: tuple[File, ...] = ()
    seconds: Seconds = 60.0
    submissions: Positive = 1
    solution: tuple[File, ...] = ()
    tests: tuple[Text, ...] = ()


@frozen(kw_only=True)
class Expected:
    answer: Text | None = None
    aliases: tuple[str, ...] = ()
    stale_answers: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    pattern: Text | None = None
    grader: Grader | None = None
    support: Any = None


@frozen(kw_only=True)
class Case:
    id: Text
    question: str
    files: tuple[File, ...] = ()
    arms: dict[str, tuple[File, ...]] = Factory(dict)
    control: tuple[File, ...] | None = None
    treatment: tuple[File, ...] | None = None
    expected: Expected | None = None
    category: str | None = None
    tier: str | None = None
    split: str | None = None
    support: Any = None
    metadata: Any = None

    @property
    def grader(self) -> Grader | None:
        return self.expected.grader if self.expected else None

    @property
    def files_by_arm(self) -> dict[str, tuple[File, ...]]:
        """What each arm adds; top-level `control` and `treatment` lists are arms too."""
        short = {"control": self.control, "treatment": self.treatment}
        return {arm: files for arm, files in short.items() if files is not None} | self.arms

    @property
    def every_file(self) -> list[File]:
        hidden = (*self.grader.files, *self.grader.solution) if self.grader else ()
        added = [file for files in self.files_by_arm.values() for file in files]
        return [*self.files, *added, *hidden]


def parse_corpus(raw: bytes) -> dict[str, Case]:
    """A JSON array or JSON Lines. Numbers keep their spelling, but for a grader's two."""
    decoder, documents, place = json.JSONDecoder(parse_int=str, parse_float=str), [], 0
    try:
        text = raw.decode("utf-8-sig")
        while start := _NOT_BLANK.search(text, place):
            value, place = decoder.raw_decode(text, start.start())
            documents += value if isinstance(value, list) else [value]
        cases = msgspec.convert(documents, list[Case], strict=False)
    except (ValueError, RecursionError) as error:
        raise EvidenceError(f"the run's corpus: {error}") from error
    return {case.id: case for case in cases}


Sources = Mapping[str, Mapping[str, Entry]]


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
    return expand((*case.files, *case.files_by_arm.get(arm, ())), sources)


class RunFiles:
    """Looks in the corpus first, since inline files are not stored a second time."""

    def __init__(
        self, lock: Lock, cases: Mapping[str, Case] | None, read_blob: Callable[[str], bytes]
    ) -> None:
        self._lock = lock
        self._cases = cases
        self._read_blob = read_blob
        self._inline: dict[str, str] = {}
        self._supplied: dict[tuple[str, str], dict[str, Supplied]] = {}

    def case(self, name: str) -> Case:
        if self._cases is None:
            raise UnavailableError("the corpus")
        return self._cases[name]

    def read(self, digest: str) -> bytes:
        inline = self._inline.get(digest)
        return self._read_blob(digest) if inline is None else inline.encode()

    def tree(self, digest: str) -> Tree:
        return decode(Tree, self.read(digest), f"blobs/{digest}")

    def supplied(self, case: str, arm: str) -> dict[str, Supplied]:
        if (known := self._supplied.get((case, arm))) is None:
            files = self._noted(files_for(self.case(case), arm, self._lock.sources))
            known = self._supplied[case, arm] = {file.path: file for file in files}
        return known

    def entries(self, files: Iterable[File]) -> dict[str, Entry]:
        return {file.path: file.entry for file in self._noted(expand(files, self._lock.sources))}

    def first_room(self, case: str, arm: str, left_by_earlier_call: str | None = None) -> Tree:
        """The room as a call finds it."""
        seed = {path: file.entry for path, file in self.supplied(case, arm).items()}
        if left_by_earlier_call:
            return self.tree(left_by_earlier_call)
        if artifact := self._lock.arms[arm].artifact:
            seed[artifact.path] = artifact.entry
        folder = self._lock.scratch
        is_empty = folder and not any(path.startswith(f"{folder}/") for path in seed)
        return Tree(files=seed, empty_folders=(folder,) if folder and is_empty else ())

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
