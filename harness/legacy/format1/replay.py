"""Checks 4 to 9: going through the journals in the order they were written, beside the judge."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from harness.base.digests import sha256
from harness.base.errors import EvidenceError
from harness.legacy.format1.corpus import UnavailableError
from harness.legacy.format1.evidence import evidence_confirms, last_values
from harness.legacy.format1.fields import counted_noun, decode, field_names, plain
from harness.legacy.format1.findings import Findings, Name
from harness.legacy.format1.folder import (
    BLOBS,
    CALLS,
    LOCK,
    REQUESTS,
    ROWS,
    Reference,
    RunFolder,
    of_lock,
    of_row,
)
from harness.legacy.format1.grading import PATIENT_SECONDS, TooSlowError, flag_value
from harness.legacy.format1.judge import Conduct, Judge, Marks, Score
from harness.legacy.format1.lock import Tree
from harness.legacy.format1.rows import Call, Place, Request, Row
from harness.legacy.format1.spend import CallCosts, Cost, Spend, cost_of
from harness.legacy.format1.statements import Approval, Signed, lapsed
from harness.legacy.format1.trials import Trial, first_steps, trial_of

Line = TypeVar("Line", Call, Request, Row)
_METRIC_NAMES = 1_000
_ATTESTED = "reads follow from their digests; the use of tools and the scratch facts are attested"

# Times are stored to the microsecond, and a supervisor's clock starts a little after the run's.
_SLACK_SECONDS = 0.001
_place_of = attrgetter(*field_names(Place))
_STORED = {part: attrgetter(*part._fields) for part in (Cost, Conduct, Score, Marks)}


class _UnfollowableError(Exception):
    """The journals contradict the plan, so that later checks have nothing to stand on."""


class _Requests(NamedTuple):
    costs: CallCosts
    # The most that the call, and the run, held just after one of this call's reservations.
    call_peak: int = 0
    run_peak: Spend = Spend()


class Replay:
    def __init__(
        self,
        folder: RunFolder,
        judge: Judge,
        approvals: Sequence[Signed[Approval]],
        sealed: set[str],
        found: Findings,
    ) -> None:
        self.graded = 0
        self._folder, self._judge, self._found = folder, judge, found
        self._lock, self._run_files = judge.lock, judge.run_files
        self._approvals = [signed.predicate for signed in approvals]
        self._anchor = approvals[0].sha256
        self._blobs = {name.removeprefix(f"{BLOBS}/") for name in sealed}
        self._requests: dict[int, _Requests] = {}
        self._flying: dict[Trial, Call] = {}
        self._written_order = first_steps(self._lock) if self._lock.kind == "diagnostic" else None
        self._launched = self._rows = self._confirmed = self._lines = 0
        self._approval = 1
        self._trees: set[str] = set()

    def run(self) -> bool:
        """False if the journals could not be followed to their end."""
        try:
            self._check_blobs(of_lock(self._lock), LOCK)
            self._add_up_requests()
            self._follow()
        except _UnfollowableError as error:
            self._found.fail("trials", str(error))
            return False
        rows, note = counted_noun(self._rows, "row"), self._found.note
        note("chain", "pass", f"{counted_noun(self._lines, 'line')} in order")
        note("schemas", "pass", "the lock, the report and every line are of format version 1")
        note(
            "trials",
            "pass",
            f"{rows} for as many launches, of {counted_noun(self._lock.trials, 'planned trial')}",
        )
        note("limits", "pass", "costs added up again; nothing was launched past a limit")
        note(
            "reads", "pass", f"{counted_noun(self._confirmed, 'read')} confirmed from their digests"
        )
        note("verdicts", "pass", f"{rows} judged again, from the stored answers")
        return True

    def _journal(self, name: str, kind: type[Line]) -> Iterator[Line]:
        prev = self._anchor
        for number, line in enumerate(self._folder.lines(name), 1):
            record = decode(kind, line, f"{name}: line {number}")  # 5
            if record.prev != prev or line[-1] != 10:  # 4
                self._found.fail(
                    "chain", f"{name}: line {number} does not follow the one before it"
                )
            prev = sha256(line[:-1])
            self._lines += 1
            yield record

    def _follow(self) -> None:
        calls = self._journal(CALLS, Call)
        call = next(calls, None)
        for row in self._journal(ROWS, Row):
            while call is not None and call.rows_before <= self._rows:
                self._check_launch(call)
                call = next(calls, None)
            self._rows += 1
            self._check_row(row)
        if unanswered := next(iter(self._flying.values()), call):
            raise _UnfollowableError(f"call {unanswered.call} was launched, but has no row")
        if self._requests:
            self._found.fail("limits", f"{REQUESTS}: there is no call {min(self._requests)}")

    def _add_up_requests(self) -> None:
        total = Spend()
        for line in self._journal(REQUESTS, Request):
            costs, call_peak, run_peak = self._requests.get(line.call) or _Requests(
                CallCosts(self._lock.prices)
            )
            before = costs.held
            with self._found.checking("limits"):
                costs.post(line)
            total = total.plus(costs.held).plus(Spend(-before.tokens, -before.usd))
            if line.event == "reserved":
                call_peak = max(call_peak, costs.held.tokens)
                run_peak = Spend(max(run_peak.tokens, total.tokens), max(run_peak.usd, total.usd))
            self._requests[line.call] = _Requests(costs, call_peak, run_peak)

    def _check_launch(self, call: Call) -> None:
        lock, fail, trial = self._lock, self._found.fail, trial_of(call)
        self._launched += 1
        standing = self._judge.trials.standing(trial)
        # 6
        if call.call != self._launched or call.rows_before != self._rows:
            raise _UnfollowableError(f"{CALLS}: line {self._launched} is out of turn")
        if standing is None or trial in self._flying or self._judge.trials.ended_diagnostic:
            raise _UnfollowableError(
                f"call {call.call} is for a trial that was not planned or not due"
            )
        if call.attempt != standing.attempt or call.submission != standing.submission:
            fail("trials", f"call {call.call} is not the next attempt at its trial")
        if call.input != standing.input:
            fail("trials", f"call {call.call} did not start from the output of the step before it")
        if (
            self._written_order
            and call.attempt == call.step == 1
            and trial != next(self._written_order, None)
        ):
            fail("trials", f"call {call.call} is not in the diagnostic's written order")
        try:
            pinned = lock.prompts[call.case][call.arm]
            if call.prompt != (
                sha256(self._judge.prompt(trial, standing)) if standing.feedback else pinned
            ):
                fail("trials", f"call {call.call} was not given the pinned prompt")
        except UnavailableError as error:
            self._lost("trials", "the prompts of later submissions", error)
        self._flying[trial] = call
        self._check_permission(call)

    def _check_permission(self, call: Call) -> None:
        lock, fail = self._lock, self._found.fail
        # 2
        if not self._approval <= call.approval <= len(self._approvals):
            raise _UnfollowableError(f"call {call.call} names an approval that was not in force")
        self._approval, approval = call.approval, self._approvals[call.approval - 1]
        if problem := lapsed(approval, call.started):
            fail("approval", f"call {call.call} was launched at {call.started}, but {problem}")
        # 7
        totals = self._judge.totals
        if problem := totals.no_room(approval.limits, call.approval, call.call, call.elapsed):
            fail("limits", f"call {call.call} was launched though {problem}")
        most = min(lock.limits.seconds_per_call, approval.limits.seconds - call.elapsed)
        if call.seconds_allowed > most + _SLACK_SECONDS or call.elapsed < totals.seconds:
            fail("limits", f"call {call.call} was allowed more seconds than were left")
        if len(self._flying) > lock.concurrency:
            fail("limits", f"call {call.call} ran beside more calls than the plan allows")

    def _check_row(self, row: Row) -> None:
        call = self._flying.pop(trial_of(row), None)
        if call is None or _place_of(call) != _place_of(row):  # 6
            raise _UnfollowableError(f"{ROWS}: line {self._rows} is the row of no launch")
        if row.logs or row.outputs or row.room or row.scratch or row.series:  # 3
            self._check_blobs(of_row(row, self._new_tree), f"the row of call {row.call}")
        requests = self._requests.pop(row.call, None)
        self._check_cost(call, row, requests)  # 7
        try:
            self._check_reads(row, through_gateway=requests is not None)  # 8
        except UnavailableError as error:
            self._lost("reads", "reads against the supplied files", error)
        if row.tools_used or row.scratch:
            self._found.note("reads", "attested", _ATTESTED)
        self._check_ruling(call, row)  # 9
        self._judge.enter(call, row)

    def _check_cost(self, call: Call, row: Row, requests: _Requests | None) -> None:
        self._compare("limits", row, cost_of(self._lock, call, row, requests and requests.costs))
        if row.elapsed + _SLACK_SECONDS < call.elapsed + (row.seconds or 0):
            self._found.fail("limits", f"call {row.call}: its seconds are not on the run's clock")
        if requests is None:
            return
        limits, costs = self._lock.limits, requests.costs
        passed = requests.run_peak.over(self._approvals[call.approval - 1].limits)
        if requests.call_peak > (limits.tokens_per_call or requests.call_peak):
            passed = "tokens_per_call"
        if costs.requests > (limits.requests_per_call or costs.requests):
            passed = "requests_per_call"
        if passed:
            self._found.fail("limits", f"call {row.call}: a request was forwarded past {passed}")

    def _check_reads(self, row: Row, *, through_gateway: bool) -> None:
        fail = self._found.fail
        for path, read in row.reads.items():
            if read.sent and not through_gateway:
                fail(
                    "reads", f"call {row.call}: {path} is marked as sent, but there was no request"
                )
        followed = self._run_files.followed(row.case, row.arm, row.input)
        if followed != {path: read.supplied_sha256 for path, read in row.reads.items()}:
            fail("reads", f"call {row.call}: its reads are not those of the supplied files")
            return
        for path, read in row.reads.items():
            content = None if read.rule == "cat-v1" else self._run_files.read(read.supplied_sha256)
            confirmed = evidence_confirms(read, content)
            self._confirmed += confirmed
            if confirmed != (read.read == "confirmed"):
                fail("reads", f"call {row.call}: the digests do not show {path} as {read.read}")

    def _check_ruling(self, call: Call, row: Row) -> None:
        conduct = self._judge.conduct(call, row, row.usage)
        self._compare("verdicts", row, conduct)
        self.graded += row.grading is not None
        try:
            self._check_score(call, row, conduct)
        except UnavailableError as error:
            self._lost("verdicts", "verdicts", error)
        try:
            self._check_flags(row)
            self._compare("verdicts", row, self._judge.marks(call, row))
            if row.metrics is not None:
                self._check_metrics(row, row.metrics)
        except UnavailableError as error:
            self._lost("verdicts", "flags, metrics and changes to files", error)

    def _check_score(self, call: Call, row: Row, conduct: Conduct) -> None:
        # Format 1 does not say that a search ran out of time. It shows only as `ungradable`.
        gave_up = row.verdict == "ungradable"
        try:
            score = self._judge.score(call, row, conduct, 0 if gave_up else PATIENT_SECONDS)
        except TooSlowError:
            self._not_searched(row, given_up_in_the_run=gave_up)
            score = Score(True, row.verdict, "exact-v1", row.near_miss and row.verdict == "wrong")
        self._compare("verdicts", row, score)

    def _check_flags(self, row: Row) -> None:
        due: dict[str, bool | int | None] = {}
        for name, flag in self._lock.flags.items():
            gave_up = row.flags.get(name) is None
            try:
                seconds = 0 if gave_up else PATIENT_SECONDS
                due[name] = flag_value(flag, row, self._run_files.read, seconds)
            except TooSlowError:
                self._not_searched(row, given_up_in_the_run=gave_up)
                due[name] = row.flags.get(name)
        if due != row.flags:
            problem = f"flags is {row.flags!r}, but the evidence gives {due!r}"
            self._found.fail("verdicts", f"{ROWS}: line {self._rows}: {problem}")

    def _not_searched(self, row: Row, *, given_up_in_the_run: bool) -> None:
        if given_up_in_the_run:
            detail = f"call {row.call}: a pattern may have run out of time in the run"
            self._found.note("verdicts", "attested", detail)
        else:
            detail = f"call {row.call}: a pattern is too slow to search for on this machine"
            self._found.note("verdicts", "not_checked", detail)

    def _check_metrics(self, row: Row, stored: dict[str, float | None]) -> None:
        if not row.logs or any(log.cut for log in row.logs.values()):
            self._found.note(
                "verdicts", "attested", "the logs are not whole, so metrics are attested"
            )
            return
        # The order of stdout against stderr is not stored, so the last value of either will do.
        streams = [last_values(self._run_files.read(log.sha256)) for log in row.logs.values()]
        printed = {name for stream in streams for name in stream}
        for name in printed | set(stored) if len(stored) < _METRIC_NAMES else stored:
            if name not in stored or stored[name] not in [s[name] for s in streams if name in s]:
                self._found.fail(
                    "verdicts", f"call {row.call}: the logs do not give the metric {name}"
                )

    def _compare(self, name: Name, row: Row, part: Any) -> None:
        if part == _STORED[type(part)](row):
            return
        field = next(f for f in part._fields if getattr(part, f) != getattr(row, f))
        stored, due = (plain(getattr(record, field)) for record in (row, part))
        self._found.fail(
            name,
            f"{ROWS}: line {self._rows}: {field} is {stored!r}, but the evidence gives {due!r}",
        )

    def _check_blobs(self, referred: Iterator[Reference], owner: str) -> None:
        with self._found.checking("files"):
            for _, digest in referred:
                if digest not in self._blobs:
                    raise EvidenceError(f"{owner} names blobs/{digest}, which is not sealed")

    def _new_tree(self, digest: str) -> Tree | None:
        if digest in self._trees:
            return None
        self._trees.add(digest)
        try:
            return self._run_files.tree(digest)
        except UnavailableError:
            return None

    def _lost(self, name: Name, what: str, error: UnavailableError) -> None:
        self._found.note(name, "not_checked", f"{what} cannot be checked without {error}")
