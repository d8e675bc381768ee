"""What an extension may change under an open run: the harness, and the names in `served_as`."""

from contextlib import suppress
from pathlib import Path

from attrs import Factory, evolve, frozen

from harness.digests import sha256
from harness.errors import InputError
from harness.freeze.pinning import pin_plan
from harness.freeze.pins import PACKAGE, is_this_harness
from harness.paths import shown
from harness.plans.plan_file import PlanFile, load_plan, parse_plan, with_run_id
from harness.records.lock import Lock, Pin
from harness.store.layout import Layout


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
