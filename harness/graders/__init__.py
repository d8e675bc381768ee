"""Pure rules that grade what a call left, one file for each revision.

A file is named for its revision, as `exact_v1.py` is for `exact-v1`, and its `RULE` is the rule.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from harness.records.corpus import Expected
from harness.records.rows import Observation, Verdict


class Work(NamedTuple):
    """One call's work, and what it is held against."""

    seen: Observation
    expected: Expected
    as_json: bool
    # Whether a user's pattern is in a text. None if the search ran out of time.
    matches: Callable[[str, str], bool | None]


class Grade(NamedTuple):
    verdict: Verdict
    near_miss: bool = False
    passed: bool | None = None


class GradingRule(ABC):
    @abstractmethod
    def grade(self, work: Work) -> Grade: ...


def role_for(expected: Expected | None) -> str | None:
    """The key in a lock's `rules` of the rule that grades a case. None if it expects nothing."""
    if expected and expected.grader:
        return "command"
    return "exact" if expected and (expected.answer or expected.pattern) else None
