"""A sealed run as the replay sees it, and the interface of the checks that follow its lines."""

from collections.abc import Callable
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, NamedTuple, cast

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.integrity.checks import Sealed
from harness.integrity.findings import Finding, owned_by
from harness.records.codec import decode, plain
from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.rows import Call, Request, Row
from harness.records.statements import RunLimits
from harness.rules.calls.cost import CallCosts
from harness.rules.referee import Referee
from harness.rules.revisions import require_known
from harness.rules.run_files import UnavailableError
from harness.rules.runs.spend import Spend
from harness.store.folder import RunFolder
from harness.verify.provenance import provenance_of


class Requests(NamedTuple):
    """One call's requests, added up."""

    costs: CallCosts
    # The most that the agent, and the run, held just after one of this call's reservations.
    call_peak: int = 0
    run_peak: Spend = Spend()


class SealedRun:
    """Raises `EvidenceError` if the lock or the corpus cannot be read, or a rule is unknown."""

    def __init__(self, folder: RunFolder, sealed: Sealed, *, will_regrade: bool) -> None:
        self.folder, self.sealed, self.will_regrade = folder, sealed, will_regrade
        self.lock = decode(Lock, folder.read(layout.LOCK), layout.LOCK)
        self.lacks_text = folder.lacks_text
        require_known(self.lock.rules.values())
        try:
            self.run_files = folder.run_files(self.lock, sealed.withheld)
            self.referee = Referee(self.lock, self.run_files)
        except UnavailableError as error:
            raise EvidenceError(
                f"the rules cannot be applied without {error}", code="withheld"
            ) from error
        self.provenance = provenance_of(self.referee)

    @cached_property
    def requests(self) -> dict[int, Requests]:
        """The requests of each call that made any, by its number."""
        calls: dict[int, Requests] = {}
        total = Spend()
        with owned_by("schemas"):
            for line in self.folder.journal(layout.REQUESTS, Request):
                so_far = calls.get(line.call) or Requests(self.referee.costs.new_call())
                costs, call_peak, run_peak = so_far
                total = total.minus(costs.held)
                with owned_by("limits"):
                    costs.of(line).post(line)
                total = total.plus(costs.held)
                if line.event == "reserved":
                    call_peak = max(call_peak, costs.agent.held.tokens)
                    run_peak = run_peak.at_least(total)
                calls[line.call] = Requests(costs, call_peak, run_peak)
        return calls

    @cached_property
    def report(self) -> Report:
        """The report as it is computed again. Ask only once every line has been replayed."""
        limits = self.sealed.approvals[-1].predicate.limits
        return self.referee.report(limits, self.sealed.seal.predicate.stopped)

    def require_text(self) -> None:
        if self.lacks_text:
            raise UnavailableError("the rows' text")

    def limits_of(self, call: Call) -> RunLimits:
        return self.sealed.approval_of(call.call, call.approval).limits


class LineCheck:
    """A check that follows the journals, so that a run is read once and never held in memory.

    It is given each launch and each row in the order in which they were written, with the number
    of its line. Any method fails the check by raising `EvidenceError`.
    """

    def __init__(self, run: SealedRun) -> None:
        self.run, self.lock, self.referee = run, run.lock, run.referee

    def start(self) -> None:
        pass

    def launch(self, number: int, call: Call) -> None:
        pass

    def row(self, number: int, call: Call, row: Row) -> None:
        """The referee has not yet taken this row in, just as when it made the row."""

    def finish(self) -> Finding | None:
        return None


def compare(number: int, row: Row, derived: NamedTuple) -> None:
    """Hold a row against what a rule derives from its evidence.

    Only the rule's own fields are compared, so a field that is added to rows breaks none.
    """
    if derived != _stored(type(derived))(row):
        for name, due in derived._asdict().items():
            require(number, name, getattr(row, name), due)


@cache
def _stored(part: type) -> Callable[[Row], tuple[Any, ...]]:
    """A function that gives a row's values for the fields of this named tuple."""
    names = cast("NamedTuple", part)._fields
    return attrgetter(*names) if len(names) > 1 else lambda row: (getattr(row, names[0]),)


def require(number: int, name: str, stored: object, due: object) -> None:
    if stored != due:
        raise EvidenceError(
            f"{layout.ROWS}: line {number}: {name} is {plain(stored)!r:.300}, "
            f"but the evidence gives {plain(due)!r:.300}",
            code="row-differs",
        )


def not_checked(what: str, error: UnavailableError) -> Finding:
    return Finding("not_checked", f"{what} cannot be checked without {error}")
