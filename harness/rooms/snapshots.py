"""Storing a whole room as a call left it.

The room is then graded where it lies. So it is also made to look as the stored tree will when that
is staged again: secrets are scrubbed, and new file times become their order alone. A compiled
`.pyc` is therefore never taken for that of a later edit, and `make` decides as it would have.
"""

import os
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import BinaryIO, NamedTuple

from attrs import evolve

from harness.base import ceilings
from harness.base.digests import sha256_file
from harness.base.globs import Globs
from harness.base.scrub import ScrubbedStream, Scrubber
from harness.processes.capture import cut_mark
from harness.records.lock import CALL_FOLDER, EPOCH, Entry, Tree
from harness.rooms.folders import Listed, RoomLimits, Staged, lay_over, listing
from harness.rooms.surplus import surplus
from harness.rules.run_files import Chunks
from harness.rules.trees import folders_above, joined, only

_SMALL_FILE_BYTES = 1 << 18
# A room with more names than this is not even listed to its end.
_LISTED = RoomLimits(files=ceilings.START_FILES)

Put = Callable[[bytes | Iterable[bytes]], str]


class Contents:
    """Stores the content of a room's files, scrubbed.

    `check` is called all along, and raises to end work that must not go on.
    """

    def __init__(self, scrubber: Scrubber, put: Put, check: Callable[[], object] = bool) -> None:
        self.scrubber, self.check, self._put = scrubber, check, put
        # How many files, names and links held a secret.
        self.secrets = 0
        # How many files name the call's folder in a way that cannot be changed, as programs do.
        self.tied_to_their_folder = 0

    def can_store(self, name: str) -> bool:
        """Whether a path or a link's target is text, with no secret in it."""
        if self.scrubber.text(name) == name:
            return True
        self.secrets += self.scrubber.finds(os.fsencode(name))
        return False

    def whole(
        self, file: BinaryIO, size: int, call_folder: str | None = None
    ) -> tuple[Entry, bool]:
        """Store a file, and say if it named the call's folder, which is taken out of small text."""
        stream, length, names_folder = ScrubbedStream(self.scrubber), 0, False
        folder = os.fsencode(call_folder or "")

        def chunks() -> Iterator[bytes]:
            nonlocal length, names_folder
            for chunk in chain(iter(partial(file.read, _SMALL_FILE_BYTES), b""), [b""]):
                self.check()
                ready = stream.feed(chunk) if chunk else stream.flush()
                length += len(ready)
                names_folder |= bool(folder) and folder in ready
                yield ready

        if size > _SMALL_FILE_BYTES:
            entry, relocated = Entry(sha256=self._put(chunks()), bytes=length), False
        else:  # it may be stored already, which its digest shows before anything is written
            stored = data = b"".join(chunks())
            if names_folder and b"\0" not in data:
                stored = data.replace(folder, CALL_FOLDER.encode())
            entry, relocated = Entry(sha256=self._put(stored), bytes=len(stored)), stored != data
        self.secrets += stream.found
        # Python corrects the name in its own bytecode.
        if names_folder and not relocated and not str(file.name).endswith(".pyc"):
            self.tied_to_their_folder += 1
        return entry, relocated

    def ends(self, file: BinaryIO, size: int, most: int) -> Entry:
        """Store a file's head and tail. The middle is never read, as a sparse file has any size."""
        self.check()
        scrubber, margin, half = self.scrubber, self.scrubber.longest, most // 2
        head = os.pread(file.fileno(), half, 0)
        tail = os.pread(file.fileno(), half, size - half)
        self.secrets += scrubber.finds(head) or scrubber.finds(tail)
        # A secret may lie across either cut, so that much more is left out beside each.
        head, tail = scrubber.scrub(head)[: -margin or None], scrubber.scrub(tail)[margin:]
        kept = head + cut_mark(size - len(head) - len(tail)) + tail
        return Entry(sha256=self._put(kept), bytes=size, cut=True)


_SECOND_NS = 10**9

# Given paths, it gives those of them, or the folders above them, that may be left out.
Ignored = Callable[[Collection[str]], Collection[str]]


class _Changed(NamedTuple):
    size: int
    mode: int
    time_ns: int
    inode: int
    names: int


class Snapshot:
    """`call_folder` is given where the agent knew the room by its real path."""

    def __init__(
        self,
        room: str,
        staged: Staged,
        contents: Contents,
        call_folder: str | None,
        limits: RoomLimits,
    ) -> None:
        self._room, self._staged, self._contents = room, staged, contents
        self._call_folder, self._limits = call_folder, limits
        self._tree = Tree()
        self._changed: dict[str, _Changed] = {}
        self._empty: list[str] = []
        self._skipped: list[str] = []
        self._relocated: list[str] = []
        self._was_relocated = set(staged.tree.relocated)
        self._was_empty = set(staged.tree.empty_folders)
        self._new_names: list[str] = []
        # The time of the newest file, stored or not.
        self.newest = 0

    def take(self, chunks: Chunks, ignored: Ignored | None = None) -> Tree:
        """What cannot be read is left out. So is what does not fit, and first what is `ignored`."""
        unstored: set[str] = set()
        for listed in listing(self._room, None, self._contents.check, unstored.add):
            self._note(listed)
            _LISTED.hold(files=len(self._new_names))
        unwanted = set(ignored(self._new_names)) if ignored and self._too_much(unstored) else set()
        if sizes := self._too_much(unstored | unwanted):
            unstored.update(surplus(sizes, self._staged.tree, self._limits))
        left_out = unstored | unwanted
        is_kept = _outside(left_out)
        times = self._times()
        to_rewrite = set()
        for path in filter(is_kept, sorted(self._changed)):
            had_a_secret = self._store(path, times[path])
            if had_a_secret:
                to_rewrite.add(path)
        tree = evolve(
            self._tree,
            files=dict(sorted(self._tree.files.items())),
            empty_folders=tuple(sorted(self._empty)),
            skipped=tuple(sorted(filter(is_kept, self._skipped))),
            links=dict(sorted(self._tree.links.items())),
            modes=dict(sorted(self._tree.modes.items())),
            times=dict(sorted(self._tree.times.items())),
            relocated=tuple(sorted(self._relocated)),
        )
        self._settle(times, to_rewrite, tree, chunks)
        if not left_out:
            return tree
        # What is ignored stands as it did at the start. The rest is absent, so that no rule takes
        # a test that could not be stored for one that is unchanged.
        is_wanted = _outside(unwanted)
        as_at_first = only(self._staged.tree, lambda path: not is_wanted(path))
        named = sorted(map(self._contents.scrubber.text, left_out))
        kept = joined(only(tree, is_kept), as_at_first)
        return evolve(kept, skipped=tree.skipped, left_out=tuple(named))

    @property
    def is_exact(self) -> bool:
        """Whether what `take` has stored will be the same when it is staged in another folder."""
        has_hard_links = any(file.names > 1 for file in self._changed.values())
        return not (self._skipped or has_hard_links or self._contents.tied_to_their_folder)

    def _note(self, listed: Listed) -> None:
        path, status, _, is_empty = listed
        tree, start, mode = self._tree, self._staged.tree, status.st_mode
        if self._is_as_staged(listed):
            tree.files[path] = start.files[path]
            if path in start.modes:
                tree.modes[path] = start.modes[path]
            if path in start.times:
                tree.times[path] = start.times[path]
            if path in self._was_relocated:
                self._relocated.append(path)
        elif not self._contents.can_store(path):
            self._skip(path)
        elif stat.S_ISDIR(mode):
            if is_empty:
                self._empty.append(path)
            if is_empty and path not in self._was_empty:
                self._new_names.append(path)
            if mode & 0o1777 != 0o755:
                tree.modes[path] = mode & 0o1777
        elif stat.S_ISREG(mode):
            self._new_names.append(path)
            self._changed[path] = _Changed(
                status.st_size, mode & 0o1777, status.st_mtime_ns, status.st_ino, status.st_nlink
            )
        elif stat.S_ISLNK(mode):
            self._note_link(path)
        else:
            self._skip(path)

    def _skip(self, path: str) -> None:
        self._skipped.append(self._contents.scrubber.text(path))
        self._new_names.append(self._skipped[-1])

    def _is_as_staged(self, listed: Listed) -> bool:
        path, status, folder, _ = listed
        staged, entry = self._staged, self._staged.tree.files.get(path)
        if entry is None or not stat.S_ISREG(status.st_mode):
            return False
        if status.st_mtime != EPOCH + staged.tree.times.get(path, 0):
            return False
        if status.st_ctime_ns < staged.at_ns:
            return staged.folders.get(path.rpartition("/")[0]) == folder
        # It may only have been written in the clock's last tick. Storing it would then leave a blob
        # that no tree names, as of a `.git` that holds the whole commit.
        mode = staged.tree.modes.get(path, entry.usual_mode)
        if (status.st_size, status.st_mode & 0o1777, status.st_nlink) == (entry.bytes, mode, 1):
            with suppress(PermissionError):
                return sha256_file(f"{self._room}/{path}") == entry.sha256
        return False

    def _note_link(self, path: str) -> None:
        target = os.readlink(f"{self._room}/{path}")
        if not self._contents.can_store(target):
            self._skip(path)
            return
        if self._call_folder and self._call_folder in target:
            target = target.replace(self._call_folder, CALL_FOLDER)
            self._relocated.append(path)
        self._tree.links[path] = target
        if self._staged.tree.links.get(path) != target:
            self._new_names.append(path)

    def _too_much(self, left_out: set[str]) -> dict[str, int]:
        """The size of each path that there is to store, unless they all fit."""
        sizes = dict.fromkeys(filter(_outside(left_out), self._new_names), 0)
        sizes |= {path: file.size for path, file in self._changed.items() if path in sizes}
        return {} if self._limits.admit(len(sizes), sum(sizes.values())) else sizes

    def _times(self) -> dict[str, int]:
        """A time from before the call was set on purpose, and stays. The others follow in order."""
        began = self._staged.at_ns - _SECOND_NS
        earlier = {f.time_ns for f in self._changed.values() if f.time_ns < began}
        seconds = {time: time // _SECOND_NS - EPOCH for time in earlier}
        self.newest = max(self._staged.tree.newest, *seconds.values(), 0)
        for time in sorted({file.time_ns for file in self._changed.values()} - earlier):
            seconds[time] = self.newest = self.newest + 2  # some file systems count in twos
        return {path: seconds[file.time_ns] for path, file in self._changed.items()}

    def _store(self, path: str, time: int) -> bool:
        """Store a changed file, and say whether a secret was taken out of it."""
        changed, contents, secrets = self._changed[path], self._contents, self._contents.secrets
        try:
            file = open(f"{self._room}/{path}", "rb", buffering=0)  # noqa: SIM115
        except PermissionError:
            self._skipped.append(path)
            return False
        with file:
            kept, relocated = contents.whole(file, changed.size, self._call_folder)
        entry = Entry(sha256=kept.sha256, bytes=kept.bytes, executable=bool(changed.mode & 0o100))
        self._tree.files[path] = entry
        if relocated:
            self._relocated.append(path)
        if changed.mode != entry.usual_mode:
            self._tree.modes[path] = changed.mode
        if time:
            self._tree.times[path] = time
        return contents.secrets > secrets

    def _settle(
        self, times: dict[str, int], to_rewrite: set[str], tree: Tree, chunks: Chunks
    ) -> None:
        """Make the room look as the tree will when it is staged again."""
        names_here = Counter(file.inode for file in self._changed.values() if file.names > 1)
        for path, file in self._changed.items():
            if file.names <= max(names_here[file.inode], 1):
                os.utime(f"{self._room}/{path}", (EPOCH + times[path],) * 2)
            elif path in tree.files:  # a hard link to a file outside, which must not be touched
                to_rewrite.add(path)
        if to_rewrite:
            lay_over(self._room, only(tree, to_rewrite.__contains__), chunks, self._call_folder)


def _outside(paths: set[str]) -> Callable[[str], bool]:
    """A test for a path that is none of these, and lies in none of them."""
    return lambda path: not paths or paths.isdisjoint((path, *folders_above(path)))


def kept_outputs(
    room: str, only: Globs, contents: Contents, strict_limits: RoomLimits | None = None
) -> Tree:
    """Store the files of a room that a plan names. A large one is cut, and marked.

    What cannot be read or does not fit is left out. With `strict_limits`, it raises `RoomError`.
    """
    found: dict[str, os.stat_result] = {}
    empty, skipped, most = list[str](), list[str](), ceilings.KEPT_BYTES
    left_out: set[str] = set()
    unlisted, limits = None if strict_limits else left_out.add, strict_limits or _LISTED
    for path, status, _, is_empty in listing(room, only, contents.check, unlisted):
        if stat.S_ISDIR(status.st_mode) and not is_empty:
            continue
        if not contents.can_store(path):
            skipped.append(contents.scrubber.text(path))
        elif stat.S_ISREG(status.st_mode):
            found[path] = status
        elif is_empty:
            empty.append(path)
        else:
            skipped.append(path)
        limits.hold(files=len(found) + len(empty) + len(skipped))
    sizes = {path: min(status.st_size, most) for path, status in found.items()}
    if strict_limits:
        strict_limits.hold(size=sum(sizes.values()))
    else:
        # These are results, so no folder goes whole.
        named = Tree(empty_folders=tuple(sizes))
        left_out.update(surplus(sizes | dict.fromkeys((*empty, *skipped), 0), named, RoomLimits()))
    is_kept, files = _outside(left_out), {}
    for path in filter(is_kept, sorted(found)):
        try:
            files[path] = _kept_output(f"{room}/{path}", found[path], contents)
        except PermissionError:
            skipped.append(path)
    return Tree(
        files=files,
        empty_folders=tuple(filter(is_kept, sorted(empty))),
        skipped=tuple(filter(is_kept, sorted(skipped))),
        left_out=tuple(sorted(map(contents.scrubber.text, left_out))),
    )


def _kept_output(path: str, status: os.stat_result, contents: Contents) -> Entry:
    with open(path, "rb", buffering=0) as file:
        if status.st_size > ceilings.KEPT_BYTES:
            entry = contents.ends(file, status.st_size, ceilings.KEPT_BYTES)
        else:
            entry, _ = contents.whole(file, status.st_size)
    return evolve(entry, executable=bool(status.st_mode & 0o100))
