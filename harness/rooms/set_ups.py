"""What a set-up has built, as it lies in the user's cache. Each use checks it by its digests."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from attrs import Factory, evolve, frozen

from harness.base.digests import file_chunks, sha256, sha256_file
from harness.base.errors import EvidenceError
from harness.processes import programs
from harness.records.codec import decode
from harness.records.lock import Entry, Tree
from harness.rooms.folders import RoomError, listing
from harness.rules.trees import only, overlaid

MANIFEST = "built.json"


class SetUpChangedError(Exception):
    """What was built is missing, or is no longer what was pinned."""


@frozen(kw_only=True)
class Manifest:
    # The folder `env`, which is `$HARNESS_ENV`.
    env: Tree
    # What set-up added to the folder `room`, changed in it or removed from it.
    left: Tree
    # The files of the case that it changed or removed, as they were before.
    replaced: dict[str, Entry] = Factory(dict)


def stamp(folder: str) -> str | None:
    """A digest that changes once anything in the folder is touched. It reads no file."""
    hasher = hashlib.sha256()
    with suppress(RoomError):
        for path, status, _, _ in listing(folder):
            hasher.update(b"%a %d %d\n" % (path, status.st_ino, status.st_ctime_ns))
        return hasher.hexdigest()
    return None


class Built:
    """Raises `SetUpChangedError` wherever a file is not as its manifest says."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.env = folder, f"{folder}/env"
        self._stamp: str | None = None
        try:
            data = (folder / MANIFEST).read_bytes()
            self.sha256, self.manifest = sha256(data), decode(Manifest, data, MANIFEST)
        except (OSError, EvidenceError) as error:
            raise SetUpChangedError("it has not been built on this machine") from error

    def verify(self) -> None:
        self.verify_env()
        for path, entry in self.manifest.left.files.items():
            self._require(f"room/{path}", entry)

    def verify_env(self) -> None:
        if (now := stamp(self.env)) is None:
            raise SetUpChangedError("its folder cannot be read")
        if now == self._stamp:
            return
        tree, found = self.manifest.env, 0
        for path, status, _, _ in listing(self.env):
            found += not stat.S_ISDIR(status.st_mode)
            if stat.S_ISREG(status.st_mode) and path in tree.files:
                self._require(f"env/{path}", tree.files[path])
            elif not stat.S_ISDIR(status.st_mode) and not (
                stat.S_ISLNK(status.st_mode)
                and os.readlink(f"{self.env}/{path}") == tree.links.get(path)
            ):
                raise SetUpChangedError(f"env/{path} was added or changed")
        if found != len(tree.files) + len(tree.links):
            raise SetUpChangedError("a file was removed from it")
        self._stamp = now

    def has(self, digest: str) -> bool:
        return digest in self._paths

    def chunks(self, digest: str) -> Iterator[bytes]:
        hasher, (part, path) = hashlib.sha256(), self._paths[digest]
        with suppress(FileNotFoundError):
            for chunk in file_chunks(f"{self.folder}/{part}/{path}"):
                hasher.update(chunk)
                yield chunk
        if hasher.hexdigest() != digest:
            raise SetUpChangedError(f"{part}/{path} was changed")

    def added_to(self, start: Tree) -> Tree:
        """The room with what set-up left. A file that this case has otherwise stays the case's."""
        left, replaced = self.manifest.left, self.manifest.replaced

        def applies(path: str) -> bool:
            return start.files.get(path) == replaced.get(path) and path not in start.links

        fitting = evolve(only(left, applies), removed=tuple(filter(applies, left.removed)))
        return overlaid(start, fitting)

    @cached_property
    def programs_outside(self) -> list[Path]:
        """The programs that it links to, as a virtual environment does to its Python."""
        links = {**self.manifest.left.links, **self.manifest.env.links}
        targets = {
            Path(t) for path, t in links.items() if f"/{path}".rpartition("/")[0].endswith("/bin")
        }
        return sorted(
            t for t in targets if t.is_absolute() and t.parent.name == "bin" and t.is_file()
        )

    @cached_property
    def readable(self) -> list[str]:
        return sorted(
            {str(p) for program in self.programs_outside for p in programs.needs(program)}
        )

    @cached_property
    def _paths(self) -> dict[str, tuple[str, str]]:
        parts = {"env": self.manifest.env, "room": self.manifest.left}
        return {e.sha256: (part, p) for part, tree in parts.items() for p, e in tree.files.items()}

    def _require(self, path: str, entry: Entry) -> None:
        with suppress(OSError):
            if sha256_file(f"{self.folder}/{path}") == entry.sha256:
                return
        raise SetUpChangedError(f"{path} was changed")
