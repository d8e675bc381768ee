"""Storing what a call left in its room. No link is ever followed."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from attrs import evolve

from harness import ceilings
from harness.judge.globs import Globs
from harness.records.lock import Entry, Tree
from harness.sandbox.capture import Capture
from harness.scrub import Scrubber

Put = Callable[[bytes], str]


class RoomError(Exception):
    """What a call left behind cannot be kept."""


def snapshot(
    room: str, scrubber: Scrubber, put: Put, *, only: Globs | None = None, secrets: bool = True
) -> Tree:
    """Store a room's files, scrubbed.

    With `only`, a large file is cut and marked. Without it the room is stored whole or not at all.
    With `secrets` false, a file that holds one is an error.
    """
    found, empty, skipped = _list_room(room, scrubber, only)
    limit = 2 * ceilings.ROOM_BYTES if only is None else ceilings.KEPT_BYTES
    sizes = [min(status.st_size, limit) for status in found.values()]
    if sum(sizes) > ceilings.ROOM_BYTES:
        raise RoomError(f"the room holds over {ceilings.ROOM_BYTES // ceilings.MB} MB to keep")
    files = {}
    for path, status in sorted(found.items()):
        capture = Capture(scrubber, limit)
        try:
            with open(f"{room}/{path}", "rb") as file:
                for chunk in iter(partial(file.read, 1 << 20), b""):
                    capture.feed(chunk)
        except PermissionError:
            skipped.append(path)
            continue
        capture.finish()
        if not secrets and scrubber.finds(Path(room, path).read_bytes()):
            raise RoomError(f"the room's file {path} holds a secret")
        kept = capture.keep(put)
        entry = Entry(sha256=kept.sha256, bytes=kept.bytes, cut=kept.cut)
        files[path] = evolve(entry, executable=bool(status.st_mode & 0o100))
    if not secrets and any(scrubber.finds(path.encode()) for path in skipped):
        raise RoomError("the name of a file in the room holds a secret")
    names = sorted(map(scrubber.text, skipped))
    return Tree(files=files, empty_folders=tuple(sorted(empty)), skipped=tuple(names))


def _list_room(
    room: str, scrubber: Scrubber, only: Globs | None
) -> tuple[dict[str, os.stat_result], list[str], list[str]]:
    if os.path.islink(room) or not os.path.isdir(room):
        raise RoomError("the room itself was removed or replaced")
    files: dict[str, os.stat_result] = {}
    empty: list[str] = []
    skipped: list[str] = []
    for path, entry in _walk(room, "", only):
        if only is not None and not only.match(path):
            continue
        if entry is None:
            empty.append(path)
        elif entry.is_file(follow_symlinks=False) and scrubber.text(path) == path:
            files[path] = entry.stat(follow_symlinks=False)
        else:
            skipped.append(path.encode(errors="replace").decode())
        if len(files) + len(empty) + len(skipped) > ceilings.ROOM_FILES:
            raise RoomError(f"the room holds over {ceilings.ROOM_FILES:,} files to keep")
    return files, [path for path in empty if scrubber.text(path) == path], skipped


def _walk(
    folder: str, prefix: str, only: Globs | None
) -> Iterator[tuple[str, os.DirEntry[str] | None]]:
    """Everything that is not a folder to go into, and None for each empty folder."""
    if prefix.count("/") > ceilings.NESTING:
        raise RoomError(f"the room's folders are nested over {ceilings.NESTING} deep")
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise RoomError(
            f"cannot read the room's folder {prefix or '.'}: {error.strerror}"
        ) from error
    if prefix and not entries:
        yield prefix[:-1], None
    for entry in entries:
        path = prefix + entry.name
        if not entry.is_dir(follow_symlinks=False):
            yield path, entry
        elif only is None or only.may_match_inside(path):
            yield from _walk(entry.path, f"{path}/", only)
