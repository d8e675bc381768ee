"""Keeping a run's text as text on a terminal, and in Markdown, HTML, XML and LaTeX."""

import re

from harness.base.words import UNSEEN

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_UNSEEN = re.compile(rf"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff{UNSEEN}]")
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~]|\$(?!\d)|(?<![^\W_])_|_(?![^\W_])|(?<=:)/(?=/)|(?<=www)\.|(?<=\w)@|^[#+-](?=\s)"
)
# Where a backslash keeps the start of a line from opening a heading, a rule or a numbered list.
_BLOCK_OPENING = re.compile(r"^(?:(?=[#-])|\d+(?=[.)](?:\s|$)))")
_RTL = r"\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
# Words that run from right to left. Left to themselves, they take the numbers beside them along.
_RTL_WORDS = re.compile(rf"[{_RTL}]+(?:[ ._-][{_RTL}]+)*")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;"})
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


def for_markdown(text: str) -> str:
    """Text on one line, for a table's cell or the inside of a line."""
    line = " ".join(_CONTROL.sub(" ", text).split())
    escaped = _MARKUP.sub(lambda found: f"\\{found[0]}", line)
    return _RTL_WORDS.sub(r"&lrm;\g<0>&lrm;", escaped)


def for_markdown_line(text: str) -> str:
    """Text that begins a paragraph or an item of a list."""
    return _BLOCK_OPENING.sub(lambda found: f"{found[0]}\\", for_markdown(text))


def fenced(text: str, language: str) -> str:
    """A Markdown code block, whose fence is longer than any run of backticks inside it."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{_CONTROL.sub('?', text).rstrip()}\n{fence}"


def for_html(text: str) -> str:
    """Text for an element or for an attribute's value."""
    return visible(text).translate(_HTML)


def in_order(text: str) -> str:
    """HTML for a sentence of ours, in which a right-to-left name reorders nothing around it."""
    return _RTL_WORDS.sub(r"<bdi>\g<0></bdi>", for_html(text))


def for_latex(text: str) -> str:
    return re.sub(r"\s+", " ", _UNSEEN.sub(" ", text)).translate(_LATEX)


def visible(text: str) -> str:
    """For HTML and XML: a character that would hide or reorder text becomes its code point."""
    return _UNSEEN.sub(lambda found: f"‹U+{ord(found[0]):04X}›", text)  # noqa: RUF001
