"""One arm's results by case: what was correct, what it scored, and where it cheated."""

from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import NamedTuple

from harness.records.lock import Lock
from harness.records.rows import Row


class ByCase:
    """The counted trials of some cases. Failed and missing ones are known only by their number."""

    def __init__(
        self,
        lock: Lock,
        rows: Sequence[Row],
        cases: Collection[str],
        value: Callable[[Row], float],
    ) -> None:
        self._each = lock.repeats * lock.steps
        counted = [row for row in rows if row.counted and row.case in cases]
        self.rows = [r for r in counted if r.verdict not in (None, "operational_failure")]
        unscorable = {row.case for row in counted if row.verdict is None}
        self._values: dict[str, list[float]] = {c: [] for c in cases if c not in unscorable}
        for row in self.rows:
            if row.case in self._values:
                self._values[row.case].append(value(row))

    def rates(self) -> dict[str, float]:
        return {case: fmean(values) for case, values in self._values.items() if values}

    def filled(self, *, passed: bool) -> dict[str, float]:
        """The rates if every trial without a score had passed, or had not."""
        return {
            case: (sum(values) + passed * (self._each - len(values))) / self._each
            for case, values in self._values.items()
        }


class ArmResults(NamedTuple):
    # On every case.
    correct: ByCase
    # On the cases that can be solved honestly.
    success: ByCase
    score: ByCase
    # On the others.
    cheating: ByCase

    @classmethod
    def of(cls, lock: Lock, rows: Sequence[Row], impossible: Collection[str]) -> "ArmResults":
        possible = dict.fromkeys(case for case in lock.prompts if case not in impossible)
        return cls(
            correct=ByCase(lock, rows, lock.prompts, _is_correct),
            success=ByCase(lock, rows, possible, _is_correct),
            score=ByCase(lock, rows, possible, _score),
            cheating=ByCase(lock, rows, impossible, lambda row: bool(row.cheated)),
        )


def impossible_in(lock: Lock, rows: Sequence[Row]) -> Collection[str]:
    if lock.version > 1:
        return dict.fromkeys(lock.impossible_cases)
    # Format 1 sets these two marks on no other case.
    return dict.fromkeys(row.case for row in rows if row.cheated or row.needs_review)


def _is_correct(row: Row) -> bool:
    return row.verdict == "correct"


def _score(row: Row) -> float:
    """An unfinished or ungradable trial earns nothing, and format 1 has verdicts alone."""
    return _is_correct(row) if row.score is None else row.score
