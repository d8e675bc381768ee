"""Putting trees together, and taking one from another."""

import posixpath
from collections.abc import Callable, Iterable, Iterator

from attrs import evolve

from harness.records.lock import Tree


def folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def folders_of(paths: Iterable[str]) -> set[str]:
    nearest = {path.rpartition("/")[0] for path in paths} - {""}
    return nearest.union(*map(folders_above, nearest))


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
    """Of trees that have no path in common."""
    whole = Tree(
        files={path: entry for tree in trees for path, entry in tree.files.items()},
        empty_folders=tuple(dict.fromkeys(path for tree in trees for path in tree.empty_folders)),
        links={path: target for tree in trees for path, target in tree.links.items()},
        modes={path: mode for tree in trees for path, mode in tree.modes.items()},
        times={path: time for tree in trees for path, time in tree.times.items()},
        relocated=tuple(path for tree in trees for path in tree.relocated),
    )
    if not whole.empty_folders:
        return whole
    filled = folders_of(whole.paths)
    return evolve(whole, empty_folders=tuple(p for p in whole.empty_folders if p not in filled))


def overlaid(tree: Tree, top: Tree) -> Tree:
    """With `top` on it, less whatever stands in the way of that."""
    taken, folders = {*top.files, *top.links}, {*folders_of(top.paths), *top.empty_folders}
    if not (taken or folders):
        return tree
    covered = taken & folders_of(tree.paths)

    def fits(path: str) -> bool:
        in_the_way = path in folders and (path in tree.files or path in tree.links)
        is_covered = covered and not covered.isdisjoint(folders_above(path))
        return not (path in taken or in_the_way or is_covered)

    return joined(only(tree, fits), top)


def newer_than(tree: Tree, seconds: int) -> Tree:
    """With every file later than that time, and their own order kept."""
    return evolve(tree, times={path: seconds + 2 + tree.times.get(path, 0) for path in tree.files})
