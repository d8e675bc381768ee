"""Listing what is in a room. No link is ever followed."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from harness import ceilings
from harness.errors import OUT_OF_RESOURCES
from harness.judge.globs import Globs
from harness.rooms.folders import RoomError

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

    def walk(prefix: str, inode: int) -> Iterator[Listed]:
        if prefix.count("/") > ceilings.NESTING:
            raise RoomError(f"the room's folders are nested over {ceilings.NESTING} deep")
        with _reading(prefix), os.scandir(f"{room}/{prefix}") as entries:
            for entry in entries:
                check()
                path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
                if only and not (only.may_match_inside if is_folder else only.match)(path):
                    continue
                if len(os.fsencode(path)) > _LONGEST_PATH_BYTES:
                    raise RoomError(
                        f"a path in the room is over {_LONGEST_PATH_BYTES:,} bytes long"
                    )
                status, is_empty = entry.stat(follow_symlinks=False), is_folder
                for inner in walk(f"{path}/", status.st_ino) if is_folder else ():
                    is_empty = False
                    yield inner
                if not (only and is_folder and not only.match(path)):
                    yield Listed(path, status, inode, is_empty)

    return walk("", os.lstat(room).st_ino)


@contextmanager
def _reading(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (*OUT_OF_RESOURCES, errno.EIO):
            raise  # the machine's doing, and not the agent's
        raise RoomError(
            f"cannot read the room's folder {folder or '.'}: {error.strerror}"
        ) from error
