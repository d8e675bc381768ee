"""Trying cases' graders with no agent: on the untouched room, or with the reference solution."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from attrs import evolve

from harness import ceilings
from harness.adapters.base import exited
from harness.freeze.pinning import PinnedPlan
from harness.judge.run_files import RunFiles
from harness.judge.trees import newer_than
from harness.records.corpus import Case
from harness.rooms.live import LiveRoom
from harness.rooms.making import Recipe, Room
from harness.rooms.staging import stage
from harness.rooms.submissions import GraderResult, GraderTask, Submission
from harness.rooms.workspace import Workspace
from harness.sandbox.capture import Capture
from harness.sandbox.live import ContainerError, Launcher
from harness.sandbox.processes import ProcessExit, Supervisor
from harness.scrub import Scrubber

_MOST_AT_ONCE = 4
_SOLUTION = "/solution"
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
        if solved and not lock.live_of(case.id):
            solution = newer_than(run_files.tree_of(case.grader.solution), recipe.start.newest)
            recipe = evolve(recipe, top=solution)
        graders, chunks = pinned_plan.runtimes[arm].graders, run_files.chunks
        answer = case.grader.solution_answer if solved else None

        def stopped() -> bool:
            return self._stopped

        with (
            workspace.supervisors.borrow() as supervisor,
            graders.staged_again(recipe, answer, chunks, workspace) as submission,
        ):
            self._running.add(supervisor)
            try:
                with ExitStack() as containers:
                    failure = ""
                    if submission.room.around.terms.live:
                        launcher = Launcher(
                            supervisor=supervisor, marker=workspace.new_marker(), stopped=stopped
                        )
                        live = containers.enter_context(
                            LiveRoom.for_an_agent(submission.room, launcher)
                        )
                        failure = self._solve(live, case, run_files) if solved else ""
                        submission = _as_submitted(submission, live)
                    result = graders.run(task, submission, chunks, workspace, supervisor, stopped)
            except ContainerError as error:
                ended = ProcessExit(failure=f"its container: {error}")
                result = GraderResult(ended, Capture(workspace.scrubber, 0), None, None)
            finally:
                self._running.discard(supervisor)
            afterwards(submission.room)
        return result._replace(solution_failure=failure)

    def _solve(self, live: LiveRoom, case: Case, run_files: RunFiles) -> str:
        """Run the solution in the agent's place. If it fails, this gives how."""
        if not ((grader := case.grader) and grader.solution_command):
            return ""
        with self._workspace.temporary_folder() as folder:
            stage(f"{folder}/files", run_files.tree_of(grader.solution), run_files.chunks)
            live.container.put({f"{folder}/files": _SOLUTION}, live.terms.user)
        output, lock = Capture(self._workspace.scrubber, ceilings.MB), run_files.lock
        seconds = lock.seconds_for(case.id, next(iter(lock.arms)))
        env = live.variables(grader.solution_env)
        ended = live.run(grader.solution_command, live.terms.user, output.feed, seconds, env)
        live.container.end_job()
        output.finish()
        how = "timed out" if ended.timed_out else ended.failure or exited(ended.exit_code)
        return "" if ended.exit_code == 0 else f"{how}: {output.last_line()}".removesuffix(": ")


def _as_submitted(submission: Submission, live: LiveRoom) -> Submission:
    if live.terms.patch:
        return submission._replace(patch=live.patch(submission.room).diff)
    return submission._replace(live=live)
