"""The trees that cases start from: their repositories' commits, and the files that they supply."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial

from attrs import evolve, frozen

from harness.digests import sha256
from harness.judge.trees import applied, joined, moved, overlaid
from harness.records.codec import decode
from harness.records.corpus import File
from harness.records.lock import Entry, Tree

Sources = Mapping[str, Mapping[str, Entry]]


@frozen
class Supplied:
    path: str
    id: str
    entry: Entry
    content: str | None


def expand(files: Iterable[File], sources: Sources) -> list[Supplied]:
    """One entry for each file that would be in the room, with folders unfolded."""
    supplied = []
    for file in files:
        path = posixpath.normpath(file.path)
        if file.content is not None:
            data = file.content.encode()
            entry = Entry(sha256=sha256(data), bytes=len(data), executable=file.executable)
            supplied.append(Supplied(path, file.id or path, entry, file.content))
        for inner, entry in sources[file.source].items() if file.source else ():
            inner_path = posixpath.normpath(posixpath.join(path, inner))
            name = inner_path if inner else file.id or path
            runs = entry.executable or file.executable
            placed = Entry(sha256=entry.sha256, bytes=entry.bytes, executable=runs)
            supplied.append(Supplied(inner_path, name, placed, None))
    return supplied


def with_arm_files(files: list[Supplied], top: Tree | None) -> list[Supplied]:
    """A file that an arm replaces keeps its id and its place in the list."""
    if top is None:
        return files
    room = overlaid(Tree(files={file.path: file.entry for file in files}), top).files
    kept = {file.path: file for file in files if file.path in room}
    for path, entry in top.files.items():
        kept[path] = Supplied(path, kept[path].id if path in kept else path, entry, None)
    return list(kept.values())


def shapes_of(files: Iterable[File], shapes: Mapping[str, Tree]) -> Iterator[Tree]:
    """What the files state besides the content of files, each in its place."""
    for file in files:
        if file.remove:
            yield Tree(removed=(posixpath.normpath(file.path),))
        elif shape := shapes.get(file.source or ""):
            placed = moved(shape, file.path)
            runs = {path: mode | 0o100 for path, mode in placed.modes.items()}
            yield evolve(placed, modes=runs) if file.executable else placed


class Starts:
    """The text of an inline file is known once that file has been met."""

    def __init__(
        self, sources: Sources, shapes: Mapping[str, Tree], blobs: Callable[[str], Iterable[bytes]]
    ) -> None:
        self._sources, self._shapes, self._blobs = sources, shapes, blobs
        self._inline: dict[str, str] = {}
        stored = lru_cache(maxsize=1024)(
            lambda name: decode(Tree, b"".join(blobs(name)), f"blobs/{name}")
        )
        self.repository = lru_cache(maxsize=2)(partial(_whole_tree, stored))

    def chunks(self, digest: str) -> Iterable[bytes]:
        inline = self._inline.get(digest)
        return self._blobs(digest) if inline is None else (inline.encode(),)

    def supplied(self, files: Iterable[File]) -> list[Supplied]:
        found = expand(files, self._sources)
        self._inline.update((f.entry.sha256, f.content) for f in found if f.content is not None)
        return found

    def tree_of(self, files: Sequence[File]) -> Tree:
        tree = Tree(files={file.path: file.entry for file in self.supplied(files)})
        return joined(tree, *shapes) if (shapes := list(shapes_of(files, self._shapes))) else tree

    def room(self, repository: str | None, top: Tree) -> Tree:
        return overlaid(self.repository(repository), top) if repository else top


def _whole_tree(stored: Callable[[str], Tree], digest: str) -> Tree:
    """A commit's tree is stored as its difference from an earlier case's."""
    chain = [stored(digest)]
    while base := chain[-1].base:
        chain.append(stored(base))
    return applied(*reversed(chain)) if chain[1:] else chain[0]
