"""Putting trees together, taking one from another, and the trees that cases start from."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain

from attrs import evolve, frozen

from harness.base.digests import sha256
from harness.records.codec import decode
from harness.records.corpus import File
from harness.records.lock import Entry, Tree

# The files of each `source` of a corpus, by their relative paths.
Sources = Mapping[str, Mapping[str, Entry]]
# The names of folders that hold what a tool installed or made, and none of an agent's own work.
INSTALLED = frozenset({"node_modules", "site-packages", "__pycache__", ".git"})


def folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def folders_of(paths: Iterable[str]) -> set[str]:
    nearest = {path.rpartition("/")[0] for path in paths} - {""}
    return nearest.union(*map(folders_above, nearest))


def link_target(link: str, target: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(link), target))


def moved(tree: Tree, folder: str) -> Tree:
    """The tree as it lies under `folder`. The path "" stands for a lone file."""

    def place(path: str) -> str:
        return posixpath.normpath(posixpath.join(folder, path))

    return Tree(
        files={place(path): entry for path, entry in tree.files.items()},
        empty_folders=tuple(path for path in map(place, tree.empty_folders) if path != "."),
        links={place(path): target for path, target in tree.links.items()},
        modes={place(path): mode for path, mode in tree.modes.items()},
        times={place(path): time for path, time in tree.times.items()},
    )


def only(tree: Tree, wanted: Callable[[str], bool]) -> Tree:
    return evolve(
        tree,
        files={path: entry for path, entry in tree.files.items() if wanted(path)},
        empty_folders=tuple(filter(wanted, tree.empty_folders)),
        links={path: target for path, target in tree.links.items() if wanted(path)},
        modes={path: mode for path, mode in tree.modes.items() if wanted(path)},
        times={path: time for path, time in tree.times.items() if wanted(path)},
        relocated=tuple(filter(wanted, tree.relocated)),
    )


def joined(*trees: Tree) -> Tree:
    """The union of trees that have no path in common."""
    whole = Tree(
        files={path: entry for tree in trees for path, entry in tree.files.items()},
        empty_folders=tuple(dict.fromkeys(path for tree in trees for path in tree.empty_folders)),
        links={path: target for tree in trees for path, target in tree.links.items()},
        modes={path: mode for tree in trees for path, mode in tree.modes.items()},
        times={path: time for tree in trees for path, time in tree.times.items()},
        relocated=tuple(path for tree in trees for path in tree.relocated),
        removed=tuple(path for tree in trees for path in tree.removed),
    )
    if not whole.empty_folders:
        return whole
    filled = folders_of(whole.paths)
    return evolve(whole, empty_folders=tuple(p for p in whole.empty_folders if p not in filled))


def overlaid(tree: Tree, top: Tree) -> Tree:
    """The tree with `top` laid on it, less whatever stands in the way of that."""
    taken, folders = {*top.files, *top.links}, {*folders_of(top.paths), *top.empty_folders}
    taken.update(top.removed)
    if not (taken or folders):
        return tree
    covered = taken & folders_of(tree.paths)

    def fits(path: str) -> bool:
        in_the_way = path in folders and (path in tree.files or path in tree.links)
        is_covered = bool(covered) and not covered.isdisjoint(folders_above(path))
        return not (path in taken or in_the_way or is_covered)

    return evolve(joined(only(tree, fits), top), removed=())


def differing(first: Tree, last: Tree) -> Iterator[str]:
    """The paths that were added, changed or removed, apart from what git keeps for itself."""
    removed = (path for path in first.paths if not last.has(path))
    for path in chain(last.files, last.links, removed):
        was, now = first.files.get(path), last.files.get(path)
        if (was and was is now) or path.partition("/")[0] == ".git":
            continue
        if digest_of(was) != digest_of(now) or first.links.get(path) != last.links.get(path):
            yield path


def digest_of(entry: Entry | None) -> str | None:
    return entry.sha256 if entry else None


def difference(start: Tree, tree: Tree) -> Tree:
    """What `applied` needs to make the tree from the start."""

    def is_new(path: str) -> bool:
        return (
            start.files.get(path) != tree.files.get(path)
            or start.times.get(path) != tree.times.get(path)
            or start.modes.get(path) != tree.modes.get(path)
            or start.links.get(path) != tree.links.get(path)
        )

    changed = set(filter(is_new, chain(tree.files, tree.links)))
    gone = [path for path in chain(start.files, start.links) if not tree.has(path)]
    if gone or start.empty_folders != tree.empty_folders:  # whole folders may have gone too
        left = {*folders_of(tree.paths), *tree.empty_folders}
        gone += folders_of(chain(gone, start.empty_folders)).union(start.empty_folders) - left
    removed = set(gone)
    folder_modes = {path for path in chain(start.modes, tree.modes) if not tree.has(path)} - removed
    part = only(tree, changed.__contains__)
    return evolve(
        part,
        from_start=True,
        empty_folders=tree.empty_folders,
        modes=part.modes | {p: tree.modes.get(p, 0o755) for p in sorted(folder_modes) if is_new(p)},
        removed=tuple(sorted(p for p in removed if removed.isdisjoint(folders_above(p)))),
    )


def applied(start: Tree, *differences: Tree) -> Tree:
    """The tree that the start becomes, after each difference in turn."""
    files, links = dict(start.files), dict(start.links)
    modes, times, relocated = dict(start.modes), dict(start.times), dict.fromkeys(start.relocated)
    parts = files, links, modes, times, relocated
    for change in differences:
        gone = list(chain(change.removed, change.files, change.links))
        folders = tuple(f"{p}/" for p in change.removed if p not in files and p not in links)
        if folders:
            gone += [path for path in chain(files, links, modes) if path.startswith(folders)]
        for part in parts:
            for path in gone:
                part.pop(path, None)
        files |= change.files
        links |= change.links
        modes |= change.modes
        times |= change.times
        relocated |= dict.fromkeys(change.relocated)
    last = (start, *differences)[-1]
    return Tree(
        files=files,
        empty_folders=last.empty_folders,
        skipped=last.skipped,
        links=links,
        modes=modes,
        times=times,
        relocated=tuple(relocated),
        left_out=last.left_out,
    )


def newer_than(tree: Tree, seconds: int) -> Tree:
    """The tree with every file later than that time, and their own order kept."""
    return evolve(tree, times={path: seconds + 2 + tree.times.get(path, 0) for path in tree.files})


@frozen
class Supplied:
    """A file that a case puts in a room. `content` is its text, if the corpus has it inline."""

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
        if not file.source:
            continue
        for inner, entry in sources[file.source].items():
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
    """The trees that cases start from: their repositories' commits, and the files that they supply.

    An inline file is not stored as a blob, so `chunks` knows it only once it has been supplied.
    """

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
        shapes = list(shapes_of(files, self._shapes))
        return joined(tree, *shapes) if shapes else tree

    def room(self, repository: str | None, top: Tree) -> Tree:
        return overlaid(self.repository(repository), top) if repository else top


def _whole_tree(stored: Callable[[str], Tree], digest: str) -> Tree:
    """A commit's tree is stored as its difference from an earlier case's."""
    trees = [stored(digest)]
    while base := trees[-1].base:
        trees.append(stored(base))
    return applied(*reversed(trees)) if len(trees) > 1 else trees[0]
