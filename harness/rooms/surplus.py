"""Choosing what to leave out of a room that holds too much to store."""

from collections import Counter
from collections.abc import Collection, Mapping

from harness.base import ceilings
from harness.records.lock import Tree
from harness.rooms.folders import RoomLimits
from harness.rules.trees import folders_above, folders_of


def surplus(sizes: Mapping[str, int], start: Tree, limits: RoomLimits) -> list[str]:
    """The paths without which the rest fits. `sizes` has each new or changed path of the room.

    The agent's own work is mostly small files beside the task's, so those are the last to go.
    """
    size, chosen = sum(sizes.values()), []
    for path in sorted(sizes, key=lambda path: (-sizes[path], path)):
        if size <= limits.size or sizes[path] <= ceilings.KEPT_BYTES:
            break
        chosen.append(path)
        size -= sizes[path]

    known = folders_of(start.paths)
    bytes_in, names_in, beside = Counter[str](), Counter[str](), Counter[str]()
    for path in sizes.keys() - chosen:
        part = _new_folder_of(path, known)
        bytes_in[part] += sizes[path]
        names_in[part] += 1
        beside[path.rpartition("/")[0]] += 1
    weight, names = bytes_in if size > limits.size else names_in, names_in.total()

    def order(part: str) -> tuple[bool, int, int, str]:
        return start.has(part), -weight[part], -beside[part.rpartition("/")[0]], part

    for part in sorted(names_in, key=order):
        if size <= limits.size and names <= limits.files:
            break
        chosen.append(part)
        size, names = size - bytes_in[part], names - names_in[part]
    return chosen


def _new_folder_of(path: str, known: Collection[str]) -> str:
    """The highest folder above the path that the room did not start with, or else the path."""
    new = (folder for folder in folders_above(path) if folder not in known)
    return min(new, key=len, default=path)
