"""Running a case's tests twice with its solution and twice without, to see what the fix turns."""

import math
from typing import NamedTuple

from attrs import evolve

from harness.freeze.pinning import PinnedPlan
from harness.freeze.trying import Tries
from harness.importers.commands import forgiving, report_in
from harness.records.corpus import Case, Grader
from harness.rooms.grader_reports import reported_tests
from harness.rooms.making import Room
from harness.rooms.submissions import GraderResult
from harness.sandbox import programs
from harness.words import seconds_in_words

_LEAST_SECONDS = 60
# A grader may have to share the machine with other calls.
_SLACK = 6
_SHOWN_LINES = 8


class UnsoundError(Exception):
    """Why a case is dropped."""


class _Run(NamedTuple):
    result: GraderResult
    report: str | None
    passed: frozenset[str]

    @property
    def exit_code(self) -> int | None:
        ended = self.result.ended
        return None if ended.timed_out else ended.exit_code

    def unsound(self, why: str) -> UnsoundError:
        return UnsoundError(
            "\n  | ".join((why, *self.result.output.last_lines().splitlines()[-_SHOWN_LINES:]))
        )


def sound_grader(tries: Tries, draft: PinnedPlan, case: Case) -> tuple[Grader, int]:
    """The grader to keep, and how many tests the fix turns. That is 0 with no report of them."""
    assert case.grader is not None

    def run(grader: Grader, *, solved: bool) -> _Run:
        assert case.expected is not None
        found: list[tuple[str | None, frozenset[str]]] = []

        def read_report(room: Room) -> None:
            report = grader.junit or report_in(room)
            outcomes = (report and reported_tests(room.path, report, str)) or {}
            found.append((report, frozenset(n for n, how in outcomes.items() if how == "passed")))

        changed = evolve(case, expected=evolve(case.expected, grader=grader))
        return _Run(tries.run(draft, changed, solved=solved, afterwards=read_report), *found[0])

    after = [run(case.grader, solved=True)]
    grader = _as_it_ran(case.grader, after[0])
    before = [run(grader, solved=False)]
    _turned(grader, before, after)
    after.append(run(grader, solved=True))
    before.append(run(grader, solved=False))
    if not (turned := _turned(grader, before, after)):
        return grader, 0
    steady = frozenset.intersection(*(found.passed for found in (*before, *after)))
    if failures := {found.exit_code for found in after if found.exit_code}:
        grader = evolve(grader, command=forgiving(_in_full(draft, grader), failures))
    return evolve(grader, must_pass=(*sorted(turned), *sorted(steady))), len(turned)


def _as_it_ran(grader: Grader, first: _Run) -> Grader:
    ended = first.result.ended
    if ended.failure:
        raise first.unsound(f"the tests cannot start: {ended.failure}")
    if ended.timed_out:
        raise first.unsound(f"with the fix, the tests take over {seconds_in_words(grader.seconds)}")
    if first.report and not first.passed:
        raise first.unsound(f"with the fix, {first.report} reports no test that passed")
    seconds = max(_LEAST_SECONDS, math.ceil(_SLACK * (ended.seconds or 0)))
    env = grader.env if first.report else {}
    return evolve(grader, junit=first.report, env=env, seconds=float(min(grader.seconds, seconds)))


def _turned(grader: Grader, before: list[_Run], after: list[_Run]) -> frozenset[str]:
    flaky = "the tests are flaky: a second run gave another result" if len(after) > 1 else None
    if after[-1].exit_code is None or after[-1].exit_code < 0:
        raise after[-1].unsound(flaky or "with the fix, the tests are killed by a signal")
    if grader.junit is None:
        if after[-1].exit_code:
            raise after[-1].unsound(flaky or "the tests fail even with the fix")
        if before[-1].exit_code == 0:
            raise UnsoundError(flaky or "the tests pass without the fix")
        return frozenset()
    passed = frozenset.intersection(*(run.passed for run in after))
    if turned := passed.difference(*(run.passed for run in before)):
        return turned
    if flaky or after[0].exit_code == 0:
        raise UnsoundError(flaky or "the tests pass without the fix")
    raise after[0].unsound("no test goes from failing to passing, and some fail even with the fix")


def _in_full(draft: PinnedPlan, grader: Grader) -> list[str]:
    """A shell would not find a program that lies outside the system's folders by its name."""
    found = next(iter(draft.runtimes.values())).graders.found
    program = found.programs.get(grader.command[0])
    if program is None or all(map(programs.is_system, program.files)):
        return list(grader.command)
    return [*program.argv, *grader.command[1:]]
