"""Checks 4 to 9: going through the journals in the order they were written, beside the judge."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from harness import ceilings
from harness.digests import sha256
from harness.errors import EvidenceError
from harness.judge.metrics import last_values
from harness.judge.reads import evidence_confirms
from harness.judge.ruling import Conduct, Judge, Marks, Score
from harness.judge.run_files import UnavailableError
from harness.judge.spend import CallCosts, Cost, Spend, cost_of
from harness.judge.trials import Trial, first_steps, trial_of
from harness.records.codec import decode, field_names, plain
from harness.records.lock import Tree
from harness.records.rows import Call, Place, Request, Row
from harness.records.statements import Approval
from harness.store import layout, references
from harness.store.folder import RunFolder
from harness.store.journal import Line, link, raw_lines
from harness.trust.approvals import lapsed
from harness.trust.envelopes import Signed
from harness.verify.results import Findings, Name
from harness.words import counted_noun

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
        self._blobs = {name.removeprefix(f"{layout.BLOBS}/") for name in sealed}
        self._requests: dict[int, _Requests] = {}
        self._flying: dict[Trial, Call] = {}
        self._written_order = first_steps(self._lock) if self._lock.kind == "diagnostic" else None
        self._launched = self._rows = self._confirmed = self._lines = 0
        self._approval = 1
        self._trees: set[str] = set()

    def run(self) -> bool:
        """False if the journals could not be followed to their end."""
        try:
            self._check_blobs(references.of_lock(self._lock), layout.LOCK)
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
        for number, line in enumerate(raw_lines(self._folder.file(name)), 1):
            record = decode(kind, line, f"{name}: line {number}")  # 5
            if record.prev != prev or line[-1] != 10:  # 4
                self._found.fail(
                    "chain", f"{name}: line {number} does not follow the one before it"
                )
            prev = link(line)
            self._lines += 1
            yield record

    def _follow(self) -> None:
        calls = self._journal(layout.CALLS, Call)
        call = next(calls, None)
        for row in self._journal(layout.ROWS, Row):
            while call is not None and call.rows_before <= self._rows:
                self._check_launch(call)
                call = next(calls, None)
            self._rows += 1
            self._check_row(row)
        if unanswered := next(iter(self._flying.values()), call):
            raise _UnfollowableError(f"call {unanswered.call} was launched, but has no row")
        if self._requests:
            self._found.fail("limits", f"{layout.REQUESTS}: there is no call {min(self._requests)}")

    def _add_up_requests(self) -> None:
        total = Spend()
        for line in self._journal(layout.REQUESTS, Request):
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
            raise _UnfollowableError(f"{layout.CALLS}: line {self._launched} is out of turn")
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
            raise _UnfollowableError(f"{layout.ROWS}: line {self._rows} is the row of no launch")
        if row.logs or row.outputs or row.room or row.scratch or row.series:  # 3
            self._check_blobs(references.of_row(row, self._new_tree), f"the row of call {row.call}")
        requests = self._requests.pop(row.call, None)
        self._check_cost(call, row, requests)  # 7
        try:
            self._check_reads(row, through_gateway=requests is not None)  # 8
        except UnavailableError as error:
            self._lost("reads", "reads against the supplied files", error)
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
        judge = self._judge
        conduct = judge.conduct(call, row, row.usage)
        self._compare("verdicts", row, conduct)
        self.graded += row.grading is not None
        try:
            self._compare("verdicts", row, judge.score(call, row, conduct))
        except UnavailableError as error:
            self._lost("verdicts", "verdicts", error)
        try:
            marks = judge.marks(call, row)
            if marks.flags != row.flags:  # a pattern may have run out of time on a slower machine
                marks.flags.update(
                    (name, None) for name in marks.flags if row.flags.get(name, 0) is None
                )
                if marks.flags == row.flags:
                    self._found.note(
                        "verdicts", "attested", f"call {row.call}: a flag ran out of time"
                    )
            self._compare("verdicts", row, marks)
            if row.metrics is not None:
                self._check_metrics(row, row.metrics)
        except UnavailableError as error:
            self._lost("verdicts", "flags, metrics and changes to files", error)

    def _check_metrics(self, row: Row, stored: dict[str, float | None]) -> None:
        if not row.logs or any(log.cut for log in row.logs.values()):
            self._found.note(
                "verdicts", "attested", "the logs are not whole, so metrics are attested"
            )
            return
        # The order of stdout against stderr is not stored, so the last value of either will do.
        streams = [last_values(self._run_files.read(log.sha256)) for log in row.logs.values()]
        printed = {name for stream in streams for name in stream}
        for name in printed | set(stored) if len(stored) < ceilings.METRIC_NAMES else stored:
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
            f"{layout.ROWS}: line {self._rows}: {field} is {stored!r}, "
            f"but the evidence gives {due!r}",
        )

    def _check_blobs(self, referred: Iterator[references.Reference], owner: str) -> None:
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
