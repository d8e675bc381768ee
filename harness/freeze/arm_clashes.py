"""Refusing an arm's file that would take away more of a room than the plan says."""

from collections.abc import Iterator

from harness.freeze.pinning import PinnedPlan
from harness.judge.trees import folders_above, folders_of, overlaid
from harness.records.lock import Tree


def rooms_before(pinned_plan: PinnedPlan, arm: str) -> Iterator[tuple[str, Tree]]:
    """Each case's room, before the arm's `files` and `remove`."""
    lock, trees = pinned_plan.lock, pinned_plan.inputs.trees_of
    for case in pinned_plan.inputs.chosen:
        own = trees.tree_of(case.files_in(arm))
        yield case.id, trees.room(lock.start_of(case.id).repository, own)


def refuse_clashes(pinned_plan: PinnedPlan) -> None:
    for name, arm in pinned_plan.lock.arms.items():
        if (top := arm.files) is None:
            continue
        for case, room in rooms_before(pinned_plan, name):
            if problem := next(_clashes(top, overlaid(room, Tree(removed=top.removed))), None):
                raise pinned_plan.file.error(f"arms.{name}", f"in case {case}, {problem}")


def _clashes(top: Tree, room: Tree) -> Iterator[str]:
    folders = folders_of(room.paths)
    for path in (*top.files, *top.links, *top.removed):
        if path in folders:
            yield f"{path} is a folder; to put a file in its place, name it in `remove` too"
        for above in folders_above(path):
            if above in room.links:
                yield (
                    f"{path} lies behind {above}, a link to {room.links[above]}; use the path "
                    "that it leads to"
                )
            elif above in room.files:
                yield f"{above} is a file; to put {path} there, name it in `remove` too"
