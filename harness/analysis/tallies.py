"""The answers to cases that expect nothing, counted."""

from collections import Counter
from collections.abc import Sequence

from attrs import frozen

from harness.base.words import shortened
from harness.records.rows import Row

SHORT_ANSWER = 40
_MOST_SHOWN = 20


@frozen(kw_only=True)
class AnswerTally:
    """How often each answer was given, the commonest first."""

    trials: int
    counts: dict[str, int]


def tally_answers(counted: Sequence[Row]) -> AnswerTally | None:
    answers = (row.answer for row in counted if row.verdict is None and row.answer is not None)
    found = Counter(sorted(map(_plain, answers)))
    return AnswerTally(trials=found.total(), counts=dict(found.most_common())) if found else None


def shown_answers(tallies: Sequence[AnswerTally]) -> list[str]:
    """The commonest in all arms together. There are none where each is a long text of its own."""
    together = sum((Counter(tally.counts) for tally in tallies), Counter[str]())
    return [
        answer
        for answer, count in together.most_common(_MOST_SHOWN)
        if count > 1 or len(answer) <= SHORT_ANSWER
    ]


def _plain(answer: str) -> str:
    """So that "Seven." and "seven" are one answer."""
    return shortened(" ".join(answer.split()).lower().removesuffix("."))
