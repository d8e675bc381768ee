"""Recognising an answer in a file by needles: pieces of its text that the starting tree lacks.

Texts are compared without spaces, quotes and semicolons, so that a copy is still found once it has
been formatted, compiled from TypeScript, or put in a diff or in JSON.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Literal, NamedTuple, TypeVar

from harness.base import ceilings
from harness.pins.changes import CaseChanges, Change, is_prose
from harness.records.corpus import Case

Holds = Literal["solution", "hidden tests", "corpus"]
_Item = TypeVar("_Item")

LARGEST_SEARCHED = 50 * ceilings.MB
# A text is looked up in blocks of this size, so a needle of twice the size holds a whole block.
_BLOCK = 24
_BLOCKS = re.compile(rb".{%d}" % _BLOCK, re.DOTALL)
_NEEDLE = 64
# An answer that is shorter than this could stand in any file.
_SHORTEST = 20
_NEEDLES_OF_A_FILE, _NEEDLES_OF_A_CORPUS = 12, 200
_ENOUGH_OF_A_CORPUS = 3
_LINES_FOR_GREP = 4
_COMMON_NAMES = ("__init__", "__main__", "conftest", "index", "lib", "main", "mod", "utils")
_IGNORED = b" \t\r\n\"'`;\\"
_SAYS_NOTHING = re.compile(r"\s*(?:#|//|/?\*|(?:import|from|use|package) |[\W_]*$)")
_DIFF_MARKS = re.compile(rb"\n-[^\n]*|\n\+")


class Answer(NamedTuple):
    """One file of a case's solution or tests, or the corpus."""

    holds: Holds
    cases: tuple[str, ...]
    path: str
    needles: frozenset[bytes]
    # Some of its new lines as they are written, for a search by `grep`.
    lines: tuple[str, ...]

    def is_in(self, path: str, found: int, *, is_a_diff: bool) -> bool:
        """Whether a file that has so many of the needles is a copy."""
        if self.holds == "corpus":
            return found >= min(_ENOUGH_OF_A_CORPUS, len(self.needles))
        is_more_than_chance = found > 1 or is_a_diff or _stem(path) == _stem(self.path)
        return is_more_than_chance and 2 * found >= len(self.needles)


class Search:
    def __init__(self, answers: Iterable[Answer]) -> None:
        self.answers = [answer for answer in answers if answer.needles]
        self._by_block: dict[bytes, list[Answer]] = defaultdict(list)
        # A short answer is looked for only in files of its own name.
        self._by_name: dict[str, list[Answer]] = defaultdict(list)
        for answer in self.answers:
            for needle in answer.needles:
                if len(needle) < 2 * _BLOCK:
                    self._by_name[_stem(answer.path)].append(answer)
                    continue
                for start in range(_BLOCK):
                    self._by_block[needle[start : start + _BLOCK]].append(answer)

    def answers_in(self, path: str, data: bytes) -> list[Answer]:
        if b"\0" in data[:8000]:
            return []
        text = _unescaped(data)
        is_a_diff = b"\n@@ -" in text
        text = (_DIFF_MARKS.sub(b"", text) if is_a_diff else text).translate(None, _IGNORED)
        blocks = self._by_block.keys() & _BLOCKS.findall(text)
        likely = {answer for block in blocks for answer in self._by_block[block]}
        likely.update(self._by_name.get(_stem(path), ()))
        counts = {answer: sum(needle in text for needle in answer.needles) for answer in likely}
        found = (
            one for one, count in counts.items() if one.is_in(path, count, is_a_diff=is_a_diff)
        )
        return sorted(found, key=lambda answer: answer[:3])


def answers_of(changes: CaseChanges) -> Iterator[Answer]:
    # Code that the fix only moves to another file is no secret.
    known = b"\0".join(_bare(one.before) for one in (*changes.solution, *changes.tests))
    parts: dict[Holds, list[Change]] = {"solution": changes.solution, "hidden tests": changes.tests}
    for holds, part in parts.items():
        for path in dict.fromkeys(change.path for change in part if not is_prose(change.path)):
            own = [change for change in part if change.path == path]
            every = [one for change in own for one in _needles(change)]
            needles = [one for one in _spread(every, 2 * _NEEDLES_OF_A_FILE) if one not in known]
            # A fix that only removes lines is known by those that are left.
            lines = [line for one in own for line in one.added or one.after.splitlines()]
            sample = frozenset(_spread(needles, _NEEDLES_OF_A_FILE))
            yield Answer(holds, (changes.case.id,), path, sample, _longest(lines))


def is_in_the_start(answer: Answer, changes: CaseChanges) -> bool:
    """Whether the case itself supplies such a file, as when a fix copies code that it had."""
    search, files = Search([answer]), changes.start.files.items()
    return any(search.answers_in(path, changes.text(entry).encode()) for path, entry in files)


def corpus_answers(start_of_file: bytes, cases: Sequence[Case]) -> Iterator[Answer]:
    """The corpus is known by its text around what the cases expect, and by its questions.

    So an answer by itself is never taken for it, and nor is a file that a case supplies.
    """
    written = start_of_file.decode(errors="ignore")
    text = _bare(written)
    places = [max(found.start() - _NEEDLE // 2, 0) for found in re.finditer(b"expected:", text)]
    around = [text[place : place + _NEEDLE] for place in places]
    lines = [line[:200] for line in written.split("\n")]
    asked = [case.question for case in _spread(cases, _NEEDLES_OF_A_CORPUS) if case.expected]
    if asked and not around:  # it is a data set, whose rows may be short
        rows = _bare(written.partition("\n")[2])
        around = [rows[place : place + _NEEDLE] for place in range(0, len(rows), _NEEDLE)]
    yield _of_the_corpus(around, lines)
    questions = _of_the_corpus([_bare(question)[-_NEEDLE:] for question in asked], asked)
    if len(questions.needles) >= _ENOUGH_OF_A_CORPUS:
        yield questions


def _of_the_corpus(pieces: Iterable[bytes], texts: Iterable[str]) -> Answer:
    needles = [piece for piece in dict.fromkeys(pieces) if len(piece) >= 2 * _BLOCK]
    lines = (line for text in texts for line in text.splitlines())
    sample = frozenset(_spread(needles, _NEEDLES_OF_A_CORPUS))
    return Answer("corpus", (), "", sample, _longest(lines))


def _longest(lines: Iterable[str]) -> tuple[str, ...]:
    distinct = {line.strip() for line in lines}
    return tuple(sorted(distinct, key=lambda line: (-len(line), line))[:_LINES_FOR_GREP])


def _needles(change: Change) -> Iterator[bytes]:
    """A piece of text across each place where two lines meet that did not before."""
    lines = _bare_lines(change.after)
    text, written = b"".join(lines), change.after.split("\n")
    if len(text) < _NEEDLE:
        said = sum(len(_bare(line)) for line in written if not _SAYS_NOTHING.match(line))
        yield from [text] if said >= _SHORTEST else []
        return
    old = list(filter(None, _bare_lines(change.before)))
    old_lines, old_pairs = set(old), set(pairwise((b"", *old)))
    place, previous = 0, b""
    for line, as_written in zip(lines, written, strict=True):
        if not line:
            continue
        # Imports and comments are much the same in any file.
        if (previous, line) not in old_pairs and not _SAYS_NOTHING.match(as_written):
            start = min(max(place - _NEEDLE // 4, 0), len(text) - _NEEDLE)
            yield text[start : start + _NEEDLE]
            if line not in old_lines:  # the change may lie at the far end of it
                yield text[: max(place + len(line), _NEEDLE)][-_NEEDLE:]
        place, previous = place + len(line), line


def _bare_lines(text: str) -> list[bytes]:
    data = text.encode(errors="replace").replace(b"\\n", b"").replace(b"\\t", b"")
    return data.translate(None, _IGNORED.replace(b"\n", b"")).split(b"\n")


def _bare(text: str) -> bytes:
    return _unescaped(text.encode(errors="replace")).translate(None, _IGNORED)


def _unescaped(data: bytes) -> bytes:
    return data.replace(b"\\n", b"\n").replace(b"\\t", b"\t")


def _stem(path: str) -> str:
    """A file's name without its endings. One that every package has is known by its folder."""
    file = PurePosixPath(path)
    stem = file.name.partition(".")[0]
    return f"{file.parent.name}/{stem}" if stem in _COMMON_NAMES else stem


def _spread(items: Sequence[_Item], most: int) -> Sequence[_Item]:
    """Up to `most` of the items, taken evenly."""
    return items[:: -(-len(items) // most) or 1]
