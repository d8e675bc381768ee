"""Cases, and the files that they put in a room."""

from typing import Any

from attrs import Factory, frozen

from harness.records.fields import Positive, Seconds, Text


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
