"""Making a call by replaying it: the parent's evidence, with its grader run again."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from attrs import evolve

from harness.judge.parent import can_be_graded
from harness.records.codec import fields_of
from harness.records.rows import Ending, Observation
from harness.report.verified import VerifiedRun
from harness.rooms.grading import Graders
from harness.rooms.workspace import Workspace
from harness.runner.endings import unless_the_machine_failed, with_ending
from harness.runner.executor import CallControl, CallSpec, Coordinator
from harness.runner.results import CallInProgress, graded
from harness.scrub import Scrubber


class ReplayExecutor:
    def __init__(
        self, parent: VerifiedRun, graders: Mapping[str, Graders], scrubber: Scrubber, marker: str
    ) -> None:
        self._parent, self._graders = parent, graders
        self._workspace = Workspace(marker, scrubber)

    def vacancy(self) -> bool:
        return True

    def assign(self) -> None:
        return None

    @contextmanager
    def perform(
        self, spec: CallSpec, coordinator: Coordinator, control: CallControl
    ) -> Iterator[Observation]:
        control.await_release()
        was = self._parent.rows[spec.call.call - 1]
        seen = evolve(Observation(**fields_of(was, Observation)), grading=None)
        if was.room and can_be_graded(was):
            if was.ending.cause == "grader":
                seen = with_ending(seen, Ending("finished"))
            with CallInProgress.begin(spec, coordinator, control, self._workspace) as call:
                seen = graded(
                    seen, self._parent.run_files.tree(was.room), self._graders[was.arm], call
                )
                seen = unless_the_machine_failed(seen, self._workspace.machine, call.began)
        yield seen

    def close(self) -> None:
        self._workspace.close()
