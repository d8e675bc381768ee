"""`freeze`: writing a plan's lock."""

import os
import re
from contextlib import suppress
from itertools import count
from pathlib import Path

from attrs import evolve, frozen

from harness.approval.approving import advice_to_resume, roots_of
from harness.approval.project_files import project_files
from harness.base.digests import sha256
from harness.base.disk import write_whole
from harness.base.errors import EvidenceError, InputError
from harness.integrity.folder import RunFolder
from harness.integrity.layout import RUN_ID, Layout
from harness.pins.cases import Inputs, corpus_path
from harness.pins.checks.malformed import refuse_malformed
from harness.pins.checks.treatments import refuse_clashes
from harness.pins.checks.unworkable import refuse_unworkable
from harness.pins.checks.warnings import plan_warnings
from harness.pins.collecting import PinSet
from harness.pins.earlier_runs import earlier_runs
from harness.pins.environments import Builder
from harness.pins.pinning import PinnedPlan, pin_inputs, pin_plan
from harness.pins.secrets import leaked_secret
from harness.plans.plan_file import PlanFile, load_plan, parse_plan, with_run_id
from harness.records.codec import pretty
from harness.records.differences import Difference, lock_differences
from harness.records.formats import load_lock
from harness.records.plan import Timestamp
from harness.store import ledger


@frozen(kw_only=True)
class Frozen:
    """`changes` is None where there was no lock before."""

    run_id: str
    lock: Path
    sha256: str
    trials: int
    changes: tuple[Difference, ...] | None
    warnings: tuple[str, ...]
    # The plan's files that its run will store, and those that it will not, each with the reason.
    stores: tuple[str, ...] = ()
    leaves_out: tuple[str, ...] = ()


@frozen(kw_only=True)
class BuildResult:
    """How many distinct environments the plan has, and how many things had to be built."""

    environments: int
    built: int
    # The size of the images. A layer that several share is counted for each.
    image_bytes: int = 0


def build(layout: Layout, path: Path, builder: Builder) -> BuildResult:
    """It needs none of the plan's runtimes."""
    refuse_malformed(file := load_plan(path))
    inputs = Inputs(corpus_path(file))
    pin_inputs(layout, file, inputs, PinSet(None, layout.own_folders), builder)
    sizes = {image.isolation.image: image.facts.size for image in builder.images}
    return BuildResult(
        environments=len(inputs.environments),
        built=len(builder.built),
        image_bytes=sum(sizes.values()),
    )


def pin_valid_plan(layout: Layout, file: PlanFile, builder: Builder | None = None) -> PinnedPlan:
    """Pin a plan, and refuse it if it breaks a rule."""
    refuse_malformed(file)
    pinned_plan = pin_plan(layout, file, builder=builder)
    if pinned_plan.pin_set.problems:
        raise InputError(str(pinned_plan.pin_set.problems[0]))
    refuse_unworkable(pinned_plan)
    refuse_clashes(pinned_plan)
    return pinned_plan


def freeze(
    layout: Layout,
    path: Path,
    *,
    next_id: bool = False,
    run_id: str | None = None,
    builder: Builder | None = None,
) -> Frozen:
    """`next_id` writes a new id into the plan's file, and `run_id` leaves the file as it is."""
    file, used = load_plan(path), ledger.used_ids(layout)
    as_written = file.raw
    if run_id is not None:
        _refuse_run_id(layout, path, run_id, used, next_id=next_id)
        file = file.under_id(run_id)
    elif file.plan.run_id in used:
        if not next_id and RunFolder(layout.runs / file.plan.run_id).is_open:
            raise file.error("run_id", advice_to_resume(layout, path, file.plan.run_id))
        if not next_id:
            raise file.error(
                "run_id",
                f"{file.plan.run_id!r} has been used; freeze with --next, or choose another",
            )
        file = parse_plan(path, with_run_id(file.raw, _next_free(file.plan.run_id, used)))
    pinned_plan = pin_valid_plan(layout, file, builder)
    if file.plan.timestamp:
        _refuse_unusable_roots(file, file.plan.timestamp)
    if leak := leaked_secret(pinned_plan.lock, pinned_plan.inputs, os.environ):
        raise file.error("secrets", leak)
    lock = evolve(pinned_plan.lock, lineage=earlier_runs(layout, pinned_plan.lock))
    target, data, changes = layout.lock_of(path), pretty(lock), None
    with suppress(OSError, EvidenceError):
        changes = tuple(lock_differences(load_lock(target.read_bytes(), target.name), lock))
    layout.plans.mkdir(parents=True, exist_ok=True)
    if file.raw != as_written:
        write_whole(path.resolve(), file.raw)
    write_whole(target, data)
    warnings, project = plan_warnings(pinned_plan), project_files(layout, pinned_plan, os.environ)
    return Frozen(
        run_id=file.plan.run_id,
        lock=target,
        sha256=sha256(data),
        trials=pinned_plan.lock.trials,
        changes=changes,
        warnings=warnings,
        stores=tuple(dict.fromkeys(f.path_of("") for f in project.files.values() if f.stored)),
        leaves_out=tuple(project.left_out),
    )


def _refuse_unusable_roots(file: PlanFile, authority: Timestamp) -> None:
    from harness.integrity.tokens import Roots  # most plans have no need of X.509

    try:
        Roots.load(roots_of(authority, file.base))
    except InputError as error:
        raise file.error("timestamp.roots", str(error)) from error


def _refuse_run_id(
    layout: Layout, path: Path, run_id: str, used: set[str], *, next_id: bool
) -> None:
    if next_id:
        raise InputError("--next and --run-id each choose the run id; give one")
    if not RUN_ID.fullmatch(run_id):
        raise InputError(f"--run-id {run_id!r}: use up to 100 letters, digits and . _ -")
    if RunFolder(layout.runs / run_id).is_open:
        raise InputError(advice_to_resume(layout, path, run_id))
    if run_id in used:
        raise InputError(f"--run-id {run_id} has been used; choose another")


def _next_free(run_id: str, used: set[str]) -> str:
    numbered = re.fullmatch(r"(.*?)(\d+)", run_id)
    stem, digits = numbered.groups() if numbered else (f"{run_id}-", "01")
    candidates = (f"{stem}{number:0{len(digits)}}" for number in count(int(digits) + 1))
    return next(candidate for candidate in candidates if candidate not in used)
