"""Grading work from what a run has stored of it, with no agent."""

from attrs import evolve

from harness.calls.blame import graded
from harness.calls.endings import with_ending
from harness.calls.spec import CallInProgress
from harness.grading.base import Grader
from harness.records.lock import Tree
from harness.records.rows import Ending, Observation


def graded_from_storage(
    work: Observation, room: Tree, grader: Grader, call: CallInProgress, doubt: Ending | None
) -> Observation:
    """With a `doubt` about the stored room, a failure ends the call so, and is not the agent's."""
    recipe = evolve(call.spec.recipe, left=room, top=None)
    with grader.staged(recipe, work) as submission:
        seen = graded(work, submission, grader, call)
    if doubt is None or seen.grading is None or work.is_handed_over:
        return seen
    if grader.task.grade_of(seen, lambda digest: b"".join(grader.chunks(digest))).passed:
        return seen
    seen = evolve(seen, grading=None)
    return with_ending(seen, doubt) if seen.ending.cause == "finished" else seen
