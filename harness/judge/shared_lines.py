"""Finding the lines of one text in another, however either is spaced."""

import re
from collections.abc import Collection, Iterable

_LEAST_CHARACTERS = 10
_TOKEN = re.compile(r"\w+|\S")
_WORD = re.compile(r"\w")
_INSIDE_A_WORD = re.compile(r"(?<=\w)\w")


def lines_of(data: bytes) -> list[str]:
    """Each with its spaces made single. What is not text has none."""
    text = "" if b"\0" in data else data.decode("utf-8-sig", errors="replace")
    return [" ".join(line.split()) for line in text.split("\n")]


def is_telling(line: str) -> bool:
    """Short lines and rules of dashes are anyone's."""
    return len(line) >= _LEAST_CHARACTERS and _WORD.search(line) is not None


class LineSearch:
    """For telling lines. Each may be a part of a longer one, but never a part of a word."""

    def __init__(self, wanted: Collection[str]) -> None:
        self._wanted = wanted
        self._lengths: dict[str, set[int]] = {}
        for line in wanted:
            self._lengths.setdefault(line[:_LEAST_CHARACTERS], set()).add(len(line))

    def found_in(self, lines: Iterable[str]) -> set[str]:
        found = set()
        for line in lines:
            for token in _TOKEN.finditer(line):
                start = token.start()
                for length in self._lengths.get(line[start : start + _LEAST_CHARACTERS], ()):
                    part = line[start : start + length]
                    if part in self._wanted and not _INSIDE_A_WORD.match(line, start + len(part)):
                        found.add(part)
        return found
