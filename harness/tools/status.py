"""`status`: where a project's plans and runs stand. It writes nothing, and verifies nothing."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen

from harness.approval.approving import RAISED_LIMITS, arguments_for, pending_extension, saved_lock
from harness.base.digests import sha256
from harness.base.errors import EvidenceError, HarnessError, InputError
from harness.base.paths import shown
from harness.integrity import layout as names
from harness.integrity.approvals import lapsed
from harness.integrity.envelopes import Signed, open_envelope
from harness.integrity.folder import RunFolder
from harness.integrity.layout import Layout
from harness.pins.collecting import is_this_harness
from harness.plans.plan_file import load_plan
from harness.records.codec import decode, encode
from harness.records.fields import FORMAT, now
from harness.records.formats import load_report
from harness.records.lock import Lock
from harness.records.plan import RunLimits
from harness.records.report import Spent
from harness.records.rows import Call, Request, Row
from harness.records.statements import Approval
from harness.rules.calls.cost import Costs
from harness.rules.calls.prices import money
from harness.rules.revisions import in_force
from harness.rules.run_files import RunFiles
from harness.rules.runs.spend import Totals, evident_stop, spent_budget
from harness.store import ledger


@frozen(kw_only=True)
class PlanStatus:
    plan: Path
    run_id: str | None
    state: Literal["unreadable", "not frozen", "changed", "frozen", "approved", "open", "used"]
    next_step: str


@frozen(kw_only=True)
class InFlight:
    """Calls with no row yet, and what the gateway holds for them: their cost and their reserves."""

    calls: tuple[int, ...]
    tokens: int
    usd: float


@frozen(kw_only=True)
class RunStatus:
    """`stopped` is an open run that no process is running."""

    run_id: str
    folder: Path
    description: str
    sealed: bool
    state: Literal["running", "stopped", "complete", "partial"]
    # Why it stopped, or is partial.
    reason: str | None
    trials: int
    done: int
    # By arm, the trials that are done by their verdict.
    verdicts: dict[str, dict[str, int]]
    # By cause, the calls that did not complete, whether or not they count.
    failures: dict[str, int]
    in_flight: InFlight
    spent: Spent
    limits: RunLimits
    # At the pace so far. None until a trial is done, and in a sealed run.
    seconds_to_go: float | None
    next_step: str


@frozen(kw_only=True)
class Status:
    """`unreadable` says what is wrong with each run that is not among `runs`."""

    plans: tuple[PlanStatus, ...]
    runs: tuple[RunStatus, ...]
    unreadable: tuple[str, ...]


def project_status(layout: Layout) -> Status:
    if not (layout.plans.is_dir() or layout.runs.is_dir()):
        raise InputError(
            "this folder has no plans/ or runs/; go to a project, or run `harness init`"
        )
    runs, unreadable = [], []
    for lock in sorted(layout.runs.glob(f"[!.]*/{names.LOCK}")):
        try:
            runs.append(run_status(layout, lock.parent))
        except (HarnessError, OSError) as error:
            unreadable.append(f"{shown(lock.parent)}: {error}")
    by_id, used = {run.run_id: run for run in runs}, ledger.used_ids(layout)
    plans = (
        _plan_status(layout, path, by_id, used) for path in sorted(layout.plans.glob("[!.]*.toml"))
    )
    return Status(plans=tuple(plans), runs=tuple(runs), unreadable=tuple(unreadable))


def _command(name: str, path: Path, *options: str) -> str:
    return " ".join(("harness", name, shlex.quote(shown(path)), *options))


def _plan_status(
    layout: Layout, path: Path, runs: dict[str, RunStatus], used: set[str]
) -> PlanStatus:
    found = PlanStatus(
        plan=path, run_id=None, state="unreadable", next_step=_command("freeze", path)
    )
    try:
        file = load_plan(path)
    except (HarnessError, OSError):
        return found
    lock = data = None
    with suppress(HarnessError, OSError):
        lock, data = saved_lock(layout, path)
    is_current = lock and (pin := lock.pin("plan")) and pin.sha256 == sha256(file.raw)
    # The lock's id differs from the file's where --run-id named the run.
    run_id = lock.run_id if lock and is_current else file.plan.run_id
    found = evolve(found, run_id=run_id, state="not frozen")
    if (run := runs.get(run_id)) and not run.sealed:
        return evolve(found, state="open", next_step=run.next_step)
    if run_id in used:
        return evolve(found, state="used", next_step=_command("freeze", path, "--next"))
    # After an upgrade the plan is as it was, but its lock pins the old harness.
    if not (data and lock and is_current and is_this_harness(lock)):
        return evolve(found, state="changed") if data else found
    with suppress(HarnessError, OSError):
        signed = open_envelope(Approval, layout.approval_of(path).read_bytes(), path.name)
        if sha256(data) in signed.subjects.values() and not lapsed(signed.predicate, now()):
            return evolve(found, state="approved", next_step=_command("run", path))
    return evolve(found, state="frozen", next_step=_command("approve", path))


def run_status(layout: Layout, path: Path) -> RunStatus:
    folder = RunFolder.named(path)
    # In this order, so that no row is read without its launch, and a run that ends is not lost.
    is_running, sealed, lock = folder.is_running, folder.sealed, folder.lock()
    rows = list(folder.rows(lock))
    launches = {call.call: call for call in _launches(folder)}
    totals, approval = Totals(), folder.approvals()[-1]
    for row in rows:
        if row.call not in launches:
            raise EvidenceError(f"{names.CALLS} has no line for the row of call {row.call}")
        totals.add(launches.pop(row.call), row)
    spent, counted = totals.spent(), [row for row in rows if row.counted]
    if is_running and not sealed:
        so_far = (c.elapsed + (now() - c.started).total_seconds() for c in launches.values())
        spent = evolve(spent, seconds=round(max((spent.seconds, *so_far)), 3))
    verdicts = {arm: Counter[str]() for arm in lock.arms}
    for row in counted:
        verdicts.setdefault(row.arm, Counter())[row.verdict or "unscored"] += 1
    pace = totals.seconds / len(counted) if counted and not sealed else None
    found = RunStatus(
        run_id=lock.run_id,
        folder=path,
        description=lock.description,
        sealed=sealed,
        state="running",
        reason=None,
        trials=lock.trials,
        done=len(counted),
        verdicts={arm: dict(counts) for arm, counts in verdicts.items()},
        failures=dict(
            Counter(row.cause for row in rows if row.outcome != "completed").most_common()
        ),
        in_flight=_in_flight(folder, lock, tuple(launches)),
        spent=spent,
        limits=approval.predicate.limits,
        seconds_to_go=pace and round(pace * (lock.trials - len(counted)), 3),
        next_step=_command("status", path),
    )
    if sealed:
        report = load_report(folder.read(names.REPORT), names.REPORT)
        early = "its comparisons were decided early" if report.early_stop else None
        reason, step = next(iter(report.reasons), early), _command("report", path)
        return evolve(found, state=report.status, reason=reason, spent=report.spent, next_step=step)
    return (
        found if is_running else _stopped(layout, lock, approval, found, rows[-lock.concurrency :])
    )


def _launches(folder: RunFolder) -> Iterator[Call]:
    """Format 1 has the same fields, or fewer."""
    for line in folder.whole_lines(names.CALLS):
        document = decode(dict[str, Any], line, names.CALLS) | {"version": FORMAT}
        yield decode(Call, encode(document), names.CALLS)


def _in_flight(folder: RunFolder, lock: Lock, calls: tuple[int, ...]) -> InFlight:
    if not calls or lock.version != FORMAT:
        return InFlight(calls=calls, tokens=0, usd=0)
    rule = in_force(lock, "cost", Costs)(lock, RunFiles(lock, None, folder.blobs.chunks))
    costs = {call: rule.new_call() for call in calls}
    for line in folder.whole_lines(names.REQUESTS):
        if (request := decode(Request, line, names.REQUESTS)).call in costs:
            costs[request.call].of(request).post(request)
    held = [call.held for call in costs.values()]
    tokens, usd = sum(part.tokens for part in held), sum(part.usd for part in held)
    return InFlight(calls=calls, tokens=tokens, usd=money(usd))


def _stopped(
    layout: Layout, lock: Lock, last: Signed[Approval], found: RunStatus, latest: list[Row]
) -> RunStatus:
    pin = lock.pin("plan")
    plan, expired = layout.plans / (pin.name if pin else ""), lapsed(last.predicate, now())
    reason = evident_stop(found.spent, found.limits, latest) or expired
    if found.in_flight.calls:
        reason = f"the harness died during call {found.in_flight.calls[0]}"
    named = arguments_for(plan, lock.run_id)
    resume, extend = f"harness run {named} --resume", f"harness approve {named} --extend"
    if lock.version != FORMAT or lock.parent or not plan.is_file():
        step = _command("seal", found.folder)
    elif pending_extension(layout, plan, last):
        step = resume
    elif spent_budget(found.spent, found.limits, latest):
        step = f"{extend} {RAISED_LIMITS}"
    else:
        step = extend if expired else resume
    return evolve(found, state="stopped", reason=reason, next_step=step)
