"""Running a case's tests twice with its solution and twice without, to see what the fix turns."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from attrs import evolve

from harness.approval.trying import Tries
from harness.base.words import seconds_in_words
from harness.grading.submissions import GraderResult
from harness.pins.pinning import PinnedPlan
from harness.records.corpus import Case, Grader
from harness.records.rows import TestOutcomes
from harness.sandbox import programs
from harness.tools.importers.commands import forgiving
from harness.tools.importers.fixes import Fix

_LEAST_SECONDS = 60
# A grader may have to share the machine with other calls.
_SLACK = 6


class UnsoundError(Exception):
    """Why a case is dropped."""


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

    def unsound(self, why: str) -> UnsoundError:
        return UnsoundError(self.result.with_output(why))


def sound_grader(tries: Tries, draft: PinnedPlan, case: Case, fix: Fix) -> Grader:
    """The grader to keep. It lists no test if only the command's exit status shows the fix."""
    assert case.grader is not None

    def run(grader: Grader, *, solved: bool) -> _Run:
        assert case.expected is not None
        changed = evolve(case, expected=evolve(case.expected, grader=grader))
        return _Run(tries.run(draft, changed, solved=solved))

    after = [run(case.grader, solved=True)]
    grader = _as_it_ran(case.grader, after[0])
    before = [run(grader, solved=False)]
    _turned(before, after)
    after.append(run(grader, solved=True))
    before.append(run(grader, solved=False))
    if not (turned := _turned(before, after)):
        return grader
    old, own = _old_and_own(
        turned, before, fix, lambda: run(evolve(grader, files=()), solved=False)
    )
    steady = frozenset.intersection(*(found.passed for found in (*before, *after))) | old
    unexplained = {
        found.exit_code
        for found in after
        if found.exit_code and {"failed", "unfinished"}.isdisjoint(found.outcomes.values())
    }
    if unexplained:
        grader = evolve(grader, command=forgiving(_in_full(draft, grader), unexplained))
    return evolve(
        grader, must_pass=(*sorted(own), *sorted(steady)), fail_to_pass=tuple(sorted(own))
    )


def _old_and_own(
    turned: frozenset[str], before: list[_Run], fix: Fix, run_as_it_was: Callable[[], _Run]
) -> tuple[frozenset[str], frozenset[str]]:
    """Of the tests that the fix turns, those that the project had, and those that it brought.

    One new test that cannot be compiled or imported takes the old ones beside it along.
    """
    unseen = turned.difference(*(run.outcomes for run in before))
    if not unseen:
        return frozenset(), turned
    old = unseen & run_as_it_was().passed
    if own := turned - old - frozenset(_inside_the_solution(unseen, fix)):
        return old, own
    if not old:
        raise UnsoundError("the only tests that it turns lie in its source, so no agent has them")
    return old, frozenset()  # it only changed old tests, and which ones cannot be told


def _inside_the_solution(tests: Iterable[str], fix: Fix) -> Iterable[str]:
    """Doctests, and Rust's tests in a source file. Another right fix would lack them."""
    added = set(re.findall(r"\bfn (\w+)\(\)", "\n".join(fix.added_and_removed()[0])))
    modules = {path.removesuffix(".py").replace("/", ".") for path in fix.sources}
    for name in tests:
        owner, _, own = name.partition("::")
        is_a_doctest = owner in modules or own.partition(" - ")[0] in fix.sources
        if is_a_doctest or (own.rpartition("::")[2] in added and " src/" in owner):
            yield name


def _as_it_ran(grader: Grader, first: _Run) -> Grader:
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
    """There are none if the exit status alone shows the fix."""
    flaky = "the tests are flaky: a second run gave another result" if len(after) > 1 else None
    if after[-1].exit_code is None or after[-1].exit_code < 0:
        raise after[-1].unsound(flaky or "with the fix, the tests are killed by a signal")
    passed = frozenset.intersection(*(run.passed for run in after))
    if turned := passed.difference(*(run.passed for run in before)):
        return turned
    if failed := next((run for run in after if run.exit_code), None):
        why = "no test goes from failing to passing, and some fail even with the fix"
        raise failed.unsound(flaky or (why if passed else "the tests fail even with the fix"))
    if any(run.exit_code == 0 for run in before):
        raise UnsoundError(flaky or "the tests pass without the fix")
    return frozenset()


def _in_full(draft: PinnedPlan, grader: Grader) -> list[str]:
    """A shell would not find a program that lies outside the system's folders by its name."""
    found = next(iter(draft.runtimes.values())).graders.found
    program = found.programs.get(grader.command[0])
    if program is None or all(map(programs.is_system, program.files)):
        return list(grader.command)
    return [*program.argv, *grader.command[1:]]
