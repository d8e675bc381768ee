"""`text-v1`: the same text, whatever its case, spacing, typography and wrappers."""

import re
from collections.abc import Iterator, Sequence

from harness.graders.notation import LATEX_TEXT, after_last_label, marked_answer, plain_typography
from harness.graders.replies import Comparing
from harness.records.corpus import Expected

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


def folded(text: str) -> str:
    return " ".join(text.lower().split())


def _unwrapped(text: str, wrappers: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """The text, and what is left of it as each wrapper comes off."""
    for _ in range(_MOST_WRAPPERS):
        yield (text := text.strip())
        wrapped = next(filter(None, (wrapper.fullmatch(text) for wrapper in wrappers)), None)
        if wrapped is None:
            return
        text = wrapped[1]


class Text(Comparing):
    def readings(self, answer: str) -> list[str]:
        found = list(_unwrapped(plain_typography(answer), _OF_AN_ANSWER))
        for announced in (marked_answer, after_last_label):
            if inner := announced(found[-1]):
                found += _unwrapped(inner, _OF_AN_ANSWER)
        return found

    def same(self, reading: str, stated: str, expected: Expected) -> bool:
        forms = _unwrapped(plain_typography(stated), _MARKUP)
        return any(reading == form or folded(reading) == folded(form) for form in forms)

    def is_near(self, answer: str, accepted: Sequence[str]) -> bool:
        """As "B" stands in "Mode B"."""
        words = (re.escape(folded(plain_typography(text))) for text in accepted)
        said = folded(plain_typography(answer))
        return any(word and re.search(rf"(?<!\w){word}(?!\w)", said) for word in words)


RULE = Text
