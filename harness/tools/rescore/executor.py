"""Making a call by replaying it: the parent's evidence, with its grader run again."""

from collections.abc import Iterator
from contextlib import contextmanager

from attrs import evolve

from harness.base.scrub import Scrubber
from harness.grading.submissions import GraderTask
from harness.records.codec import fields_of
from harness.records.rows import Ending, Observation, Row
from harness.rooms.workspace import Workspace
from harness.rules.calls.causes import ANSWERED
from harness.rules.calls.score import Scores
from harness.rules.parent import can_be_graded
from harness.rules.patterns import PATIENT_SECONDS, Searches
from harness.rules.run_files import RunFiles
from harness.runner.blame import graded
from harness.runner.endings import unless_the_machine_failed, with_ending
from harness.runner.executor import CallControl, CallSpec, Coordinator
from harness.runner.in_progress import CallInProgress
from harness.tools.rescore.locking import Rescoring


class ReplayExecutor:
    def __init__(self, rescoring: Rescoring, scrubber: Scrubber, marker: str) -> None:
        self._parent, self._graders = rescoring.parent, rescoring.graders
        lock, inputs = rescoring.lock, rescoring.inputs
        self._scores = Scores(lock, RunFiles(lock, inputs.cases, inputs.chunks))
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
        seen = Observation(**fields_of(was, Observation))
        if self._parent.lock.is_graded_live(was.case):
            is_settled = spec.grader and self._is_settled(was, spec.grader)
            yield with_ending(seen, Ending("finished")) if is_settled else seen
            return
        seen = evolve(seen, grading=None, judgement=None)
        finished = was.ending.cause in ANSWERED
        if was.ending.cause in ANSWERED - {"finished"}:
            seen = with_ending(seen, Ending("finished"))
        has_work = was.patch or not self._parent.lock.live_of(was.case)
        if was.room and has_work and spec.grader and can_be_graded(was):
            graders, workspace = self._graders[was.arm], self._workspace
            recipe = evolve(spec.recipe, left=self._parent.run_files.tree(was.room), top=None)
            with (
                CallInProgress.begin(spec, coordinator, control, workspace) as call,
                graders.staged_again(
                    recipe, was.answer, coordinator.chunks, workspace, was.patch
                ) as submission,
            ):
                seen = graded(seen, submission, graders, call)
                was_whole = was.patch or not (was.left_out and was.passed and seen.grading)
                if not (was_whole or self._passes(was.case, seen, coordinator)):
                    lacking = f"it now fails, but the stored room lacks {was.left_out[0]}"
                    seen = evolve(seen, grading=None)
                    seen = with_ending(seen, Ending("grader", lacking)) if finished else seen
                if finished:
                    seen = unless_the_machine_failed(seen, workspace.machine, call.began)
        yield seen

    def _is_settled(self, was: Row, task: GraderTask) -> bool:
        """Whether its reward had no part that counted, and now has one."""
        before = GraderTask.of(self._parent.run_files, was.case)
        if not (before and was.grading and was.cause == "grader"):
            return False
        then, now = (
            one.rule.own_failure(was.grading, one.reward_part, is_sound=False)
            for one in (before, task)
        )
        return then is not None and now is None

    def _passes(self, case: str, seen: Observation, coordinator: Coordinator) -> bool:
        """By the new rules, since a grader may exit 0 and report a failure."""
        role, work = self._scores.work_of(case, seen, Searches(PATIENT_SECONDS))
        work = work._replace(read=lambda digest: b"".join(coordinator.chunks(digest)))
        return bool(self._scores.rule(str(role)).grade(work).passed)

    def close(self) -> None:
        self._workspace.close()
