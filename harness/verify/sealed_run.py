"""A sealed run as the checks see it: each part is read once, when a check first needs it."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, starmap
from typing import NamedTuple, TypeVar

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.integrity.chain import raw_lines
from harness.integrity.envelopes import Signed, open_envelope
from harness.integrity.folder import RunFolder
from harness.integrity.policy import Policy
from harness.integrity.results import Finding, Name
from harness.integrity.signers import Signers
from harness.records.codec import decode
from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.rows import Call, Request, Row
from harness.records.statements import Approval, Seal, Withheld, Withholdable
from harness.rules.calls.cost import CallCosts
from harness.rules.referee import Referee
from harness.rules.revisions import require_known
from harness.rules.run_files import RunFiles, UnavailableError
from harness.rules.runs.spend import Spend

T = TypeVar("T")


class UnreadableError(EvidenceError):
    """A part of the run cannot be read. The check that owns it fails, and no other goes on."""

    def __init__(self, owner: Name, problem: EvidenceError) -> None:
        super().__init__(str(problem))
        self.owner = owner


class Requests(NamedTuple):
    """One call's requests, added up."""

    costs: CallCosts
    # The most that the agent, and the run, held just after one of this call's reservations.
    call_peak: int = 0
    run_peak: Spend = Spend()


class Line(NamedTuple):
    """A line of `calls.jsonl` or `rows.jsonl`. A row comes with its launch, if it has one."""

    number: int
    call: Call | None
    row: Row | None = None


@contextmanager
def _read_for(owner: Name) -> Iterator[None]:
    try:
        yield
    except UnreadableError:
        raise
    except EvidenceError as error:
        raise UnreadableError(owner, error) from error


def withheld_blobs(
    folder: RunFolder, seal: Signed[Seal], signers: Signers
) -> Mapping[str, Withholdable]:
    """What an export left out, by digest."""
    if not (folder.path / layout.WITHHELD).exists():
        return {}
    listed = open_envelope(Withheld, folder.read(layout.WITHHELD), layout.WITHHELD)
    listed.signer(signers)
    if listed.subjects != {layout.SEAL: seal.sha256}:
        raise EvidenceError(f"{layout.WITHHELD} belongs to another seal")
    return listed.predicate.blobs


def run_files_of(folder: RunFolder, lock: Lock, withheld: Mapping[str, str]) -> RunFiles:
    def chunks(digest: str) -> Iterable[bytes]:
        if digest in withheld:
            raise UnavailableError(f"the {withheld[digest]}")
        return folder.blobs.chunks(digest)

    return RunFiles.stored(lock, chunks)


class SealedRun:
    def __init__(self, folder: RunFolder, seal: Signed[Seal], policy: Policy) -> None:
        self.folder, self.seal, self.policy = folder, seal, policy

    @cached_property
    def withheld(self) -> Mapping[str, Withholdable]:
        with _read_for("files"):
            return withheld_blobs(self.folder, self.seal, self.policy.signers)

    @cached_property
    def approvals(self) -> list[Signed[Approval]]:
        with _read_for("approval"):
            return self.folder.approvals()

    @cached_property
    def lock(self) -> Lock:
        with _read_for("schemas"):
            lock = decode(Lock, self.folder.read(layout.LOCK), layout.LOCK)
            require_known(lock.rules.values())
            return lock

    @cached_property
    def judge(self) -> Referee:
        with _read_for("schemas"):
            try:
                return Referee(self.lock, run_files_of(self.folder, self.lock, self.withheld))
            except UnavailableError as error:
                raise EvidenceError(f"the rules cannot be applied without {error}") from error

    @cached_property
    def requests(self) -> dict[int, Requests]:
        """By the number of their call."""
        calls: dict[int, Requests] = {}
        total = Spend()
        for line in self._journal(layout.REQUESTS, Request):
            costs, call_peak, run_peak = calls.get(line.call) or Requests(
                self.judge.costs.new_call()
            )
            total = total.minus(costs.held)
            with _read_for("limits"):
                costs.of(line).post(line)
            total = total.plus(costs.held)
            if line.event == "reserved":
                call_peak = max(call_peak, costs.agent.held.tokens)
                run_peak = Spend(*map(max, run_peak, total))
            calls[line.call] = Requests(costs, call_peak, run_peak)
        return calls

    @cached_property
    def report(self) -> Report:
        """As it is computed again, once every line has been read."""
        return self.judge.report(self.approvals[-1].predicate.limits, self.seal.predicate.stopped)

    def approval_of(self, call: Call) -> Approval:
        if call.approval > len(self.approvals):
            problem = EvidenceError(
                f"call {call.call} names an approval that the run does not have"
            )
            raise UnreadableError("approval", problem)
        return self.approvals[call.approval - 1].predicate

    def lines(self) -> Iterator[Line]:
        """Launches and rows, in the order in which they were written.

        The judge takes in each row once the checks have seen it, as it did in the run.
        """
        in_flight: dict[int, Call] = {}
        calls = enumerate(self._journal(layout.CALLS, Call), 1)
        waiting = next(calls, None)
        for number, row in enumerate(self._journal(layout.ROWS, Row), 1):
            while waiting and waiting[1].rows_before < number:
                in_flight[waiting[1].call] = waiting[1]
                yield Line(*waiting)
                waiting = next(calls, None)
            yield Line(number, call := in_flight.pop(row.call, None), row)
            if call:
                self.judge.enter(call, row)
        yield from starmap(Line, chain([waiting] if waiting else [], calls))

    def _journal(self, name: str, kind: type[T]) -> Iterator[T]:
        with _read_for("schemas"):
            for number, line in enumerate(raw_lines(self.folder.file(name)), 1):
                yield decode(kind, line, f"{name}: line {number}")


# A check that follows the journals.
Checking = Generator[None, Line | None, Finding]
