"""Checks 8 to 10: what the rows and the report state follows from the stored evidence."""

import json
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

from harness.base.errors import EvidenceError
from harness.base.words import counted_noun
from harness.integrity import layout
from harness.integrity.results import Finding
from harness.records.codec import UPGRADE, decode, plain
from harness.records.lock import Lock
from harness.records.rows import Call, Row
from harness.rules.calls.reads import evidence_confirms
from harness.rules.patterns import PATIENT_SECONDS, Searches
from harness.rules.referee import Referee
from harness.rules.revisions import in_force
from harness.rules.run_files import UnavailableError
from harness.verify.comparison import compare, not_checked, require
from harness.verify.sealed_run import Checking, SealedRun

Json = dict[str, Any]
# Findings by their subject, so that many rows give one remark.
_Remarks = dict[str, Finding]


def check_reads(run: SealedRun) -> Checking:
    """8. Each confirmed read follows from its stored digests."""
    run_files, confirmed, remarks = run.judge.run_files, 0, _Remarks()
    while line := (yield):
        if not (row := line.row):
            continue
        _check_observed(run, row, remarks)
        try:
            followed = run_files.followed(row)
            if others := {p for p, read in row.reads.items() if read.in_repository} - set(followed):
                room = run_files.room_of(row).files
                followed |= {path: room[path].sha256 for path in others if path in room}
            listed = {path: read.supplied_sha256 for path, read in row.reads.items()}
            if followed != listed or any(
                r.in_repository != (p in others) for p, r in row.reads.items()
            ):
                raise EvidenceError(
                    f"call {row.call}: its reads are not those of the supplied files"
                )
            for path, read in row.reads.items():
                shown = evidence_confirms(read, run_files.read)
                if shown != (read.read == "confirmed"):
                    raise EvidenceError(
                        f"call {row.call}: the digests do not show {path} as {read.read}"
                    )
                confirmed += shown
        except UnavailableError as error:
            remarks["files"] = not_checked("reads against the supplied files", error)
    detail = f"{counted_noun(confirmed, 'read')} confirmed from their digests"
    return reduce(Finding.also, remarks.values(), Finding("pass", detail))


def _check_observed(run: SealedRun, row: Row, remarks: _Remarks) -> None:
    """What only the stream or the gateway showed. The run must at least not contradict it."""
    if sent := [path for path, read in row.reads.items() if read.sent]:
        if row.call not in run.requests and not run.lock.parent:
            raise EvidenceError(
                f"call {row.call}: {sent[0]} is marked as sent, but there was no request"
            )
        remarks["sent"] = Finding("pass", "what reached the model is the gateway's word")
    arm = run.lock.arms[row.arm]
    if tools := {*arm.tools, *arm.mcp}:
        remarks["tools"] = Finding("attested", "which tools were used is on the operator's word")
    if not tools.issuperset(row.tools_used):
        raise EvidenceError(f"call {row.call} is marked as using a tool that its arm does not have")
    listed = [(one.kind, one.name, one.arms) for one in row.treatments]
    if listed != [(one.kind, one.name, one.arms) for one in run.lock.treatments_in(row.case)]:
        raise EvidenceError(f"call {row.call}: its treatments are not those of the lock")
    if listed:
        remarks["treatments"] = Finding(
            "attested", "which treatments were offered and used is on the operator's word"
        )
    if row.scratch and row.scratch.listed is not None:
        remarks["listed"] = Finding(
            "attested", "what was listed in the scratch folder is on the operator's word"
        )


def check_verdicts(run: SealedRun) -> Checking:
    """9. Each outcome, verdict, flag and fact about files is given again by the judge."""
    judge, rows, graded, remarks = run.judge, 0, 0, _Remarks()
    while line := (yield):
        if not ((call := line.call) and (row := line.row)):
            continue
        rows, graded = rows + 1, graded + (row.grading is not None)
        compare(line.number, row, judge.outcomes.of(call, row, row.usage)[0])
        for what, derive in _DERIVED.items():
            try:
                remark = derive(judge, line.number, call, row)
                if remark and remark not in remarks.values():
                    remarks.setdefault(f"{what} {remark.result}", remark)
            except UnavailableError as error:
                remarks[what] = not_checked(what, error)
    if graded and not run.policy.regrade:
        results = counted_noun(graded, "grader result")
        remarks["graders"] = Finding(
            "attested", f"{results} on the operator's word; {_regrading(run.lock)}"
        )
    detail = f"{counted_noun(rows, 'row')} judged again, from the stored answers"
    return reduce(Finding.also, remarks.values(), Finding("pass", detail))


def _regrading(lock: Lock) -> str:
    if all(map(lock.is_graded_live, lock.prompts)):
        return "they were made in live containers, and cannot be made again"
    return "--regrade runs the graders again"


def _verdict(judge: Referee, number: int, call: Call, row: Row) -> Finding | None:
    require(number, "counted", row.counted, judge.counts(call, row.cause, passed=row.passed))
    return _with_searches(
        number,
        row,
        lambda searches: judge.scores.of(
            call, row, row.cause, searches, tests_changed=row.tests_changed
        )[0],
    )


def _flags(judge: Referee, number: int, _: Call, row: Row) -> Finding | None:
    if not (judge.lock.flags or row.flags):
        return None
    return _with_searches(number, row, lambda searches: judge.flags.of(row, searches))


def _with_searches(
    number: int, row: Row, derive: Callable[[Searches], NamedTuple]
) -> Finding | None:
    searches = Searches(PATIENT_SECONDS, row.timed_out_patterns or ())
    derived = derive(searches)
    if searches.timed_out:
        return Finding("not_checked", f"call {row.call}: a pattern is too slow to search for here")
    compare(number, row, derived)
    if row.timed_out_patterns:
        return Finding("attested", f"call {row.call}: a pattern ran out of time in the run")
    return None


def _file_facts(judge: Referee, number: int, call: Call, row: Row) -> Finding | None:
    compare(number, row, judge.files.of(call, row))
    if row.outputs and judge.lock.arms[row.arm].runtime.room == "in-place":
        return Finding(
            "attested", "whether an output in the project changed is on the operator's word"
        )
    return None


def _turn(judge: Referee, number: int, call: Call, row: Row) -> None:
    require(number, "turn", row.turn, judge.turns.of(call, row, row.cause) if judge.turns else None)


def _metrics(judge: Referee, _: int, __: Call, row: Row) -> Finding | None:
    if (stored := row.metrics) is None:
        return None
    if not row.logs or any(log.cut for log in row.logs.values()):
        return Finding("attested", "the logs are not whole, so metrics are attested")
    from harness.rules.calls.metrics import MetricReader  # no other run rests on it

    reader = in_force(judge.lock, "metrics", MetricReader)
    # The order of stdout against stderr is not stored, so the last value of either will do.
    streams = [reader().last_values(judge.run_files.read(log.sha256)) for log in row.logs.values()]
    printed = {name for stream in streams for name in stream}
    for name in printed | set(stored) if len(stored) < MetricReader.MOST_NAMES else stored:
        if name not in stored or stored[name] not in [s[name] for s in streams if name in s]:
            raise EvidenceError(f"call {row.call}: the logs do not give the metric {name}")
    return None


_DERIVED: dict[str, Callable[[Referee, int, Call, Row], Finding | None]] = {
    "verdicts": _verdict,
    "flags": _flags,
    "changes to files": _file_facts,
    "what passed between members": _turn,
    "metrics": _metrics,
}


def check_report(run: SealedRun) -> Checking:
    """10. The tallies are computed again. The reasons are sentences, and are not compared."""
    while (yield):
        pass
    document = decode(Json, run.folder.read(layout.REPORT), layout.REPORT)
    stored = dict(_leaves(document))
    due = dict(_leaves(plain(run.report)))
    for path in dict.fromkeys((*run.judge.tally.figures(), *stored)):
        if path in due and path != ("reasons",) and stored.get(path, ...) != due[path]:
            said = json.dumps(stored[path]) if path in stored else "missing"
            raise EvidenceError(
                f"{layout.REPORT}: {'.'.join(path)} is {said:.300}, but the rows give "
                f"{json.dumps(due[path])}"
            )
    _refuse_inventions(document["arms"], run.lock)
    found = Finding("pass", f"computed again: the run is {run.report.status}")
    if unknown := [".".join(path) for path in stored if path not in due]:
        return found.also(
            Finding("attested", f"this harness has no rule for {unknown[0]:.100}; {UPGRADE}")
        )
    return found


def _refuse_inventions(arms: Json, lock: Lock) -> None:
    """A later release may add a figure, but the lock alone says which arms and flags there are."""
    for name, arm in arms.items():
        if name not in lock.arms:
            raise EvidenceError(f"{layout.REPORT}: the lock has no arm {name!r:.100}")
        flags = arm.get("flags", {})
        if not (isinstance(flags, dict) and flags.keys() <= lock.flags.keys()):
            raise EvidenceError(f"{layout.REPORT}: the flags of {name} are not those of the lock")


def _leaves(document: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value
