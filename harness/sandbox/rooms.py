"""Making, reading and removing the folders that calls work in. No link is ever followed."""

import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from queue import Empty, SimpleQueue

from attrs import evolve

from harness import ceilings
from harness.errors import BlockedError
from harness.judge.globs import Globs
from harness.records.lock import Entry, Tree
from harness.sandbox.capture import Capture
from harness.scrub import Scrubber

# A runtime would find these above its room, and put what they hold into its context.
_INHERITED = (".git", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md")

_FITTINGS = ("home", "tmp")

Put = Callable[[bytes], str]


class RoomError(Exception):
    """What a call left behind cannot be kept."""


def bare_temporary_folder() -> Path:
    for candidate in (tempfile.gettempdir(), "/tmp", "/var/tmp"):
        folder = Path(candidate).resolve()
        above = (parent / name for parent in (folder, *folder.parents) for name in _INHERITED)
        if os.access(folder, os.W_OK) and not any(map(os.path.exists, above)):
            return folder
    raise BlockedError(
        "every temporary folder lies in a git repository or under an instruction file; "
        "set TMPDIR to one that does not"
    )


class Lodgings:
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
            for name in ("", *_FITTINGS):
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
        paths = [folder, *(f"{folder}/{name}" for name in _FITTINGS)]
        plain = all(os.lstat(path).st_mode == stat.S_IFDIR | 0o700 for path in paths)
        return plain and sum(len(os.listdir(path)) for path in paths) == len(_FITTINGS)
    return False


def stage(folder: str, tree: Tree, read: Callable[[str], bytes]) -> None:
    os.mkdir(folder)
    inner = {path.rpartition("/")[0] for path in tree.files}.union(tree.empty_folders)
    for path in filter(None, inner):
        os.makedirs(_inside(folder, path), exist_ok=True)
    for path, entry in tree.files.items():
        write_new(_inside(folder, path), read(entry.sha256), executable=entry.executable)


def write_new(path: str, data: bytes, *, executable: bool = False) -> None:
    mode = 0o755 if executable else 0o644
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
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


def snapshot(
    room: str, scrubber: Scrubber, put: Put, *, only: Globs | None = None, secrets: bool = True
) -> Tree:
    """Store a room's files, scrubbed.

    With `only`, a large file is cut and marked. Without it the room is stored whole or not at all.
    With `secrets` false, a file that holds one is an error.
    """
    found, empty, skipped = _survey(room, scrubber, only)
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


def _inside(folder: str, path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise RoomError(f"the path {path!r} leaves the room")
    return f"{folder}/{path}"


def _survey(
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
