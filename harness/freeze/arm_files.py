"""Pinning what an arm's `files` and `remove` do to every room."""

import os
from collections import Counter
from itertools import chain
from pathlib import Path

from attrs import evolve

from harness import ceilings
from harness.adapters import kind_of
from harness.errors import InputError
from harness.freeze.inputs import Inputs
from harness.freeze.pins import PinSet
from harness.freeze.sources import pin_arm_file
from harness.judge.trees import folders_of, joined, moved
from harness.plans.corpus import room_path
from harness.plans.plan_file import PlanFile
from harness.records.lock import Tree


def pin_arm_files(file: PlanFile, inputs: Inputs, pin_set: PinSet) -> None:
    for name, arm in file.plan.arms.items():
        if not (arm.files or arm.remove):
            continue
        parts = [_pinned(file, name, target, inputs, pin_set) for target in arm.files]
        removed = (room_path(path, f"{file.name}: arms.{name}.remove") for path in arm.remove)
        tree = evolve(joined(*parts), removed=tuple(removed))
        if problem := _problem(tree, Counter(path for part in parts for path in part.paths)):
            raise file.error(f"arms.{name}", problem)
        inputs.arm_files[name] = tree


def _pinned(file: PlanFile, arm: str, target: str, inputs: Inputs, pin_set: PinSet) -> Tree:
    where = f'{file.name}: arms.{arm}.files."{target}"'
    source = Path(os.path.abspath(file.base / os.path.expanduser(file.arm(arm).files[target])))
    place = room_path(target, where)
    tree = pin_arm_file(f"{place} in {arm}", source, inputs.path, pin_set, where)
    if source.is_dir() and not tree.files:
        raise file.error(f"arms.{arm}.files", f"the folder for {target!r} is empty; check the path")
    if problem := _misplaced(target, source) or _not_text(moved(tree, place), place, source):
        raise InputError(f"{where}: {problem}")
    inputs.blobs |= {entry.sha256: source / name for name, entry in tree.files.items()}
    return moved(tree, place)


def _misplaced(target: str, source: Path) -> str | None:
    is_skill = kind_of(source.name) == "skill" and not target.lower().endswith(".md")
    if source.is_file() and (target.endswith("/") or is_skill):
        return f'this is the path of the file itself; write "{target.rstrip("/")}/{source.name}"'
    if source.is_dir() and kind_of(target):
        return f"{source.name} is a folder; name one file in it"
    return None


def _not_text(tree: Tree, place: str, source: Path) -> str | None:
    """A runtime would send such a guide or skill garbled."""
    for path in filter(kind_of, tree.files):
        data = (source / os.path.relpath(path, place)).read_bytes()
        if b"\0" in data or data.decode(errors="ignore").encode() != data:
            return f"{path} is not UTF-8, so the model could not read it; save it as UTF-8"
    return None


def _problem(tree: Tree, paths: Counter[str]) -> str | None:
    sizes = [entry.bytes for entry in tree.files.values()]
    if len(sizes) > ceilings.ROOM_FILES or sum(sizes) > ceilings.ROOM_BYTES:
        return (
            f"a room holds at most {ceilings.ROOM_FILES:,} files and "
            f"{ceilings.ROOM_BYTES // ceilings.MB} MB; supply less"
        )
    folders = folders_of(paths)
    for path in chain(paths, tree.removed):
        if path == ".":
            return "`.` is the room itself; name a file in it"
        if path.partition("/")[0] == ".git":
            return f"{path!r} belongs to git; leave it out"
        if paths[path] > 1 or (paths[path] and path in folders):
            return f"two of its files need the path {path!r}; rename one"
    return None
