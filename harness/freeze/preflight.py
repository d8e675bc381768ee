"""Preflight: everything that must hold before a launch, checked for free."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from attrs import frozen

from harness.adapters import ADAPTERS
from harness.digests import sha256
from harness.errors import BlockedError, EvidenceError, InputError
from harness.freeze.approving import open_run_of, pending_extension, saved_lock
from harness.freeze.launches import task_of
from harness.freeze.locking import leaked_secret, secrets_of
from harness.freeze.pinning import PinnedPlan, pin_plan
from harness.freeze.runtimes import PinnedRuntime
from harness.paths import shown
from harness.plans.plan_file import PlanFile, parse_plan, read_plan, with_run_id
from harness.records import differences
from harness.records.codec import encode
from harness.records.differences import Difference
from harness.records.fields import now
from harness.records.lock import Lock
from harness.records.statements import Approval
from harness.rooms.folders import bare_temporary_folder
from harness.sandbox import programs
from harness.sandbox.capture import Capture
from harness.sandbox.isolation import Isolation, View, run_within
from harness.sandbox.processes import Job, Supervisors
from harness.scrub import SHORTEST, Scrubber
from harness.store import layout as names
from harness.store import ledger
from harness.store.folder import RunFolder
from harness.store.layout import Layout
from harness.store.receipts import receipt_of
from harness.trust.approvals import check_binding, lapsed
from harness.trust.envelopes import Signed, open_envelope
from harness.trust.keys import Key
from harness.trust.signers import Signers


@frozen(kw_only=True)
class Preflight:
    """`approval` says who approved and until when, or why there is no usable approval."""

    run_id: str
    differences: tuple[Difference, ...]
    problems: tuple[str, ...]
    approval_usable: bool
    approval: str
    warnings: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.blockers

    @property
    def blockers(self) -> tuple[str, ...]:
        unapproved = () if self.approval_usable else (self.approval,)
        return (*map(str, self.differences), *self.problems, *unapproved)


@frozen(kw_only=True)
class ApprovedPlan:
    """All that the runner is given. Only a preflight that passed makes one."""

    pinned_plan: PinnedPlan
    lock_bytes: bytes
    # The one that the next launch will be made under.
    approval: Signed[Approval]
    resumes: RunFolder | None


def preview(layout: Layout, plan: Path, key: Key) -> Preflight:
    """Of the run that the plan's lock names: a resume if that run is open, or else its start."""
    folder = open_run_of(layout, plan)
    moved_on = (
        folder
        and layout.lock_of(plan).exists()
        and saved_lock(layout, plan)[0].run_id != folder.path.name
    )
    return preflight(layout, plan, key, resume=not moved_on)[0]


def preflight(
    layout: Layout, plan: Path, key: Key, *, resume: bool, elsewhere: bool = False
) -> tuple[Preflight, ApprovedPlan | None]:
    """With `resume`, an open run is checked by its own lock, whatever has been frozen since.

    With `elsewhere`, workers make the calls, so this machine needs no secrets.
    """
    folder = open_run_of(layout, plan) if resume else None
    signers = Signers.load(layout.signers)
    lock, data = (folder.lock(), folder.read(names.LOCK)) if folder else saved_lock(layout, plan)
    pinned_plan, drift = _pin_again(layout, plan, lock, resuming=folder is not None)
    approval, said = None, ""
    try:
        chain = _approvals(layout, plan, lock, folder)
        renew = f"harness approve {shown(plan)}" + (" --extend" if folder else "")
        said = _usable(chain, lock, data, signers, renew)
        approval = chain[-1]
    except (BlockedError, EvidenceError) as error:
        said = str(error)
    problems = (
        list(machine_problems(pinned_plan, key, signers)) if pinned_plan and not drift else []
    )
    secrets = secrets_of(lock, os.environ)
    result = Preflight(
        run_id=lock.run_id,
        differences=tuple(drift),
        problems=tuple(dict.fromkeys([*problems, *(() if elsewhere else unset(lock, os.environ))])),
        approval_usable=approval is not None,
        approval=said,
        warnings=tuple(
            f"{n} is too short to scrub" for n, v in secrets.items() if len(v) < SHORTEST
        ),
    )
    if not result.ok or pinned_plan is None or approval is None:
        return result, None
    return result, ApprovedPlan(
        pinned_plan=pinned_plan, lock_bytes=data, approval=approval, resumes=folder
    )


def _usable(
    chain: Sequence[Signed[Approval]], lock: Lock, data: bytes, signers: Signers, renew: str
) -> str:
    for earlier, approval in zip((None, *chain), chain, strict=False):
        signer = approval.signer(signers)
        check_binding(approval, lock, data, earlier)
    last = chain[-1].predicate
    if problem := lapsed(last, now()):
        raise BlockedError(f"{problem}; run `{renew}`")
    return f"approved by {signer} until {last.expires_at:%Y-%m-%d %H:%M %Z}"


def unset(lock: Lock, environ: Mapping[str, str]) -> Iterator[str]:
    for name, arm in lock.arms.items():
        key = arm.provider.key_env if arm.provider else None
        for variable in filter(None, (*arm.runtime.secrets, key)):
            if not environ.get(variable, "").strip():
                yield f"{variable} is not set; export it"
        if key and not environ.get(key, "").strip().isprintable():
            yield f"{key} holds a line break or a control character; export the key alone"
        if missing := ADAPTERS[arm.runtime.adapter].missing_login(task_of(lock, name), environ):
            yield missing


def machine_problems(pinned_plan: PinnedPlan, key: Key, signers: Signers) -> Iterator[str]:
    yield from pinned_plan.pin_set.problems
    if barred := signers.why_not(key.fingerprint, "seal"):
        yield f"this key could not seal the run: {barred}; add the line from `harness key`"
    if leak := leaked_secret(pinned_plan, os.environ):
        yield leak
    yield from broken_isolation(pinned_plan.runtimes)


def broken_isolation(runtimes: Mapping[str, PinnedRuntime]) -> Iterator[str]:
    """Start something in each kind of isolation, since only that shows that it works."""
    isolated = [
        pinned.isolation
        for pinned in runtimes.values()
        if pinned.isolation.runtime.isolation != "process"
    ]
    for isolation in {
        (isolation.program, isolation.image): isolation for isolation in isolated
    }.values():
        if isolation.program and (problem := _probe(isolation)):
            yield f"{isolation.runtime.isolation} cannot start here: {problem}"


def _probe(isolation: Isolation) -> str | None:
    output = Capture(Scrubber(), 4000)
    with (
        tempfile.TemporaryDirectory(dir=bare_temporary_folder()) as folder,
        closing(Supervisors()) as supervisors,
        supervisors.borrow() as supervisor,
    ):
        argv = [str(programs.PYTHON), "-I", "-S", "-c", ""]
        job = Job(argv=argv, env={}, cwd=folder, seconds=60, marker=f"{os.urandom(8).hex()}-")
        view = View(readable=(), writable=(folder,))
        ended = run_within(isolation, view, supervisor, job, (output.feed, output.feed), bool)
    return None if ended.exit_code == 0 else output.last_line() or ended.failure or "it failed"


def _approvals(
    layout: Layout, plan: Path, lock: Lock, folder: RunFolder | None
) -> list[Signed[Approval]]:
    if folder:
        chain = folder.approvals()
        extension = pending_extension(layout, plan, chain[-1])
        return [*chain, extension] if extension else chain
    if lock.run_id in ledger.used_ids(layout):
        mend = f"prepare another with `harness freeze {shown(plan)} --next`"
        if open_run_of(layout, plan):
            mend = f"continue it with `harness run {shown(plan)} --resume`"
        raise BlockedError(
            f"the run {lock.run_id} has been started, and its approval is spent; {mend}"
        )
    path = layout.approval_of(plan)
    if not path.exists():
        raise BlockedError(f"there is no approval; run `harness approve {shown(plan)}`")
    approval = open_envelope(Approval, path.read_bytes(), shown(path))
    if receipt_of(layout, approval.predicate.nonce).exists():
        raise BlockedError(f"{shown(path)} has been spent; an approval is good for one run")
    return [approval]


def _pin_again(
    layout: Layout, plan: Path, lock: Lock, *, resuming: bool
) -> tuple[PinnedPlan | None, list[Difference]]:
    raw = read_plan(plan)
    try:
        file = parse_plan(plan, raw)
        if resuming and file.plan.run_id != lock.run_id:  # `freeze --next` has moved the plan on
            file = parse_plan(plan, with_run_id(raw, lock.run_id))
        return compare(layout, file, lock, resuming=resuming)
    except InputError:
        pin = lock.pin("plan")
        if pin is None or pin.sha256 == sha256(raw):
            raise
        return None, [Difference(f"plan ({shown(plan)})", pin.sha256, sha256(raw))]


def compare(
    layout: Layout, file: PlanFile, lock: Lock, *, resuming: bool = False
) -> tuple[PinnedPlan, list[Difference]]:
    pinned_plan = pin_plan(layout, file, lock, resuming=resuming)
    fresh = pinned_plan.lock
    # What a corpus that cannot be read would have led to is unknown, and not absent.
    unknown = () if fresh.prompts else ("source", "grader")
    pinned = [
        pin for pin in lock.pins if pin.role not in unknown or pin.label in pinned_plan.pin_set.pins
    ]
    drift = list(differences.pin_differences(pinned, fresh.pins, pinned_plan.pin_set.paths))
    if fresh.prompts:
        drift += differences.prompt_differences(lock, fresh)
        drift += differences.setting_differences(lock, fresh)
    if not drift and not pinned_plan.pin_set.problems and fresh != lock:
        drift.append(Difference("lock", sha256(encode(lock)), sha256(encode(fresh))))
    return pinned_plan, drift
