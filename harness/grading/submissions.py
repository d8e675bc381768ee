"""What a grader is given, and what it gives back."""

import math
import posixpath
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

from attrs import frozen

from harness.base import ceilings
from harness.base.digests import sha256
from harness.base.words import without_colours
from harness.grading.own_tests import OwnTests
from harness.records.codec import encode
from harness.records.corpus import Grader, SweBench
from harness.records.lock import Lock, Tree
from harness.records.rows import Ending, Grading, Observation, Patch, TestOutcomes
from harness.rooms.live import LiveRoom
from harness.rooms.making import Room
from harness.rules.calls.score import Scores
from harness.rules.grades import Grade, GradingRule, role_for
from harness.rules.patterns import Searches
from harness.rules.revisions import in_force
from harness.rules.run_files import RunFiles
from harness.sandbox.capture import Capture
from harness.sandbox.processes import ProcessExit

_SET_ASIDE_IN_A_ROW = 20
_SHOWN_LINES = 8


def checks_graders(lock: Lock) -> bool:
    """Whether a run of this lock tries its graders first. Format 1 names no rule for scores."""
    return "score" in lock.rules and cast("Scores", in_force(lock, "score", Scores)).checks_graders


@frozen(kw_only=True)
class Solution:
    """A case's reference solution. In a live container, `command` runs in the agent's place."""

    files: Tree
    answer: str | None
    command: tuple[str, ...]
    env: Mapping[str, str]
    seconds: float

    @classmethod
    def of(cls, run_files: RunFiles, case: str, grader: Grader) -> "Solution":
        return cls(
            files=run_files.tree_of(grader.solution),
            answer=grader.solution_answer,
            command=grader.solution_command,
            env=grader.solution_env,
            seconds=run_files.lock.seconds_for(case, next(iter(run_files.lock.arms))),
        )


@frozen(kw_only=True)
class GraderTask:
    rule: GradingRule
    command: tuple[str, ...]
    env: Mapping[str, str]
    hidden: Tree
    seconds: float
    junit: str | None
    must_pass: tuple[str, ...]
    own_tests: OwnTests | None
    scored: bool
    user: str | None
    reward: bool
    reward_part: str | None
    swebench: SweBench | None
    # The run has seen the reference solution pass, so a failure of the grader is the agent's.
    is_sound: bool
    # For a grader that has the network, to tell an outage from the agent's failure.
    solution: Solution | None
    # The end of the run's time, by the monotonic clock.
    deadline: float = math.inf

    @property
    def digests(self) -> set[str]:
        """Of the files that grading may need."""
        trees = (self.hidden, self.solution.files) if self.solution else (self.hidden,)
        return {entry.sha256 for tree in trees for entry in tree.files.values()}

    @classmethod
    def of(cls, run_files: RunFiles, name: str) -> "GraderTask | None":
        lock, case = run_files.lock, run_files.case(name)
        if (grader := case.grader) is None:
            return None
        expected, terms = case.expected_under(lock.grading), lock.environment_of(name)
        rule = in_force(lock, str(role_for(expected)), GradingRule)()
        is_sound = (
            checks_graders(lock) and grader.has_solution and name not in lock.impossible_cases
        )
        is_online = terms is not None and "grader" in terms.network
        return cls(
            rule=rule,
            command=grader.command,
            env=grader.env,
            hidden=run_files.tree_of(grader.files),
            seconds=grader.seconds,
            junit=grader.junit and posixpath.normpath(grader.junit),
            must_pass=grader.must_pass,
            own_tests=OwnTests.of(run_files, case) if rule.needs_each_test else None,
            scored=grader.scored,
            user=grader.user,
            reward=grader.reward,
            reward_part=expected.reward_part,
            swebench=grader.swebench,
            is_sound=is_sound,
            solution=Solution.of(run_files, name, grader) if is_sound and is_online else None,
        )


class Submission(NamedTuple):
    """A room that is ready to be graded, and the agent's final message."""

    room: Room
    tree: Tree
    # The time of its newest file.
    newest: int
    answer: str | None
    # The agent's own container, or else the patch for a new one.
    live: LiveRoom | None = None
    patch: bytes = b""


class GraderResult(NamedTuple):
    ended: ProcessExit
    # Its stdout and stderr together.
    output: Capture
    tests: TestOutcomes | None
    scores: dict[str, float] | None
    # How the reference solution failed, where that ran in the agent's place.
    solution_failure: str = ""
    # Every test that was reported, even where `tests` is None since the exit status decides.
    reported: TestOutcomes | None = None
    set_aside: tuple[str, ...] = ()

    def with_output(self, problem: str) -> str:
        """Less the heading of a traceback, which would look like a crash of ours."""
        lines = without_colours(self.output.last_lines()).splitlines()
        shown = [line for line in lines if not line.startswith("Traceback (")][-_SHOWN_LINES:]
        return "\n  | ".join((problem, *shown))

    def stored(self, put: Callable[[bytes], str]) -> Grading:
        return Grading(
            exit_code=None if self.ended.timed_out else self.ended.exit_code,
            seconds=round(self.ended.seconds or 0, 6),
            output=self.output.keep(put),
            tests=None if self.tests is None else put(encode(self.tests)),
            scores=self.scores,
            set_aside=self.set_aside[:_SET_ASIDE_IN_A_ROW],
        )

    def grade(self, scores: Scores, case: str, patch: Patch | None = None) -> Grade:
        """By the run's own rule, for a result that no run stores."""
        seen = Observation(ending=Ending("finished"), grading=self.stored(sha256), patch=patch)
        role, work = scores.work_of(case, seen, Searches(ceilings.PATTERN_SECONDS))
        return scores.rule(str(role)).grade(work._replace(read=lambda _: encode(self.tests)))
