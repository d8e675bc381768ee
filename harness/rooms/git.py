"""Reading a git checkout. Nothing here writes to the user's index, objects or stash."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from harness import ceilings
from harness.records.rows import HowChanged

# A checkpoint or a data set would take long to hash, and has no place in a patch.
_LARGEST_IN_A_PATCH = 5 * ceilings.MB
_STATUS: dict[str, Literal["added", "removed"]] = {"A": "added", "D": "removed"}

Changes = dict[str, HowChanged]


class State(NamedTuple):
    """A working tree: a git tree, and the size and time of each file that is too large for it."""

    tree: str
    large: dict[str, tuple[int, int]]


class GitError(Exception):
    """git failed, or there is no checkout."""

    @classmethod
    def of(cls, stderr: bytes) -> "GitError":
        return cls(stderr.decode(errors="replace").strip().partition("\n")[0])


def changes_in(words: Sequence[str]) -> Changes:
    """From what `git diff --name-status -z` prints: a status and a path, in turn."""
    pairs = zip(words[::2], words[1::2], strict=False)
    return {path: _STATUS.get(status) or "changed" for status, path in pairs}


def run_git(
    arguments: Sequence[str], folder: Path, env: Mapping[str, str], stdin: bytes = b""
) -> bytes:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=env, input=stdin, capture_output=True, check=False
        )
    except OSError as error:
        raise GitError(f"cannot run git: {error.strerror}") from error
    if done.returncode:
        raise GitError.of(done.stderr)
    return done.stdout


class Checkout:
    """The checkout that holds `folder`. The globs in `left_out` are no part of the work."""

    def __init__(self, folder: Path, left_out: Sequence[Path]) -> None:
        self._env: Mapping[str, str] = {}
        self._folder = folder
        self._folder = top = Path(self._text("rev-parse", "--show-toplevel"))
        inside = (path.relative_to(top) for path in left_out if path.is_relative_to(top))
        self._scope = ["--", ".", *(f":(exclude){path}" for path in inside)]

    def head(self) -> str:
        return self._text("rev-parse", "--verify", "HEAD")

    def last_commit(self) -> str:
        """The last commit that changed the work, so that committing a run changes no pin."""
        return self._text("log", "-1", "--format=%H", *self._scope) or self.head()

    def dirty(self) -> list[str]:
        lines = self._names("status", "--porcelain", "--no-renames", "--untracked-files=all")
        return [line[3:] for line in lines]

    def files(self) -> list[Path]:
        """The tracked files, and the log that grows with each commit."""
        log = self._text("rev-parse", "--git-path", "logs/HEAD")
        return [self._folder / name for name in (*self._names("ls-files"), log)]

    def borrow(self, scratch: Path) -> None:
        """From now on, keep the index and any new objects in `scratch`."""
        index, objects = (
            self._folder / self._text("rev-parse", "--git-path", name)
            for name in ("index", "objects")
        )
        (scratch / "objects").mkdir()
        if index.exists():
            shutil.copy2(index, scratch / "index")
        self._env = {
            "GIT_INDEX_FILE": str(scratch / "index"),
            "GIT_OBJECT_DIRECTORY": str(scratch / "objects"),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(objects),
        }

    def state(self) -> State:
        assert self._env, "borrow first"
        small, large = [], {}
        for name in self._names("ls-files", "--others", "--modified", "--exclude-standard"):
            path = self._folder / name
            status = path.lstat() if os.path.lexists(path) else None
            if status and (status.st_size > _LARGEST_IN_A_PATCH or name.endswith("/")):
                large[name] = status.st_size, status.st_mtime_ns
            else:
                small.append(os.fsencode(name) + b"\0")
        update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        self._git("-c", "core.splitIndex=false", *update, stdin=b"".join(small))
        return State(self._text("write-tree"), large)

    def diff(self, old: State, new: State) -> tuple[bytes, Changes]:
        """A binary file is named but not shown, since its encoded bytes could not be scrubbed."""
        command = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", old.tree, new.tree)
        changes = changes_in(self._names(*command, "--name-status"))
        for name in old.large.keys() | new.large.keys():
            if old.large.get(name) != new.large.get(name):
                known = name in old.large or self._git("ls-tree", old.tree, "--", name)
                gone = not os.path.lexists(self._folder / name)
                changes[name] = "removed" if gone else "changed" if known else "added"
        large = (name for name in sorted(new.large) if name in changes)
        notes = "".join(
            f"# Too large to show: {name}, {new.large[name][0]} bytes\n" for name in large
        )
        patch = os.fsencode(notes) + self._git(*command, "--patch", *self._scope)
        return patch, dict(sorted(changes.items()))

    def _names(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._git(*arguments, "-z", *self._scope)).split("\0")[:-1]

    def _text(self, *arguments: str) -> str:
        return os.fsdecode(self._git(*arguments)).strip()

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        env = {**os.environ, **self._env}
        return run_git(["--no-optional-locks", *arguments], self._folder, env, stdin)
