"""Checking that each treatment reaches the model in its own arms, and in no other."""

from collections.abc import Iterator, Sequence
from itertools import islice

from harness.agents import adapter_named
from harness.pins.checks.treatments import ignored_servers, why_ignored
from harness.pins.launches import task_of
from harness.pins.pinning import PinnedPlan
from harness.records.corpus import Case
from harness.records.lock import Lock
from harness.records.rows import Delivery, Row
from harness.tools.rehearse.miniature import Finding

_MOST_FURTHER_CASES = 8


def cases_with_other_treatments(lock: Lock, chosen: Sequence[Case]) -> Iterator[str]:
    """A few more cases, for the guides and skills that the chosen ones do not have."""
    tried = {case.id for case in chosen}

    def further() -> Iterator[str]:
        for one in lock.treatments:
            if one.cases and tried.isdisjoint(one.cases):
                tried.add(one.cases[0])
                yield one.cases[0]

    return islice(further(), _MOST_FURTHER_CASES)


def ignored_server_findings(pinned_plan: PinnedPlan) -> Iterator[Finding]:
    for arm, path in ignored_servers(pinned_plan):
        if path in pinned_plan.lock.arms[arm].own_files:
            yield Finding(f"{path} in {arm}", False, why_ignored(pinned_plan, arm, path))


def delivery_findings(pinned_plan: PinnedPlan, row: Row) -> Iterator[Finding]:
    for one in row.treatments:
        subject = f"the {one.kind} {one.name} in {row.arm}"
        if row.arm in one.arms and one.offered is not None:
            yield Finding(subject, *_in_its_own_arm(pinned_plan, row, one))
        elif one.offered:
            detail = (
                f"it is meant for {', '.join(one.arms)}, but reaches the model here too; take its "
                "text out of this arm's prompt, and out of the files that all arms have"
            )
            yield Finding(subject, False, detail)
        elif one.offered is False:
            detail = f"it is meant for {', '.join(one.arms)}, and the model does not get it here"
            yield Finding(subject, True, detail)


def _in_its_own_arm(pinned_plan: PinnedPlan, row: Row, one: Delivery) -> tuple[bool, str]:
    if one.offered and not one.in_part:
        return True, "it reaches the model"
    if one.offered and one.kind == "skill":
        return True, "its name reaches the model, but not its description"
    arm = pinned_plan.lock.arms[row.arm]
    if one.kind == "tool":
        detail = "it is on PATH, but nothing tells the model; name it in the arm's `instructions`"
        return one.name in arm.must_use, detail
    if one.kind == "server":
        return False, "none of its tools reaches the model; check that it lists some"
    adapter, room = adapter_named(arm.runtime.adapter), pinned_plan.guides.texts(row.case, row.arm)
    task, size = task_of(pinned_plan.lock, row.arm), len(room[one.name].encode())
    if problem := adapter.why_not_loaded(one.name, room):
        mend = problem
    elif problem := adapter.file_warning(task, one.name, size, list(room)):
        mend = f"it {problem}"
    else:
        mend = "check that no setting or argument of the arm turns its loading off"
    what = "only its start reaches" if one.offered else "it does not reach"
    return False, f"{what} the model under {arm.runtime.adapter}: {mend}"
