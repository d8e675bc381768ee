"""Grading work from what a run has stored of it, with no agent."""

from attrs import evolve

from harness.calls.blame import graded
from harness.calls.endings import with_ending
from harness.calls.spec import CallInProgress
from harness.grading.base import Grader
from harness.records.lock import Tree
from harness.records.rows import Cause, Ending, Observation


def graded_from_storage(
    work: Observation, room: Tree, grader: Grader, call: CallInProgress, doubt: Cause | None
) -> Observation:
    """A failure ends the call with the cause `doubt`, if the stored room lacks a part of the work.

    There is no doubt about work that had failed while it was whole.
    """
    recipe = evolve(call.spec.recipe, left=room, top=None)
    with grader.staged(recipe, work.answer, work.patch) as submission:
        seen = graded(work, submission, grader, call)
    if doubt is None or seen.grading is None or work.patch or not work.left_out:
        return seen
    grade = grader.task.grade_of(seen, lambda digest: b"".join(grader.chunks(digest)))
    if grade.passed:
        return seen
    if seen.ending.cause != "finished":
        return evolve(seen, grading=None)
    lacking = Ending(doubt, f"it fails, but the stored room lacks {work.left_out[0]}")
    return with_ending(evolve(seen, grading=None), lacking)
