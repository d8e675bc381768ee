"""Hashing files and folders, and noticing cheaply when one has changed."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from harness.base.digests import sha256, sha256_file
from harness.base.walking import walk
from harness.integrity.layout import is_litter
from harness.rules.trees import folders_above

# A file's inode, size, modification time and change time, or None if it is missing.
Stamp = tuple[int, int, int, int] | None
# Gives the target to pin in the place of a link, or None if the link is to be followed.
KeptLink = Callable[[str], str | None]

CACHE = "__pycache__"
# A smaller file is read in one piece, which is faster where there are thousands.
_LARGE = 1 << 20
# A file changed within one tick of its clock could change again with the same times. It gets a
# stamp that no file has, so that it is hashed again.
_TICK_NS = 20_000_000
_UNSETTLED: Stamp = (-1, -1, -1, -1)
# A file system's clock may lag a little behind the one that dates an approval.
_LAG_SECONDS = 1.0


class GrownError(Exception):
    """A large file is new, or has another size. So it has changed, and need not be read."""

    def __init__(self, path: str, size: int) -> None:
        super().__init__(f"a file of {size:,} bytes")
        self.path = Path(path)


def _stamp(status: os.stat_result) -> Stamp:
    # The change time and the inode catch an edit that puts size and modification time back.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def link_digest(target: str) -> str:
    return sha256(os.fsencode(f"link to {target}"))


def stamp_of(path: str) -> Stamp:
    try:
        return _stamp(os.stat(path))
    except OSError:
        return None


def _settled(stamp: Stamp) -> Stamp:
    if stamp and abs(time.time_ns() - stamp[3]) < _TICK_NS:
        return _UNSETTLED
    return stamp


class Hasher:
    """Hashes a file again only if its stamp has changed. A new hasher reads every byte."""

    def __init__(self, left_out: Iterable[Path] = ()) -> None:
        self._left_out = frozenset(map(str, left_out))
        self._known: dict[str, tuple[Stamp, str]] = {}
        self._large_sizes: dict[str, int] = {}
        self._stamps: dict[str, Stamp] = {}
        self._refuses_growth = False
        # The folders of bytecode that the last call of `digests` passed over.
        self.caches: list[str] = []

    @contextmanager
    def recording(
        self, paths: Iterable[str], *, refuse_growth: bool = False
    ) -> Iterator[dict[str, Stamp]]:
        """Collects the stamps of `paths`, and of every file and folder that is read meanwhile.

        `refuse_growth` is for mid-run, where an agent may have made a pinned file too large to hash
        in time.
        """
        self._stamps, self._refuses_growth = {}, refuse_growth
        try:
            for path in paths:
                self._look(path)
            yield self._stamps
        finally:
            self._stamps, self._refuses_growth = {}, False

    def digests(self, path: Path, kept_link: KeptLink | None = None) -> dict[str, str]:
        """Each file's digest by its relative path, where "" is a lone file.

        A name that ends in -* stands for the files that match it.
        """
        self.caches = []
        files: dict[str, str] = {}
        digests: dict[str, str] = {}
        if path.name.endswith("-*"):
            self._look(str(path.parent))
            files = {p.name: str(p) for p in path.parent.glob(path.name) if p.is_file()}
        elif path.is_dir():
            for name, file, target in self._files_under(str(path), self._left_out, kept_link):
                if target:
                    digests[_printable(name)] = link_digest(target)
                else:
                    files[_printable(name)] = file
        else:
            self._look(str(path))
            if not stat.S_ISREG(path.stat().st_mode):
                raise OSError(0, "not a regular file or a folder")
            files = {"": str(path)}
        for name, file in sorted(files.items()):
            digests[name] = self._digest(file)
        return dict(sorted(digests.items()))

    def _look(self, path: str) -> None:
        self._stamps[path] = _settled(stamp_of(path))

    def _files_under(
        self, top: str, barred: frozenset[str], kept_link: KeptLink | None
    ) -> Iterator[tuple[str, str, str | None]]:
        """Each file's name and path, and its target if it is a link that is kept.

        Any other link is followed. `barred` has the real paths of the folders to stay out of: those
        that are left out, and those that hold the links followed so far, which would be a loop.
        """
        real_top = os.path.realpath(top)

        def enter(name: str, folder: os.DirEntry[str]) -> bool:
            if _is_skipped(folder.name) or os.path.join(real_top, name) in barred:
                return False
            self._look(folder.path)
            return True

        self._look(top)
        for name, entry in walk(top, enter):
            if _is_skipped(entry.name):
                if entry.name == CACHE:
                    self.caches.append(entry.path)
                continue
            target = kept_link(entry.path) if kept_link and entry.is_symlink() else None
            if target or entry.is_file():
                yield name, entry.path, target
            elif entry.is_symlink() and entry.is_dir():
                holders = (os.path.join(real_top, above) for above in folders_above(name))
                around = barred.union([real_top], holders)
                if os.path.realpath(entry.path) not in around:
                    for inner, file, target in self._files_under(entry.path, around, kept_link):
                        yield f"{name}/{inner}", file, target

    def _digest(self, path: str) -> str:
        if path in self._known:
            stamp, digest = self._known[path]
            if stamp == stamp_of(path):
                self._stamps[path] = stamp
                return digest
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            stamp = self._stamps[path] = _settled(_stamp(status))
            size, data = status.st_size, b""
            if size < _LARGE:
                data = os.read(descriptor, size + 1)
            elif self._refuses_growth and self._large_sizes.get(path) != size:
                raise GrownError(path, size)
            else:
                self._large_sizes[path] = size
        finally:
            os.close(descriptor)
        digest = sha256(data) if len(data) == size else sha256_file(path)
        self._known[path] = stamp, digest
        return digest


def _is_skipped(name: str) -> bool:
    return name == CACHE or is_litter(name)


def _printable(name: str) -> str:
    """Spells out the bytes that are not UTF-8, which a lock could not hold."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


class Bytecode:
    """Keeps Python from running a `.pyc` in the place of a pinned source.

    Bytecode cannot be pinned, since Python writes it whenever it runs. It is only a cache, so a run
    removes it instead. Nothing is removed until a run sets `approved_at`.
    """

    def __init__(self) -> None:
        self.approved_at: datetime | None = None
        # Each cache folder, with how the names of the files that matter in it start.
        self._caches: set[tuple[str, str]] = set()

    def watch_folder(self, cache: str) -> None:
        self._caches.add((cache, ""))

    def watch_source(self, path: str) -> None:
        folder, name = os.path.split(path)
        if name.endswith(".py"):
            self._caches.add((os.path.join(folder, CACHE), name.removesuffix("py")))

    def sweep(self) -> list[str]:
        """Removes the bytecode. Gives the files newer than the approval that it could not."""
        if self.approved_at is None:
            return []
        approved, stuck = self.approved_at.timestamp() - _LAG_SECONDS, []
        for path, changed in self._files():
            is_new = changed > approved
            # What pip compiled stays, or each call would compile every package again.
            if "/site-packages/" in path and not is_new:
                continue
            try:
                Path(path).unlink(missing_ok=True)
            except OSError:
                if is_new:
                    stuck.append(path)
        return stuck

    def _files(self) -> Iterator[tuple[str, float]]:
        """Each cached file with its change time, which a program cannot set back."""
        for cache, start in self._caches:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(cache) as entries:
                for entry in entries:
                    if entry.name.startswith(start) and entry.name.endswith(".pyc"):
                        with suppress(FileNotFoundError):
                            own = entry.stat(follow_symlinks=False)
                            yield entry.path, max(own.st_ctime, entry.stat().st_ctime)
