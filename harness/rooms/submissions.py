"""What a grader is given, and what it gives back."""

import math
import posixpath
from collections.abc import Callable, Mapping
from typing import NamedTuple

from attrs import frozen

from harness import ceilings
from harness.digests import sha256
from harness.graders import Grade
from harness.judge.patterns import Searches
from harness.judge.rules.score_v1 import Scores
from harness.judge.run_files import RunFiles
from harness.records.codec import encode
from harness.records.corpus import SweBench
from harness.records.lock import Tree
from harness.records.rows import Ending, Grading, Observation, Patch, TestOutcomes
from harness.rooms.live import LiveRoom
from harness.rooms.making import Room
from harness.sandbox.capture import Capture
from harness.sandbox.processes import ProcessExit


@frozen(kw_only=True)
class GraderTask:
    command: tuple[str, ...]
    env: Mapping[str, str]
    hidden: Tree
    seconds: float
    junit: str | None
    scored: bool
    user: str | None
    reward: bool
    reward_part: str | None
    swebench: SweBench | None
    # The end of the run's time, by the monotonic clock.
    deadline: float = math.inf

    @classmethod
    def of(cls, run_files: RunFiles, case: str) -> "GraderTask | None":
        if (grader := run_files.case(case).grader) is None:
            return None
        return cls(
            command=grader.command,
            env=grader.env,
            hidden=run_files.tree_of(grader.files),
            seconds=grader.seconds,
            junit=grader.junit and posixpath.normpath(grader.junit),
            scored=grader.scored,
            user=grader.user,
            reward=grader.reward,
            reward_part=run_files.case(case).expected_under(run_files.lock.grading).reward_part,
            swebench=grader.swebench,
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

    def stored(self, put: Callable[[bytes], str]) -> Grading:
        return Grading(
            exit_code=None if self.ended.timed_out else self.ended.exit_code,
            seconds=round(self.ended.seconds or 0, 6),
            output=self.output.keep(put),
            tests=None if self.tests is None else put(encode(self.tests)),
            scores=self.scores,
        )

    def grade(self, scores: Scores, case: str, patch: Patch | None = None) -> Grade:
        """By the run's own rule, for a result that no run stores."""
        seen = Observation(ending=Ending("finished"), grading=self.stored(sha256), patch=patch)
        role, work = scores.work_of(case, seen, Searches(ceilings.PATTERN_SECONDS))
        return scores.rule(str(role)).grade(work._replace(read=lambda _: encode(self.tests)))
