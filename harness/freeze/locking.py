"""`freeze`: writing a plan's lock."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from attrs import frozen

from harness.digests import sha256
from harness.errors import EvidenceError, InputError
from harness.freeze.launches import task_of
from harness.freeze.pinning import PinnedPlan, pin_plan, secret_values
from harness.freeze.refusals import refuse_malformed, refuse_unworkable
from harness.freeze.warnings import plan_warnings
from harness.plans.plan_file import PlanFile, load_plan, parse_plan, with_run_id
from harness.records.codec import decode, pretty
from harness.records.differences import Difference, lock_differences
from harness.records.lock import Lock
from harness.scrub import Scrubber
from harness.store import ledger
from harness.store.disk import write_whole
from harness.store.layout import Layout

# A shorter value is a placeholder such as "dummy", which any text may hold.
_SHORTEST_TELLING = 8


@frozen(kw_only=True)
class Frozen:
    """`changes` is None where there was no lock before."""

    run_id: str
    lock: Path
    sha256: str
    trials: int
    changes: tuple[Difference, ...] | None
    warnings: tuple[str, ...]


def pin_valid_plan(layout: Layout, file: PlanFile) -> PinnedPlan:
    """Pin a plan, and refuse it if it breaks a rule."""
    refuse_malformed(file)
    pinned_plan = pin_plan(layout, file)
    if pinned_plan.pin_set.problems:
        raise InputError(pinned_plan.pin_set.problems[0])
    refuse_unworkable(pinned_plan)
    return pinned_plan


def secrets_of(lock: Lock, environ: Mapping[str, str]) -> dict[str, str]:
    return secret_values((task_of(lock, arm) for arm in lock.arms), environ)


def leaked_secret(pinned_plan: PinnedPlan, environ: Mapping[str, str]) -> str | None:
    """Inputs are stored as they are pinned, so a secret in one could not be scrubbed."""
    for name, value in secrets_of(pinned_plan.lock, environ).items():
        stored = chain(
            [pretty(pinned_plan.lock)], map(pinned_plan.inputs.read, pinned_plan.inputs.blobs)
        )
        if len(value) >= _SHORTEST_TELLING and any(map(Scrubber([value]).finds, stored)):
            return f"the value of {name} is in the plan or corpus, which a run stores; remove it"
    return None


def freeze(layout: Layout, path: Path, *, next_id: bool = False) -> Frozen:
    file, used = load_plan(path), ledger.used_ids(layout)
    as_written = file.raw
    if file.plan.run_id in used:
        if not next_id:
            raise file.error(
                "run_id",
                f"{file.plan.run_id!r} has been used; freeze with --next, or choose another",
            )
        file = parse_plan(path, with_run_id(file.raw, _next_free(file.plan.run_id, used)))
    pinned_plan = pin_valid_plan(layout, file)
    if leak := leaked_secret(pinned_plan, os.environ):
        raise file.error("secrets", leak)
    target, data, changes = layout.lock_of(path), pretty(pinned_plan.lock), None
    with suppress(OSError, EvidenceError):
        changes = tuple(
            lock_differences(decode(Lock, target.read_bytes(), target.name), pinned_plan.lock)
        )
    layout.plans.mkdir(parents=True, exist_ok=True)
    if file.raw != as_written:
        write_whole(path.resolve(), file.raw)
    write_whole(target, data)
    return Frozen(
        run_id=file.plan.run_id,
        lock=target,
        sha256=sha256(data),
        trials=pinned_plan.lock.trials,
        changes=changes,
        warnings=plan_warnings(pinned_plan),
    )


def _next_free(run_id: str, used: set[str]) -> str:
    numbered = re.fullmatch(r"(.*?)(\d+)", run_id)
    stem, digits = numbered.groups() if numbered else (f"{run_id}-", "01")
    candidates = (f"{stem}{number:0{len(digits)}}" for number in count(int(digits) + 1))
    return next(candidate for candidate in candidates if candidate not in used)
