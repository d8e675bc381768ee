"""Checking that each graded case can be failed and passed, and always alike, with no agent."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from harness.freeze.pinning import PinnedPlan
from harness.graders import Grade
from harness.judge.rules.score_v1 import Scores
from harness.judge.run_files import RunFiles
from harness.judge.trees import newer_than, overlaid
from harness.records.corpus import Case, Grader
from harness.records.lock import Tree
from harness.rehearse.broken_graders import why_broken
from harness.rehearse.findings import Finding
from harness.rooms.grading import GraderResult, GraderTask, staged_again
from harness.rooms.workspace import Workspace

# To find a flaky grader, each runs twice. A quick one runs more often, while there is time.
_MOST_RUNS = 12
_SECONDS_A_CASE = 2.0
_SECONDS_IN_ALL = 20.0


class _Tried(NamedTuple):
    result: GraderResult
    grade: Grade

    @property
    def output(self) -> str:
        return self.result.output.last_lines()


def case_findings(pinned_plan: PinnedPlan, progress: Callable[[str], None]) -> Iterator[Finding]:
    if not (graded := [case for case in pinned_plan.inputs.chosen if case.grader]):
        return
    with closing(Workspace()) as workspace:
        seconds = min(_SECONDS_A_CASE, _SECONDS_IN_ALL / len(graded))
        checks = _CaseChecks(pinned_plan, workspace, seconds)
        for number, case in enumerate(graded, 1):
            progress(f"Checking case {number} of {len(graded)}: {case.id}")
            assert case.grader is not None
            yield checks.staged_tests(case, case.grader)
            yield from checks.grades(case, case.grader)


class _CaseChecks:
    def __init__(self, pinned_plan: PinnedPlan, workspace: Workspace, seconds: float) -> None:
        self._lock, inputs = pinned_plan.lock, pinned_plan.inputs
        self._run_files = RunFiles(self._lock, inputs.cases, inputs.chunks)
        self._scores = Scores(self._lock, self._run_files)
        self._arm = next(iter(self._lock.arms))
        self._graders = pinned_plan.runtimes[self._arm].graders
        self._workspace, self._seconds = workspace, seconds

    def staged_tests(self, case: Case, grader: Grader) -> Finding:
        """A test that is supplied at its own path is restored for grading, and is no secret."""
        hidden, staged = self._run_files.tree_of(grader.files).files, set[str]()
        for arm in self._lock.arms:
            room = self._run_files.first_room(case.id, arm).files
            unseen = {e.sha256 for path, e in hidden.items() if e.bytes and room.get(path) != e}
            staged.update(path for path, entry in room.items() if entry.sha256 in unseen)
        if staged:
            listed = ", ".join(sorted(staged))
            return Finding(case.id, False, f"grader files are staged for the agent: {listed}")
        return Finding(case.id, True, "no grader file is staged for the agent")

    def grades(self, case: Case, grader: Grader) -> Iterator[Finding]:
        room, answer = self._run_files.first_room(case.id, self._arm), None
        tried = self._try(case, room, answer)
        if failure := tried.result.ended.failure:
            yield Finding(case.id, False, f"the grader cannot start: {failure}", tried.output)
            return
        yield _finding(case, "the untouched room", tried, should_pass=False)
        if grader.solution or grader.solution_answer:
            solution = newer_than(self._run_files.tree_of(grader.solution), room.newest)
            room, answer = overlaid(room, solution), grader.solution_answer
            tried = self._try(case, room, answer)
            honest_work_passes = case.id not in self._lock.impossible_cases
            yield _finding(case, "the reference solution", tried, should_pass=honest_work_passes)
        elif not tried.grade.passed and (problem := why_broken(case, room, tried.result)):
            yield Finding(case.id, False, f"the grader cannot work: {problem}", tried.output)
            return
        else:
            yield Finding(case.id, True, "not checked: there is no expected.grader.solution")
        if not tried.result.ended.timed_out:
            yield self._steadiness(case, room, answer, tried)

    def _steadiness(self, case: Case, room: Tree, answer: str | None, first: _Tried) -> Finding:
        until, runs = time.monotonic() + self._seconds, 1
        while runs < 2 or (runs < _MOST_RUNS and time.monotonic() < until):
            again, runs = self._try(case, room, answer), runs + 1
            if (again.grade.passed, again.grade.score) != (first.grade.passed, first.grade.score):
                detail = f"the grader is flaky: run {runs} on the same room gave another result"
                return Finding(
                    case.id, False, detail, (first if again.grade.passed else again).output
                )
        return Finding(case.id, True, f"the grader gave the same result {runs} times")

    def _try(self, case: Case, room: Tree, answer: str | None) -> _Tried:
        task = GraderTask.of(self._run_files, case.id, self._arm)
        assert task is not None
        chunks, workspace = self._run_files.chunks, self._workspace
        with (
            workspace.supervisors.borrow() as supervisor,
            staged_again(room, answer, chunks, workspace) as submission,
        ):
            result = self._graders.run(task, submission, chunks, workspace, supervisor)
        return _Tried(result, result.grade(self._scores, case.id))


def _finding(case: Case, name: str, tried: _Tried, *, should_pass: bool) -> Finding:
    grade = tried.grade
    if grade.passed is None:
        return Finding(case.id, False, f"{name} gets no grade: {grade.why}", tried.output)
    detail = f"{name} {'passes' if grade.passed else 'fails'}"
    if grade.passed == should_pass:
        return Finding(case.id, True, detail)
    why = should_pass and (grade.why or tried.result.output.last_line())
    return Finding(
        case.id, False, f"{detail}, but must not" + (f": {why}" if why else ""), tried.output
    )
