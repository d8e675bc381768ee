"""Checking that each arm can do what the plan requires, and gets its own treatments alone."""

import json
from collections.abc import Callable, Iterator

from harness.agents import agent_named
from harness.gateway.scripted import Asked, Said
from harness.integrity.layout import Layout
from harness.pins.checks.treatments import ignored_servers, why_ignored
from harness.pins.launches import task_of
from harness.pins.pinning import PinnedPlan
from harness.records.corpus import Case
from harness.records.rows import Delivery, Row
from harness.rules.calls.reads import unmet
from harness.tools.rehearse.cases import Finding
from harness.tools.rehearse.miniature import ANSWER, Script, run_miniature

_MOST_FURTHER_CASES = 8


def requirement_findings(
    layout: Layout, pinned: PinnedPlan, progress: Callable[[str], None]
) -> list[Finding]:
    cases = _telling_cases(pinned) if pinned.lock.kind == "study" else pinned.inputs.chosen
    found = run_miniature(layout, pinned, cases, _MeetsRequirements(pinned, progress))
    findings = list(dict.fromkeys(found))
    for arm, path in ignored_servers(pinned):
        if path in pinned.lock.arms[arm].own_files:
            findings.append(Finding(f"{path} in {arm}", False, why_ignored(pinned, arm, path)))
    return findings


def _telling_cases(pinned: PinnedPlan) -> list[Case]:
    """The first case, the one with the largest file, and a few with other guides or skills."""
    lock, inputs = pinned.lock, pinned.inputs

    def largest_file(case: Case) -> int:
        files = (file for arm in lock.arms for file in inputs.supplied(case, arm))
        return max((file.entry.bytes for file in files), default=0)

    chosen = [inputs.chosen[0], max(inputs.chosen, key=largest_file)]
    most = len(chosen) + _MOST_FURTHER_CASES
    for treatment in lock.treatments:
        tried = {case.id for case in chosen}
        if treatment.cases and tried.isdisjoint(treatment.cases) and len(chosen) < most:
            chosen.append(inputs.cases[treatment.cases[0]])
    return chosen


class _MeetsRequirements(Script):
    """The model reads each file if that is required, uses each required tool, and answers."""

    def __init__(self, pinned: PinnedPlan, progress: Callable[[str], None]) -> None:
        super().__init__(progress)
        self._pinned = pinned

    async def reply(self, asked: Asked) -> Said:
        lock, paths = self.referee.lock, []
        arm = lock.arms[self.call.arm]
        if lock.reads == "required":
            paths = list(self.referee.run_files.followed(self.call))
        if asked.turn == 1 and "response_format" in asked.body:
            runs = [{"name": tool, "args": []} for tool in arm.must_use]
            return asked.say(json.dumps({"read": paths, "run": runs, **ANSWER}))
        calls = [*map(asked.read, paths), *map(asked.run, arm.must_use)]
        calls += filter(None, map(asked.search, arm.mcp))
        if asked.turn == 1 and calls and asked.tools:
            return asked.say(calls=calls)
        return asked.say(json.dumps(ANSWER))

    def findings_in(self, row: Row) -> Iterator[Finding]:
        yield self._reads_and_tools(row)
        yield from _deliveries(self._pinned, row)

    def _reads_and_tools(self, row: Row) -> Finding:
        lock, subject = self.referee.lock, self.subject(row)
        if not agent_named(lock.arms[row.arm].runtime.adapter).facts.settings:
            return Finding(subject, True, "completed")  # the script does not know its tools
        done = ["completed"]
        if lock.reads == "required":
            reads = {path: read for path, read in row.reads.items() if not read.in_repository}
            if missing := unmet(reads):
                detail = f"a file did not reach the model: {', '.join(missing)}"
                return Finding(subject, False, detail)
            done.append(f"{len(reads)} of {len(reads)} files read")
        if row.tools_used:
            done.append(f"ran {', '.join(row.tools_used)}")
        return Finding(subject, True, ", ".join(done))


def _deliveries(pinned: PinnedPlan, row: Row) -> Iterator[Finding]:
    for one in row.treatments:
        subject = f"the {one.kind} {one.name} in {row.arm}"
        if row.arm in one.arms and one.offered is not None:
            yield Finding(subject, *_in_its_own_arm(pinned, row, one))
        elif one.offered:
            detail = (
                f"it is meant for {', '.join(one.arms)}, but reaches the model here too; take its "
                "text out of this arm's prompt, and out of the files that all arms have"
            )
            yield Finding(subject, False, detail)
        elif one.offered is False:
            detail = f"it is meant for {', '.join(one.arms)}, and the model does not get it here"
            yield Finding(subject, True, detail)


def _in_its_own_arm(pinned: PinnedPlan, row: Row, one: Delivery) -> tuple[bool, str]:
    """Whether the treatment arrived as it should, and what to tell the user."""
    if one.offered and not one.in_part:
        return True, "it reaches the model"
    if one.offered and one.kind == "skill":
        return True, "its name reaches the model, but not its description"
    arm = pinned.lock.arms[row.arm]
    if one.kind == "tool":
        detail = "it is on PATH, but nothing tells the model; name it in the arm's `instructions`"
        return one.name in arm.must_use, detail
    if one.kind == "server":
        return False, "none of its tools reaches the model; check that it lists some"
    agent, room = agent_named(arm.runtime.adapter), pinned.guides.texts(row.case, row.arm)
    task, size = task_of(pinned.lock, row.arm), len(room[one.name].encode())
    if problem := agent.why_not_loaded(one.name, room):
        fix = problem
    elif problem := agent.file_warning(task, one.name, size, list(room)):
        fix = f"it {problem}"
    else:
        fix = "check that no setting or argument of the arm turns its loading off"
    what = "only its start reaches" if one.offered else "it does not reach"
    return False, f"{what} the model under {arm.runtime.adapter}: {fix}"
