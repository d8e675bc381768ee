"""Pinning the files and folders that go into a room: a case's `source`, and an arm's `files`."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, pairwise
from pathlib import Path

from attrs import evolve, frozen

from harness.agents import kind_of
from harness.base import ceilings
from harness.base.errors import InputError, Problem
from harness.base.paths import resolve, shown
from harness.base.walking import ignore, walk
from harness.pins.collecting import PinSet
from harness.pins.hashing import CACHE
from harness.plans.corpus import room_path
from harness.plans.plan_file import PlanFile
from harness.plans.written import refuse
from harness.processes import programs
from harness.records.lock import Entry, Tree
from harness.rules.trees import folders_of, joined, moved
from harness.store.blobs import Input

# These come of a checkout or of the usual umasks, and say nothing about the file.
_USUAL_MODES = (0o644, 0o664, 0o755, 0o775)
# Files that were written together, as by a checkout, have the same time.
_TOGETHER_NS = 10**9


def pin_source(source: str, corpus: Path, pin_set: PinSet, where: str) -> Tree:
    """In the tree, the path "" stands for a lone file."""
    if "\0" in source:
        raise InputError(f"{where}: holds a NUL character; remove it", code="nul-character")
    # A corpus from someone else must not be able to send the user's other files to a model.
    bounds = _Bounds(corpus.parent.resolve(), "the corpus's folder", corpus.resolve(), where)
    return _pin_tree("source", source, resolve(corpus.parent, source), bounds, pin_set)


def pin_arm_files(
    file: PlanFile, arm: str, corpus: Path, pin_set: PinSet, blobs: dict[str, Input]
) -> Tree:
    """What the arm lays over every room, and removes from it. Its files are added to `blobs`."""
    stated, parts = file.arm(arm), []
    for target, written in stated.files.items():
        where = f'{file.name}: arms.{arm}.files."{target}"'
        place, source = room_path(target, where), resolve(file.base, written)
        bounds = _Bounds(source.resolve(), shown(source), corpus.resolve(), where)
        tree = _pin_tree("arm file", f"{place} in {arm}", source, bounds, pin_set)
        if source.is_dir() and not tree.files:
            message = f"the folder for {target!r} is empty; check the path"
            raise file.error(f"arms.{arm}.files", message, "empty-folder")
        # Times and modes are left out, since a checkout keeps neither.
        part = moved(Tree(files=tree.files, links=tree.links), place)
        refuse(chain(_misplaced(target, source), _garbled(part, place, source)), where)
        blobs |= {entry.sha256: source / name for name, entry in tree.files.items()}
        parts.append(part)
    removed = (room_path(path, f"{file.name}: arms.{arm}.remove") for path in stated.remove)
    whole = evolve(joined(*parts), removed=tuple(removed))
    paths = Counter(path for part in parts for path in part.paths)
    problems = chain(size_problems(whole.files.values()), _path_problems(paths, whole.removed))
    refuse(problems, f"{file.name}: arms.{arm}")
    return whole


def size_problems(files: Collection[Entry]) -> Iterator[Problem]:
    if len(files) > ceilings.ROOM_FILES or sum(f.bytes for f in files) > ceilings.ROOM_BYTES:
        message = (
            f"a room holds at most {ceilings.ROOM_FILES:,} files and "
            f"{ceilings.ROOM_BYTES // ceilings.MB} MB; supply less"
        )
        yield Problem("room-too-large", "", message)


def _misplaced(target: str, source: Path) -> Iterator[Problem]:
    is_skill = kind_of(source.name) == "skill" and not target.lower().endswith(".md")
    if source.is_file() and (target.endswith("/") or is_skill):
        message = f'this is the path of the file itself; write "{target.rstrip("/")}/{source.name}"'
        yield Problem("file-given-for-folder", "", message)
    if source.is_dir() and kind_of(target):
        message = f"{source.name} is a folder; name one file in it"
        yield Problem("folder-given-for-file", "", message)


def _garbled(tree: Tree, place: str, source: Path) -> Iterator[Problem]:
    """Each guide or skill that a runtime would send garbled."""
    for path in filter(kind_of, tree.files):
        data = (source / os.path.relpath(path, place)).read_bytes()
        if b"\0" in data or data.decode(errors="ignore").encode() != data:
            message = f"{path} is not UTF-8, so the model could not read it; save it as UTF-8"
            yield Problem("guide-not-utf8", "", message)


def _path_problems(paths: Counter[str], removed: Collection[str]) -> Iterator[Problem]:
    folders = folders_of(paths)
    for path in chain(paths, removed):
        if path == ".":
            yield Problem("path-is-room", "", "`.` is the room itself; name a file in it")
        if path.partition("/")[0] == ".git":
            yield Problem("path-in-git", "", f"{path!r} belongs to git; leave it out")
        if paths[path] > 1 or (path in paths and path in folders):
            message = f"two of its files need the path {path!r}; rename one"
            yield Problem("repeated-file", "", message)


@frozen
class _Bounds:
    """The folder that a room's files must come from, with its links resolved."""

    folder: Path
    called: str
    corpus: Path
    # The start of a message.
    where: str

    def require(self, path: Path) -> None:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.folder):
            message = f"{self.where}: {shown(path)} leaves {self.called}; copy it there"
            raise InputError(message, code="source-outside")
        if self.corpus.is_relative_to(real):
            message = f"{self.where}: this would show the agent the corpus; use a subfolder"
            raise InputError(message, code="shows-corpus")


def _pin_tree(role: str, name: str, path: Path, bounds: _Bounds, pin_set: PinSet) -> Tree:
    bounds.require(path)
    if path.is_file() and path.stat().st_size > ceilings.ROOM_BYTES:
        message = f"is over a room's limit of {ceilings.ROOM_BYTES // ceilings.MB} MB"
        raise InputError(f"{bounds.where}: {message}", code="room-too-large")
    top = path.resolve()

    def kept_link(link: str) -> str | None:
        return _kept_link(link, top, bounds.folder)

    pin = pin_set.path(role, name, path, bounds.where, kept_link)
    digests = {"": pin.sha256} if pin.parts is None else pin.parts
    tree, times = Tree(), {}
    for inner, digest in digests.items():
        file = path / inner
        target = kept_link(str(file)) if inner and file.is_symlink() else None
        if target:
            tree.links[inner] = target
        elif digest:
            if not os.path.lexists(file):  # the hasher has spelt its bytes out
                message = f"{bounds.where}: the name {inner} is not UTF-8; rename the file"
                raise InputError(message, code="name-not-utf8")
            bounds.require(file)
            status = file.stat()
            executable = bool(status.st_mode & stat.S_IXUSR)
            tree.files[inner] = Entry(sha256=digest, bytes=status.st_size, executable=executable)
            _note_mode(tree, inner, status)
            times[inner] = status.st_mtime_ns
    return _with_folders(evolve(tree, times=_order(times)), path)


def _kept_link(link: str, top: Path, bound: Path) -> str | None:
    """The target of a link within `top`, or to the system. Any other link is to be followed."""
    target, holder = os.readlink(link), os.path.realpath(os.path.dirname(link))
    named, real = Path(os.path.normpath(os.path.join(holder, target))), Path(os.path.realpath(link))
    if Path(holder).is_relative_to(top) and named.is_relative_to(top):
        return os.path.relpath(named, holder) if os.path.isabs(target) else target
    if programs.is_system(real) and not real.is_relative_to(bound):
        return target if os.path.isabs(target) and programs.is_system(named) else str(real)
    return None


def _note_mode(tree: Tree, path: str, status: os.stat_result) -> None:
    mode = status.st_mode & 0o777
    if mode not in _USUAL_MODES:
        tree.modes[path] = mode


def _with_folders(tree: Tree, top: Path) -> Tree:
    """Adds the modes of the folders under `top`, and those of them that are empty."""
    if not top.is_dir():
        return tree
    found = {
        path: entry
        for path, entry in walk(top, lambda _, folder: folder.name != CACHE, ignore)
        if entry.is_dir(follow_symlinks=False) and entry.name != CACHE
    }
    folders = sorted(found, key=lambda path: path.split("/"))
    for path in folders:
        _note_mode(tree, path, found[path].stat())
    if not (folders or tree.files or tree.links):
        return evolve(tree, empty_folders=("",))
    filled = folders_of((*tree.paths, *folders))
    return evolve(tree, empty_folders=tuple(path for path in folders if path not in filled))


def _order(times: Mapping[str, int]) -> dict[str, int]:
    """Small numbers of seconds in the order of the real times. The oldest files get none."""
    order: dict[str, int] = {}
    seconds = 0
    for earlier, path in pairwise(sorted(times, key=lambda path: times[path])):
        if times[path] - times[earlier] >= _TOGETHER_NS:
            seconds += 2
        if seconds:
            order[path] = seconds
    return dict(sorted(order.items()))
