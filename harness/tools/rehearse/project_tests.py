"""Checking that a real CLI can run a project's tests in the room, as the grader did."""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence

from attrs import evolve

from harness.agents import agent_named
from harness.agents.evidence.context import strings
from harness.agents.evidence.uses import NEVER_STARTED
from harness.approval.grader_check import missing_runner
from harness.gateway.scripted import Asked, Said, ToolCall
from harness.grading.programs import GraderPrograms, grader_commands
from harness.integrity.layout import Layout
from harness.pins.pinning import PinnedPlan
from harness.processes import programs
from harness.records.corpus import Case, Grader
from harness.records.lock import Arm, Lock
from harness.records.plan import Keep
from harness.records.rows import Row
from harness.rooms.environments import for_a_shell
from harness.tools.rehearse.cases import CheckedCase, Finding
from harness.tools.rehearse.miniature import ANSWER, Script, run_miniature

_PATIENCE_SECONDS = 30
_SHOWN_LINES = 20


def project_test_findings(
    layout: Layout,
    pinned: PinnedPlan,
    checked: Sequence[CheckedCase],
    progress: Callable[[str], None],
) -> Iterator[Finding]:
    """Try one sound case of each environment, in each arm that has a CLI of its own."""
    lock, arms = pinned.lock, _arms_with_distinct_clis(pinned.lock)
    if not arms:
        return
    for case, _, exit_code, _ in _one_for_each_environment(lock, checked):
        assert case.grader is not None
        if obstacle := _obstacle(pinned, case, case.grader):
            yield Finding(
                case.id, True, f"not checked that the agent can run the tests: {obstacle}"
            )
            continue
        keep = Keep(outputs=(case.grader.junit,) if case.grader.junit else ())
        plain = evolve(lock, arms=arms, treatments=(), reads="recorded", steps=1, keep=keep)
        solved = evolve(case, files=(*case.files, *case.grader.solution, *case.grader.files))
        script = _RunsTheTests(progress, case.grader, passes=exit_code == 0)
        yield from run_miniature(layout, evolve(pinned, lock=plain), [solved], script)


def _arms_with_distinct_clis(lock: Lock) -> dict[str, Arm]:
    arms: dict[str, Arm] = {}
    for name, arm in lock.arms.items():
        is_new = all((arm.runtime, arm.programs) != (a.runtime, a.programs) for a in arms.values())
        if agent_named(arm.runtime.adapter).facts.executable and is_new:
            arms[name] = evolve(arm, must_use=())
    return arms


def _one_for_each_environment(lock: Lock, checked: Sequence[CheckedCase]) -> list[CheckedCase]:
    """The first sound case that starts from a repository or a set-up."""
    first: dict[str | None, CheckedCase] = {}
    for one in checked:
        start = lock.start_of(one.case.id)
        is_a_project = start.repository or start.environment
        is_sound = all(finding.ok for finding in one.findings)
        if is_a_project and is_sound and lock.mounts_room(one.case.id):
            first.setdefault(one.case.environment, one)
    return list(first.values())


def _obstacle(pinned: PinnedPlan, case: Case, grader: Grader) -> str | None:
    if grader.scored or grader.solution_answer or "HARNESS_ANSWER" in " ".join(grader.command):
        return "its grader is more than a test command"
    lock, name = pinned.lock, next(iter(pinned.lock.arms))
    commands = grader_commands([case], lock.starts, pinned.runtimes[name].environments)
    found = GraderPrograms(lock.arms[name].runtime, commands, pinned.file.base)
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
        self._output = "\n".join(self._tool_result(asked).splitlines()[-_SHOWN_LINES:])
        return asked.say(json.dumps(ANSWER))

    def _tool_result(self, asked: Asked) -> str:
        """In any dialect, it is the longest text of the last item that names the tool call."""
        for item in reversed(asked.dialect.history(asked.body)):
            texts = list(strings(item))
            if self._order and self._order.id in texts:
                return max(texts, key=len)
        return ""

    def findings_in(self, row: Row) -> Iterator[Finding]:
        subject = self.subject(row)
        if self._ended_as_the_grader_did(row):
            yield Finding(subject, True, "the agent can run the tests")
        elif (row.seconds or 0) >= _PATIENCE_SECONDS:
            yield Finding(subject, True, "the agent started the tests, which were not waited for")
        else:
            detail = f"the agent cannot run the tests as the grader does: {self._command}"
            yield Finding(subject, False, detail, self._output)

    def _ended_as_the_grader_did(self, row: Row) -> bool:
        last = next((event for event in reversed(row.events) if event.command_sha256), None)
        if last is None or last.exit_code in NEVER_STARTED:
            return False
        succeeded = last.status == "completed" and last.exit_code == 0
        if not succeeded and missing_runner(self._output):
            return False
        wrote_a_report = any(not output.unchanged for output in row.outputs.values())
        return succeeded == self._passes and (wrote_a_report or not self._grader.junit)
