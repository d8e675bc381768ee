"""Staging a room as a git repository, with the commit of a recent room where that is the same."""

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import msgspec

from harness import ceilings
from harness.digests import sha256
from harness.judge.run_files import Chunks
from harness.records.lock import Tree
from harness.rooms.environments import Surroundings
from harness.rooms.folders import remove
from harness.rooms.git import GitError
from harness.rooms.one_commit import INDEX, Commit, topmost
from harness.rooms.staging import lay_over, stage

_KEPT_COMMITS, _KEPT_ON_DISK = 16, 512 * ceilings.MB
_KEPT_IN_MEMORY = 48 * ceilings.MB


class _KeptCommit(NamedTuple):
    """Its files have no names any more, so no agent can reach them."""

    tree: Tree
    files: dict[str, "_Unnamed"]


class _Unnamed:
    """The content of a file, which stays readable once the file is removed."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[bytes]:
        offset = 0
        while chunk := os.pread(self._file.fileno(), 1 << 20, offset):
            offset += len(chunk)
            yield chunk


class KeptCommits:
    """It keeps the last few commits that it made, and the last one's files if they are small."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._commits: dict[str, _KeptCommit] = {}
        self._last_files: dict[str, bytes] = {}
        self._last_index: Iterable[bytes] = ()
        self._guard = threading.Lock()

    def stage(
        self, path: str, start: Tree, tracked: Tree, chunks: Chunks, around: Surroundings
    ) -> Tree:
        """Stage `start`, with one commit of its `tracked` part. Gives the files of `.git`."""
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

    def _through_memory(self, tree: Tree, chunks: Chunks) -> Chunks:
        """Successive rooms have nearly the same files, which are then read and checked once."""
        if sum(entry.bytes for entry in tree.files.values()) > _KEPT_IN_MEMORY:
            return chunks
        last, digests = self._last_files, (entry.sha256 for entry in tree.files.values())
        held = self._last_files = {d: last.get(d) or b"".join(chunks(d)) for d in digests}
        return lambda digest: (held[digest],) if digest in held else chunks(digest)
