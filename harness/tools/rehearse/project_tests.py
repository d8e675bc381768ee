"""Checking that a real CLI can run a project's tests in the room, as the grader did."""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence

from attrs import evolve

from harness.agents import adapter_named
from harness.agents.probes.context import strings
from harness.agents.probes.uses import NEVER_STARTED
from harness.approval.grader_check import missing_runner
from harness.gateway.scripted import Asked, Said, ToolCall
from harness.grading.programs import GraderPrograms, grader_commands
from harness.integrity.layout import Layout
from harness.pins.pinning import PinnedPlan
from harness.records.corpus import Case, Grader
from harness.records.lock import Arm
from harness.records.plan import Keep
from harness.records.rows import Row
from harness.rooms.environments import for_a_shell
from harness.sandbox import programs
from harness.tools.rehearse.cases import CheckedCase
from harness.tools.rehearse.miniature import ANSWER, Finding, Script, run_miniature

_PATIENCE_SECONDS = 30
_SHOWN_LINES = 20


def project_test_findings(
    layout: Layout,
    pinned_plan: PinnedPlan,
    checked: Sequence[CheckedCase],
    progress: Callable[[str], None],
) -> Iterator[Finding]:
    """For one sound case of each environment, in each arm that has a CLI of its own."""
    lock, arms = pinned_plan.lock, dict[str, Arm]()
    for name, arm in lock.arms.items():
        is_new = all((arm.runtime, arm.programs) != (a.runtime, a.programs) for a in arms.values())
        if adapter_named(arm.runtime.adapter).executable and is_new:
            arms[name] = evolve(arm, must_use=())
    by_environment: dict[str | None, CheckedCase] = {}
    for found in checked if arms else ():
        start = lock.start_of(found.case.id)
        # In a live container the tests are a script for the grader alone.
        has_tests = (start.repository or start.environment) and not lock.live_of(found.case.id)
        if has_tests and all(finding.ok for finding in found.findings):
            by_environment.setdefault(found.case.environment, found)
    for case, _, exit_code, _ in by_environment.values():
        assert case.grader is not None
        if obstacle := _obstacle(pinned_plan, case, case.grader):
            yield Finding(
                case.id, True, f"not checked that the agent can run the tests: {obstacle}"
            )
            continue
        keep = Keep(outputs=(case.grader.junit,) if case.grader.junit else ())
        plain = evolve(lock, arms=arms, treatments=(), reads="recorded", steps=1, keep=keep)
        solved = evolve(case, files=(*case.files, *case.grader.solution, *case.grader.files))
        script = _RunsTheTests(progress, case.grader, passes=exit_code == 0)
        yield from run_miniature(layout, evolve(pinned_plan, lock=plain), [solved], script)


def _obstacle(pinned_plan: PinnedPlan, case: Case, grader: Grader) -> str | None:
    if grader.scored or grader.solution_answer or "HARNESS_ANSWER" in " ".join(grader.command):
        return "its grader is more than a test command"
    lock, name = pinned_plan.lock, next(iter(pinned_plan.lock.arms))
    commands = grader_commands([case], lock.starts, pinned_plan.runtimes[name].environments)
    found = GraderPrograms(lock.arms[name].runtime, commands, pinned_plan.file.base)
    if outside := sorted(path.name for path in found.files if not programs.is_system(path)):
        return f"only the grader has {outside[0]}; install it with a `setup` to give it to both"
    return None


class _RunsTheTests(Script):
    """The room has the reference solution and the hidden files, and the model runs the command."""

    def __init__(self, progress: Callable[[str], None], grader: Grader, *, passes: bool) -> None:
        super().__init__(progress)
        self._grader, self._passes, self._output = grader, passes, ""
        self._order: ToolCall | None = None
        settings = "".join(f"{name}={for_a_shell(value)} " for name, value in grader.env.items())
        name, *words = grader.command
        self._command = settings + " ".join((for_a_shell(name), *map(shlex.quote, words)))

    def purpose(self) -> str:
        return f"to run the tests of {self.call.case}"

    async def reply(self, asked: Asked) -> Said:
        if asked.turn == 1 and asked.tools:
            self._order = asked.run(self._command, _PATIENCE_SECONDS)
            return asked.say(calls=[self._order])
        texts = (list(strings(item)) for item in reversed(asked.dialect.history(asked.body)))
        told = next((item for item in texts if self._order and self._order.id in item), [])
        self._output = "\n".join(max(told, key=len, default="").splitlines()[-_SHOWN_LINES:])
        return asked.say(json.dumps(ANSWER))

    def findings_in(self, row: Row) -> Iterator[Finding]:
        yield self._finding(row)

    def _finding(self, row: Row) -> Finding:
        subject = f"{row.case} in {row.arm}"
        if row.outcome != "completed":
            return Finding(subject, False, f"{row.outcome}: {row.reason}")
        last = next((event for event in reversed(row.events) if event.command_sha256), None)
        succeeded = last is not None and last.status == "completed" and last.exit_code == 0
        reported = not self._grader.junit or any(not o.unchanged for o in row.outputs.values())
        could_start = last is not None and last.exit_code not in NEVER_STARTED
        could_start &= succeeded or not missing_runner(self._output)
        if succeeded == self._passes and reported and could_start:
            return Finding(subject, True, "the agent can run the tests")
        if (row.seconds or 0) >= _PATIENCE_SECONDS:
            return Finding(subject, True, "the agent started the tests, which were not waited for")
        detail = f"the agent cannot run the tests as the grader does: {self._command}"
        return Finding(subject, False, detail, self._output)
