"""Rows and reports with no text that an agent, a grader or a case supplied."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from attrs import evolve

from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.rows import Cause, Ending, Grading, Row, Turn

T = TypeVar("T")
WITHHELD = "(withheld)"
_IN_OUR_OWN_WORDS: tuple[Cause, ...] = (
    *("signal", "crash", "budget", "allowance", "queue", "suspended"),
    *("seconds", "tokens", "requests", "messages", "model", "price", "context", "drift"),
)


def without_quotes(sentence: str, rows: Iterable[Row]) -> str:
    """The sentence with a call's cause in place of each reason that may quote a program."""
    quoting = (row for row in rows if row.reason and row.cause not in _IN_OUR_OWN_WORDS)
    causes = {str(row.reason): row.cause for row in quoting if str(row.reason) in sentence}
    for reason in sorted(causes, key=len, reverse=True):
        sentence = sentence.replace(reason, f"its cause is `{causes[reason]}`")
    return sentence


def report_without_text(report: Report) -> Report:
    return evolve(report, reasons=(WITHHELD,) if report.reasons else ())


def row_without_text(row: Row, lock: Lock) -> Row:
    """The row with its figures, and with only those names that the lock has too."""
    names = _Names(lock, row.arm)
    scratch = row.scratch
    if scratch and scratch.listed_files:
        scratch = evolve(scratch, listed_files=names.each(scratch.listed_files))
    return evolve(
        row,
        answer=_text(row.answer),
        extracted=_text(row.extracted),
        reason=_text(row.reason),
        ending=_ending(row.ending),
        agent_ending=row.agent_ending and _ending(row.agent_ending),
        events=(),
        events_dropped=row.events_dropped + len(row.events),
        reads=names.keys(row.reads),
        outputs=names.keys(row.outputs),
        left_out=names.each(row.left_out),
        patch=row.patch and evolve(row.patch, files=names.keys(row.patch.files)),
        metrics=row.metrics and names.keys(row.metrics),
        scratch=scratch,
        stated=row.stated and evolve(row.stated, parts=names.keys(row.stated.parts)),
        turn=row.turn and _turn(row.turn, names),
        # Last, so that a new grade of the same work moves no other name's number.
        grading=row.grading and _grading(row.grading, names),
    )


class _Names:
    """Numbers one row's paths and names, so that the same one is still the same."""

    def __init__(self, lock: Lock, arm: str) -> None:
        metric = lock.measure.metric if lock.measure else None
        self._public = (
            lock.artifact_path(arm),
            metric,
            lock.grading.reward_part,
            "reward",
            "score",
        )
        self._numbers: dict[str, int] = {}

    def of(self, name: str) -> str:
        if name in self._public:
            return name
        return f"(withheld {self._numbers.setdefault(name, len(self._numbers) + 1)})"

    def each(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.of, names))

    def keys(self, by_name: Mapping[str, T]) -> dict[str, T]:
        return {self.of(name): value for name, value in by_name.items()}


def _text(text: str | None) -> str | None:
    return None if text is None else WITHHELD


def _ending(ending: Ending) -> Ending:
    return evolve(ending, detail=WITHHELD) if ending.detail else ending


def _grading(grading: Grading, names: _Names) -> Grading:
    scores = grading.scores and names.keys(grading.scores)
    return evolve(grading, scores=scores, set_aside=names.each(grading.set_aside))


def _turn(turn: Turn, names: _Names) -> Turn:
    carried = turn.carried and tuple(
        evolve(one, path=names.of(one.path), into=names.each(one.into)) for one in turn.carried
    )
    found, changes = names.keys(turn.found), names.keys(turn.changes)
    return evolve(turn, found=found, changes=changes, carried=carried)
