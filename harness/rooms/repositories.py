"""Reading commits of a user's repository. Only its objects are read, and nothing is written."""

import os
import subprocess
import threading
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import ceilings
from harness.rooms.git import GitError, run_git

SUBMODULE, LINK, EXECUTABLE = "160000", "120000", "100755"
# git would otherwise map a whole pack into memory, however large it is.
_MEMORY = ("core.packedGitLimit=64m", "core.packedGitWindowSize=8m", "core.deltaBaseCacheLimit=48m")
_SETTINGS = ("protocol.allow=never", *_MEMORY)
_GIT = ("--no-replace-objects", *(word for setting in _SETTINGS for word in ("-c", setting)))


class Item(NamedTuple):
    """One path of a commit."""

    mode: str
    name: str
    size: int
    path: str

    @classmethod
    def of(cls, line: bytes) -> "Item":
        facts, _, path = line.partition(b"\t")
        mode, _, name, size = facts.decode().split()
        return cls(mode, name, int(size) if size.isdecimal() else 0, os.fsdecode(path))

    def refuse_odd_path(self) -> None:
        is_text = self.path == self.path.encode(errors="replace").decode()
        if not (is_text and {"", ".", "..", ".git"}.isdisjoint(self.path.lower().split("/"))):
            raise GitError(f"the path {self.path!a} is not UTF-8, or cannot stand in a room")


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Inside a hook, these would point git at another repository.
        self._env = {
            name: value
            for name, value in os.environ.items()
            if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY")
        }
        self._batch: subprocess.Popen[bytes] | None = None
        self._guard = threading.Lock()

    def git(self, *arguments: str) -> bytes:
        if not self.path.is_dir():
            raise GitError("there is no such folder")
        return run_git([*_GIT, *arguments], self.path, self._env)

    def commit_named(self, name: str) -> str:
        try:
            found = self.git(
                "rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}"
            )
        except GitError as error:
            raise GitError(str(error) or f"it has no commit {name}") from error
        return found.decode().strip()

    def listing(self, commit: str) -> list[bytes]:
        """A line for each path, as `Item.of` reads it."""
        return self.git("ls-tree", "-r", "-l", "-z", "--full-tree", commit).split(b"\0")[:-1]

    def chunks(self, name: str, size: int) -> Iterator[bytes]:
        if size <= ceilings.MB:
            yield self._small(name)
            return
        with self._start("cat-file", "blob", name) as process:
            assert process.stdout is not None
            yield from iter(partial(process.stdout.read, ceilings.MB), b"")
        if process.returncode:
            raise GitError(f"its object {name} cannot be read")

    def _small(self, name: str) -> bytes:
        with self._guard:
            if self._batch is None:
                self._batch = self._start("cat-file", "--batch")
                weakref.finalize(self, self._batch.communicate)
            asking, answers = self._batch.stdin, self._batch.stdout
            assert asking is not None
            assert answers is not None
            asking.write(f"{name}\n".encode())
            asking.flush()
            if len(header := answers.readline().split()) != 3:
                raise GitError(f"it lacks the object {name}, as a partial clone may")
            return answers.read(int(header[2]) + 1)[:-1]

    def _start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        return subprocess.Popen(
            ["git", *_GIT, *arguments],
            cwd=self.path,
            env=self._env,
            stdin=pipe,
            stdout=pipe,
            stderr=quiet,
        )
