"""The folders of the user's store in which set-ups are built.

Each build has a folder of its own, named by its environment's key and a random ending, and no later
build touches it. A lock finds its build among those of its key by the digest of its manifest.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import platformdirs
from attrs import frozen

from harness.base.disk import write_whole
from harness.base.errors import EvidenceError
from harness.base.paths import is_plain, user_folder
from harness.records.codec import decode, encode
from harness.rooms.folders import bare_temporary_folder, remove, require_own

MANIFEST = "built.json"
_NOTE = "note.json"


@frozen(kw_only=True)
class Note:
    """What the store knows of a build. No lock pins it."""

    name: str = ""
    came_from: Literal["set-up", "cache", "archive"]
    # The folder in which the set-up ran, which a compiled file may name.
    built_in: str | None = None
    # Whether the harness moved it from there, and keeps a link in its place.
    is_linked: bool = False
    # The image in which it was rebuilt, if that is not the one that its key stands for.
    other_image: str | None = None
    # What it links to on this machine, such as a Python, and cannot work without.
    links_to: tuple[str, ...] = ()
    # The commit in whose tree the set-up ran: "" for a room with none, and None if it is unknown.
    commit: str | None = None
    # It is a copy of another build, less the files that held the answers of one plan.
    is_cut: bool = False

    @classmethod
    def of(cls, folder: Path) -> "Note":
        try:
            return decode(cls, (folder / _NOTE).read_bytes(), _NOTE)
        except (OSError, EvidenceError):
            return cls(came_from="cache", built_in=str(folder))  # release two wrote no note

    def save(self, folder: Path) -> None:
        write_whole(folder / _NOTE, encode(self))

    @property
    def serves_new_locks(self) -> bool:
        """An archive can claim any key, and a shell may have split release two's path."""
        if self.came_from == "cache":
            return not any(mark in str(self.built_in) for mark in " \t\n*?[")
        return self.came_from == "set-up" and not self.is_cut


def new_folder(store: Path, key: str) -> Path:
    return store / f"{key}-{os.urandom(4).hex()}"


def key_of(folder: Path) -> str:
    return folder.name.partition("-")[0]


def every_folder(store: Path) -> list[Path]:
    """The folder of each build, finished or not."""
    left_in_the_cache = _adopt_all(store)
    return [*sorted(path for path in store.glob("*-*") if path.is_dir()), *left_in_the_cache]


def builds_of(store: Path, key: str) -> list[Path]:
    """The finished builds of an environment, the newest first."""
    left_in_the_cache = [folder for folder in _adopt_all(store) if folder.name == key]
    folders = [*store.glob(f"{key}-*"), *left_in_the_cache]
    finished = [folder for folder in folders if (folder / MANIFEST).is_file()]
    return sorted(finished, key=lambda folder: -(folder / MANIFEST).stat().st_mtime_ns)


def lock_file(store: Path, key: str) -> Path:
    return store / f"{key}.lock"


@contextmanager
def one_builder(store: Path, key: str) -> Iterator[None]:
    store.mkdir(parents=True, exist_ok=True)
    with lock_file(store, key).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def remove_unfinished(store: Path, key: str) -> None:
    """Only the holder of the key's lock may do this."""
    for folder in store.glob(f"{key}-*"):
        if not (folder / MANIFEST).exists():
            remove(str(folder))


def remove_build(folder: Path) -> None:
    note = Note.of(folder)
    (folder / MANIFEST).unlink(missing_ok=True)  # first, so that half a build counts as none
    remove(str(folder))
    if note.is_linked and _leads_to(Path(str(note.built_in)), folder):
        os.unlink(str(note.built_in))


def move(source: Path, target: Path) -> None:
    """Across disks too. If that fails, the source is still whole."""
    try:
        source.rename(target)
    except OSError:
        try:
            shutil.copytree(source, target, symlinks=True)
        except BaseException:
            remove(str(target))
            raise
        remove(str(source))


def plain_path_for(folder: Path) -> Path:
    """The folder, or else a free path that is safe in a shell and in a #! line."""
    if is_plain(folder):
        return folder
    private = bare_temporary_folder() / f"harness-links-{os.getuid()}"
    private.mkdir(0o700, exist_ok=True)
    require_own(private)
    for link in private.iterdir():
        if not link.exists():  # what it led to is gone
            link.unlink(missing_ok=True)
    return private / os.urandom(8).hex()


def keep_link(folder: Path, note: Note) -> None:
    """Make the path at which a build was made lead to it again, as after a restart."""
    link = Path(str(note.built_in))
    if not note.is_linked or link == folder:
        return
    # With a read-only home there is no link, and only a program that names the path then fails.
    with suppress(OSError):
        link.parent.mkdir(0o700, parents=True, exist_ok=True)
        if note.came_from != "cache":
            require_own(link.parent)
        if link.is_symlink() and not link.exists():
            link.unlink()
        if not link.exists():
            link.symlink_to(folder)


def _leads_to(link: Path, folder: Path) -> bool:
    return link.is_symlink() and link.readlink() == folder


def _adopt_all(store: Path) -> list[Path]:
    """Move release two's builds out of the cache. Gives those that could not be moved."""
    cache = user_folder(platformdirs.user_cache_path)
    if cache is None:
        return []
    old_store, stuck = cache.resolve() / "environments", []
    for folder in old_store.glob("*"):
        if folder.name.isalnum() and _is_in_the_cache(folder):
            try:
                _adopt(folder, store)
            except OSError:
                stuck.append(folder)
    return stuck


def _is_in_the_cache(folder: Path) -> bool:
    return not folder.is_symlink() and (folder / MANIFEST).is_file()


def _adopt(folder: Path, store: Path) -> None:
    with one_builder(folder.parent, folder.name):
        if not _is_in_the_cache(folder):  # another process was quicker
            return
        store.mkdir(parents=True, exist_ok=True)
        note = Note(came_from="cache", built_in=str(folder), is_linked=True)
        note.save(folder)
        target = new_folder(store, folder.name)
        move(folder, target)
        keep_link(target, note)
