"""Trying cases' graders with no agent: on the untouched room, or with the reference solution."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from attrs import evolve

from harness.freeze.pinning import PinnedPlan
from harness.judge.run_files import RunFiles
from harness.judge.trees import newer_than
from harness.records.corpus import Case
from harness.rooms.grading import GraderResult, GraderTask
from harness.rooms.making import Recipe, Room
from harness.rooms.workspace import Workspace
from harness.sandbox.processes import Supervisor

_MOST_AT_ONCE = 4
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Tries:
    """The tries under way on this machine, which all end if one fails or is interrupted."""

    def __init__(self) -> None:
        self._workspace = Workspace()
        self._running: set[Supervisor] = set()
        self._stopped = False

    def close(self) -> None:
        self._workspace.close()

    def each(
        self, work: Callable[[_Item], _Result], items: Iterable[_Item], *, isolated: bool
    ) -> Iterator[_Result]:
        """In order. Only isolated graders run side by side, since others could share a port."""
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

    def run(
        self,
        pinned_plan: PinnedPlan,
        case: Case,
        *,
        solved: bool,
        afterwards: Callable[[Room], object] = bool,
    ) -> GraderResult:
        """In the plan's first arm. `afterwards` is shown the room as the grader left it."""
        lock, inputs, workspace = pinned_plan.lock, pinned_plan.inputs, self._workspace
        run_files, arm = RunFiles(lock, {case.id: case}, inputs.chunks), next(iter(lock.arms))
        recipe, task = Recipe.of(run_files, case.id, arm), GraderTask.of(run_files, case.id)
        assert task is not None
        assert case.grader is not None
        if solved:
            solution = newer_than(run_files.tree_of(case.grader.solution), recipe.start.newest)
            recipe = evolve(recipe, top=solution)
        graders, chunks = pinned_plan.runtimes[arm].graders, run_files.chunks
        answer = case.grader.solution_answer if solved else None
        with (
            workspace.supervisors.borrow() as supervisor,
            graders.staged_again(recipe, answer, chunks, workspace) as submission,
        ):
            self._running.add(supervisor)
            try:
                result = graders.run(
                    task, submission, chunks, workspace, supervisor, lambda: self._stopped
                )
            finally:
                self._running.discard(supervisor)
            afterwards(submission.room)
        return result
