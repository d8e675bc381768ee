"""Running a case's tests twice with its solution and twice without, to see which the fix turns.

A test is "turned" if it fails or is absent without the fix, and passes with it.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from attrs import evolve

from harness.approval.trying import Tries
from harness.base.words import seconds_in_words
from harness.grading.base import GraderResult
from harness.pins.pinning import PinnedPlan
from harness.processes import programs
from harness.records.corpus import Case, Grader
from harness.records.rows import TestOutcomes
from harness.tools.importers.fixes import Fix
from harness.tools.importers.study import DropError

_LEAST_SECONDS = 60
# A grader gets this many times what it took here, since it may share the machine with other calls.
_SLACK = 6


class _Run(NamedTuple):
    result: GraderResult

    @property
    def outcomes(self) -> TestOutcomes:
        return self.result.reported or {}

    @property
    def passed(self) -> frozenset[str]:
        return frozenset(name for name, how in self.outcomes.items() if how == "passed")

    @property
    def exit_code(self) -> int | None:
        ended = self.result.ended
        return None if ended.timed_out else ended.exit_code

    @property
    def has_a_failed_test(self) -> bool:
        return any(outcome in ("failed", "unfinished") for outcome in self.outcomes.values())

    def unsound(self, why: str) -> DropError:
        return DropError(self.result.with_output(why))


def with_grader(case: Case, grader: Grader) -> Case:
    assert case.expected is not None
    return evolve(case, expected=evolve(case.expected, grader=grader))


def sound_grader(tries: Tries, draft: PinnedPlan, case: Case, fix: Fix) -> Grader:
    """The grader to keep. It lists no test if only the command's exit status shows the fix."""
    assert case.grader is not None

    def run(grader: Grader, *, solved: bool) -> _Run:
        return _Run(tries.run(draft, with_grader(case, grader), solved=solved))

    after = [run(case.grader, solved=True)]
    grader = _with_time_limit(case.grader, after[0])
    before = [run(grader, solved=False)]
    _turned(before, after)  # a case that is already unsound is not worth two more runs
    after.append(run(grader, solved=True))
    before.append(run(grader, solved=False))
    turned = _turned(before, after)
    if not turned:
        return grader
    without_new_tests = evolve(grader, files=())
    old, own = _old_and_own(turned, before, fix, lambda: run(without_new_tests, solved=False))
    steady = frozenset.intersection(*(one.passed for one in (*before, *after))) | old
    unexplained = {one.exit_code for one in after if one.exit_code and not one.has_a_failed_test}
    if unexplained:
        grader = evolve(grader, command=_forgiving(_with_full_path(draft, grader), unexplained))
    return evolve(
        grader, must_pass=(*sorted(own), *sorted(steady)), fail_to_pass=tuple(sorted(own))
    )


def _old_and_own(
    turned: frozenset[str], before: list[_Run], fix: Fix, run_old_tests: Callable[[], _Run]
) -> tuple[frozenset[str], frozenset[str]]:
    """Split the turned tests into those that the project had, and those that the fix brought.

    An old test looks turned if a new one beside it cannot be compiled or imported without the fix.
    """
    unseen = turned.difference(*(run.outcomes for run in before))
    if not unseen:
        return frozenset(), turned
    old = unseen & run_old_tests().passed
    if own := turned - old - frozenset(_inside_the_solution(unseen, fix)):
        return old, own
    if not old:
        raise DropError("the only tests that it turns lie in its source, so no agent has them")
    return old, frozenset()  # it only changed old tests, and which ones cannot be told


def _inside_the_solution(tests: Iterable[str], fix: Fix) -> Iterable[str]:
    """The doctests, and Rust's tests in a source file. Another right fix would lack them."""
    added = set(re.findall(r"\bfn (\w+)\(\)", "\n".join(fix.added_and_removed()[0])))
    modules = {path.removesuffix(".py").replace("/", ".") for path in fix.sources}
    for name in tests:
        owner, _, own = name.partition("::")
        is_a_doctest = owner in modules or own.partition(" - ")[0] in fix.sources
        if is_a_doctest or (own.rpartition("::")[2] in added and " src/" in owner):
            yield name


def _with_time_limit(grader: Grader, first: _Run) -> Grader:
    """The grader with a limit that fits its first run, which had the fix."""
    ended = first.result.ended
    if ended.failure:
        raise first.unsound(f"the tests cannot start: {ended.failure}")
    if ended.timed_out:
        raise first.unsound(f"with the fix, the tests take over {seconds_in_words(grader.seconds)}")
    if (grader.junit or first.result.tests is not None) and not first.passed:
        raise first.unsound("with the fix, no test is reported as passed")
    seconds = max(_LEAST_SECONDS, math.ceil(_SLACK * (ended.seconds or 0)))
    return evolve(grader, seconds=float(min(grader.seconds, seconds)))


def _turned(before: list[_Run], after: list[_Run]) -> frozenset[str]:
    """The turned tests, which are none if the exit status alone shows the fix."""
    flaky = "the tests are flaky: a second run gave another result" if len(after) > 1 else None
    if after[-1].exit_code is None or after[-1].exit_code < 0:
        raise after[-1].unsound(flaky or "with the fix, the tests are killed by a signal")
    passed = frozenset.intersection(*(run.passed for run in after))
    if turned := passed.difference(*(run.passed for run in before)):
        return turned
    if failed := next((run for run in after if run.exit_code), None):
        why = "no test goes from failing to passing, and some fail even with the fix"
        if not passed:
            why = "the tests fail even with the fix"
        raise failed.unsound(flaky or why)
    if any(run.exit_code == 0 for run in before):
        raise DropError(flaky or "the tests pass without the fix")
    return frozenset()


def _forgiving(command: Sequence[str], exit_codes: Collection[int]) -> tuple[str, ...]:
    """Wrap a command that fails with the fix though no test does, so that `must_pass` decides."""
    allowed = "|".join(map(str, sorted({0, *exit_codes})))
    return "sh", "-c", f'"$@"; case $? in {allowed}) ;; *) exit 1;; esac', "sh", *command


def _with_full_path(draft: PinnedPlan, grader: Grader) -> list[str]:
    """A shell would not find a program that lies outside the system's folders by its name."""
    found = next(iter(draft.runtimes.values())).graders.found
    program = found.programs.get(grader.command[0])
    if program is None or all(map(programs.is_system, program.files)):
        return list(grader.command)
    return [*program.argv, *grader.command[1:]]
