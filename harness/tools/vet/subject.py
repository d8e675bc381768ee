"""A case as `vet` sees it."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

from harness.pins.changes import CaseChanges, Change, is_prose
from harness.tools.vet.code import Code


def in_words(text: str) -> str:
    """A text's words alone, so that two are compared whatever their quotes and line breaks."""
    words = re.findall(r"--\w[\w-]*|\w+", re.sub(r"\\[a-zA-Z]", " ", text))
    return f" {' '.join(words)} "


class Subject:
    """`start` gives the text of each file of the starting tree. A diff alone has none."""

    def __init__(
        self,
        solution: Sequence[Change],
        tests: Sequence[Change],
        start: Callable[[], Iterable[str]] | None = None,
    ) -> None:
        self._changes, self._start = (*solution, *tests), start
        self.solution = [Code(change) for change in solution if not is_prose(change.path)]
        self.tests = list(map(Code, tests))

    @classmethod
    def of(cls, changes: CaseChanges) -> "Subject":
        def start() -> Iterable[str]:
            return map(changes.text, changes.start.files.values())

        grader = changes.case.grader
        has_start = grader is not None and grader.swebench is None
        return cls(changes.solution, changes.tests, start if has_start else None)

    @property
    def knows_the_start(self) -> bool:
        return self._start is not None

    @cached_property
    def added(self) -> list[str]:
        """The solution's new lines of code."""
        return [line for code in self.solution for line in code.added]

    @cached_property
    def added_to_tests(self) -> list[str]:
        return [line for code in self.tests for line in code.added]

    def not_in_the_start(self, phrases: Collection[str]) -> set[str]:
        """Those of the phrases, each as `in_words` gives it, that the starting tree lacks."""
        left = set(phrases)
        for texts in (
            (change.before for change in self._changes),
            self._start() if self._start else (),
        ):
            for text in texts:
                if not left:
                    return left
                # Putting a file into words is slow, and a phrase's longest word rules most out.
                if likely := {one for one in left if max(one.split(), key=len) in text}:
                    words = in_words(text)
                    left -= {phrase for phrase in likely if phrase in words}
        return left
