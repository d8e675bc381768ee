"""Starting, resuming and sealing a run."""

import os
import shlex
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from attrs import Factory, evolve, frozen

from harness.errors import BlockedError, InputError
from harness.freeze.preflight import ApprovedPlan, preflight
from harness.judge.ruling import Judge
from harness.judge.run_files import RunFiles
from harness.paths import shown
from harness.records.fields import now
from harness.records.plan import RunLimits
from harness.records.report import Report
from harness.records.rows import Call, Row
from harness.records.statements import Approval, LedgerEntry
from harness.runner.call import LocalExecutor
from harness.runner.context import Echo, RunContext, marker_of
from harness.runner.executor import Executor
from harness.runner.loop import Inbox, Observer, Runner, Stop
from harness.runner.recovery import recovered
from harness.store import layout as names
from harness.store import ledger
from harness.store.layout import Layout
from harness.store.open_run import OpenRun
from harness.trust.approvals import check_binding
from harness.trust.envelopes import Signed
from harness.trust.keys import Key
from harness.trust.signers import Signers


@frozen(kw_only=True)
class RunResult:
    """`next_steps` holds the commands that continue or close a run that was left open."""

    folder: Path
    sealed: bool
    report: Report
    next_steps: tuple[str, ...] = ()

    @property
    def complete(self) -> bool:
        return self.sealed and self.report.status == "complete"


class Unwatched:
    def began(self, judge: Judge, budget: RunLimits) -> None:
        pass

    def launched(self, call: Call) -> None:
        pass

    def recorded(self, row: Row) -> None:
        pass


@frozen(kw_only=True)
class Options:
    observer: Observer = Factory(Unwatched)
    environ: Mapping[str, str] = Factory(lambda: dict(os.environ))
    echo: Echo | None = None
    cluster: str | None = None


def run_plan(layout: Layout, plan: Path, key: Key, options: Options, *, resume: bool) -> RunResult:
    checked, approved = preflight(layout, plan, key, resume=resume, elsewhere=bool(options.cluster))
    try:
        if approved is None:
            raise BlockedError("\n".join(checked.blockers))
        return run_approved(layout, approved, key, options)
    except BlockedError as error:
        with suppress(OSError):  # the reason for the block matters more than its record
            reason = str(error).partition("\n")[0].replace(str(Path.home()), "~")
            entry = LedgerEntry(
                time=now(), event="blocked", run_id=checked.run_id, plan=plan.name, reason=reason
            )
            ledger.note(layout, entry)
        raise


def run_approved(layout: Layout, approved: ApprovedPlan, key: Key, options: Options) -> RunResult:
    pinned_plan = approved.pinned_plan
    with ExitStack() as stack:
        inbox = stack.enter_context(_signals_to_inbox())
        if approved.resumes:
            run = stack.enter_context(OpenRun(layout, approved.resumes.path, key))
            judge = recovered(run, pinned_plan.inputs.cases)
            if approved.approval.raw != run.signed[-1].raw:
                check_binding(
                    approved.approval, pinned_plan.lock, approved.lock_bytes, run.signed[-1]
                )
                run.adopt(approved.approval)
            executor = stack.enter_context(_executor(layout, approved, options, run.signed[0]))
        else:
            # Whatever can still block the run comes before the approval is spent.
            executor = stack.enter_context(_executor(layout, approved, options, approved.approval))
            files = approved.lock_bytes, approved.approval.raw, pinned_plan.inputs.blobs
            run = stack.enter_context(OpenRun.create(layout, pinned_plan.lock.run_id, *files, key))
            judge = Judge(
                pinned_plan.lock,
                RunFiles(pinned_plan.lock, pinned_plan.inputs.cases, run.blobs.read),
            )
        stop = None
        try:
            note_started(layout, run, pinned_plan.file.path.name)
            stop = Runner(run, judge, pinned_plan.pin_set, executor, options.observer, inbox).run()
            # A plan that is in no file, as that of `exec`, could never be resumed.
            if _is_over(run, judge, stop, resumable=pinned_plan.file.path.exists()):
                return seal_as_it_stands(run, judge, _stopped(judge, stop))
        except OSError as error:
            stop = Stop(f"the harness could not go on: {error.strerror or error}")
        return _left_open(
            run, judge, pinned_plan.file.path, stop or Stop("the run is still open"), options
        )


def seal_run(layout: Layout, path: Path, key: Key) -> RunResult:
    if not (path / names.LOCK).is_file():
        raise InputError(f"{shown(path)} is not a run's folder; name one under runs/")
    if (path / names.SEAL).exists():
        raise InputError(f"{shown(path)} is already sealed; check it with `harness verify`")
    if barred := Signers.load(layout.signers).why_not(key.fingerprint, "seal"):
        raise BlockedError(f"this key may not seal the run: {barred}")
    with OpenRun(layout, path, key) as run:
        judge = recovered(run, None)
        note_started(layout, run, "")
        return seal_as_it_stands(run, judge, _stopped(judge, Stop("sealed by hand before its end")))


def seal_as_it_stands(run: OpenRun, judge: Judge, stopped: str | None) -> RunResult:
    report = judge.report(run.signed[-1].predicate.limits, stopped)
    run.close_with_seal(report, stopped if stopped in report.reasons else None)
    return RunResult(folder=run.path, sealed=True, report=report)


def note_started(layout: Layout, run: OpenRun, plan: str) -> None:
    first = run.signed[0]
    if (run_id := first.predicate.run_id) not in ledger.started(layout.ledger):
        entry = LedgerEntry(
            time=now(), event="started", run_id=run_id, plan=plan, approval=first.sha256
        )
        ledger.note(layout, entry)


def _executor(
    layout: Layout, approved: ApprovedPlan, options: Options, first: Signed[Approval]
) -> AbstractContextManager[Executor]:
    pinned_plan, marker = approved.pinned_plan, marker_of(first)
    if options.cluster:
        from harness.runner.cluster import ClusterExecutor

        return closing(ClusterExecutor(options.cluster, pinned_plan, layout, marker))
    context = RunContext(
        pinned_plan.lock, pinned_plan.runtimes, layout, options.environ, marker, options.echo
    )
    return closing(LocalExecutor(context))


def _is_over(run: OpenRun, judge: Judge, stop: Stop | None, *, resumable: bool) -> bool:
    if run.rows.lines < run.calls.lines:
        return False
    if not resumable:
        return True
    spent = stop is not None and stop.mend == "budget" and judge.lock.kind == "diagnostic"
    return spent or bool(judge.trials.ended_diagnostic) or not any(judge.trials.waiting())


def _stopped(judge: Judge, stop: Stop | None) -> str | None:
    failed = judge.trials.ended_diagnostic
    if failed and not failed.counted:
        return f"call {failed.call}: {failed.reason}"
    return stop.reason if stop and not failed else None


def _left_open(run: OpenRun, judge: Judge, plan: Path, stop: Stop, options: Options) -> RunResult:
    limits, totals = run.signed[-1].predicate.limits, judge.totals
    if totals.no_room(limits, len(run.signed), run.calls.lines + 1, totals.seconds):
        stop = stop._replace(mend=stop.mend or "budget")
    report = judge.report(limits, None)
    reasons = tuple(dict.fromkeys((stop.reason, *report.reasons)))
    name = shlex.quote(shown(plan))
    cluster = f" --cluster {shlex.quote(options.cluster)}" if options.cluster else ""
    steps = (
        [f"harness run {name} --resume{cluster}"] if plan.exists() and stop.mend != "plan" else []
    )
    if steps and stop.mend:
        higher = (
            " [--calls N] [--seconds N] [--tokens N] [--usd N]" if stop.mend == "budget" else ""
        )
        steps.insert(0, f"harness approve {name} --extend{higher}")
    return RunResult(
        folder=run.path,
        sealed=False,
        report=evolve(report, status="partial", reasons=reasons),
        next_steps=(*steps, f"harness seal {shlex.quote(shown(run.path))}"),
    )


@contextmanager
def _signals_to_inbox() -> Iterator[Inbox]:
    """A signal becomes a message, so that it can never land in the middle of a write."""
    inbox: Inbox = SimpleQueue()
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                    continue  # under nohup
                before = signal.signal(number, lambda n, _: inbox.put(signal.Signals(n).name))
                restore.callback(signal.signal, number, before)
        yield inbox
