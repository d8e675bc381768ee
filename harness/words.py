"""Small pieces of wording that messages share."""

import difflib
import re
from collections.abc import Iterable


def counted_noun(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    if near := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"did you mean {near[0]!r}?"
    return f"use one of: {', '.join(choices[:30])}" if choices else "remove it"


def shortened(text: str) -> str:
    return text if len(text) <= 160 else f"{text[:159]}…"


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", text)
