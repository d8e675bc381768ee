"""Checking that each arm's runtime can do what the plan requires of every call."""

import json
from collections.abc import Callable, Iterator

from harness.agents import adapter_named
from harness.gateway.scripted import Asked, Said
from harness.integrity.layout import Layout
from harness.pins.pinning import PinnedPlan
from harness.records.corpus import Case
from harness.records.rows import Row
from harness.rules.calls.reads import unmet
from harness.tools.rehearse.miniature import ANSWER, Finding, Script, run_miniature
from harness.tools.rehearse.treatments import (
    cases_with_other_treatments,
    delivery_findings,
    ignored_server_findings,
)


def requirement_findings(
    layout: Layout, pinned_plan: PinnedPlan, progress: Callable[[str], None]
) -> list[Finding]:
    lock, inputs = pinned_plan.lock, pinned_plan.inputs

    def largest_file(case: Case) -> int:
        files = (file for arm in lock.arms for file in inputs.supplied(case, arm))
        return max((file.entry.bytes for file in files), default=0)

    chosen = inputs.chosen
    if lock.kind == "study":
        chosen = [chosen[0], max(chosen, key=largest_file)]
        chosen += (inputs.cases[case] for case in cases_with_other_treatments(lock, chosen))
    found = run_miniature(layout, pinned_plan, chosen, _MeetsRequirements(pinned_plan, progress))
    return [*dict.fromkeys(found), *ignored_server_findings(pinned_plan)]


class _MeetsRequirements(Script):
    """It reads each file if that is required, uses each required tool, and answers."""

    def __init__(self, pinned_plan: PinnedPlan, progress: Callable[[str], None]) -> None:
        super().__init__(progress)
        self._pinned_plan = pinned_plan

    async def reply(self, asked: Asked) -> Said:
        lock, call = self.judge.lock, self.call
        paths, tools = [], lock.arms[call.arm].must_use
        if lock.reads == "required":
            paths = list(self.judge.run_files.followed(call))
        if asked.turn == 1 and "response_format" in asked.body:
            runs = [{"name": tool, "args": []} for tool in tools]
            return asked.say(json.dumps({"read": paths, "run": runs, **ANSWER}))
        calls = [*map(asked.read, paths), *map(asked.run, tools)]
        calls += filter(None, map(asked.search, lock.arms[call.arm].mcp))
        if asked.turn == 1 and calls and asked.tools:
            return asked.say(calls=calls)
        return asked.say(json.dumps(ANSWER))

    def findings_in(self, row: Row) -> Iterator[Finding]:
        yield self._finding(row)
        if row.outcome == "completed":
            yield from delivery_findings(self._pinned_plan, row)

    def _finding(self, row: Row) -> Finding:
        lock = self.judge.lock
        subject = f"{row.case} in {row.arm}" + (f", step {row.step}" if lock.steps > 1 else "")
        if row.outcome != "completed":
            return Finding(subject, False, f"{row.outcome}: {row.reason}")
        if not adapter_named(lock.arms[row.arm].runtime.adapter).settings:
            return Finding(subject, True, "completed")  # the script does not know its tools
        done = ["completed"]
        if lock.reads == "required":
            reads = {path: read for path, read in row.reads.items() if not read.in_repository}
            if missing := unmet(reads):
                detail = f"a file did not reach the model: {', '.join(missing)}"
                return Finding(subject, False, detail)
            done.append(f"{len(reads)} of {len(reads)} files read")
        done += [f"ran {', '.join(row.tools_used)}"] if row.tools_used else []
        return Finding(subject, True, ", ".join(done))
