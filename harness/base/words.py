"""Small pieces of wording that messages share."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence

# For a class of characters: those that reorder the text around them, or do not show at all.
UNSEEN = r"\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f"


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
    return re.sub(r"\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\(B", "", text)


def megabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6):,} MB"


def some(names: Sequence[str]) -> str:
    more = f", and {len(names) - 30} more" if len(names) > 30 else ""
    return ", ".join(names[:30]) + more or "none"


def seconds_in_words(seconds: float, digits: int = 6) -> str:
    figure = f"{seconds:.{digits}g}"
    return "1 second" if figure == "1" else f"{figure} seconds"


def exited(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return f"was killed by signal {-exit_code}"
    if exit_code is not None and 128 < exit_code < 160:  # a shell or a sandbox says it so
        return f"exited with status {exit_code}, as if killed by signal {exit_code - 128}"
    return f"exited with status {exit_code}"


def printable(value: object) -> str:
    """Text on one line that cannot move the cursor, set the title or reorder the screen."""
    controls = rf"[\x00-\x1f\x7f-\x9f\u2028\u2029{UNSEEN}]"
    return re.sub(controls, lambda found: found[0].encode("unicode_escape").decode(), str(value))
