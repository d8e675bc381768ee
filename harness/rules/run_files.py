"""The files and texts of a run, found by their digests."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from harness.base.errors import EvidenceError
from harness.records.codec import decode
from harness.records.corpus import Case, File, stored_cases
from harness.records.lock import Lock, Tree
from harness.records.rows import Place
from harness.rules.parent import ParentRun
from harness.rules.teams.hand_overs import as_laid_out, in_scratch
from harness.rules.trees import (
    Starts,
    Supplied,
    applied,
    joined,
    overlaid,
    shapes_of,
    with_arm_files,
)

# Gives the bytes that have a digest, a piece at a time.
Chunks = Callable[[str], Iterable[bytes]]


class UnavailableError(Exception):
    """The bytes are not at hand, as when an export withholds them."""


class RunFiles:
    """Looks in the corpus first, since inline files are not stored a second time."""

    def __init__(self, lock: Lock, cases: Mapping[str, Case] | None, blobs: Chunks) -> None:
        self.lock = lock
        self._cases = cases
        self._starts = Starts(lock.sources, lock.source_shapes, blobs)
        self._supplied: dict[tuple[str, str], dict[str, Supplied]] = {}
        self._last_start: tuple[str, str, Tree] | None = None

    @classmethod
    def stored(cls, lock: Lock, blobs: Chunks) -> "RunFiles":
        """With the cases of the run's own copy of its corpus, unless that is withheld."""
        try:
            cases = stored_cases(b"".join(blobs(lock.corpus_sha256)))
            sources = {source for case in cases.values() for source in case.sources}
            if not (lock.prompts.keys() <= cases.keys() and sources <= lock.sources.keys()):
                raise EvidenceError("the lock does not fit the run's corpus")
            for name, case in cases.items():
                for entry in (
                    lock.sources[case.question_file].values() if case.question_file else ()
                ):
                    written = b"".join(blobs(entry.sha256))
                    cases[name] = case.asking(written.decode("utf-8-sig", errors="replace"))
        except UnavailableError:
            return cls(lock, None, blobs)
        return cls(lock, cases, blobs)

    @property
    def cases(self) -> Mapping[str, Case]:
        if self._cases is None:
            raise UnavailableError("the corpus")
        return self._cases

    def case(self, name: str) -> Case:
        return self.cases[name]

    def chunks(self, digest: str) -> Iterable[bytes]:
        return self._starts.chunks(digest)

    def read(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    @cached_property
    def parent(self) -> ParentRun:
        if (pinned := self.lock.parent) is None:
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
            files = self._starts.supplied(self.case(case).files_in(arm))
            files = with_arm_files(files, self.lock.arms[arm].files)
            known = self._supplied[case, arm] = {file.path: file for file in files}
        return known

    def tree_of(self, files: Sequence[File]) -> Tree:
        return self._starts.tree_of(files)

    def first_room(self, case: str, arm: str, left_by_earlier_call: str | None = None) -> Tree:
        """The room as a call finds it, less what a set-up left there and less a commit's `.git`."""
        start = self._start(case, arm)
        if left_by_earlier_call is None:
            return start
        left = self.tree(left_by_earlier_call)
        return applied(start, left) if left.from_start else left

    def handed_to(self, place: Place) -> Tree | None:
        return as_laid_out(self.lock, place, self.tree(place.handed)) if place.handed else None

    def room_of(self, place: Place) -> Tree:
        """As `first_room`, with the scratch folder that the call was handed."""
        room = self.first_room(place.case, place.arm, place.input)
        return overlaid(room, folder) if (folder := self.handed_to(place)) else room

    def followed(self, place: Place) -> dict[str, str]:
        """The paths whose reads a row always records, each with its digest in the call's room."""
        artifact, supplied = (
            self.lock.arms[place.arm].artifact,
            self.supplied(place.case, place.arm),
        )
        if not (artifact or place.input or place.handed):
            return {path: file.entry.sha256 for path, file in supplied.items()}
        room = self.room_of(place).files
        paths = [*supplied, *([artifact.path] if artifact else ())]
        paths += (path for path in room if place.team and in_scratch(self.lock, path))
        return {path: room[path].sha256 for path in paths if path in room}

    def _start(self, case: str, arm: str) -> Tree:
        if (last := self._last_start) and last[:2] == (case, arm):
            return last[2]
        lock = self.lock
        listed = self.case(case).files_in(arm)
        seed = {file.path: file.entry for file in self._starts.supplied(listed)}
        if artifact := lock.arms[arm].artifact:
            seed[artifact.path] = artifact.entry
        own = Tree(files=seed, empty_folders=(lock.scratch,) if lock.scratch else ())
        shapes = list(shapes_of(listed, lock.source_shapes))
        own = joined(own, *shapes) if shapes or lock.scratch else own
        room = self._starts.room(lock.start_of(case).repository, own)
        room = overlaid(room, top) if (top := lock.arms[arm].files) else room
        self._last_start = case, arm, room
        return room
