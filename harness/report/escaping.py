"""Keeping a run's text as text in Markdown and HTML."""

import re

from harness.words import UNSEEN

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_UNSEEN = re.compile(rf"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f{UNSEEN}]")
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~]|\$(?!\d)|(?<![^\W_])_|_(?![^\W_])|(?<=:)/(?=/)|(?<=www)\.|(?<=\w)@|^[#+-](?=\s)"
)


def as_markdown(value: object) -> str:
    """Text that stays text, on one line, in a paragraph or a table cell."""
    line = " ".join(_CONTROL.sub(" ", str(value)).split())
    return _MARKUP.sub(lambda match: f"\\{match[0]}", line)


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{_CONTROL.sub('?', text).rstrip()}\n{fence}"


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda found: f"‹U+{ord(found[0]):04X}›", text)  # noqa: RUF001
