"""Finding the guides, skills, tools and servers in which the arms differ."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from attrs import evolve

from harness.agents import adapter_named, kind_of, may_be_loaded
from harness.base import ceilings
from harness.pins.cases import Inputs
from harness.records.codec import encode
from harness.records.corpus import Case
from harness.records.lock import Arm, Entry, Treatment, Tree
from harness.rules.trees import link_target, overlaid


class RoomGuides:
    """The files of each room that are meant for a runtime: guides, skills and settings."""

    def __init__(self, inputs: Inputs, arms: Sequence[str]) -> None:
        self._inputs = inputs
        self.cases = len(inputs.chosen)
        found = ((c.id, {arm: self._of(c, arm) for arm in arms}) for c in inputs.chosen)
        # By case and arm, for the cases that have any.
        self.rooms = {case: rooms for case, rooms in found if any(rooms.values())}
        chunks = inputs.trees_of.chunks
        self._text = cache(lambda digest: b"".join(chunks(digest)).decode(errors="replace"))

    @property
    def paths(self) -> set[str]:
        return {path for rooms in self.rooms.values() for room in rooms.values() for path in room}

    def texts(self, case: str, arm: str) -> dict[str, str]:
        room = self.rooms[case][arm] if case in self.rooms else {}
        return {path: self._text(entry.sha256) for path, entry in room.items()}

    def is_added(self, case: str, arm: str, path: str) -> bool:
        """Whether the arm brings the file, and does not merely keep the case's own."""
        inputs = self._inputs
        listed = inputs.trees_of.tree_of(inputs.cases[case].files_by_arm.get(arm, ()))
        return listed.has(path) or inputs.arm_files.get(arm, Tree()).has(path)

    def _of(self, case: Case, arm: str) -> dict[str, Entry]:
        inputs, listed = self._inputs, case.files_in(arm)
        if not (listed or case.repo or arm in inputs.arm_files):
            return {}
        tree = inputs.trees_of.tree_of(listed)
        tree = overlaid(inputs.loadable[case.id], tree) if case.id in inputs.loadable else tree
        tree = overlaid(tree, top) if (top := inputs.arm_files.get(arm)) else tree
        files = (*tree.files.items(), *_through_links(tree))
        return {p: e for p, e in files if may_be_loaded(p) and e.bytes <= ceilings.REQUEST_BYTES}


def _through_links(tree: Tree) -> Iterator[tuple[str, Entry]]:
    """Projects often make one agent's guide or skills a link to another's."""
    for link, written in tree.links.items():
        if (target := link_target(link, written)) in tree.files:
            yield link, tree.files[target]
        else:
            inside = (path for path in tree.files if path.startswith(f"{target}/"))
            yield from ((link + path[len(target) :], tree.files[path]) for path in inside)


def treatments_of(arms: Mapping[str, Arm], guides: RoomGuides) -> tuple[Treatment, ...]:
    cases: dict[Treatment, list[str]] = {}
    for case in guides.rooms if len(arms) > 1 else ():
        for treatment in _in_files(case, arms, guides):
            cases.setdefault(treatment, []).append(case)
    in_files = (
        one if len(own) == guides.cases else evolve(one, cases=tuple(own))
        for one, own in cases.items()
    )
    return *in_files, *_in_programs(arms)


def _in_files(case: str, arms: Mapping[str, Arm], guides: RoomGuides) -> Iterator[Treatment]:
    """A copy that is there for another runtime is left out, where this one reads its own."""
    holders: dict[tuple[str, str], list[str]] = {}
    texts = {arm: guides.texts(case, arm) for arm in arms}
    for arm, room in guides.rooms[case].items():
        for path, entry in room.items():
            if kind_of(path) and any(map(str.isalnum, texts[arm][path])):
                holders.setdefault((path, entry.sha256), []).append(arm)
    differing = {file: own for file, own in holders.items() if len(own) < len(arms)}
    adapters = {name: adapter_named(arm.runtime.adapter) for name, arm in arms.items()}
    loaded = {
        (path, arm)
        for (path, _), own in differing.items()
        for arm in own
        if not adapters[arm].why_not_loaded(path, texts[arm])
    }

    def is_spare(path: str, arm: str) -> bool:
        by = {other for its, other in loaded if subject_of(its) == subject_of(path)}
        is_stood_in_for = arm in by or (by and not guides.is_added(case, arm, path))
        return (path, arm) not in loaded and bool(is_stood_in_for)

    for (path, digest), own in differing.items():
        if given := tuple(arm for arm in own if not is_spare(path, arm)):
            kind = kind_of(path)
            assert kind is not None
            yield Treatment(kind=kind, name=path, arms=given, sha256=digest)


def subject_of(path: str) -> str | None:
    """Any guide can stand in for another, and a skill only for one in a folder of the same name."""
    return posixpath.basename(posixpath.dirname(path)) if kind_of(path) == "skill" else None


def _in_programs(arms: Mapping[str, Arm]) -> Iterator[Treatment]:
    holders: dict[tuple[Treatment, object], list[str]] = {}
    for name, arm in arms.items():
        for tool, digest in arm.tools.items():
            unassigned = Treatment(kind="tool", name=tool, arms=())
            holders.setdefault((unassigned, digest), []).append(name)
        for server, pinned in arm.mcp.items():
            unassigned = Treatment(kind="server", name=server, arms=())
            holders.setdefault((unassigned, encode(pinned)), []).append(name)
    for (treatment, _), own in holders.items():
        if len(own) < len(arms):
            yield evolve(treatment, arms=tuple(own))
