"""Making a call's room: the case's tree, what set-up left, its commit, and earlier work."""

import os
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import msgspec
from attrs import frozen

from harness import ceilings
from harness.digests import sha256
from harness.judge.run_files import Chunks, RunFiles
from harness.judge.trees import applied, difference, joined, only, overlaid
from harness.records.lock import Tree
from harness.rooms.environments import Surroundings
from harness.rooms.folders import remove
from harness.rooms.git import GitError
from harness.rooms.one_commit import INDEX, Commit, ignored_by, topmost
from harness.rooms.set_ups import stamp
from harness.rooms.staging import Staged, as_staged, lay_over, stage

_KEPT_COMMITS, _KEPT_ON_DISK = 16, 512 * ceilings.MB
_KEPT_IN_MEMORY = 48 * ceilings.MB


@frozen(kw_only=True)
class Recipe:
    start: Tree
    # What an earlier call left, as it is stored.
    left: Tree | None = None
    # Files to put on top, as those of a reference solution or a team's scratch folder.
    top: Tree | None = None
    is_repository: bool = False
    environment: str | None = None
    # What the case and the arm take away, which a live container has to do for itself.
    removed: tuple[str, ...] = ()

    @classmethod
    def of(cls, run_files: RunFiles, case: str, arm: str, left: str | None = None) -> "Recipe":
        stated, top = run_files.lock.start_of(case), run_files.lock.arms[arm].files
        removed = (file.path for file in run_files.case(case).files_in(arm) if file.remove)
        return cls(
            start=run_files.first_room(case, arm),
            left=run_files.tree(left) if left else None,
            is_repository=stated.repository is not None,
            environment=stated.environment,
            removed=(*removed, *(top.removed if top else ())),
        )


class Room(NamedTuple):
    path: str
    recipe: Recipe
    around: Surroundings
    # The start, with what set-up left and with `.git`. No run stores either of those.
    full_start: Tree
    staged: Staged
    # How the call's own copy of the environment stood.
    env_stamp: str | None
    chunks: Chunks

    def as_stored(self, tree: Tree) -> Tree:
        if self.recipe.is_repository or self.around.built or self.around.terms.live:
            return difference(self.full_start, tree)
        return tree

    @property
    def has_ignore_rules(self) -> bool:
        return any(path.endswith(".gitignore") for path in self.recipe.start.files)

    def ignored(self, paths: Collection[str]) -> list[str]:
        return ignored_by(self.recipe.start, self.chunks, self.around.folder, paths)

    def restore_environment(self) -> None:
        """So that the grader gets what was pinned, whatever the agent did to its copy."""
        if self.env_stamp and stamp(self.around.env_folder) != self.env_stamp:
            remove(self.around.env_folder)
            _copy_environment(self.around)


def _copy_environment(around: Surroundings) -> None:
    assert around.built is not None
    stage(around.env_folder, around.built.manifest.env, around.built.chunks, around.folder)


class _KeptCommit(NamedTuple):
    """Its files have no names any more, so no agent can reach them."""

    tree: Tree
    files: dict[str, "_Unnamed"]


class _Unnamed:
    def __init__(self, path: str) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[bytes]:
        offset = 0
        while chunk := os.pread(self._file.fileno(), 1 << 20, offset):
            offset += len(chunk)
            yield chunk


class Rooms:
    """It keeps the last few commits that it made, and the last one's files if they are small."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._commits: dict[str, _KeptCommit] = {}
        self._last_files: dict[str, bytes] = {}
        self._last_index: Iterable[bytes] = ()
        self._guard = threading.Lock()

    def make(self, recipe: Recipe, around: Surroundings, blobs: Chunks) -> Room:
        built, left, path = around.built, recipe.left, f"{around.folder}/room"

        def chunks(digest: str) -> Iterable[bytes]:
            return built.chunks(digest) if built and built.has(digest) else blobs(digest)

        env_stamp = None
        if built and around.isolation.program:
            built.verify_env()
        elif built:
            _copy_environment(around)
            env_stamp = stamp(around.env_folder)
        tree = start = built.added_to(recipe.start) if built else recipe.start
        if left and not left.from_start:
            stage(path, tree := left, chunks, around.real_folder)
        elif recipe.is_repository:
            tree = start = joined(
                start, self._stage_with_commit(path, recipe, start, chunks, around)
            )
        else:
            stage(path, start, chunks, around.real_folder)
        if left and left.from_start:
            lay_over(path, left, chunks, around.real_folder)
            tree = applied(start, left)
        if recipe.top:
            lay_over(path, recipe.top, chunks, None)
            tree = overlaid(tree, recipe.top)
        return Room(path, recipe, around, start, as_staged(path, tree), env_stamp, chunks)

    def _through_memory(self, tree: Tree, chunks: Chunks) -> Chunks:
        """Successive rooms have nearly the same files, which are then read and checked once."""
        if sum(entry.bytes for entry in tree.files.values()) > _KEPT_IN_MEMORY:
            return chunks
        last, digests = self._last_files, (entry.sha256 for entry in tree.files.values())
        held = self._last_files = {d: last.get(d) or b"".join(chunks(d)) for d in digests}
        return lambda digest: (held[digest],) if digest in held else chunks(digest)

    def _stage_with_commit(
        self, path: str, recipe: Recipe, start: Tree, chunks: Chunks, around: Surroundings
    ) -> Tree:
        """Gives the files of `.git`."""
        tracked = only(start, recipe.start.has) if around.built else start
        chunks = self._through_memory(tracked, chunks)
        # Not `encode`, whose order of fields costs a copy of the whole tree.
        key = sha256(msgspec.json.encode([tracked, around.terms.sha256]))
        if kept := self._commits.get(key):
            stage(path, start, chunks, around.real_folder)
        else:
            folder = tempfile.mkdtemp(dir=self._scratch)
            try:
                with closing(Commit(folder, tracked, chunks)) as commit:
                    stage(path, start, commit.chunks, around.real_folder)
                    untracked = (p for p in start.paths if around.built and not tracked.has(p))
                    tree = commit.finish(path, topmost(untracked, tracked), self._last_index)
                files = {e.sha256: _Unnamed(f"{folder}/{p}") for p, e in tree.files.items()}
            except GitError as error:
                raise OSError(f"git could not make the room's commit: {error}") from error
            finally:
                remove(folder)
            with self._guard:
                kept = self._commits[key] = _KeptCommit(tree, files)
                self._last_index = files[tree.files[INDEX].sha256]
                fitting = _KEPT_ON_DISK // sum(entry.bytes for entry in tree.files.values())
                for old in list(self._commits)[: -max(1, min(fitting, _KEPT_COMMITS))]:
                    del self._commits[old]
        lay_over(path, kept.tree, kept.files.__getitem__, None)
        return kept.tree
