"""Pinning what an arm's `files` and `remove` do to every room."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from attrs import evolve, frozen

from harness.agents import kind_of, may_be_loaded
from harness.base import ceilings
from harness.base.digests import sha256_json
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.pins.cases import CaseError, Inputs
from harness.pins.collecting import PinSet
from harness.pins.sources import pin_arm_file
from harness.plans.corpus import room_path
from harness.plans.plan_file import PlanFile
from harness.records.codec import encode
from harness.records.corpus import Case, Repo
from harness.records.lock import Entry, Pin, Tree
from harness.rooms.git import EXECUTABLE, LINK, SUBMODULE, GitError, Item, Repository
from harness.rules.trees import applied, folders_above, folders_of, joined, link_target, moved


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


# Pinning the commit that each case's `repo` names, by the content of its tree.


_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# A tree is read by applying each difference before it, so now and then one is stored whole.
_LONGEST_CHAIN = 500


@frozen
class _Blob:
    """Read again when a run stores it, so that a large repository is never in memory."""

    repository: Repository
    name: str
    size: int

    def __iter__(self) -> Iterator[bytes]:
        return self.repository.chunks(self.name, self.size)


def pin_commits(inputs: Inputs, pin_set: PinSet) -> None:
    histories: dict[Path, _History] = {}
    for case in inputs.chosen:
        if case.repo:
            path = Path(os.path.abspath(inputs.path.parent / os.path.expanduser(case.repo.path)))
            history = histories.get(path) or histories.setdefault(path, _History(path, inputs))
            try:
                inputs.trees[case.id] = history.tree_of(case, case.repo)
                inputs.loadable[case.id] = history.loadable()
            except GitError as error:
                raise InputError(f"{inputs.where(case)}: repo {shown(path)}: {error}") from error
    for path, history in histories.items():
        pin = pin_set.add(Pin(role="repository", name=path.name, sha256=sha256_json(history.trees)))
        pin_set.paths[pin.label] = inputs.checkouts[pin.label] = path


class _History:
    """One repository's trees, each as its difference from the one before."""

    def __init__(self, path: Path, inputs: Inputs) -> None:
        self.trees: list[str] = []
        self._repository, self._inputs = Repository(path), inputs
        self._lines: set[bytes] = set()
        self._digests: dict[str, str] = {}
        self._pointers: set[str] = set()
        # What a room cannot hold, by its path in the latest tree.
        self._unsupported: dict[str, str] = {}
        self._latest = Tree()
        self._loadable: set[str] = set()

    def tree_of(self, case: Case, repo: Repo) -> str:
        if (commit := self._repository.commit_named(repo.commit)) != repo.commit.lower():
            raise GitError(f"{repo.commit!r} is not a commit's full hash; it now means {commit}")
        lines = set(self._repository.listing(commit))
        if len(lines) > ceilings.START_FILES:
            raise GitError(f"it has over the limit of {ceilings.START_FILES:,} files")
        if lines != self._lines or not self.trees:
            is_whole = not len(self.trees) % _LONGEST_CHAIN
            before, self._lines = set() if is_whole else self._lines, lines
            self._unsupported = {} if is_whole else self._unsupported
            difference = self._difference(before, lines, None if is_whole else self.trees[-1])
            self._latest = difference if is_whole else applied(self._latest, difference)
            self._loadable.update(filter(may_be_loaded, difference.files))
            self.trees.append(self._inputs.keep(encode(difference)))
        removed = {os.path.normpath(file.path) for file in case.files if file.remove}
        for path, kind in self._unsupported.items():
            if removed.isdisjoint((path, *folders_above(path))):
                raise CaseError(
                    self._inputs.where(case),
                    "repo",
                    f"{path!r} is {kind}, which a room cannot hold",
                    'if the case can do without it, list it in `files` with "remove": true',
                )
        return self.trees[-1]

    def loadable(self) -> Tree:
        """The latest tree's guides, skills and settings, and its links with what they lead to."""
        tree = self._latest
        targets = (link_target(path, target) for path, target in tree.links.items())
        paths = sorted(tree.files.keys() & {*self._loadable, *targets})
        return Tree(files={path: tree.files[path] for path in paths}, links=tree.links)

    def _difference(self, before: set[bytes], after: set[bytes], base: str | None) -> Tree:
        gone = {Item.of(line).path for line in before - after}
        for path in gone:
            self._unsupported.pop(path, None)
        lines = sorted(after - before, key=lambda line: line.partition(b"\t")[2])
        if sum(Item.of(line).size for line in lines) > ceilings.START_BYTES:
            raise GitError(f"it holds over the limit of {ceilings.START_BYTES // ceilings.MB:,} MB")
        files, links = {}, {}
        for item in map(Item.of, lines):
            item.refuse_odd_path()
            if item.mode == SUBMODULE:
                self._unsupported[item.path] = "a submodule"
            elif item.mode == LINK:
                target = b"".join(self._repository.chunks(item.name, item.size))
                links[item.path] = target.decode(errors="replace")
            elif (digest := self._digest(item)) in self._pointers:
                self._unsupported[item.path] = "a Git LFS pointer"
            else:
                executable = item.mode == EXECUTABLE
                files[item.path] = Entry(sha256=digest, bytes=item.size, executable=executable)
        removed = tuple(sorted(gone - {*files, *links}))
        return Tree(base=base, files=files, links=links, removed=removed)

    def _digest(self, item: Item) -> str:
        if item.name not in self._digests:
            blob, hasher = _Blob(self._repository, item.name, item.size), hashlib.sha256()
            is_pointer = False
            for chunk in blob:
                hasher.update(chunk)
                is_pointer = item.size < 1024 and chunk.startswith(_LFS_POINTER)
            digest = self._digests[item.name] = hasher.hexdigest()
            if is_pointer:
                self._pointers.add(digest)
            else:
                self._inputs.blobs.setdefault(digest, blob)
        return self._digests[item.name]
