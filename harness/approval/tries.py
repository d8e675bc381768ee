"""Running graders outside a run, with no agent."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from harness.base.digests import sha256
from harness.base.scrub import Scrubber
from harness.grading.base import Grader, GraderResult, GraderTask
from harness.grading.graders import Graders
from harness.processes.jobs import Launcher, Supervisor
from harness.rooms.workspace import Workspace
from harness.rules.run_files import Chunks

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
        self,
        work: Callable[[_Item], _Result],
        items: Iterable[_Item],
        *,
        isolated: bool,
        most_at_once: int = _MOST_AT_ONCE,
        ahead: int = 0,
    ) -> Generator[_Result, None, None]:
        """Yields the results in order. While one is slow, up to `ahead` later ones are begun."""
        # Graders that share a loopback could want the same port, so they run one at a time.
        at_once = min(os.cpu_count() or 1, most_at_once) if isolated else 1
        begun: deque[Future[_Result]] = deque()
        with ThreadPoolExecutor(at_once) as pool:
            try:
                for item in items:
                    begun.append(pool.submit(work, item))
                    while begun and (begun[0].done() or len(begun) > max(at_once, ahead)):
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

    @contextmanager
    def grader(self, graders: Graders, task: GraderTask, chunks: Chunks) -> Iterator[Grader]:
        with self.launcher() as launcher:
            yield graders.grader(task, chunks, self._workspace, launcher)

    @contextmanager
    def launcher(self) -> Iterator[Launcher]:
        with self._workspace.launcher(lambda: self._stopped) as launcher:
            self._running.add(launcher.supervisor)
            try:
                yield launcher
            finally:
                self._running.discard(launcher.supervisor)

    def folder(self) -> AbstractContextManager[str]:
        return self._workspace.temporary_folder()

    @property
    def is_stopped(self) -> bool:
        """Once it is, a result may be that of a try which was cut short."""
        return self._stopped


def solution_problem(task: GraderTask, grade_it: Callable[[], GraderResult]) -> str | None:
    """What is wrong with a case's reference solution, if anything is, with the grader's output."""
    for _ in range(2):  # one flaky test should not stop a study
        result = grade_it()
        if (problem := _with_the_solution(task, result)) is None:
            return None
    return result.with_output(str(problem))


def _with_the_solution(task: GraderTask, result: GraderResult) -> str | None:
    if result.ended.failure:
        return f"the grader cannot start: {result.ended.failure}"
    grade = task.grade(result)
    if task.accepts_as_solved(grade):
        return None
    why = task.own_failure(result.stored(sha256)) or grade.explained
    if result.solution_failure:
        why = f"it {result.solution_failure}"
    return "the reference solution does not pass" + (f": {why}" if why else "")
