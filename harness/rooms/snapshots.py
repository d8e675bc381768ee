"""Storing what a call left in its room. No link is ever followed."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import BinaryIO

from attrs import evolve

from harness import ceilings
from harness.errors import OUT_OF_RESOURCES
from harness.judge.globs import Globs
from harness.records.lock import Entry, Tree
from harness.sandbox.capture import cut_mark
from harness.scrub import ScrubbedStream, Scrubber

# Far below the system's own limit, so that a stored room can be written out under any folder.
_LONGEST_PATH_BYTES = 3_000
_SMALL_FILE_BYTES = 1 << 18

Put = Callable[[bytes | Iterable[bytes]], str]


class RoomError(Exception):
    """What a call left behind cannot be kept. That fails its own trial, and no other."""


class Snapshots:
    """Stores a room's files, scrubbed. `scrubbed` says whether a secret was among them.

    `check` is called all along, and raises to end a snapshot that must not go on.
    """

    def __init__(
        self, room: str, scrubber: Scrubber, put: Put, check: Callable[[], object] = bool
    ) -> None:
        self.scrubbed = False
        self._room, self._scrubber, self._put, self._check = room, scrubber, put, check

    def take(self, only: Globs | None = None) -> Tree:
        """With `only`, a large file is cut and marked. Without, all is stored or nothing is."""
        sizes, empty, skipped = self._list(only)
        most = None if only is None else ceilings.KEPT_BYTES
        if (
            sum(min(status.st_size, most or status.st_size) for status in sizes.values())
            > ceilings.ROOM_BYTES
        ):
            raise RoomError(f"the room holds over {ceilings.ROOM_BYTES // ceilings.MB} MB to keep")
        files = {}
        for path, status in sorted(sizes.items()):
            try:
                file = open(f"{self._room}/{path}", "rb", buffering=0)  # noqa: SIM115
            except PermissionError:
                skipped.append(path)
                continue
            with file:
                size = status.st_size
                entry = (
                    self._ends(file, size, most)
                    if most and size > most
                    else self._whole(file, size)
                )
            files[path] = evolve(entry, executable=bool(status.st_mode & 0o100))
        return Tree(files=files, empty_folders=tuple(sorted(empty)), skipped=tuple(sorted(skipped)))

    def _whole(self, file: BinaryIO, size: int) -> Entry:
        stream, length = ScrubbedStream(self._scrubber), 0

        def chunks() -> Iterator[bytes]:
            nonlocal length
            for chunk in chain(iter(partial(file.read, _SMALL_FILE_BYTES), b""), [b""]):
                self._check()
                ready = stream.feed(chunk) if chunk else stream.flush()
                length += len(ready)
                yield ready

        # A small file may be stored already, which its digest shows before anything is written.
        digest = self._put(b"".join(chunks()) if size <= _SMALL_FILE_BYTES else chunks())
        self.scrubbed |= stream.found
        return Entry(sha256=digest, bytes=length)

    def _ends(self, file: BinaryIO, size: int, most: int) -> Entry:
        """The middle is never read, since a sparse file can be of any size."""
        self._check()
        margin, half = self._scrubber.longest, most // 2
        head = os.pread(file.fileno(), half, 0)
        tail = os.pread(file.fileno(), half, size - half)
        self.scrubbed |= self._scrubber.finds(head) or self._scrubber.finds(tail)
        # A secret may lie across either cut, so that much more is left out beside each.
        head, tail = (
            self._scrubber.scrub(head)[: -margin or None],
            self._scrubber.scrub(tail)[margin:],
        )
        kept = head + cut_mark(size - len(head) - len(tail)) + tail
        return Entry(sha256=self._put(kept), bytes=size, cut=True)

    def _list(self, only: Globs | None) -> tuple[dict[str, os.stat_result], list[str], list[str]]:
        if os.path.islink(self._room) or not os.path.isdir(self._room):
            raise RoomError("the room itself was removed or replaced")
        files: dict[str, os.stat_result] = {}
        empty: list[str] = []
        skipped: list[str] = []
        for path, status in self._walk("", only):
            if (name := self._scrubber.text(path)) != path:
                self.scrubbed |= self._scrubber.finds(os.fsencode(path))
                skipped.append(name)
            elif status is None:
                empty.append(path)
            elif stat.S_ISREG(status.st_mode):
                files[path] = status
            else:
                skipped.append(path)
            if len(files) + len(empty) + len(skipped) > ceilings.ROOM_FILES:
                raise RoomError(f"the room holds over {ceilings.ROOM_FILES:,} files to keep")
        return files, empty, skipped

    def _walk(self, prefix: str, only: Globs | None) -> Iterator[tuple[str, os.stat_result | None]]:
        """Everything that is wanted and is no folder to go into, and None for an empty folder."""
        if prefix.count("/") > ceilings.NESTING:
            raise RoomError(f"the room's folders are nested over {ceilings.NESTING} deep")
        is_empty = bool(prefix)
        with _reading(prefix), os.scandir(f"{self._room}/{prefix}") as entries:
            for entry in entries:
                self._check()
                path, is_empty = prefix + entry.name, False
                is_folder = entry.is_dir(follow_symlinks=False)
                if only and not (only.may_match_inside if is_folder else only.match)(path):
                    continue
                if len(os.fsencode(path)) > _LONGEST_PATH_BYTES:
                    raise RoomError(
                        f"a path in the room is over {_LONGEST_PATH_BYTES:,} bytes long"
                    )
                if is_folder:
                    yield from self._walk(f"{path}/", only)
                else:
                    yield path, entry.stat(follow_symlinks=False)
        if is_empty and (only is None or only.match(prefix[:-1])):
            yield prefix[:-1], None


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
