"""Pinning a file or a folder for a room, with its links, modes and order of times."""

import os
import stat
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path

from attrs import evolve

from harness.base import ceilings
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.pins.collecting import PinSet
from harness.records.lock import Entry, Tree
from harness.rules.trees import folders_of
from harness.sandbox import programs

# These come of a checkout or of the usual umasks, and say nothing about the file.
_USUAL_MODES = (0o644, 0o664, 0o755, 0o775)
# Files that were written together, as by a checkout, have the same time.
_TOGETHER_NS = 10**9


def pin_source(source: str, corpus: Path, pin_set: PinSet, where: str) -> Tree:
    """The path "" stands for a lone file."""
    if "\0" in source:
        raise InputError(f"{where}: holds a NUL character; remove it")
    # A corpus from someone else must not be able to send the user's other files to a model.
    beside = corpus.parent.resolve()
    return _pin_tree(("source", source), corpus.parent / source, beside, corpus, pin_set, where)


def pin_arm_file(name: str, path: Path, corpus: Path, pin_set: PinSet, where: str) -> Tree:
    """A plan may name any path. Times and modes are left out, since a checkout keeps neither."""
    tree = _pin_tree(("arm file", name), path, path.resolve(), corpus, pin_set, where)
    return Tree(files=tree.files, links=tree.links)


def _pin_tree(
    label: tuple[str, str], path: Path, beside: Path, corpus: Path, pin_set: PinSet, where: str
) -> Tree:
    """Nothing is taken from outside `beside`."""

    def check_beside(inner: Path) -> None:
        real = Path(os.path.realpath(inner))
        if not real.is_relative_to(beside):
            folder = "the corpus's folder" if label[0] == "source" else shown(path)
            raise InputError(f"{where}: {shown(inner)} leaves {folder}; copy it there")
        if corpus.resolve().is_relative_to(real):
            raise InputError(f"{where}: this would show the agent the corpus; use a subfolder")

    check_beside(path)
    if path.is_file() and path.stat().st_size > ceilings.ROOM_BYTES:
        limit = ceilings.ROOM_BYTES // ceilings.MB
        raise InputError(f"{where}: is over a room's limit of {limit} MB")
    kept_link = partial(_kept_link, path.resolve(), beside)
    pin = pin_set.path(*label, path, where, kept_link)
    tree, times = Tree(), {}
    for name, digest in ({"": pin.sha256} if pin.parts is None else pin.parts).items():
        if name and (path / name).is_symlink() and (target := kept_link(str(path / name))):
            tree.links[name] = target
        elif digest:
            if not os.path.lexists(path / name):  # the hasher has spelt its bytes out
                raise InputError(f"{where}: the name {name} is not UTF-8; rename the file")
            check_beside(path / name)
            status = (path / name).stat()
            executable = bool(status.st_mode & 0o100)
            tree.files[name] = Entry(sha256=digest, bytes=status.st_size, executable=executable)
            _note_mode(tree, name, status)
            times[name] = status.st_mtime_ns
    return evolve(tree, empty_folders=_folders(path, tree), times=_order(times))


def _kept_link(folder: Path, beside: Path, link: str) -> str | None:
    """The target of a link within the folder, or to the system. Any other link is followed."""
    target, holder = os.readlink(link), os.path.realpath(os.path.dirname(link))
    named, real = Path(os.path.normpath(os.path.join(holder, target))), Path(os.path.realpath(link))
    if Path(holder).is_relative_to(folder) and named.is_relative_to(folder):
        return os.path.relpath(named, holder) if os.path.isabs(target) else target
    if programs.is_system(real) and not real.is_relative_to(beside):
        return target if os.path.isabs(target) and programs.is_system(named) else str(real)
    return None


def _note_mode(tree: Tree, name: str, status: os.stat_result) -> None:
    if (mode := stat.S_IMODE(status.st_mode) & 0o777) not in _USUAL_MODES:
        tree.modes[name] = mode


def _folders(path: Path, tree: Tree) -> tuple[str, ...]:
    """Notes the modes of the folders, and gives the empty ones."""
    names = []
    for folder, inner, _ in os.walk(path):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        names.append(name := folder[len(str(path)) + 1 :])
        if name:
            _note_mode(tree, name, os.stat(folder))
    filled = folders_of((*tree.paths, *names)) | ({""} if names[1:] or any(tree.paths) else set())
    return tuple(name for name in names if name not in filled)


def _order(times: Mapping[str, int]) -> dict[str, int]:
    order, place = dict[str, int](), 0
    for earlier, name in pairwise(sorted(times, key=times.__getitem__)):
        place += 2 * (times[name] - times[earlier] >= _TOGETHER_NS)
        order |= {name: place} if place else {}
    return dict(sorted(order.items()))
