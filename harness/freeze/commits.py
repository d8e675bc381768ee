"""Pinning the commit that each case's `repo` names, by the content of its tree."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from harness import ceilings
from harness.adapters import may_be_loaded
from harness.digests import sha256_json
from harness.errors import InputError
from harness.freeze.inputs import CaseError, Inputs
from harness.freeze.pins import PinSet
from harness.judge.trees import applied, folders_above, link_target
from harness.paths import shown
from harness.records.codec import encode
from harness.records.corpus import Case, Repo
from harness.records.lock import Entry, Pin, Tree
from harness.rooms.git import GitError
from harness.rooms.repositories import EXECUTABLE, LINK, SUBMODULE, Item, Repository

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
