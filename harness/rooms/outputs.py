"""Storing the files of a room that a plan names. A large one is cut, and marked."""

import os
import stat

from attrs import evolve

from harness import ceilings
from harness.judge.globs import Globs
from harness.records.lock import Tree
from harness.rooms.contents import Contents
from harness.rooms.folders import RoomLimits
from harness.rooms.listing import listing

_USUAL = RoomLimits()


def kept_outputs(room: str, only: Globs, contents: Contents, limits: RoomLimits = _USUAL) -> Tree:
    found: dict[str, os.stat_result] = {}
    empty, skipped, most = list[str](), list[str](), ceilings.KEPT_BYTES
    for path, status, _, is_empty in listing(room, only, contents.check):
        if stat.S_ISDIR(status.st_mode) and not is_empty:
            continue
        if not contents.can_store(path):
            skipped.append(contents.scrubber.text(path))
        elif stat.S_ISREG(status.st_mode):
            found[path] = status
        else:
            (empty if is_empty else skipped).append(path)
        limits.hold(files=len(found) + len(empty) + len(skipped))
    limits.hold(size=sum(min(status.st_size, most) for status in found.values()))
    files = {}
    for path, status in sorted(found.items()):
        try:
            file = open(f"{room}/{path}", "rb", buffering=0)  # noqa: SIM115
        except PermissionError:
            skipped.append(path)
            continue
        with file:
            size = status.st_size
            entry = (
                contents.ends(file, size, most) if size > most else contents.whole(file, size)[0]
            )
        files[path] = evolve(entry, executable=bool(status.st_mode & 0o100))
    return Tree(files=files, empty_folders=tuple(sorted(empty)), skipped=tuple(sorted(skipped)))
