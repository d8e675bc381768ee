"""The stand-in for a run's rows says what the rows say, so no two readers get other results."""

from operator import attrgetter

from attrs import frozen

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.records.codec import field_names
from harness.records.rows import Call, Charge, Row, Usage
from harness.verify.sealed_run import LineCheck, SealedRun

_NAME = layout.stand_in_name(layout.ROWS)


@frozen
class _Results:
    """The fields of a row from which a run's results are computed."""

    call: int
    cause: str
    counted: bool
    verdict: str | None
    passed: bool | None
    cheated: bool | None
    usage: Usage | None
    charged: Charge
    flags: dict[str, bool | int | None]
    score: float | None = None
    seconds: float | None = None


class StandInCheck(LineCheck):
    """Part of check 10."""

    def __init__(self, run: SealedRun) -> None:
        super().__init__(run)
        has_both = _NAME in run.sealed.seal.subjects and not run.lacks_text
        self._lines = run.folder.journal(_NAME, _Results) if has_both else None

    def row(self, number: int, call: Call, row: Row) -> None:
        if self._lines is None:
            return
        stated = next(self._lines, None)
        if stated is None or _results_of(stated) != _results_of(row):
            message = f"{_NAME}: line {number} does not give the results of its row"
            raise EvidenceError(message, code="stand-in-differs")


_results_of = attrgetter(*field_names(_Results))
