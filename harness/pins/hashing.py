"""Hashing files and folders, and noticing cheaply when one has changed."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import cast

from harness.base.digests import sha256, sha256_file
from harness.integrity.layout import is_litter

# Keeping Python from running a `.pyc` in the place of a pinned source.
#
# Bytecode cannot be pinned, since Python writes it whenever it runs. It is only a cache, so a run
# removes it instead.


CACHE = "__pycache__"
# A file system's clock may lag a little behind the one that dates an approval.
_LAG_SECONDS = 1.0


class Bytecode:
    """The caches of pinned sources. Nothing is removed until a run sets `approved_at`."""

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
        """Gives the files that are newer than the approval, and could not be removed."""
        if self.approved_at is None:
            return []
        approved, stuck = self.approved_at.timestamp() - _LAG_SECONDS, []
        for path, changed in self._files():
            is_new = changed > approved
            # What pip compiled stays, or each call would compile every package again.
            if is_new or "/site-packages/" not in path:
                try:
                    os.unlink(path)
                except FileNotFoundError:
                    continue
                except OSError:
                    stuck += [path] if is_new else []
        return stuck

    def _files(self) -> Iterator[tuple[str, float]]:
        """Each with its change time, which a program cannot set back."""
        for cache, start in self._caches:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(cache) as entries:
                for entry in entries:
                    if entry.name.startswith(start) and entry.name.endswith(".pyc"):
                        with suppress(FileNotFoundError):
                            own = entry.stat(follow_symlinks=False)
                            yield entry.path, max(own.st_ctime, entry.stat().st_ctime)


# Threads pay only for files that take long to hash.
_LARGE = 1 << 20
# A file changed within one tick of its clock could change again with the same times.
_TICK_NS = 20_000_000

Stamp = tuple[int, int, int, int] | None
# Gives the target to pin in the place of a link, or None if the link is to be followed.
KeptLink = Callable[[str], str | None]
_UNSETTLED: Stamp = (-1, -1, -1, -1)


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


class Hasher:
    """Hashes a file again only if its stamp has changed. A new one therefore reads every byte."""

    def __init__(self, left_out: Iterable[Path] = ()) -> None:
        self._left_out = tuple(map(str, left_out))
        self._known: dict[str, tuple[Stamp, str]] = {}
        self._sizes: dict[str, int] = {}
        self._refuses_growth = False
        # What was looked at since this was last cleared, and how it stood.
        self.stamps: dict[str, Stamp] = {}
        # The folders of bytecode that the last call of `digests` passed over.
        self.caches: list[str] = []

    def look(self, path: str) -> None:
        stamp = stamp_of(path)
        self.stamps[path] = stamp and self._settled(stamp)

    @contextmanager
    def refusing_growth(self) -> Iterator[None]:
        """In mid-run, where an agent may have made a pinned file too large to hash in time."""
        self._refuses_growth = True
        try:
            yield
        finally:
            self._refuses_growth = False

    def digests(self, path: Path, kept_link: KeptLink | None = None) -> dict[str, str]:
        """By relative path, where "" is a lone file. A name that ends in * takes its matches."""
        links: dict[str, str] = {}
        self.caches = []
        if path.name.endswith("-*"):
            self.look(str(path.parent))
            files = {p.name: str(p) for p in path.parent.glob(path.name) if p.is_file()}
        elif path.is_dir():
            above = (os.path.realpath(path), *self._left_out)
            files = {}
            for name, place, target in self._walk(str(path), "", above, kept_link):
                if target:
                    links[name] = link_digest(target)
                else:
                    files[name] = place
        else:
            self.look(str(path))
            if not stat.S_ISREG(path.stat().st_mode):
                raise OSError(0, "not a regular file or a folder")
            files = {"": str(path)}
        found = {name: self._small(files[name]) for name in sorted(files)}
        if large := [name for name, digest in found.items() if digest is None]:
            with ThreadPoolExecutor(min(len(large), os.cpu_count() or 1)) as pool:
                hashed = pool.map(self._large, map(files.__getitem__, large))
                found.update(zip(large, hashed, strict=True))
        return dict(sorted((cast("dict[str, str]", found) | links).items()))

    def _walk(
        self, folder: str, prefix: str, above: tuple[str, ...], kept_link: KeptLink | None
    ) -> Iterator[tuple[str, str, str | None]]:
        """Each file's name and path, and its target if it is a link that is kept."""
        self.look(folder)
        for entry in list(os.scandir(folder)):
            name = entry.name
            if name == CACHE:
                self.caches.append(entry.path)
            if is_litter(name) or name == CACHE:
                continue
            if not name.isascii():
                name = os.fsencode(name).decode(errors="backslashreplace")
            target = kept_link(entry.path) if kept_link and entry.is_symlink() else None
            if target or entry.is_file():
                yield prefix + name, entry.path, target
            elif entry.is_dir() and (real := os.path.realpath(entry.path)) not in above:
                yield from self._walk(entry.path, f"{prefix}{name}/", (*above, real), kept_link)

    def _small(self, path: str) -> str | None:
        """The digest, unless the file is large and needs hashing."""
        if (known := self._known.get(path)) and known[0] == stamp_of(path):
            self.stamps[path] = known[0]
            return known[1]
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            stamp = self.stamps[path] = self._settled(_stamp(status))
            if status.st_size >= _LARGE:
                if self._refuses_growth and self._sizes.get(path) != status.st_size:
                    raise GrownError(path, status.st_size)
                self._sizes[path] = status.st_size
                return None
            data = os.read(descriptor, status.st_size + 1)
        finally:
            os.close(descriptor)
        digest = sha256(data) if len(data) == status.st_size else sha256_file(path)
        self._known[path] = stamp, digest
        return digest

    def _large(self, path: str) -> str:
        digest = sha256_file(path)
        self._known[path] = self.stamps[path], digest
        return digest

    @staticmethod
    def _settled(stamp: Stamp) -> Stamp:
        return _UNSETTLED if stamp and abs(time.time_ns() - stamp[3]) < _TICK_NS else stamp
