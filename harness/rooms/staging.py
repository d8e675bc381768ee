"""Writing a stored tree out as a room. Nothing is ever written through a link."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from harness.base import ceilings
from harness.records.lock import CALL_FOLDER, EPOCH, Tree
from harness.rooms.folders import RoomError, remove
from harness.rules.run_files import Chunks
from harness.rules.trees import folders_above, folders_of

# What was written in the last tick of the clock counts as changed, which a large file must not.
_TICK_SECONDS, _WORTH_A_TICK = 0.011, 32 * ceilings.MB
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Staged(NamedTuple):
    """How a room stood when it was made, so that a file which is as it was need not be read."""

    tree: Tree
    # By the file system's own clock.
    at_ns: int
    # The inode of each folder, since moving a folder leaves no mark on the files in it.
    folders: dict[str, int]


def stage(room: str, tree: Tree, chunks: Chunks, call_folder: str | None = None) -> None:
    """`call_folder` takes the place of `CALL_FOLDER` in what the tree lists as relocated."""
    os.mkdir(room, 0o755)
    _write(room, tree, chunks, call_folder, masked=stat.S_IMODE(os.stat(room).st_mode) != 0o755)


def as_staged(room: str, tree: Tree) -> Staged:
    folders = {}
    for path in ("", *folders_of(tree.files)):
        with suppress(PermissionError):
            folders[path] = os.lstat(f"{room}/{path}").st_ino
    if sum(entry.bytes for entry in tree.files.values()) > _WORTH_A_TICK:
        time.sleep(_TICK_SECONDS)
    os.utime(room)
    return Staged(tree, os.stat(room).st_ctime_ns, folders)


def lay_over(room: str, tree: Tree, chunks: Chunks, call_folder: str | None) -> None:
    """Put a tree into a room that is in use, in place of whatever stands in its way."""
    for path in (*tree.removed, *(f"{p}/" for p in tree.empty_folders), *tree.files, *tree.links):
        make_way(room, path)
    _write(room, tree, chunks, call_folder, masked=True)


def make_way(room: str, path: str) -> None:
    """Remove what is at a path, and any file or link in the place of a folder above it."""
    for folder in ("", *reversed(list(folders_above(path)))):
        place = _inside(room, folder)
        try:
            mode = os.lstat(place).st_mode
        except FileNotFoundError:
            return
        if not stat.S_ISDIR(mode):
            os.unlink(place)
            return
        if not os.access(place, os.W_OK | os.X_OK):
            os.chmod(place, mode | 0o700)
    if not path.endswith("/"):
        remove(_inside(room, path))


def write_new(
    path: str, chunks: Iterable[bytes], *, executable: bool = False, modified: int | None = None
) -> None:
    descriptor = os.open(path, _NEW_FILE, 0o755 if executable else 0o644)
    try:
        for data in chunks:
            while data:
                data = data[os.write(descriptor, data) :]
        if modified is not None:
            os.utime(descriptor, (modified, modified))
    finally:
        os.close(descriptor)


def _write(room: str, tree: Tree, chunks: Chunks, call_folder: str | None, *, masked: bool) -> None:
    """`masked` says that the user's umask may take more away than the usual one does."""
    folders = sorted(folders_of(tree.paths).union(tree.empty_folders))
    here, relocated = call_folder or CALL_FOLDER, set(tree.relocated)
    modes: dict[str, int] = {}
    for path in folders:
        with suppress(FileExistsError):
            os.mkdir(_inside(room, path), 0o755)
            if masked:
                modes[path] = 0o755
    for path, entry in tree.files.items():
        content = chunks(entry.sha256)
        if path in relocated:
            content = [b"".join(content).replace(CALL_FOLDER.encode(), os.fsencode(here))]
        modified = EPOCH + tree.times.get(path, 0)
        write_new(_inside(room, path), content, executable=entry.executable, modified=modified)
        if masked:
            modes[path] = entry.usual_mode
    # Last, so that each folder above a path is a real one.
    for path, target in tree.links.items():
        os.symlink(
            target.replace(CALL_FOLDER, here) if path in relocated else target, _inside(room, path)
        )
    known = set(folders)
    for path, mode in sorted((modes | tree.modes).items(), reverse=True):
        if path in tree.files or path in known or _is_real_folder(room, path):
            os.chmod(f"{room}/{path}", mode & 0o1777)


def _is_real_folder(room: str, path: str) -> bool:
    place = _inside(os.path.realpath(room), path)
    return os.path.realpath(place) == place and os.path.isdir(place)


def _inside(room: str, path: str) -> str:
    if path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise RoomError(f"the path {path!r} leaves the room")
    return f"{room}/{path}"
