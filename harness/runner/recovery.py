"""Taking up an open run where its journals leave off."""

from collections.abc import Mapping
from functools import partial

from harness.errors import EvidenceError
from harness.judge.ruling import Judge
from harness.judge.run_files import RunFiles
from harness.judge.spend import CallCosts
from harness.plans.corpus import parse_corpus
from harness.records.corpus import Case
from harness.records.rows import Call, Ending, Observation, Request, Row
from harness.runner.context import clean_up_after, marker_of
from harness.store import layout as names
from harness.store.open_run import OpenRun
from harness.trust.approvals import check_chain


def recovered(run: OpenRun, cases: Mapping[str, Case] | None) -> Judge:
    """The judge's books as the journals leave them, with a row for every call that was lost."""
    lock, data = run.lock(), run.read(names.LOCK)
    clean_up_after(lock, marker_of(run.signed[0]))
    check_chain(run.signed, lock, data)
    cases = cases or parse_corpus(run.blobs.read(lock.corpus_sha256), "the run's corpus")
    judge = Judge(lock, RunFiles(lock, cases, run.blobs.read))
    lost = {call.call: call for call in run.calls.replay(Call)}
    for row in run.rows.replay(Row):
        if row.call not in lost:
            raise EvidenceError(f"{names.CALLS} has no line for the row of call {row.call}")
        judge.enter(lost.pop(row.call), row)
    costs = {number: CallCosts(lock.prices) for number in lost}
    for line in run.requests.replay(Request):
        if line.call in costs:
            costs[line.call].post(line)
    run.recover()
    for call in lost.values():
        seen = Observation(ending=Ending("crash", "the harness died during this call"))
        row = judge.assemble(
            call, seen, costs[call.call], partial(round, call.elapsed + call.seconds_allowed, 6)
        )
        run.append(row)
        judge.enter(call, row)
    return judge
