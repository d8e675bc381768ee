"""Making a room a git repository whose one commit is the room as it starts.

The commit is made anew from the tree's content, so nothing of the user's history is in it.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness.digests import sha256_file
from harness.judge.run_files import Chunks
from harness.judge.trees import folders_above, folders_of, only
from harness.records.lock import EPOCH, Entry, Tree
from harness.rooms.git import GitError, run_git
from harness.rooms.staging import stage

INDEX = ".git/index"
_AUTHOR = "Developer <developer@example.invalid>"
# With these two, the index holds for every copy of the room, and git need not rewrite it.
_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\ttrustctime = false
\tcheckStat = minimal
[user]
\tname = Developer
\temail = developer@example.invalid
[gc]
\tauto = 0
"""
# Compressing would take longer than all the rest of making a room.
_IMPORT = ("-c", "fastimport.unpackLimit=0", "-c", "pack.compression=0", "-c", "core.fsync=none")
# The files are as the commit holds them, so git must convert none.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"
_FOLDERS = (".git/info", ".git/objects/pack", ".git/refs/heads", ".git/refs/tags")


def _without_settings() -> dict[str, str]:
    path = os.environ.get("PATH", os.defpath)
    return {"PATH": path, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}


class Commit:
    """Takes in the tracked files while they are being staged, so each is read once."""

    def __init__(self, folder: str, tracked: Tree, chunks: Chunks) -> None:
        self._folder, self._tracked, self._chunks = Path(folder), tracked, chunks
        self._unsent = {entry.sha256: entry.bytes for entry in tracked.files.values()}
        self._marks: dict[str, int] = {}
        for name in _FOLDERS:
            (self._folder / name).mkdir(parents=True)
        self._write(config=_CONFIG, HEAD="ref: refs/heads/main\n")
        self._write(**{"info/attributes": _ATTRIBUTES})
        self._import = subprocess.Popen(
            ["git", *_IMPORT, "fast-import", "--quiet", "--depth=0"],
            cwd=folder,
            env=_without_settings(),
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=1 << 16,
        )
        assert self._import.stdin is not None
        self._send = self._import.stdin.write

    def chunks(self, digest: str) -> Iterator[bytes]:
        if (size := self._unsent.pop(digest, None)) is None:
            yield from self._chunks(digest)
            return
        self._marks[digest] = mark = len(self._marks) + 1
        self._send(b"blob\nmark :%d\ndata %d\n" % (mark, size))
        for chunk in self._chunks(digest):
            self._send(chunk)
            yield chunk

    def finish(self, room: str, untracked: Iterable[str], earlier_index: Iterable[bytes]) -> Tree:
        """Once the room is staged. Gives the files of `.git`, which lie in this commit's folder.

        With another commit's index to start from, git reads only the files that differ.
        """
        self._send(f"commit refs/heads/main\ncommitter {_AUTHOR} {EPOCH} +0000\n".encode())
        self._send(b"data 15\nInitial commit\n")
        for path, entry in self._tracked.files.items():
            mark = self._marks[entry.sha256]
            self._send(b"M 100%o :%d %s\n" % (entry.usual_mode, mark, _quoted(path)))
        for path, target in self._tracked.links.items():
            data = target.encode()
            self._send(b"M 120000 inline %s\ndata %d\n%s\n" % (_quoted(path), len(data), data))
        said = self._import.communicate()[1]
        if self._import.returncode:
            raise GitError.of(said)
        # Packed, so that the agent's own ref or its own `git gc` can take its place.
        branch = self._folder / ".git/refs/heads/main"
        self._write(**{"packed-refs": f"{branch.read_text().strip()} refs/heads/main\n"})
        branch.unlink()
        shutil.rmtree(self._folder / ".git/logs", ignore_errors=True)
        self._write(**{"info/exclude": "".join(map(_exclusion, untracked))})
        env = _without_settings() | {"GIT_DIR": f"{self._folder}/.git", "GIT_WORK_TREE": room}
        if index := b"".join(earlier_index):
            (self._folder / INDEX).write_bytes(index)
        for command in (
            ["read-tree", "--reset", "-i", "HEAD"],
            ["update-index", "-q", "--refresh"],
        ):
            run_git(["-c", "core.fsync=none", *command], Path(room), env)
        return self._as_tree()

    def close(self) -> None:
        with suppress(BrokenPipeError), self._import:
            self._import.kill()

    def _write(self, **files: str) -> None:
        for name, text in files.items():
            (self._folder / ".git" / name).write_text(text, encoding="utf-8")

    def _as_tree(self) -> Tree:
        files = {
            str(path.relative_to(self._folder)): Entry(
                sha256=sha256_file(path), bytes=path.stat().st_size
            )
            for path in sorted(self._folder.rglob("*"))
            if path.is_file()
        }
        # git distrusts an entry that is as new as the index itself.
        times = {INDEX: self._tracked.newest + 1}
        return Tree(files=files, empty_folders=_FOLDERS[2:], times=times)


def _quoted(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'["\\\n]', lambda found: b"\\%03o" % ord(found[0]), path.encode())


def _exclusion(path: str) -> str:
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") + "\n"


def topmost(paths: Iterable[str], apart_from: Tree) -> list[str]:
    """Each path, or the highest folder above it that holds nothing of the other tree."""
    shared = folders_of(apart_from.paths)

    def top(path: str) -> str:
        return min(
            (p for p in (path, *folders_above(path)) if p not in shared), key=len, default=path
        )

    return sorted(set(map(top, paths)))


def ignored_by(start: Tree, chunks: Chunks, scratch: str, paths: Collection[str]) -> list[str]:
    """The paths, or their folders, that the starting tree's own `.gitignore` files name."""
    rules = only(start, lambda path: path in start.files and f"/{path}".endswith("/.gitignore"))
    tracked = {*start.paths, *folders_of(start.paths)}
    asked = [*(f"{p}/" for p in folders_of(paths) - tracked), *(set(paths) - tracked)]
    with tempfile.TemporaryDirectory(dir=scratch) as folder, suppress(GitError):
        stage(room := f"{folder}/rules", rules, chunks)
        run_git(["init", "-q", "--template="], Path(room), _without_settings())
        named = run_git(
            ["check-ignore", "--no-index", "--stdin", "-z"],
            Path(room),
            _without_settings(),
            b"".join(os.fsencode(f"./{path}\0") for path in asked),
        )
        found = {os.fsdecode(path)[2:].rstrip("/") for path in named.split(b"\0")[:-1]}
        return [path for path in found if found.isdisjoint(folders_above(path))]
    return []  # git exits 1 when it ignores none
