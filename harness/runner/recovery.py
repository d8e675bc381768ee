"""Taking up an open run where its journals leave off."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from harness.base.errors import EvidenceError
from harness.calls.context import marker_of
from harness.integrity import layout as names
from harness.integrity.approvals import check_chain
from harness.processes.orphans import end_marked
from harness.records.codec import decode, pretty
from harness.records.fields import now
from harness.records.formats import load_report
from harness.records.lock import Lock
from harness.records.report import Report
from harness.records.rows import Call, Ending, Observation, Request, Row
from harness.records.statements import Seal
from harness.rooms.workspace import clean_up_after
from harness.rules.calls.cost import CallCosts
from harness.rules.referee import Referee
from harness.rules.run_files import RunFiles
from harness.runner.budget import Margins
from harness.runner.keeping import with_ungraded_work
from harness.sandbox.kinds import sandbox_named
from harness.store.journal import Journal
from harness.store.open_run import OpenRun
from harness.store.references import ReferenceCheck

T = TypeVar("T")


def recovered(run: OpenRun, margins: Margins) -> Referee:
    """The referee as the journals leave it, with a row for every call that was lost."""
    lock = run.lock()
    _end_leftovers(run, lock)
    check_chain(run.signed, lock, run.read(names.LOCK))
    run_files = RunFiles.stored(lock, run.blobs.chunks)
    referee, references = Referee(lock, run_files), ReferenceCheck(run.has_blob, run_files.tree)
    references.check_inputs(lock, run.project())
    lost = {call.call: call for call in _records(run.calls_journal, Call)}
    for row in _records(run.rows_journal, Row):
        if row.call not in lost:
            raise EvidenceError(
                f"{names.CALLS} has no line for the row of call {row.call}", code="row-without-call"
            )
        references.check_row(row)
        referee.enter(lost.pop(row.call), row)
    costs: dict[int, CallCosts] = defaultdict(referee.costs.new_call)
    for line in _records(run.requests_journal, Request):
        margins.post(costs[line.call].of(line), line)
    run.recover()
    for call in lost.values():
        seen = Observation(ending=Ending("crash", "the harness died during this call"))
        work = referee.trials.stored_work(call) or _saved_work(run, call, references)
        seen = with_ungraded_work(lock, call, seen, work)
        row = referee.assemble(
            call, seen, costs[call.call], partial(round, call.elapsed + call.seconds_allowed, 6)
        )
        run.append(row)
        referee.enter(call, row)
    run.saved_work.discard_all()
    return referee


def _saved_work(run: OpenRun, call: Call, references: ReferenceCheck) -> Observation | None:
    """What the agent of a lost call had finished, unless a part of that was lost too."""
    if work := run.saved_work.load(call.call):
        with suppress(EvidenceError):
            references.check_evidence(work, f"the saved work of call {call.call}")
            return work
    return None


def seal_format_1(run: OpenRun) -> Report:
    """Close a run that release one began. It stays in its own format."""
    from harness.legacy.format1.closing import close

    lock = run.lock()
    _end_leftovers(run, lock)
    journals = run.calls_journal, run.requests_journal, run.rows_journal
    closing = close(run.path, *(journal.replay() for journal in journals))
    run.recover()
    for row in closing.rows:
        run.append_document(run.rows_journal, row)
    report = pretty(closing.report)
    run.close_with_seal(
        report, Seal(version=1, run_id=lock.run_id, sealed_at=now(), stopped=closing.stopped)
    )
    return load_report(report, names.REPORT)


def _end_leftovers(run: OpenRun, lock: Lock) -> None:
    """Processes go first, as one could start a container. Rooms go last, as both write there."""
    marker = marker_of(run.signed[0])
    end_marked(f"{marker}-")
    for isolation in {arm.runtime.isolation for arm in lock.arms.values()}:
        sandbox_named(isolation).clean_up(marker)
    clean_up_after(marker)


def _records(journal: Journal, kind: type[T]) -> Iterator[T]:
    for line in journal.replay():
        yield decode(kind, line, f"{journal.path.name}: line {journal.lines}")
