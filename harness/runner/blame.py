"""Grading an agent's work, and telling whose failure it is when that does not pass."""

import re
import time

from attrs import evolve

from harness.base.digests import sha256
from harness.grading.commands import Graders
from harness.grading.solving import grade_without_an_agent
from harness.grading.submissions import GraderResult, GraderTask, Submission
from harness.records.rows import Ending, Observation
from harness.rules.calls.causes import OUTCOME
from harness.rules.grades.reward import counted_reward
from harness.runner.endings import OUT_OF_TIME, with_ending
from harness.runner.in_progress import CallInProgress
from harness.sandbox.machine import SHORT_OF_SPACE

# An agent can print these too, so they decide nothing. They only have the reference run again.
_SIGNS_OF_AN_OUTAGE = re.compile(
    rb"not resolve|name resolution|name or service not known|network is unreachable|ENOTFOUND"
    rb"|EAI_AGAIN|connection (?:refused|reset|timed out|error)|command not found|dns error"
    rb"|(?:failed|unable) to (?:fetch|connect|download)|no matching distribution"
    rb"|\b(?:429|50[234])\b",
    re.IGNORECASE,
)
_OUT_OF_TIME = Ending("budget", f"{OUT_OF_TIME.detail} in grading")


def graded(
    seen: Observation, submission: Submission, graders: Graders, call: CallInProgress
) -> Observation:
    """With the result of the case's grader, if it has one.

    Where its work would not count, an agent keeps its own ending whatever becomes of the grader.
    """
    if (task := call.spec.grader) is None:
        return seen
    cause = seen.ending.cause
    counts = cause == "finished" or (OUTCOME[cause] == "limit" and task.rule.counts_unfinished_work)
    in_time = _in_the_time_left(task, call)
    result = graders.run(
        in_time,
        submission,
        call.coordinator.chunks,
        call.workspace,
        call.supervisor,
        lambda: call.control.interruption,
    )
    if failure := _why_no_result(result, task, in_time, call):
        return with_ending(seen, failure) if counts else seen
    grading = result.stored(call.coordinator.put)
    seen = evolve(seen, grading=grading)
    # An agent that was stopped may have left too little to grade, and that stays its own doing.
    left_too_little = cause != "finished" and task.reward and not grading.scores
    if not counts or left_too_little:
        return seen
    if why := task.rule.own_failure(grading, task.reward_part, is_sound=task.is_sound):
        return with_ending(seen, Ending("grader", why))
    if _has_failed(result, task) and (excuse := _excuse(result, task, submission, graders, call)):
        return with_ending(seen, excuse)
    return seen


def _in_the_time_left(task: GraderTask, call: CallInProgress) -> GraderTask:
    seconds = min(task.seconds, max(call.deadline - time.monotonic(), 0))
    return evolve(task, seconds=seconds, deadline=call.deadline)


def _why_no_result(
    result: GraderResult, task: GraderTask, in_time: GraderTask, call: CallInProgress
) -> Ending | None:
    ended = result.ended
    if call.control.interruption:
        return call.control.interruption
    if ended.failure or ended.survivors:
        said = ended.failure or "the harness lost hold of its processes"
        why = f"the grader {task.command[0]} could not run: {call.workspace.scrubber.text(said)}"
        return call.interruption or Ending("grader", why)
    return _OUT_OF_TIME if ended.timed_out and in_time.seconds < task.seconds else None


def _has_failed(result: GraderResult, task: GraderTask) -> bool:
    """Roughly, since only the judge has the case's terms. A stated score may always be too low."""
    if task.reward:
        return counted_reward(result.stored(sha256), task.reward_part) != 1
    tests = result.tests or {}
    if task.must_pass:
        return any(tests.get(name) != "passed" for name in task.must_pass)
    is_low = task.scored and (result.scores or {}).get("score") != 1
    is_silent = task.swebench is not None and result.tests is None
    has_failures = not set(tests.values()) <= {"passed", "waived"}
    return result.ended.exit_code != 0 or is_low or is_silent or has_failures


def _excuse(
    result: GraderResult,
    task: GraderTask,
    submission: Submission,
    graders: Graders,
    call: CallInProgress,
) -> Ending | None:
    """Why a failure says nothing about the agent."""
    if call.workspace.machine.disk_low >= call.began and not submission.room.around.terms.live:
        return Ending("machine", SHORT_OF_SPACE)
    gave_nothing = result.ended.timed_out or not (result.scores or result.tests)
    if task.solution and (gave_nothing or _SIGNS_OF_AN_OUTAGE.search(result.output.data())):
        return _outage(task, graders, call)
    return None


def _outage(task: GraderTask, graders: Graders, call: CallInProgress) -> Ending | None:
    in_time = _in_the_time_left(task, call)
    again = grade_without_an_agent(
        graders,
        in_time,
        call.spec.recipe,
        task.solution,
        call.coordinator.chunks,
        call.workspace,
        call.supervisor,
        lambda: call.control.interruption,
    )
    if failure := call.interruption or _why_no_result(again, task, in_time, call):
        return failure
    if task.reward:
        reward = counted_reward(again.stored(sha256), task.reward_part)
        works = not isinstance(reward, str) and reward > 0
    else:
        works = not _has_failed(again, task)
    why = "the grader now fails for the reference solution too, so its network may be down"
    return None if works else Ending("grader", why)
