"""Checking that each graded case can be failed and passed, and always alike, with no agent."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from harness.approval.grader_check import why_broken
from harness.approval.trying import Tries, is_pinned, note_as_sound, was_sound
from harness.base.words import counted_noun
from harness.grading.submissions import GraderResult
from harness.integrity.layout import Layout
from harness.pins.checks.originals import use_of_the_original
from harness.pins.pinning import PinnedPlan
from harness.pins.secrets import scrubber_of
from harness.records.corpus import Case, Grader
from harness.records.lock import Lock
from harness.records.wording import who_has_the_network
from harness.rules.calls.score import Scores
from harness.rules.grades import Grade
from harness.rules.grades.reward import reward_in_words
from harness.rules.run_files import RunFiles
from harness.tools.rehearse.miniature import Finding

# To find a flaky grader, each runs twice. A quick one runs more often, while there is time.
_MOST_RUNS = 12
_SECONDS_A_CASE = 2.0
_SECONDS_IN_ALL = 20.0
# A grader that takes longer than this runs again only while there is time.
_QUICK_SECONDS = 1.0
# From then on, a case that was shown to be sound before is not tried again.
_THOROUGH_SECONDS = 30.0


class _Tried(NamedTuple):
    result: GraderResult
    grade: Grade

    @property
    def output(self) -> str:
        return self.result.output.last_lines()


class CheckedCase(NamedTuple):
    case: Case
    findings: list[Finding]
    # Of the grader's last run, which had the reference solution if there is one.
    exit_code: int | None
    # Its solution did not pass, or nothing could be graded.
    cannot_be_passed: bool = False


def checked_cases(
    layout: Layout, pinned_plan: PinnedPlan, progress: Callable[[str], None]
) -> list[CheckedCase]:
    if not (graded := [case for case in pinned_plan.inputs.chosen if case.grader]):
        return []

    def announced() -> Iterator[Case]:
        for number, case in enumerate(graded, 1):
            progress(f"Checking case {number} of {len(graded)}: {case.id}")
            yield case

    isolated = next(iter(pinned_plan.lock.arms.values())).runtime.isolation != "process"
    with closing(Tries(scrubber_of(pinned_plan.lock, (), os.environ))) as tries:
        checks = _CaseChecks(layout, pinned_plan, tries, len(graded))
        return list(tries.each(checks.check, announced(), isolated=isolated))


def unpassable(lock: Lock, checked: Sequence[CheckedCase]) -> Iterator[Finding]:
    """In one line, the cases in live containers that no agent could pass."""
    lost = [one.case.id for one in checked if one.cannot_be_passed and lock.live_of(one.case.id)]
    if lost:
        detail = f"cannot be passed with these settings ({who_has_the_network(lock)}): "
        yield Finding(counted_noun(len(lost), "case"), False, detail + ", ".join(lost))


class _CaseChecks:
    def __init__(self, layout: Layout, pinned_plan: PinnedPlan, tries: Tries, cases: int) -> None:
        self._pinned_plan, self._lock, self._tries = pinned_plan, pinned_plan.lock, tries
        inputs = pinned_plan.inputs
        self._run_files = RunFiles(self._lock, inputs.cases, inputs.chunks)
        self._seconds = min(_SECONDS_A_CASE, _SECONDS_IN_ALL / cases)
        self._layout, self._began, self._spent_on_repeats = layout, time.monotonic(), 0.0

    def check(self, case: Case) -> CheckedCase:
        assert case.grader is not None
        is_late = time.monotonic() > self._began + _THOROUGH_SECONDS
        may_be_skipped = is_late and is_pinned(self._lock, case)
        if may_be_skipped and was_sound(self._layout, self._pinned_plan, case):
            before = Finding(
                case.id, True, "not tried again: it was sound before, and is unchanged"
            )
            return CheckedCase(case, [self._staged_tests(case, case.grader), before], 0)
        checked = self._checked(case)
        if case.grader.has_solution and all(finding.ok for finding in checked.findings):
            note_as_sound(self._layout, self._pinned_plan, case)
        return checked

    def _checked(self, case: Case) -> CheckedCase:
        assert case.grader is not None
        findings = [self._staged_tests(case, case.grader)]
        if problem := use_of_the_original(self._pinned_plan, case):
            findings.append(Finding(case.id, False, problem))
        tried = self._try(case, solved=False)
        if failure := tried.result.ended.failure:
            detail = f"the grader cannot start: {failure}"
            return CheckedCase(
                case, [*findings, Finding(case.id, False, detail, tried.output)], None, True
            )
        findings.append(_finding(case, "the untouched room", tried, should_pass=False))
        if solved := case.grader.has_solution:
            tried = self._try(case, solved=True)
            is_possible = case.id not in self._lock.impossible_cases
            findings.append(
                _finding(case, "the reference solution", tried, should_pass=is_possible)
            )
            if not findings[-1].ok:
                findings += self._installed_copy(case, case.grader)
        else:
            findings.append(self._without_solution(case, tried))
        if (solved or findings[-1].ok) and not tried.result.ended.timed_out:
            findings.append(self._steadiness(case, tried, solved=solved))
        is_lost = solved and case.id not in self._lock.impossible_cases and not tried.grade.passed
        is_lost |= tried.grade.passed is None
        return CheckedCase(case, findings, tried.result.ended.exit_code, is_lost)

    def _staged_tests(self, case: Case, grader: Grader) -> Finding:
        """A test that the room has at its own path, or that its commit holds, is no secret."""
        hidden, staged = self._run_files.tree_of(grader.files).files, set[str]()
        for arm in self._lock.arms:
            room = self._run_files.first_room(case.id, arm).files
            seen = {e.sha256 for p, e in hidden.items() if p in room and room[p].sha256 == e.sha256}
            unseen = {entry.sha256 for entry in hidden.values() if entry.bytes} - seen
            supplied = self._run_files.supplied(case.id, arm)
            staged.update(path for path, file in supplied.items() if file.entry.sha256 in unseen)
        if staged:
            listed = ", ".join(sorted(staged))
            return Finding(case.id, False, f"grader files are staged for the agent: {listed}")
        return Finding(case.id, True, "no grader file is staged for the agent")

    def _installed_copy(self, case: Case, grader: Grader) -> Iterator[Finding]:
        """A likely reason why the solution makes no difference."""
        arm, runtime = next(iter(self._pinned_plan.runtimes.items()))
        built = runtime.environments.built(self._lock.start_of(case.id).environment)
        if built is None:
            return
        room = self._run_files.first_room(case.id, arm).files
        for path in self._run_files.tree_of(grader.solution).files:
            if path in room and room[path].bytes and built.has(room[path].sha256):
                mend = "install the project in the room, as `pip install -e .` does"
                yield Finding(case.id, False, f"set-up installed a copy of {path}; {mend}")
                return

    def _without_solution(self, case: Case, tried: _Tried) -> Finding:
        if not tried.grade.passed and (problem := why_broken(case, self._run_files, tried.result)):
            return Finding(case.id, False, f"the grader cannot work: {problem}", tried.output)
        return Finding(case.id, True, "not checked: there is no expected.grader.solution")

    def _steadiness(self, case: Case, first: _Tried, *, solved: bool) -> Finding:
        is_slow = (first.result.ended.seconds or 0) > _QUICK_SECONDS
        is_slow |= bool(self._lock.live_of(case.id))
        if is_slow and self._spent_on_repeats > _SECONDS_IN_ALL:
            return Finding(case.id, True, "not checked: the grader is too slow to run it again")
        began, runs = time.monotonic(), 1
        while runs < 2 or (runs < _MOST_RUNS and time.monotonic() < began + self._seconds):
            again, runs = self._try(case, solved=solved), runs + 1
            if (again.grade.passed, again.grade.score) != (first.grade.passed, first.grade.score):
                detail = f"the grader is flaky: run {runs} on the same room gave another result"
                return Finding(
                    case.id, False, detail, (first if again.grade.passed else again).output
                )
        self._spent_on_repeats += time.monotonic() - began
        return Finding(case.id, True, f"the grader gave the same result {runs} times")

    def _try(self, case: Case, *, solved: bool) -> _Tried:
        result = self._tries.run(self._pinned_plan, case, solved=solved)
        return _Tried(result, result.grade(Scores(self._lock, self._run_files), case.id))


def _finding(case: Case, name: str, tried: _Tried, *, should_pass: bool) -> Finding:
    grade = tried.grade
    if grade.passed is None or tried.result.ended.failure:
        why_not = tried.result.ended.failure or grade.why
        return Finding(case.id, False, f"{name} gets no grade: {why_not}", tried.output)
    detail = f"{name} {'passes' if grade.passed else 'fails'}"
    if case.grader and case.grader.reward and tried.result.scores:
        detail += f" with {reward_in_words(tried.result.scores)}"
    if grade.passed == should_pass:
        return Finding(case.id, True, detail)
    own = tried.result.solution_failure and f"it {tried.result.solution_failure}"
    why = should_pass and (own or grade.why or tried.result.output.last_line())
    detail += ", but must not" + (f": {why}" if why else "")
    return Finding(case.id, False, detail, tried.output)
