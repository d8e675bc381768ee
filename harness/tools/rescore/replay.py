"""Making a call by replaying it: the parent's evidence, with its grader run again."""

from contextlib import AbstractContextManager, nullcontext

from attrs import evolve

from harness.base.scrub import Scrubber
from harness.calls.blame import graded
from harness.calls.endings import unless_the_machine_failed, with_ending
from harness.calls.spec import CallControl, CallInProgress, CallSpec, Coordinator
from harness.grading.base import GraderTask
from harness.records.codec import fields_of
from harness.records.rows import Ending, Observation, Origin, Row
from harness.rooms.workspace import Workspace
from harness.rules.calls.causes import ANSWERED
from harness.rules.rescoring.changes import can_be_graded
from harness.runner.sources import Assignment, Source
from harness.tools.rescore.locking import Rescoring


class Replay(Source):
    def __init__(self, rescoring: Rescoring, scrubber: Scrubber, marker: str) -> None:
        assert rescoring.lock.parent is not None
        self._parent, self._graders = rescoring.parent, rescoring.graders
        self._seal = rescoring.lock.parent.seal
        self._has_the_same_judge = rescoring.lock.judge == rescoring.parent.lock.judge
        self._workspace = Workspace(marker, scrubber)

    def assign(self, call: int) -> Assignment:
        return Assignment(origin=Origin(seal=self._seal, call=call))

    def observe(
        self, spec: CallSpec, coordinator: Coordinator, control: CallControl
    ) -> AbstractContextManager[Observation]:
        control.await_release()
        was = self._parent.rows[spec.call.call - 1]
        seen = Observation(**fields_of(was, Observation))
        if not self._parent.lock.can_be_regraded(was.case):
            is_settled = spec.grader and self._is_settled(was, spec.grader)
            return nullcontext(with_ending(seen, Ending("finished")) if is_settled else seen)
        keeps_reply = self._has_the_same_judge and was.ending.cause == "finished"
        seen = evolve(seen, grading=None, judgement=was.judgement if keeps_reply else None)
        if was.ending.cause in ANSWERED - {"finished"}:
            seen = with_ending(seen, Ending("finished"))
        has_work = was.patch or self._parent.lock.mounts_room(was.case)
        if has_work and spec.grader and can_be_graded(was):
            with CallInProgress.begin(spec, coordinator, control, self._workspace) as call:
                seen = self._graded_again(seen, was, spec.grader, call)
        return nullcontext(seen)

    def close(self) -> None:
        self._workspace.close()

    def _graded_again(
        self, seen: Observation, was: Row, task: GraderTask, call: CallInProgress
    ) -> Observation:
        chunks, has_answered = call.coordinator.chunks, was.ending.cause in ANSWERED
        grader = self._graders[was.arm].grader(task, chunks, call.workspace, call.launcher)
        recipe = evolve(call.spec.recipe, left=self._parent.run_files.tree(str(was.room)), top=None)
        with grader.staged(recipe, was.answer, was.patch) as submission:
            seen = graded(seen, submission, grader, call)
            may_need_more = was.left_out and was.passed and seen.grading and not was.patch
            if may_need_more and not task.grade_of(seen, lambda d: b"".join(chunks(d))).passed:
                seen = evolve(seen, grading=None)
                if has_answered:
                    lacking = f"it now fails, but the stored room lacks {was.left_out[0]}"
                    seen = with_ending(seen, Ending("grader", lacking))
            if has_answered:
                seen = unless_the_machine_failed(seen, call.workspace.machine, call.began)
        return seen

    def _is_settled(self, was: Row, task: GraderTask) -> bool:
        """Whether the call's reward had no part that counted, and now has one."""
        before = GraderTask.of(self._parent.run_files, was.case)
        if not (before and was.grading and was.cause == "grader"):
            return False
        return before.own_failure(was.grading) is not None and task.own_failure(was.grading) is None
