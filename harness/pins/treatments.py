"""Finding the guides, skills, tools and servers in which the arms differ."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from attrs import evolve

from harness.agents import kind_of, may_be_loaded, why_not_loaded
from harness.agents.base import Agent
from harness.agents.guides import AGENTS_MD
from harness.base import ceilings
from harness.pins.cases import Inputs
from harness.records.codec import encode
from harness.records.corpus import Case
from harness.records.lock import Arm, Entry, Treatment, Tree
from harness.records.plan import Plan
from harness.rules.trees import expand, link_target, overlaid, with_arm_files


class RoomGuides:
    """The files of each room that are meant for a runtime: guides, skills and settings."""

    def __init__(self, inputs: Inputs, arms: Sequence[str]) -> None:
        self._inputs = inputs
        self.case_count = len(inputs.chosen)
        # By case, arm and path, for the cases that have any.
        self.rooms: dict[str, dict[str, dict[str, Entry]]] = {}
        for case in inputs.chosen:
            rooms = {arm: self._in_room(case, arm) for arm in arms}
            if any(rooms.values()):
                self.rooms[case.id] = rooms
        chunks = inputs.trees_of.chunks
        self._text = cache(lambda digest: b"".join(chunks(digest)).decode(errors="replace"))

    @property
    def paths(self) -> set[str]:
        return {path for rooms in self.rooms.values() for room in rooms.values() for path in room}

    def needs_telling(self, agent: Agent, plan: Plan) -> bool:
        """Whether the agent would pass over an AGENTS.md that the plan gives or takes away."""
        if not (own := agent.facts.own_guides):
            return False
        for tree in self._inputs.arm_files.values():
            if AGENTS_MD in tree.removed and set(own).isdisjoint(tree.removed):
                return True
        places = ((case, arm) for case, rooms in self.rooms.items() for arm in rooms)
        return any(self._is_passed_over(agent, plan, *place) for place in places)

    def _is_passed_over(self, agent: Agent, plan: Plan, case: str, arm: str) -> bool:
        inputs, room = self._inputs, self.texts(case, arm)
        supplied = inputs.trees_of.tree_of(inputs.cases[case].files_in(arm))
        if AGENTS_MD not in room or not (
            supplied.has(AGENTS_MD) or self.is_added(case, arm, AGENTS_MD)
        ):
            return False
        for name in agent.facts.own_guides:
            if self.is_added(case, arm, name) or room.get(name) == room[AGENTS_MD]:
                return False  # the agent has a copy of its own
        # An image may hold a guide of the agent's own, of which freeze knows nothing.
        return plan.uses_files_of_images or agent.why_not_loaded(AGENTS_MD, room) is not None

    def texts(self, case: str, arm: str) -> dict[str, str]:
        room = self.rooms[case][arm] if case in self.rooms else {}
        return {path: self._text(entry.sha256) for path, entry in room.items()}

    def is_added(self, case: str, arm: str, path: str) -> bool:
        """Whether the arm brings the file, and does not merely keep the case's own."""
        inputs = self._inputs
        listed = inputs.trees_of.tree_of(inputs.cases[case].files_by_arm.get(arm, ()))
        return listed.has(path) or inputs.arm_files.get(arm, Tree()).has(path)

    def _in_room(self, case: Case, arm: str) -> dict[str, Entry]:
        inputs, listed = self._inputs, case.files_in(arm)
        if not (listed or case.repo or arm in inputs.arm_files):
            return {}
        tree = inputs.trees_of.tree_of(listed)
        if case.id in inputs.loadable:
            tree = overlaid(inputs.loadable[case.id], tree)
        if arm in inputs.arm_files:
            tree = overlaid(tree, inputs.arm_files[arm])
        files = (*tree.files.items(), *_through_links(tree))
        most = ceilings.REQUEST_BYTES
        return {path: entry for path, entry in files if may_be_loaded(path) and entry.bytes <= most}


def _through_links(tree: Tree) -> Iterator[tuple[str, Entry]]:
    """The files that links lead to. Projects often link one agent's guide to another's."""
    for link, written in tree.links.items():
        target = link_target(link, written)
        if target in tree.files:
            yield link, tree.files[target]
        else:
            for path, entry in tree.files.items():
                if path.startswith(f"{target}/"):
                    yield link + path.removeprefix(target), entry


def own_files(inputs: Inputs, arms: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """By arm, the paths that some case supplies to it, but not with the same bytes to every arm."""
    own: dict[str, dict[str, None]] = {arm: {} for arm in arms}
    for case in inputs.chosen:
        added = {}
        for arm in arms:
            files = expand(case.files_by_arm.get(arm, ()), inputs.sources)
            files = with_arm_files(files, inputs.arm_files.get(arm))
            added[arm] = [(file.path, file.entry) for file in files]
        shared = set.intersection(*map(set, added.values()))
        for arm in arms:
            own[arm] |= {path: None for path, entry in added[arm] if (path, entry) not in shared}
    return {arm: tuple(paths) for arm, paths in own.items()}


def treatments_of(arms: Mapping[str, Arm], guides: RoomGuides) -> tuple[Treatment, ...]:
    if len(arms) < 2:
        return ()
    cases: dict[Treatment, list[str]] = {}
    for case in guides.rooms:
        for treatment in _in_files(case, arms, guides):
            cases.setdefault(treatment, []).append(case)
    # A treatment lists its cases only if some case lacks it.
    in_files = (
        one if len(own) == guides.case_count else evolve(one, cases=tuple(own))
        for one, own in cases.items()
    )
    return *in_files, *_in_programs(arms)


def _in_files(case: str, arms: Mapping[str, Arm], guides: RoomGuides) -> Iterator[Treatment]:
    """The guides and skills of one case that only some arms have."""
    holders: dict[tuple[str, str], list[str]] = {}
    texts = {arm: guides.texts(case, arm) for arm in arms}
    for arm, room in guides.rooms[case].items():
        for path, entry in room.items():
            if kind_of(path) and any(map(str.isalnum, texts[arm][path])):
                holders.setdefault((path, entry.sha256), []).append(arm)
    differing = {file: own for file, own in holders.items() if len(own) < len(arms)}
    loaded = {
        (path, arm)
        for (path, _), own in differing.items()
        for arm in own
        if not why_not_loaded(arms[arm], path, texts[arm])
    }

    def is_spare(path: str, arm: str) -> bool:
        """Whether the file is only a copy for another runtime, and so is no treatment."""
        if (path, arm) in loaded:
            return False
        # The arms that load some file in its place.
        loading = {its_arm for other, its_arm in loaded if subject_of(other) == subject_of(path)}
        return arm in loading or (bool(loading) and not guides.is_added(case, arm, path))

    for (path, digest), own in differing.items():
        kind, given = kind_of(path), tuple(arm for arm in own if not is_spare(path, arm))
        if kind and given:
            yield Treatment(kind=kind, name=path, arms=given, sha256=digest)


def subject_of(path: str) -> str | None:
    """Files with one subject stand in for each other: all guides, or skills of the same name."""
    return posixpath.basename(posixpath.dirname(path)) if kind_of(path) == "skill" else None


def _in_programs(arms: Mapping[str, Arm]) -> Iterator[Treatment]:
    """The tools and servers that only some arms have."""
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
