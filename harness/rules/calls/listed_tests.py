"""`listed-tests-v1`: the required tests that a grader keeps in a file."""

from collections.abc import Callable

import msgspec
from attrs import evolve

from harness.records.corpus import Case

ROLE = "listed-tests"


class ListedTests:
    """`read` gives the bytes of a `source`. Each file is read once, however many cases share it."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read
        self._lists: dict[str, tuple[str, ...]] = {}

    def filled_in(self, case: Case) -> Case:
        """The case, with its file's tests after those of `must_pass`. Raises `ValueError`."""
        grader = case.grader
        if grader is None or (source := grader.must_pass_file) is None:
            return case
        if source not in self._lists:
            text = self._read(source).decode("utf-8-sig")
            self._lists[source] = msgspec.json.decode(text, type=tuple[str, ...])
        every = dict.fromkeys((*grader.must_pass, *self._lists[source]))
        return case.with_grader(evolve(grader, must_pass=tuple(every)))
