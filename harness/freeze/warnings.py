"""What freeze warns of: things that are allowed, but seldom meant."""

import re
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from harness.adapters import ADAPTERS
from harness.freeze.inputs import corpus_arms
from harness.freeze.launches import task_of
from harness.freeze.pinning import PinnedPlan
from harness.judge.run_files import files_for
from harness.records.lock import Arm, Lock

_MOST = 20
_SCRIPT = re.compile(r"[\w./-]+\.(?:py|js|mjs|ts|sh|rb)")


def plan_warnings(pinned_plan: PinnedPlan) -> tuple[str, ...]:
    found = list(
        dict.fromkeys([*_arms(pinned_plan), *_runtimes(pinned_plan), *_cases(pinned_plan)])
    )
    more = [f"and {len(found) - _MOST} more warnings"] if len(found) > _MOST else []
    return (*found[:_MOST], *more)


def runtime_pins(lock: Lock, arm: str) -> list[str | None]:
    """The digests behind an arm's program, whether it shares them or has its own."""
    adapter = lock.arms[arm].runtime.adapter
    programs = [
        pin for pin in lock.pins if pin.role in ("runtime", "interpreter", "argument", "image")
    ]
    own = [pin for pin in programs if f" {adapter} in {arm} " in f" {pin.name} "]
    shared = [pin for pin in programs if adapter in pin.name.split() and " in " not in pin.name]
    return [pin.sha256 for pin in own or shared]


def _arms(pinned_plan: PinnedPlan) -> Iterator[str]:
    lock, inputs = pinned_plan.lock, pinned_plan.inputs
    named = corpus_arms(inputs.chosen)
    if left_out := [arm for arm in named if arm not in lock.arms]:
        yield f"the corpus has files for arms that the plan leaves out: {', '.join(left_out)}"

    def rooms(arm: str) -> list[object]:
        files = (files_for(case, arm, inputs.sources) for case in inputs.chosen)
        return [{file.path: file.entry for file in room} for room in files]

    for (one, first), (other, second) in combinations(lock.arms.items(), 2):
        same_programs = runtime_pins(lock, one) == runtime_pins(lock, other)
        if first == second and same_programs and rooms(one) == rooms(other):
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
        yield from ADAPTERS[arm.runtime.adapter].warnings(task_of(lock, name), program, number)
    for pin in lock.pins:
        if pin.role == "grader" and pin.sha256 is None:
            yield f"the grader's program {pin.name!r} is missing, so its calls will fail"
        if pin.role == "configuration" and pin.sha256:
            yield f"the runtime will load {pin.name}, so its room is not bare; it is pinned"


def _cases(pinned_plan: PinnedPlan) -> Iterator[str]:
    lock, inputs = pinned_plan.lock, pinned_plan.inputs
    for case in inputs.chosen:
        for name, arm in lock.arms.items():
            adapter, files = ADAPTERS[arm.runtime.adapter], files_for(case, name, inputs.sources)
            if problem := adapter.prompt_warning(inputs.read(lock.prompts[case.id][name]).decode()):
                yield f"case {case.id}: the prompt {problem}"
            paths = [file.path for file in files]
            for file in files:
                if problem := adapter.file_warning(file.path, file.entry.bytes, paths):
                    yield f"case {case.id}: {file.path} ({file.entry.bytes:,} bytes) {problem}"
            for word in arm.launch.argv[1:]:
                if _SCRIPT.fullmatch(word) and word.removeprefix("./") not in paths:
                    yield f"the argument {word} is no file beside the plan or in the room"
            if any(".git" in path.split("/") for path in paths):
                yield f"case {case.id}: the room has a git history, where an agent may find the fix"
            evidence = set(case.expected.evidence if case.expected else ())
            if evidence and lock.answer == "json" and evidence.isdisjoint(f.id for f in files):
                yield f"case {case.id}: arm {name} lacks the expected evidence, and cannot pass"
