"""How models write an answer down: typography, LaTeX, and the labels that announce it."""

import re
import unicodedata

# Only characters that differ in look alone. Unicode's own NFKC would turn 2² into 22.
_TYPOGRAPHY = {
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u2018\u2019\u201a"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e\u00ab\u00bb"), '"'),
    **dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), " "),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"), ""),
    **{wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)},
    0x2026: "...",
    0x3002: ".",
}
_BRACED = r"\{((?>(?:[^{}]|\{(?>(?:[^{}]|\{[^{}]*+\})*)\})*))\}"
_BOXED = re.compile(rf"\\(?:boxed|fbox)\s?{_BRACED}")
LATEX_TEXT = re.compile(rf"\\(?:text|textbf|textit|mathrm|mathbf)\s?{_BRACED}")
_TAGGED = re.compile(r"<answer>((?>(?:(?!</?answer>).)*))</answer>", re.DOTALL | re.IGNORECASE)
_ALTERNATIVE = re.compile(r"[\s$\\()\[\]]*+(?:or|and|,|/)[\s$\\()\[\]]*+", re.IGNORECASE)
# It starts at a literal, so that a long text is searched quickly.
_LABEL = re.compile(
    r"answer(?<=\banswer)(?<!incorrect answer)(?<!wrong answer)[*_]{0,2}"
    r"(?: ?[:=]| (?:is|would be|should be)\b:?)(?:[*_]{1,2}(?=\s))?\s*",
    re.IGNORECASE,
)


def plain_typography(text: str) -> str:
    return unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY))


def marked_answer(text: str) -> str | None:
    """What the last box or `<answer>` tag holds. Two that are offered side by side stay both."""
    marks = list(_TAGGED.finditer(text)) or list(_BOXED.finditer(text))
    if not marks:
        return None
    last = marks[-1]
    if len(marks) > 1:
        other = marks[-2]
        if other[1] != last[1] and _ALTERNATIVE.fullmatch(text, other.end(), last.start()):
            return f"{other[1]} or {last[1]}"
    return last[1].strip()


def after_last_label(text: str) -> str | None:
    """All that follows the last "Answer:" or "the answer is"."""
    ends = [label.end() for label in _LABEL.finditer(text)]
    return text[ends[-1] :] if ends else None
