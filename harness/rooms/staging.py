"""Writing a stored tree out as a room."""

import os
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from harness.judge.run_files import Chunks
from harness.records.lock import Entry, Tree
from harness.rooms.snapshots import RoomError


def stage(folder: str, tree: Tree, chunks: Chunks) -> None:
    os.mkdir(folder)
    inner = {path.rpartition("/")[0] for path in tree.files}.union(tree.empty_folders)
    for path in filter(None, inner):
        os.makedirs(_inside(folder, path), exist_ok=True)
    for path, entry in tree.files.items():
        write_new(_inside(folder, path), chunks(entry.sha256), executable=entry.executable)


def write_new(path: str, chunks: Iterable[bytes], *, executable: bool = False) -> None:
    mode = 0o755 if executable else 0o644
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        for data in chunks:
            while data:
                data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def overlay(tree: Tree, files: Mapping[str, Entry]) -> Tree:
    """The tree with these files on top, less whatever stands in their way."""
    folders = {str(parent) for path in files for parent in PurePosixPath(path).parents}

    def fits(path: str) -> bool:
        return path not in folders and files.keys().isdisjoint(
            (path, *map(str, PurePosixPath(path).parents))
        )

    kept = {path: entry for path, entry in tree.files.items() if fits(path)}
    return Tree(files={**kept, **files}, empty_folders=tuple(filter(fits, tree.empty_folders)))


def _inside(folder: str, path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise RoomError(f"the path {path!r} leaves the room")
    return f"{folder}/{path}"
