"""What freeze can tell of a treatment that will not arrive, and of arms with unequal rights."""

import posixpath
from collections.abc import Iterator
from itertools import chain

from harness.agents import NAMES, adapter_named, instruction_files, kind_of
from harness.agents.guides import SKILL_FILE
from harness.base.globs import Globs
from harness.pins.launches import task_of
from harness.pins.pinning import PinnedPlan
from harness.pins.treatments import subject_of
from harness.records.lock import Tree
from harness.rules.trees import folders_above, folders_of, overlaid

# Refusing an arm's file that would take away more of a room than the plan says.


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


_FETCHERS = ("npx", "uvx", "pipx", "bunx", "pnpx")


def treatment_warnings(pinned_plan: PinnedPlan) -> Iterator[str]:
    yield from _not_loaded(pinned_plan)
    for arm, path in ignored_servers(pinned_plan):
        yield why_ignored(pinned_plan, arm, path)
    for name in pinned_plan.lock.arms:
        yield from _arm_files(pinned_plan, name)
        for server, stated in pinned_plan.file.arm(name).mcp.items():
            if (program := posixpath.basename(stated.command[0])) in _FETCHERS:
                yield (
                    f"arms.{name}.mcp.{server}: what {program} fetches is not pinned, and an "
                    "isolated call has no network; install the server, and name its program"
                )
    yield from _commands(pinned_plan)


def ignored_servers(pinned_plan: PinnedPlan) -> list[tuple[str, str]]:
    """Each arm and path of a room's own list of servers, which no bare runtime is let to read."""
    lists = (adapter_named(name).loadable.get("servers") for name in NAMES)
    places = Globs(pattern for globs in lists if globs for pattern in globs.patterns)
    arms, guides = pinned_plan.lock.arms, pinned_plan.guides
    found = (
        (arm, path)
        for case, rooms in guides.rooms.items()
        for arm, room in rooms.items()
        if adapter_named(arms[arm].runtime.adapter).loadable and not arms[arm].replica
        for path in room
        if places.match(path) and "mcp" in guides.texts(case, arm)[path]
    )
    return list(dict.fromkeys(found))


def why_ignored(pinned_plan: PinnedPlan, arm: str, path: str) -> str:
    return (
        f"the servers in {path} are not started for {pinned_plan.lock.arms[arm].runtime.adapter}, "
        'since they are not pinned; give each to its arm, as in mcp.notes = { command = ["…"] }'
    )


def _not_loaded(pinned_plan: PinnedPlan) -> Iterator[str]:
    """Each treatment that is not loaded, and any other file with none that is loaded beside it."""
    lock, guides, cases = pinned_plan.lock, pinned_plan.guides, dict[str, str]()
    for case in guides.rooms:
        given = {(arm, one.name) for one in lock.treatments_in(case) for arm in one.arms}
        for name, arm in lock.arms.items():
            adapter, room = adapter_named(arm.runtime.adapter), guides.texts(case, name)
            if not (adapter.loadable or (adapter.needs_gateway and lock.reads != "required")):
                continue
            problems = {path: adapter.why_not_loaded(path, room) for path in room if kind_of(path)}
            loaded = {subject_of(path) for path, problem in problems.items() if not problem}
            for path, problem in problems.items():
                if _is_in_a_usual_place(path):
                    is_missed = subject_of(path) not in loaded
                else:  # so it is no copy for another agent
                    is_missed = guides.is_added(case, name, path)
                if problem and ((name, path) in given or (adapter.loadable and is_missed)):
                    cases.setdefault(
                        f"{path} is not loaded by {arm.runtime.adapter}: {problem}", case
                    )
    yield from (f"case {case}: {problem}" for problem, case in cases.items())


def _is_in_a_usual_place(path: str) -> bool:
    return path in instruction_files() or any(adapter_named(name).loads(path) for name in NAMES)


def _arm_files(pinned_plan: PinnedPlan, name: str) -> Iterator[str]:
    if (top := pinned_plan.lock.arms[name].files) is None:
        return
    unmatched, new = set(top.removed), set(top.files)
    for _, room in rooms_before(pinned_plan, name):
        unmatched -= {*room.paths, *folders_of(room.paths)}
        new -= room.files.keys()
        if not (unmatched or any(map(_is_a_document, new))):
            break
    in_an_image = any(terms.live for terms in pinned_plan.lock.environments.values())
    for path in () if in_an_image else sorted(unmatched):
        yield f"arms.{name}.remove: no case has {path}; check it"
    for terms in pinned_plan.file.plan.environments.values():
        for path in filter(Globs(terms.inputs or ()).match, chain(top.files, top.removed)):
            yield f"arms.{name} changes {path} only after set-up, which all arms share"
    yield from _unmentioned(pinned_plan, name, set(filter(_is_a_document, new)))


def _is_a_document(path: str) -> bool:
    return path.lower().endswith((".md", ".mdc")) and not kind_of(path)


def _unmentioned(pinned_plan: PinnedPlan, name: str, documents: set[str]) -> Iterator[str]:
    """A new document that nothing leads to is likely meant as a guide or a skill."""
    lock, case = pinned_plan.lock, pinned_plan.inputs.chosen[0].id
    prompt = pinned_plan.inputs.read(lock.prompts[case][name]).decode()
    guides, adapter = pinned_plan.guides.texts(case, name), lock.arms[name].runtime.adapter
    told = "\n".join((prompt, *guides.values()))
    skills = {posixpath.dirname(path) for path in guides if kind_of(path) == "skill"}
    for path in sorted(documents):
        is_named = any(part in told for part in (posixpath.basename(path), *folders_above(path)))
        if is_named or not skills.isdisjoint(folders_above(path)):
            continue
        mend = adapter_named(adapter).why_not_loaded(path, {path: ""})
        if "skills" in path.split("/"):
            mend = f"a skill is a folder of its own that holds a {SKILL_FILE}"
        yield f"arms.{name}: nothing names {path}, and it is not loaded by {adapter}: {mend}"
        return


def _commands(pinned_plan: PinnedPlan) -> Iterator[str]:
    lock = pinned_plan.lock
    free = {
        name: adapter_named(arm.runtime.adapter).may_run_any_command(task_of(lock, name))
        for name, arm in lock.arms.items()
    }
    if {True, False} <= set(free.values()):
        may, may_not = (", ".join(n for n in free if free[n] is value) for value in (True, False))
        yield (
            f"the agent may run any command in {may}, and will be denied most in {may_not}; "
            "under isolation all may, unless their settings say otherwise"
        )
