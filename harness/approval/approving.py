"""`approve`: signing a lock for one run, or extending the approval of an open run."""

import os
import re
import secrets
import shlex
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from attrs import Factory, evolve, frozen

from harness.agents import require_adapters
from harness.approval.screen import Line, approval_screen
from harness.base.digests import sha256
from harness.base.disk import write_whole
from harness.base.errors import BlockedError, EvidenceError, InputError
from harness.base.paths import shown
from harness.integrity import layout as names
from harness.integrity.approvals import check_chain, extension_changes, lowered
from harness.integrity.chain import raw_lines
from harness.integrity.envelopes import Signed, open_envelope
from harness.integrity.folder import RunFolder
from harness.integrity.keys import Key, sign
from harness.integrity.layout import Layout
from harness.integrity.signers import Signers
from harness.pins.checks.comparisons import design_warnings
from harness.pins.checks.prices import price_warnings
from harness.pins.collecting import PACKAGE, is_this_harness
from harness.pins.pinning import pin_plan
from harness.plans.plan_file import PlanFile, load_plan, parse_plan, read_plan, with_run_id
from harness.plans.written import structure
from harness.records.codec import plain
from harness.records.differences import Difference
from harness.records.fields import FORMAT, now
from harness.records.formats import load_lock
from harness.records.lock import Lock, Pin
from harness.records.plan import RunLimits, Timestamp
from harness.records.statements import Approval
from harness.rules.revisions import require_known
from harness.store import ledger

# What an extension may change under an open run: the harness, and the names in `served_as`.


def upgraded_pins(layout: Layout, plan: Path, lock: Lock) -> tuple[Pin, ...]:
    """The pins that must take the place of the lock's own, for the run to go on here.

    These are the harness's code and its built-in agents. If all of the user's inputs are as they
    were pinned, they are also the launch lines, and any pin that only one of the releases takes.
    """
    if is_this_harness(lock):
        return ()
    fresh = pin_plan(layout, plan_of_run(plan, lock), lock, resuming=True)
    before, after = ({pin.label: pin for pin in side.pins} for side in (lock, fresh.lock))
    dropped = {label: evolve(pin, sha256=None, parts=None) for label, pin in before.items()}
    changed = [
        pin
        for label, pin in (dropped | after).items()
        if label not in before or before[label].sha256 != pin.sha256
    ]
    paths = fresh.pin_set.paths
    ours = [
        p
        for p in changed
        if p.role == "harness" or paths.get(p.label, Path()).is_relative_to(PACKAGE)
    ]
    following = [
        p for p in changed if p.role == "launch" or (p.label in before) != (p.label in after)
    ]
    inputs_hold = not fresh.pin_set.problems and all(p in ours or p in following for p in changed)
    return tuple(changed if inputs_hold else ours)


@frozen(kw_only=True)
class PlanChange:
    """The plan's new pin and each arm's new names, or else why no extension can sign the change."""

    pins: tuple[Pin, ...] = ()
    served_as: dict[str, tuple[str, ...]] = Factory(dict)
    problem: str | None = None


def plan_change(plan: Path, lock: Lock) -> PlanChange:
    try:
        file, pin = plan_of_run(plan, lock), lock.pin("plan")
    except InputError as error:
        return PlanChange(problem=str(error))
    digest = sha256(file.raw)
    if pin is None or pin.sha256 == digest:
        return PlanChange()
    with suppress(InputError):  # as when an arm is gone
        if (names := _added_names(file, lock)) and file.terms_sha256() == lock.terms_sha256:
            return PlanChange(pins=(evolve(pin, sha256=digest),), served_as=names)
    return PlanChange(
        problem=f"{shown(plan)} has changed, and an open run may only gain names in served_as; "
        "put the rest back as it was"
    )


def _added_names(file: PlanFile, lock: Lock) -> dict[str, tuple[str, ...]]:
    """Each arm's new names in `served_as`, or none at all if any arm has lost one."""
    names = {}
    for name, arm in lock.arms.items():
        stated = file.runtime_of(name).served_as
        if not set(stated) >= set(arm.runtime.served_as):
            return {}
        if added := tuple(other for other in stated if other not in arm.runtime.served_as):
            names[name] = added
    return names


def plan_of_run(plan: Path, lock: Lock) -> PlanFile:
    """The plan of an open run, though `--run-id` named the run or `--next` moved its file on."""
    file = load_plan(plan)
    if file.plan.run_id == lock.run_id or file.terms_sha256() == lock.terms_sha256:
        return file.under_id(lock.run_id)
    return parse_plan(plan, with_run_id(file.raw, lock.run_id))


RAISED_LIMITS = "[--calls N] [--seconds N] [--tokens N] [--usd N]"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@frozen(kw_only=True)
class Proposal:
    """An approval that has yet to be signed."""

    lock: Lock
    lock_bytes: bytes
    limits: RunLimits
    extends: str | None = None
    calls_made: int = 0
    # What it changes of the lock, and how that differs from the approval in force.
    pins: tuple[Pin, ...] = ()
    served_as: dict[str, tuple[str, ...]] = Factory(dict)
    changes: tuple[Difference, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def approval_screen(self) -> list[Line]:
        return [
            *approval_screen(self.lock, self.limits, self.calls_made),
            *(("Changes", change.change) for change in self.changes),
            *(("Warning", warning) for warning in self.warnings),
            ("Lock", sha256(self.lock_bytes)),
        ]

    def signed(self, key: Key, lifetime: timedelta) -> bytes:
        given = now()
        approval = Approval(
            run_id=self.lock.run_id,
            nonce=secrets.token_hex(16),
            approved_at=given,
            expires_at=given + lifetime,
            limits=self.limits,
            extends=self.extends,
            pins=self.pins,
            served_as=self.served_as,
        )
        return sign(key, approval, {names.LOCK: sha256(self.lock_bytes)})


def parse_lifetime(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", text.strip().lower())
    seconds = float(match[1]) * _UNITS[match[2]] if match else 0
    if not 0 < seconds <= 3650 * _UNITS["d"]:
        raise InputError(f"--expires {text}: give up to ten years, as in 90s, 30m, 12h or 7d")
    return timedelta(seconds=seconds)


def saved_lock(layout: Layout, plan: Path) -> tuple[Lock, bytes]:
    path = layout.lock_of(plan)
    if not path.exists():
        load_plan(plan)  # a plan that is missing or wrong is the better thing to hear of
        raise BlockedError(f"{shown(plan)} has no lock; run `harness freeze {shown(plan)}`")
    data = path.read_bytes()
    try:
        lock = load_lock(data, shown(path))
        require_known(lock.rules.values())
        require_adapters(lock)
        return lock, data
    except EvidenceError as error:
        raise BlockedError(f"{error}; or else freeze the plan again") from error


def open_run_of(layout: Layout, plan: Path, only: str | None = None) -> RunFolder | None:
    """The open run with the plan's run id, or else the last open one that the plan started."""
    earlier = [e.run_id for e in ledger.started(layout.ledger).values() if e.plan == plan.name]
    with suppress(InputError):
        earlier.append(load_plan(plan).plan.run_id)
    folders = (
        RunFolder(layout.runs / run_id) for run_id in reversed(earlier) if only in (None, run_id)
    )
    return next((f for f in folders if f.is_open), None)


def arguments_for(plan: Path, run_id: str) -> str:
    """What names an open run in a command. The plan's file alone may stand for another."""
    with suppress(InputError):
        if load_plan(plan).plan.run_id != run_id:
            return shlex.join((shown(plan), "--run-id", run_id))
    return shlex.quote(shown(plan))


def advice_to_resume(layout: Layout, plan: Path, run_id: str) -> str:
    name, folder = arguments_for(plan, run_id), shlex.quote(shown(layout.runs / run_id))
    return (
        f"the run id {run_id} has been used by a run that is still open; go on with `harness run "
        f"{name} --resume`, which pays for no call twice (a spent budget needs `approve --extend` "
        f"first), or close it with `harness seal {folder}`"
    )


def refuse_older_format(folder: RunFolder, lock: Lock) -> None:
    if lock.version != FORMAT:
        raise BlockedError(
            f"{lock.run_id} is in format {lock.version}, which this harness no longer writes; "
            "finish it "
            f"with the release that began it, or close it with `harness seal {shown(folder.path)}`"
        )


def pending_extension(
    layout: Layout, plan: Path, last: Signed[Approval]
) -> Signed[Approval] | None:
    with suppress(OSError, EvidenceError):
        path = layout.approval_of(plan)
        signed = open_envelope(Approval, path.read_bytes(), shown(path))
        return signed if signed.predicate.extends == last.sha256 else None
    return None


def refuse_another_run(plan: Path, lock: Lock, run_id: str | None) -> None:
    if run_id not in (None, lock.run_id):
        raise BlockedError(
            f"{shown(plan)} is frozen for the run {lock.run_id}, and not for {run_id}; give "
            "--run-id to `harness freeze`, or to `harness run --approve`"
        )


def propose(layout: Layout, plan: Path, run_id: str | None = None) -> Proposal:
    """Only the plan is checked against its lock, as an approver need not have the binaries."""
    lock, data = saved_lock(layout, plan)
    refuse_another_run(plan, lock, run_id)
    pin, found = lock.pin("plan"), sha256(read_plan(plan))
    if pin is None or pin.sha256 != found:
        changed = Difference(f"plan ({shown(plan)})", pin.sha256 if pin else None, found)
        raise BlockedError(f"{changed}; freeze it again")
    if RunFolder(layout.runs / lock.run_id).is_open:
        raise BlockedError(advice_to_resume(layout, plan, lock.run_id))
    if lock.run_id in ledger.used_ids(layout):
        raise BlockedError(
            f"the run id {lock.run_id} has been used; `harness freeze --next` prepares another run"
        )
    warnings = tuple(design_warnings(lock))
    return Proposal(lock=lock, lock_bytes=data, limits=lock.limits.budget, warnings=warnings)


def propose_extension(
    layout: Layout, plan: Path, raised: Mapping[str, float | None], run_id: str | None = None
) -> Proposal:
    if (folder := open_run_of(layout, plan, run_id)) is None:
        which = f"open run {run_id}" if run_id else "open run"
        raise InputError(f"{shown(plan)} has no {which} to extend; approve it without --extend")
    lock, data, chain = folder.lock(), folder.read(names.LOCK), folder.approvals()
    refuse_older_format(folder, lock)
    check_chain(chain, lock, data)
    earlier = chain[-1]
    in_force = earlier.predicate.limits
    pending = pending_extension(layout, plan, earlier)
    stated = {name: value for name, value in raised.items() if value is not None}
    base = plain(pending.predicate.limits if pending else in_force)
    limits = structure(RunLimits, base | stated, "approve --extend")
    if refused := lowered(in_force, limits):
        raise InputError(
            f"--{refused[0]}: the limit is {getattr(in_force, refused[0])}, and an extension can "
            "only raise a number; give a higher total"
        )
    calls = sum(1 for _ in raw_lines(folder.file(names.CALLS)))
    change = plan_change(plan, lock)
    pins = (*change.pins, *upgraded_pins(layout, plan, lock.with_pins(change.pins)))
    amended = evolve(earlier.predicate, pins=pins, served_as=change.served_as)
    warnings = (change.problem, *price_warnings(lock, change.served_as))
    return Proposal(
        lock=lock,
        lock_bytes=data,
        limits=limits,
        extends=earlier.sha256,
        calls_made=calls,
        pins=pins,
        served_as=change.served_as,
        changes=tuple(extension_changes(lock, earlier.predicate, amended)),
        warnings=tuple(dict.fromkeys(filter(None, warnings))),
    )


@frozen(kw_only=True)
class Approved:
    run_id: str
    approval: Path
    expires_at: datetime
    warnings: tuple[str, ...]


def roots_of(authority: Timestamp, plan_folder: Path) -> Path:
    return plan_folder / os.path.expanduser(authority.roots)


def grant(
    layout: Layout, plan: Path, proposal: Proposal, key: Key, lifetime: timedelta
) -> Approved:
    path, data = layout.approval_of(plan), proposal.signed(key, lifetime)
    distrust = Signers.load(layout.signers).why_not(key.fingerprint, "approve")
    if proposal.lock.version != FORMAT:
        distrust = "an earlier release froze this lock; freeze the plan again"
    if authority := proposal.lock.timestamp:
        from harness.integrity.authority import token_for  # most plans have no need of X.509

        token = token_for(data, authority.url, roots_of(authority, plan.parent))
        write_whole(layout.token_of(plan), token)
    write_whole(path, data)
    return Approved(
        run_id=proposal.lock.run_id,
        approval=path,
        expires_at=open_envelope(Approval, data, path.name).predicate.expires_at,
        warnings=(f"no run will accept this approval: {distrust}",) if distrust else (),
    )
