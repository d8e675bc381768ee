"""Telling where a commit's message gives its fix away. It finds quotations, and no paraphrase."""

import re
from collections.abc import Sequence

from harness.words import shortened

_COMMENT = re.compile(r"\s*(?:#|//|/?\*|--|\"\"\")")
_KEYWORD = re.compile(r"^(?:return|raise|throw|if|elif|while|yield|const|let|var)\s+")
# Two things with an operator between them, or a call with an argument.
_EXPRESSION = re.compile(r"[\w)\]\"']\s*(?:[-+*/%<>=!&|]+|\b(?:is|in|or|and)\b)\s*\S|\w[(\[][^)\]]")


def giveaway(
    message: str, added: Sequence[str], removed: Sequence[str], paths: Sequence[str]
) -> str | None:
    """`added` and `removed` are the fix's lines of source, and `paths` its files."""
    code = [line.strip() for line in added if not _COMMENT.match(line)]
    said, before, after = (_dense(" ".join(text)) for text in ([message], removed, code))
    whole = [_KEYWORD.sub("", line).rstrip(";:{, ") for line in code]
    for piece in (*whole, *re.findall(r"`+([^`\n]+)`+", message)):
        is_new = _dense(piece) in after and _dense(piece) not in before
        is_code = _EXPRESSION.search(piece) and re.search(r"[^\w\s.,'-]| - ", piece)
        if is_new and is_code and _dense(piece) in said:
            return f"quotes the fix: {shortened(piece)}"
    for path in paths:
        name = path.rpartition("/")[2]
        if "." in name and re.search(rf"(?<![\w.-]){re.escape(name)}(?!\w)", message):
            return f"names the file to change: {path}"
    return None


def _dense(text: str) -> str:
    return "".join(text.split())
