"""Pure rules that grade what a call left, one file for each revision.

A file is named for its revision, as `text_v1.py` is for `text-v1`, and its `RULE` is the rule. A
plan chooses an `AnswerRule` by that name, or by `text` alone for the newest. The other files here
are shared by the revisions, so their meaning is fixed too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

from harness.records.corpus import Expected
from harness.records.rows import Grading, Observation, Proof, Verdict

DEFAULT_MATCH = "text"


class Patterns(Protocol):
    """Searches for a user's patterns. Each raises `TimeoutError` if it runs out of time."""

    def matches(self, pattern: str, text: str) -> bool: ...

    def extract(self, pattern: str, text: str) -> str | None:
        """The first group of the last match, or all of that match if there is no group."""


class Work(NamedTuple):
    """One call's work, and what it is held against."""

    seen: Observation
    question: str
    # With the plan's `[grading]` filled in.
    expected: Expected
    as_json: bool
    rubric: str | None
    patterns: Patterns
    # Gives a blob by its digest.
    read: Callable[[str], bytes]
    # Its room starts from a commit, whose old tests pass with no work at all.
    has_repository: bool = False


class Grade(NamedTuple):
    """With no `score`, the verdict gives it. `why` is a sentence, and no part of the meaning."""

    verdict: Verdict
    near_miss: bool = False
    passed: bool | None = None
    score: float | None = None
    extracted: str | None = None
    why: str | None = None
    proof: Proof | None = None


class GradingRule(ABC):
    """Its attributes say how the evidence is gathered, so that an old run is graded as it was."""

    # The case's own tests are run, and their runner reports each of them.
    needs_each_test: ClassVar[bool] = False
    # It is a public benchmark's, which counts the work of an agent that met a limit.
    counts_unfinished_work: ClassVar[bool] = False

    @abstractmethod
    def grade(self, work: Work) -> Grade: ...

    def own_failure(self, grading: Grading, part: str | None, *, is_sound: bool) -> str | None:
        """Why a grader's result is the grader's failure, and none of the agent's.

        `part` is the case's `reward_part`. A case `is_sound` if its solution was seen to pass.
        """
        return None


class AnswerRule(GradingRule):
    """A rule that `match` can name."""

    def problem(self, expected: Expected) -> str | None:
        """Why no answer could be graded soundly against this. Only freeze asks."""
        return None

    def question_for_judge(self, work: Work) -> tuple[str, str] | None:
        """The instructions and the data to send to the plan's judge, if the rule needs one."""
        return None


def role_for(expected: Expected) -> str | None:
    """The key in a lock's `rules` of the rule that grades a case. None if it expects nothing."""
    if grader := expected.grader:
        kinds = ("swebench", "reward", "scored", "junit")
        return next((kind for kind in kinds if getattr(grader, kind)), "command")
    if expected.answer or expected.pattern or is_judged(expected):
        return expected.match or DEFAULT_MATCH
    return None


def is_judged(expected: Expected) -> bool:
    return not expected.grader and (expected.match or "").partition("-")[0] == "judge"


def pass_mark(expected: Expected) -> float:
    """The score from which a trial is correct."""
    return 1 if expected.pass_at is None else expected.pass_at
