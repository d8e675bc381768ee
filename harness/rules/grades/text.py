"""Grading a text, whatever its case, spacing, typography and wrappers."""

import re
from collections.abc import Iterator, Sequence

from harness.records.corpus import Expected
from harness.rules.grades.notation import (
    LATEX_TEXT,
    after_last_label,
    marked_answer,
    plain_typography,
)
from harness.rules.grades.replies import Comparing, has_words, without_thinking

_MOST_WRAPPERS = 12
# The first group of each is what it wraps.
_MARKUP = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"```[\w+-]*+[ \t]*+\n(.+)```",
        r"`{1,3}+([^`]+)`{1,3}+",
        r"\*{1,3}+([^*\s](?:.*[^*\s])?)\*{1,3}+",
        # Around a lowercase name, as in __init__, underscores are part of it.
        r"_{1,2}+(?![a-z][a-z0-9_]*+$)([^_\s](?:.*[^_\s])?)_{1,2}+",
        r"\${1,2}+([^$]+)\${1,2}+",
        r"\\[(\[](.+)\\[)\]]",
        LATEX_TEXT.pattern,
        # A sentence's end. The dots of `cd ..` and the marks of `5!` and `n!` are none.
        # Each looks at the last character first, or it would search the whole of a long answer.
        r"(?=.*+(?<=\.))(.*[^\s./\\])\.",
        r"(?=.*+(?<=!))(.*[^\W\d_]{2}[*_`\"']*)!",
    )
]
# An expected answer's own quotes may be what tells a string from a number.
_OF_AN_ANSWER = [*_MARKUP, re.compile(r'"([^"]+)"'), re.compile(r"'(.+)'", re.DOTALL)]
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?P<mark>{})\d{{3}}(?:(?P=mark)\d{{3}})*(?:\.\d+)?"
# A case's "100 200" may be two numbers, so there only a comma separates thousands.
_IN_A_CASE = re.compile(_GROUPED.format(","))
_IN_AN_ANSWER = re.compile(_GROUPED.format(r"[, ']|\{,\}|\\,"))


def _folded(text: str) -> str:
    return " ".join(text.lower().split())


def _unwrapped(text: str, wrappers: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """The text, and what is left of it as each wrapper comes off."""
    for _ in range(_MOST_WRAPPERS):
        text = text.strip()
        yield text
        wrapped = next(filter(None, (wrapper.fullmatch(text) for wrapper in wrappers)), None)
        if wrapped is None:
            return
        text = wrapped[1]


def _ungrouped(text: str, grouped: re.Pattern[str]) -> str:
    found = grouped.fullmatch(text)
    return text.replace(found["mark"], "") if found else text


class Text(Comparing):
    """`text-v1`: the whole answer counts, and so does a part that it announces or marks."""

    def readings(self, answer: str) -> list[str]:
        found = list(_unwrapped(plain_typography(answer), _OF_AN_ANSWER))
        for announced in (marked_answer, after_last_label):
            if inner := announced(found[-1]):
                found += _unwrapped(inner, _OF_AN_ANSWER)
        return found

    def same(self, reading: str, stated: str, expected: Expected) -> bool:
        forms = _unwrapped(plain_typography(stated), _MARKUP)
        return any(reading == form or _folded(reading) == _folded(form) for form in forms)

    def is_near(self, answer: str, accepted: Sequence[str]) -> bool:
        said = _folded(plain_typography(answer))
        return any(has_words(said, _folded(plain_typography(text))) for text in accepted)


class SpokenText(Text):
    """`text-v2`: as `text-v1`, but a mention of `<think>` stays.

    Where no rule is named, the thousands separators of a number are ignored too.
    """

    spoken = staticmethod(without_thinking)

    def same(self, reading: str, stated: str, expected: Expected) -> bool:
        if super().same(reading, stated, expected):
            return True
        wanted = _ungrouped(plain_typography(stated).strip(), _IN_A_CASE)
        return expected.match is None and _ungrouped(reading, _IN_AN_ANSWER) == wanted
