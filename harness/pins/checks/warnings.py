"""What freeze warns of: things that are allowed, but seldom meant."""

import re
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from attrs import evolve

from harness.agents import adapter_named
from harness.base.scrub import SECRET_NAME, is_placeholder, proxy_credentials, url_credentials
from harness.base.words import counted_noun
from harness.pins.cases import corpus_arms
from harness.pins.checks.comparisons import design_warnings, unscored_cases
from harness.pins.checks.live import live_warnings
from harness.pins.checks.prices import price_warnings
from harness.pins.checks.teams import team_warnings
from harness.pins.checks.treatments import treatment_warnings
from harness.pins.launches import task_of
from harness.pins.pinning import PinnedPlan
from harness.records.lock import Arm

_MOST = 20
_SCRIPT = re.compile(r"[\w./-]+\.(?:py|js|mjs|ts|sh|rb)")


def plan_warnings(pinned_plan: PinnedPlan) -> tuple[str, ...]:
    lock, cases = pinned_plan.lock, pinned_plan.inputs.chosen
    every = [
        *design_warnings(lock, unscored_cases(cases, lock.grading)),
        *team_warnings(lock),
        *_arms(pinned_plan),
        *treatment_warnings(pinned_plan),
        *_runtimes(pinned_plan),
        *_secrets(pinned_plan),
        *price_warnings(lock, {}),
        *live_warnings(lock, cases),
        *_cases(pinned_plan),
        *_files(pinned_plan),
    ]
    found = list(dict.fromkeys(every))
    more = [f"and {len(found) - _MOST} more warnings"] if len(found) > _MOST else []
    return (*found[:_MOST], *more)


def _arms(pinned_plan: PinnedPlan) -> Iterator[str]:
    lock, inputs = pinned_plan.lock, pinned_plan.inputs
    named = corpus_arms(inputs.chosen)
    if left_out := [arm for arm in named if arm not in lock.arms]:
        yield f"the corpus has files for arms that the plan leaves out: {', '.join(left_out)}"

    def rooms(arm: str) -> list[object]:
        trees = (inputs.trees_of.tree_of(case.files_in(arm)) for case in inputs.chosen)
        return [evolve(tree, times={}) for tree in trees]

    for (one, first), (other, second) in combinations(lock.arms.items(), 2):
        if evolve(first, paths_sha256=second.paths_sha256) == second and rooms(one) == rooms(other):
            yield f"the arms {one} and {other} are identical"
        yield from _seeding(f"the arms {one} and {other}", first, second)


def _seeding(pair: str, first: Arm, second: Arm) -> Iterator[str]:
    if first.exposure != second.exposure:
        yield f"{pair} differ in exposure, so the artifact is not their only difference"
    if first.artifact and second.artifact and first.artifact.path != second.artifact.path:
        yield f"{pair} differ in their artifact's file name, which the agent can see"


def _runtimes(pinned_plan: PinnedPlan) -> Iterator[str]:
    lock = pinned_plan.lock
    for name, arm in lock.arms.items():
        program = Path(pinned_plan.runtimes[name].program[-1])
        number = next((word for word in (arm.runtime_version or "").split() if "." in word), None)
        yield from adapter_named(arm.runtime.adapter).warnings(task_of(lock, name), program, number)
    for pin in lock.pins:
        if pin.role == "configuration" and pin.sha256:
            yield f"the runtime will load {pin.name}, so its room is not bare; it is pinned"


def _secrets(pinned_plan: PinnedPlan) -> Iterator[str]:
    for arm, runtime in pinned_plan.runtimes.items():
        tables = {f"arms.{arm}.mcp.{name}": server.env for name, server in runtime.servers.items()}
        tables["runtime"] = runtime.env
        for table, name, value in ((t, *pair) for t, env in tables.items() for pair in env.items()):
            if url_credentials(value) or proxy_credentials({name: value}):
                fate = "which the lock leaves out, but the plan's file does not"
            elif SECRET_NAME.fullmatch(name) and not is_placeholder(value):
                fate = "which the lock and every run will store"
            else:
                continue
            yield (
                f"{table}.env.{name} seems to hold a key, {fate}; export it, and name it in "
                "runtime.secrets"
            )


def _cases(pinned_plan: PinnedPlan) -> Iterator[str]:
    lock, inputs = pinned_plan.lock, pinned_plan.inputs
    for case in inputs.chosen:
        for name, arm in lock.arms.items():
            adapter = adapter_named(arm.runtime.adapter)
            files = inputs.supplied(case, name)
            if problem := adapter.prompt_warning(inputs.read(lock.prompts[case.id][name]).decode()):
                yield f"case {case.id}: the prompt {problem}"
            paths = [file.path for file in files]
            for word in arm.launch.argv[1:]:
                if _SCRIPT.fullmatch(word) and word.removeprefix("./") not in paths:
                    yield f"the argument {word} is no file beside the plan or in the room"
            if any(".git" in path.split("/") for path in paths):
                yield f"case {case.id}: the room has a git history, where an agent may find the fix"
            evidence = set(case.expected.evidence if case.expected else ())
            if evidence and lock.answer == "json" and evidence.isdisjoint(f.id for f in files):
                yield f"case {case.id}: arm {name} lacks the expected evidence, and cannot pass"


def _files(pinned_plan: PinnedPlan) -> Iterator[str]:
    """One warning for each kind of problem, however many files have it."""
    lock, inputs, found = pinned_plan.lock, pinned_plan.inputs, dict[str, dict[str, str]]()
    for name, arm in lock.arms.items():
        adapter, task = adapter_named(arm.runtime.adapter), task_of(lock, name)
        for case in inputs.chosen:
            sizes = {file.path: file.entry.bytes for file in inputs.supplied(case, name)}
            paths = [*sizes, *pinned_plan.guides.texts(case.id, name)]
            for path, size in sizes.items():
                if problem := adapter.file_warning(task, path, size, paths):
                    named = f"case {case.id}: {path} ({size:,} bytes)"
                    found.setdefault(problem, {}).setdefault(path, named)
    for problem, files in found.items():
        first, *others = files.values()
        more = f" (the same holds for {counted_noun(len(others), 'more file')})" if others else ""
        yield f"{first} {problem}{more}"
