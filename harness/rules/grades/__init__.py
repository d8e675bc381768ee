"""The rules that grade what a call left, and their interfaces.

A plan chooses an `AnswerRule` by a revision's name, such as `text-v1`, or by `text` alone for the
newest. A case that has a grader gets the rule for the kind of result which that grader gives.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Protocol

from harness.records.corpus import Expected, Grader
from harness.records.rows import Grading, Judgement, Observation, Proof, TestOutcomes, Verdict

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
    """What a rule makes of some work. With no `score`, the verdict gives the score."""

    verdict: Verdict
    near_miss: bool = False
    passed: bool | None = None
    score: float | None = None
    extracted: str | None = None
    # A sentence, and so no part of the rule's meaning.
    why: str | None = None
    proof: Proof | None = None
    # The first test that failed. It is the corpus's, so no row holds it.
    example: str | None = None

    @property
    def explained(self) -> str | None:
        return f"{self.why} ({self.example})" if self.example else self.why


class GradingRule(ABC):
    """A revision also says how its evidence is gathered, so an old run is regraded as it was."""

    # The case's own tests are run, and their runner reports each of them.
    needs_each_test: ClassVar[bool] = False
    # The rule is a public benchmark's, which counts the work of an agent that met a limit.
    counts_unfinished_work: ClassVar[bool] = False

    @abstractmethod
    def grade(self, work: Work) -> Grade: ...

    def own_failure(self, grading: Grading, part: str | None, *, is_sound: bool) -> str | None:
        """Why a grader's result is the grader's failure, and none of the agent's.

        `part` is the case's `reward_part`. A case `is_sound` if its solution was seen to pass.
        """
        return None

    def reward(self, grading: Grading, part: str | None) -> float | None:
        """The reward that counts, if the rule scores by one and the grader gave it."""
        return None

    def required_tests(self, grader: Grader, outcomes: TestOutcomes) -> dict[str, str]:
        """The tests that must pass, each with its outcome."""
        return {name: outcomes.get(name, "not reported") for name in grader.must_pass or outcomes}


class AnswerRule(GradingRule):
    """A rule that `match` can name."""

    def problem(self, expected: Expected) -> str | None:
        """Why no answer could be graded soundly against this. Only freeze asks."""
        return None


class JudgedRule(AnswerRule):
    """A rule that needs the plan's judge to be asked before it can grade."""

    # Whether the judge is asked for structured output, read leniently, and asked again.
    is_lenient: ClassVar[bool] = False

    @abstractmethod
    def question_for_judge(self, work: Work) -> tuple[str, str] | None:
        """The instructions and the data to send. None if the work has no answer to judge."""

    @abstractmethod
    def spoken(self, message: str) -> str:
        """A model's message, less its thinking."""

    @abstractmethod
    def score_in(self, said: str) -> float | None:
        """The score in a reply that has the form which was asked for."""

    @abstractmethod
    def score_of(self, judgement: Judgement, said: str) -> float | None:
        """The score that counts for a stored reply, whose text is `said`."""

    def scores_stated_in(self, said: str) -> set[float]:
        """The scores that a lenient reading of a reply may give."""
        return set()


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


def reward_in_words(parts: Mapping[str, float]) -> str:
    if parts.keys() == {"reward"}:
        return f"the reward {parts['reward']:g}"
    return "the rewards " + ", ".join(f"{name} {value:g}" for name, value in parts.items())
