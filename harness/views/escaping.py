"""Keeping a run's text as text in Markdown, HTML, XML and LaTeX."""

import re

from harness.base.words import UNSEEN

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_UNSEEN = re.compile(rf"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff{UNSEEN}]")
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~]|\$(?!\d)|(?<![^\W_])_|_(?![^\W_])|(?<=:)/(?=/)|(?<=www)\.|(?<=\w)@|^[#+-](?=\s)"
)


_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    # In braces, since each would be taken for a part of the command that ends a table's row.
    | {char: f"{{{char}}}" for char in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def as_latex(text: str) -> str:
    return re.sub(r"\s+", " ", _UNSEEN.sub(" ", text)).translate(_LATEX)


def as_markdown(value: object) -> str:
    """Text that stays text, on one line, in a paragraph or a table cell."""
    line = " ".join(_CONTROL.sub(" ", str(value)).split())
    return _MARKUP.sub(lambda match: f"\\{match[0]}", line)


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{_CONTROL.sub('?', text).rstrip()}\n{fence}"


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda found: f"‹U+{ord(found[0]):04X}›", text)  # noqa: RUF001


def middle_cut(text: str, most: int) -> str:
    """Both ends are kept, since labels often differ only in their last words."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
