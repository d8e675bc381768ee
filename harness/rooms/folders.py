"""Making and removing the folders that calls work in. No link is ever followed."""

import errno
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple, NoReturn

from harness.base import ceilings
from harness.base.errors import OUT_OF_RESOURCES, BlockedError
from harness.base.globs import Globs
from harness.base.walking import walk

_OWN_FOLDERS = ("home", "tmp")


class RoomError(Exception):
    """What a call left behind cannot be kept. That fails its own trial, and no other."""


class RoomLimits(NamedTuple):
    files: int = ceilings.ROOM_FILES
    size: int = ceilings.ROOM_BYTES
    holder: str = "the room"

    def hold(self, files: int = 0, size: int = 0) -> None:
        if files > self.files:
            raise RoomError(f"{self.holder} holds over {self.files:,} files to keep")
        if size > self.size:
            raise RoomError(f"{self.holder} holds over {self.size // ceilings.MB:,} MB to keep")


def bare_temporary_folder(instruction_files: Iterable[str] = ()) -> Path:
    """A runtime would find a repository or instructions above its room, and load them."""
    inherited = (".git", *instruction_files)
    for candidate in (tempfile.gettempdir(), "/tmp", "/var/tmp"):
        folder = Path(candidate).resolve()
        above = (parent / name for parent in (folder, *folder.parents) for name in inherited)
        if os.access(folder, os.W_OK) and not any(map(os.path.exists, above)):
            return folder
    raise BlockedError(
        "every temporary folder lies in a git repository or under an instruction file; "
        "set TMPDIR to one that does not",
        code="no-bare-folder",
    )


class CallFolders:
    """Gives each call a newly named folder with an empty `home` and `tmp` in it.

    Removing a folder is the dearest step of a quick call, so those that stayed empty serve again.
    """

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._spare: SimpleQueue[str] = SimpleQueue()

    @contextmanager
    def lend(self) -> Iterator[str]:
        # A random name, so that the room's path tells nothing about the arm or the case.
        folder = f"{self._scratch}/{os.urandom(6).hex()}"
        try:
            os.rename(self._spare.get_nowait(), folder)
        except (Empty, FileNotFoundError):
            for name in ("", *_OWN_FOLDERS):
                os.mkdir(f"{folder}/{name}", 0o700)
        try:
            yield folder
        finally:
            if not os.path.islink(folder):
                remove(f"{folder}/room")
            if _as_new(folder):
                self._spare.put(folder)
            else:
                remove(folder)


def _as_new(folder: str) -> bool:
    with suppress(OSError):
        paths = [folder, *(f"{folder}/{name}" for name in _OWN_FOLDERS)]
        plain = all(os.lstat(path).st_mode == stat.S_IFDIR | 0o700 for path in paths)
        return plain and sum(len(os.listdir(path)) for path in paths) == len(_OWN_FOLDERS)
    return False


def remove(folder: str) -> None:
    try:
        if stat.S_ISDIR(os.lstat(folder).st_mode):
            _remove_quickly(folder)
        else:  # an agent may have put a link in its place
            os.unlink(folder)
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):
        # An agent can take away permissions, or nest folders deeper than Python will go.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            program = shutil.which(command[0], path=os.defpath) or command[0]
            subprocess.run([program, *command[1:], folder], capture_output=True, check=False)


def _remove_quickly(folder: str) -> None:
    """Half the system calls of `shutil.rmtree`, whose guards are against live processes."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
                continue
            try:
                os.rmdir(entry.path)
            except OSError:
                _remove_quickly(entry.path)
    os.rmdir(folder)


# Listing what is in a room. No link is ever followed.


# Far below the system's own limit, so that a stored room can be written out under any folder.
_LONGEST_PATH_BYTES = 3_000


class Listed(NamedTuple):
    """A folder comes after all that it holds."""

    path: str
    status: os.stat_result
    # The inode of the folder that holds it.
    folder: int
    is_empty_folder: bool


def listing(
    room: str, only: Globs | None = None, check: Callable[[], object] = bool
) -> Iterator[Listed]:
    """`check` is called all along, and raises to end a listing that must not go on."""
    if os.path.islink(room) or not os.path.isdir(room):
        raise RoomError("the room itself was removed or replaced")

    inodes = {"": os.lstat(room).st_ino}

    def enter(path: str, folder: os.DirEntry[str]) -> bool:
        check()
        if only and not only.may_match_inside(path):
            return False
        _refuse_long(path)
        if path.count("/") >= ceilings.NESTING:
            raise RoomError(f"the room's folders are nested over {ceilings.NESTING} deep")
        inodes[path] = folder.stat(follow_symlinks=False).st_ino
        return True

    def listed() -> Iterator[Listed]:
        last = ""
        for path, entry in walk(room, enter, _unreadable):
            check()
            if only and not only.match(path):
                continue
            _refuse_long(path)
            holder = path.rpartition("/")[0]
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError as error:
                _unreadable(holder, error)
            is_empty = stat.S_ISDIR(status.st_mode) and not last.startswith(f"{path}/")
            yield Listed(path, status, inodes[holder], is_empty)
            last = path

    return listed()


def _refuse_long(path: str) -> None:
    if len(os.fsencode(path)) > _LONGEST_PATH_BYTES:
        raise RoomError(f"a path in the room is over {_LONGEST_PATH_BYTES:,} bytes long")


def _unreadable(folder: str, error: OSError) -> NoReturn:
    if error.errno in (*OUT_OF_RESOURCES, errno.EIO):
        raise error  # the machine's doing, and not the agent's
    name = f"{folder}/" if folder else "."
    raise RoomError(f"cannot read the room's folder {name}: {error.strerror}") from error
