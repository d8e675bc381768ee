"""Closing a run that release one left open, in its own format."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from harness.base.errors import EvidenceError
from harness.legacy.format1.checklist import run_files_of
from harness.legacy.format1.fields import decode, fields_of, plain
from harness.legacy.format1.folder import CALLS, LOCK, REQUESTS, ROWS, RunFolder
from harness.legacy.format1.grading import flag_value
from harness.legacy.format1.judge import Judge
from harness.legacy.format1.rows import Call, Ending, Observation, Place, Read, Request, Row
from harness.legacy.format1.spend import CallCosts, cost_of
from harness.legacy.format1.statements import check_chain


class Closing(NamedTuple):
    """What the run still lacks: a row for each call that was lost, its report, and why it ended."""

    rows: list[dict[str, Any]]
    report: dict[str, Any]
    stopped: str | None


def close(
    path: Path, calls: Iterable[bytes], requests: Iterable[bytes], rows: Iterable[bytes]
) -> Closing:
    """The caller proves each line of the three journals to be the operator's."""
    folder = RunFolder(path)
    lock, approvals = folder.lock(), folder.approvals()
    check_chain(approvals, lock, folder.read(LOCK))
    judge = Judge(lock, run_files_of(folder, lock, {}))
    lost = {call.call: call for call in (decode(Call, line, CALLS) for line in calls)}
    for row in (decode(Row, line, ROWS) for line in rows):
        if row.call not in lost:
            raise EvidenceError(f"{CALLS} has no line for the row of call {row.call}")
        judge.enter(lost.pop(row.call), row)
    costs = {number: CallCosts(lock.prices) for number in lost}
    for request in (decode(Request, line, REQUESTS) for line in requests):
        if request.call in costs:
            costs[request.call].post(request)
    written = []
    for call in lost.values():
        row = _lost_row(judge, call, costs[call.call])
        judge.enter(call, row)
        written.append(plain(row))
    stopped: str | None = "sealed by hand before its end"
    if failed := judge.trials.ended_diagnostic:
        stopped = None if failed.counted else f"call {failed.call}: {failed.reason}"
    report = judge.report(approvals[-1].predicate.limits, stopped)
    return Closing(written, plain(report), stopped if stopped in report.reasons else None)


def _lost_row(judge: Judge, call: Call, costs: CallCosts) -> Row:
    seen = Observation(ending=Ending("crash", "the harness died during this call"))
    cost = cost_of(judge.lock, call, seen, costs)
    conduct = judge.conduct(call, seen, cost.usage)
    followed = judge.run_files.followed(call.case, call.arm, call.input)
    fields: dict[str, Any] = fields_of(call, Place) | fields_of(seen, Observation)
    fields["reads"] = {path: Read(supplied_sha256=digest) for path, digest in followed.items()}
    for part in (cost, conduct, judge.score(call, seen, conduct, 0), judge.marks(call, seen)):
        fields |= part._asdict()
    read = judge.run_files.read
    flags = {name: flag_value(flag, seen, read, 0) for name, flag in judge.lock.flags.items()}
    return Row(**fields, flags=flags, elapsed=round(call.elapsed + call.seconds_allowed, 6))
