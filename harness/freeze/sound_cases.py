"""This machine's notes of the cases that were shown to be sound. No run relies on them."""

from contextlib import suppress
from pathlib import Path

from attrs import evolve

from harness.digests import sha256
from harness.freeze.pinning import PinnedPlan
from harness.records.codec import encode
from harness.records.corpus import Case
from harness.store.layout import Layout


def note_as_sound(layout: Layout, pinned_plan: PinnedPlan, case: Case) -> None:
    if note := _note(layout, pinned_plan, case):
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()


def was_sound(layout: Layout, pinned_plan: PinnedPlan, case: Case) -> bool:
    note = _note(layout, pinned_plan, case)
    return note is not None and note.exists()


def _note(layout: Layout, pinned_plan: PinnedPlan, case: Case) -> Path | None:
    """Only for a case whose commit and set-up say all that its tests depend on."""
    lock, grader = pinned_plan.lock, case.grader
    key = lock.start_of(case.id).environment
    if not (layout.state and grader and case.repo and key and lock.environments[key].setup):
        return None
    name, arm = next(iter(lock.arms.items()))
    parts = case.files_in(name), grader.files, grader.solution
    depends_on = [
        case.repo.commit,
        [evolve(pinned_plan.inputs.trees_of.tree_of(files), times={}) for files in parts],
        arm.files,
        grader,
        case.id in lock.impossible_cases,
        lock.environments[key],
        arm.runtime.isolation,
        lock.pin("harness"),
    ]
    return layout.state / "sound" / sha256(encode(depends_on))
