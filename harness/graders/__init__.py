"""Pure rules that grade what a call left, one file for each revision.

A file is named for its revision, as `text_v1.py` is for `text-v1`, and its `RULE` is the rule. A
plan chooses an `AnswerRule` by that name, or by `text` alone for the newest. The other files here
are shared by the revisions, so their meaning is fixed too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

from harness.records.corpus import Expected
from harness.records.rows import Observation, Verdict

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


class Grade(NamedTuple):
    """With no `score`, the verdict gives it. `why` is a sentence, and no part of the meaning."""

    verdict: Verdict
    near_miss: bool = False
    passed: bool | None = None
    score: float | None = None
    extracted: str | None = None
    why: str | None = None


class GradingRule(ABC):
    @abstractmethod
    def grade(self, work: Work) -> Grade: ...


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
    return expected.match if expected.answer or expected.pattern or is_judged(expected) else None


def is_judged(expected: Expected) -> bool:
    return not expected.grader and (expected.match or "").partition("-")[0] == "judge"


def pass_mark(expected: Expected) -> float:
    """The score from which a trial is correct."""
    return 1 if expected.pass_at is None else expected.pass_at
