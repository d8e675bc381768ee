"""This machine's notes of the cases whose reference solution was seen to pass."""

from contextlib import suppress
from pathlib import Path

from attrs import evolve

from harness.digests import sha256
from harness.freeze.trying import Pinned
from harness.records.codec import encode
from harness.records.corpus import Case
from harness.records.lock import Lock
from harness.store.layout import Layout


def note_as_sound(layout: Layout, pinned: Pinned, case: Case, arm: str | None = None) -> None:
    if note := _note(layout, pinned, case, arm):
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()


def was_sound(layout: Layout, pinned: Pinned, case: Case, arm: str | None = None) -> bool:
    note = _note(layout, pinned, case, arm)
    return note is not None and note.exists()


def is_pinned(lock: Lock, case: Case) -> bool:
    """Whether a set-up or an image holds all that its tests need, so that no note goes stale."""
    terms = lock.environment_of(case.id)
    return terms is not None and bool(terms.setup or terms.image) and "grader" not in terms.network


def _note(layout: Layout, pinned: Pinned, case: Case, arm: str | None) -> Path | None:
    """By default for the plan's first arm."""
    lock, grader, arm = pinned.lock, case.grader, arm or next(iter(pinned.lock.arms))
    if not (layout.state and grader):
        return None
    parts = case.files_in(arm), grader.files, grader.solution
    expected, graders = case.expected_under(lock.grading), pinned.runtimes[arm].graders
    depends_on = [
        case.repo and case.repo.commit,
        [evolve(pinned.inputs.trees_of.tree_of(files), times={}) for files in parts],
        lock.arms[arm].files,
        grader,
        (expected.pass_at, expected.reward_part),
        case.id in lock.impossible_cases,
        lock.environment_of(case.id),
        (graders.isolation.runtime.isolation, graders.isolation.image),
        sorted(pin.sha256 or "" for pin in lock.pins if pin.role.startswith("grader")),
        lock.pin("harness"),
    ]
    return layout.state / "sound" / sha256(encode(depends_on))
