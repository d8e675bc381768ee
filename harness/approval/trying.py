"""Trying cases' graders with no agent: on the untouched room, or with the reference solution."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from attrs import evolve

from harness.approval.approving import ApprovedPlan
from harness.base.digests import sha256
from harness.base.scrub import Scrubber
from harness.grading.base import GraderResult, GraderTask
from harness.integrity.layout import Layout
from harness.pins.pinning import PinnedPlan
from harness.processes.jobs import Supervisor
from harness.records.codec import encode
from harness.records.corpus import Case
from harness.records.lock import Lock
from harness.rooms.making import Recipe
from harness.rooms.workspace import Workspace
from harness.rules.run_files import RunFiles

Pinned = PinnedPlan | ApprovedPlan

_MOST_AT_ONCE = 4
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Tries:
    """The tries under way on this machine, which all end if one fails or is interrupted."""

    def __init__(self, scrubber: Scrubber | None = None) -> None:
        self._workspace = Workspace(scrubber=scrubber)
        self._running: set[Supervisor] = set()
        self._stopped = False

    def close(self) -> None:
        self._workspace.close()

    def each(
        self, work: Callable[[_Item], _Result], items: Iterable[_Item], *, isolated: bool
    ) -> Generator[_Result, None, None]:
        """Yield the results in order. Only isolated graders run side by side.

        Others could share a port.
        """
        at_once = min(os.cpu_count() or 1, _MOST_AT_ONCE) if isolated else 1
        begun: deque[Future[_Result]] = deque()
        with ThreadPoolExecutor(at_once) as pool:
            try:
                for item in items:
                    begun.append(pool.submit(work, item))
                    if len(begun) > at_once:
                        yield begun.popleft().result()
                while begun:
                    yield begun.popleft().result()
            except BaseException:
                self._stopped = True
                pool.shutdown(wait=False, cancel_futures=True)
                for supervisor in list(self._running):
                    supervisor.stop()
                raise

    @property
    def is_short_of_space(self) -> bool:
        return self._workspace.machine.disk_low > -math.inf

    def run(
        self, pinned: Pinned, case: Case, *, solved: bool, arm: str | None = None
    ) -> GraderResult:
        """Grade a case's room, by default in the plan's first arm."""
        arm = arm or next(iter(pinned.lock.arms))
        run_files = RunFiles(pinned.lock, {case.id: case}, pinned.inputs.chunks)
        task, recipe = GraderTask.of(run_files, case.id), Recipe.of(run_files, case.id, arm)
        assert task is not None
        with self._workspace.launcher(lambda: self._stopped) as launcher:
            graders = pinned.runtimes[arm].graders
            grader = graders.grader(task, run_files.chunks, self._workspace, launcher)
            self._running.add(launcher.supervisor)
            try:
                return grader.without_an_agent(recipe, task.solution if solved else None)
            finally:
                self._running.discard(launcher.supervisor)


def note_as_sound(layout: Layout, pinned: Pinned, case: Case, arm: str | None = None) -> None:
    """Note on this machine that a case's reference solution was seen to pass."""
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
    """The file that stands for all that the grade depends on, by default in the first arm."""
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
        (graders.sandbox.runtime.isolation, graders.sandbox.image),
        sorted(pin.sha256 or "" for pin in lock.pins if pin.role.startswith("grader")),
        lock.pin("harness"),
    ]
    return layout.state / "sound" / sha256(encode(depends_on))
