"""Cases, the files that they put in a room, and the corpus as a run stores it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from attrs import Factory, frozen
from msgspec import convert

from harness.errors import EvidenceError
from harness.records.fields import Positive, Seconds, Text

_NOT_BLANK = re.compile(r"\S")


@frozen(kw_only=True)
class File:
    """Text given inline as `content`, or a file or folder beside the corpus as `source`."""

    path: Text
    id: Text | None = None
    content: str | None = None
    source: Text | None = None
    executable: bool = False


@frozen(kw_only=True)
class Grader:
    command: tuple[str, ...]
    files: tuple[File, ...] = ()
    seconds: Seconds = 60.0
    submissions: Positive = 1
    solution: tuple[File, ...] = ()
    tests: tuple[Text, ...] = ()


@frozen(kw_only=True)
class Expected:
    answer: Text | None = None
    aliases: tuple[str, ...] = ()
    stale_answers: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    pattern: Text | None = None
    grader: Grader | None = None
    support: Any = None


@frozen(kw_only=True)
class Case:
    id: Text
    question: str
    files: tuple[File, ...] = ()
    arms: dict[str, tuple[File, ...]] = Factory(dict)
    control: tuple[File, ...] | None = None
    treatment: tuple[File, ...] | None = None
    expected: Expected | None = None
    category: str | None = None
    tier: str | None = None
    split: str | None = None
    support: Any = None
    metadata: Any = None

    @property
    def grader(self) -> Grader | None:
        return self.expected.grader if self.expected else None

    @property
    def files_by_arm(self) -> dict[str, tuple[File, ...]]:
        """What each arm adds; top-level `control` and `treatment` lists are arms too."""
        short = {"control": self.control, "treatment": self.treatment}
        return {arm: files for arm, files in short.items() if files is not None} | self.arms

    @property
    def every_file(self) -> list[File]:
        hidden = (*self.grader.files, *self.grader.solution) if self.grader else ()
        added = [file for files in self.files_by_arm.values() for file in files]
        return [*self.files, *added, *hidden]


def documents(text: str, **hooks: Any) -> Iterator[Any]:
    """The values of a JSON array or of JSON Lines, with numbers as they are spelt.

    So the answer 0.10 is "0.10" and never "0.1". Only a grader's two figures are numbers.
    """
    decoder, place = json.JSONDecoder(parse_int=str, parse_float=str, **hooks), 0
    while start := _NOT_BLANK.search(text, place):
        value, place = decoder.raw_decode(text, start.start())
        for document in value if isinstance(value, list) else [value]:
            for key in ("seconds", "submissions"):
                with suppress(KeyError, TypeError, ValueError):  # the record names what is wrong
                    grader = document["expected"]["grader"]
                    grader[key] = json.loads(grader[key])
            yield document


def stored_cases(raw: bytes) -> dict[str, Case]:
    """The cases of a run's corpus. No lint applies, so a new one cannot fail an old run."""
    try:
        cases = (convert(document, Case) for document in documents(raw.decode("utf-8-sig")))
        return {case.id: case for case in cases}
    except (ValueError, RecursionError) as error:
        raise EvidenceError(f"the run's corpus: {error}") from error
