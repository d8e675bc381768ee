"""Grading by the one letter that an answer chooses."""

import re

from harness.records.corpus import Expected
from harness.rules.grades.notation import (
    LATEX_TEXT,
    after_last_label,
    marked_answer,
    plain_typography,
)
from harness.rules.grades.replies import Comparing, without_thinking
from harness.rules.grades.text import Text

_MARKUP = re.compile(r"""[*_`$"#]|\\[()\[\]]|(?<!\w)'|'(?!\w)""")
_NAMED = r"(?i:option|choice|letter) "
# A and I are words too, so a word may follow them only if it speaks of the letter.
_CAPITAL = r"(?:[AI](?! (?!(?:is|because|since|as|or|and|seems|looks|fits)\b)\w)|[B-HJ-Z])"
_LETTER = (
    rf"(?:(?:{_NAMED})?[(\[]([A-Za-z])[)\]]|{_NAMED}([A-Za-z])\b|({_CAPITAL})(?![\w']|[-.]\w)"
    r"|([a-z])(?=[.):]?(?:\n|$)|[.)] ))"
)
_AT_THE_START = re.compile(_LETTER)
# A letter that heads a line, as in "B", "(B) Paris" or "B. Paris".
_HEADING = re.compile(rf"^[ -]*+{_LETTER}(?:(?<=[)\]])|(?=[.):,!]| -| \(| *+$| because))", re.M)
_CHOSEN = re.compile(
    rf"(?i:\b(?:choose|chose|pick|select|go with|say|think|it's|it is|(?:option|choice)(?: is|:))) "
    rf"{_LETTER}(?! is\b)|(?<![\w']){_LETTER}(?= is (?:the )?(?:correct|right|best|answer))"
)
_BRACKETED = re.compile(r"(?<!\w)\(([A-Z])\)")
_ANOTHER = re.compile(
    r"[.)]?(?:[ ,(]*+(?:or|and|/|&)(?: maybe| perhaps| possibly)? ?"
    rf"{_LETTER}(?! is (?:not|wrong|incorrect))"
    rf"|, ?{_LETTER}(?! (?!or|and)[a-z])|[^\n.]{{0,80}} or \(?[A-Z][.)])"
)
_JOINED = re.compile(rf"{_LETTER}\)? ?(?:or|and|/|&|,) ?$")
_DENIED = re.compile(r"(?i:\bnot\b|n't\b|\bneither\b|\bnever\b)[^.,;\n]*$")
_WRONG = re.compile(r"\)? is (?:not|wrong|incorrect|false)")


def _letter(found: re.Match[str]) -> str:
    return next(filter(None, found.groups())).upper()


def _alone(text: str, found: re.Match[str] | None) -> str | None:
    """The letter, unless it is denied or is offered with another."""
    if found is None:
        return None
    before = text[max(found.start() - 40, 0) : found.start()]
    if _DENIED.search(before) or _JOINED.search(before):
        return None
    if _ANOTHER.match(text, found.end()) or _WRONG.match(text, found.end()):
        return None
    return _letter(found)


def _plain(text: str) -> str:
    return _MARKUP.sub("", LATEX_TEXT.sub(r"\1", text)).strip()


def _chosen(answer: str) -> str | None:
    answer = plain_typography(answer)
    text = _plain(marked_answer(answer) or answer)
    labelled = after_last_label(text) or ""
    if found := _AT_THE_START.match(labelled):
        return _alone(labelled, found)
    last_line = text.rpartition("\n")[2].strip("()[]. ")
    if len(last_line) == 1 and "\n\n" in text:
        return _alone(last_line, _AT_THE_START.match(last_line))
    for pattern in (_CHOSEN, _HEADING, _BRACKETED):
        matches = list(pattern.finditer(text))
        if pattern is _CHOSEN and _HEADING.match(text) and len(_HEADING.findall(text)) == 1:
            continue  # it opens with its letter, and the rest explains that
        if len(set(map(_letter, matches))) == 1:
            return _alone(text, matches[0])
        if matches:
            return None
    return None


class Choice(Comparing):
    """`choice-v1`: an alias, such as the right option's own words, is compared as text."""

    def problem(self, expected: Expected) -> str | None:
        if expected.answer and not re.fullmatch(r"\s*\(?[A-Za-z][.)]?\s*", expected.answer):
            return f'{expected.answer!r:.60} is not one letter; mend it, or use match = "text"'
        return None

    def readings(self, answer: str) -> list[str]:
        letter = _chosen(answer)
        return [letter] if letter else Text().readings(answer)

    def same(self, reading: str, stated: str, expected: Expected) -> bool:
        return reading == _chosen(stated) or Text().same(reading, stated, expected)


class SpokenChoice(Choice):
    """`choice-v2`: as `choice-v1`, but a mention of `<think>` stays."""

    spoken = staticmethod(without_thinking)
