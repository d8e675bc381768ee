"""Grading a room in which no agent has worked: as it starts, or with the reference solution."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from attrs import evolve

from harness.base import ceilings
from harness.base.words import exited
from harness.grading.commands import Graders
from harness.grading.submissions import GraderResult, GraderTask, Solution, Submission
from harness.rooms.live import LiveRoom
from harness.rooms.making import Recipe
from harness.rooms.staging import stage
from harness.rooms.workspace import Workspace
from harness.rules.run_files import Chunks
from harness.rules.trees import newer_than
from harness.sandbox.capture import Capture
from harness.sandbox.live import Launcher
from harness.sandbox.processes import ProcessExit, Supervisor
from harness.sandbox.steps import ContainerError

_SOLUTION = "/solution"


def grade_without_an_agent(
    graders: Graders,
    task: GraderTask,
    recipe: Recipe,
    solution: Solution | None,
    chunks: Chunks,
    workspace: Workspace,
    supervisor: Supervisor,
    stopped: Callable[[], object],
) -> GraderResult:
    is_live = bool(recipe.environment and graders.environments.terms[recipe.environment].live)
    if solution and not is_live:
        recipe = evolve(recipe, top=newer_than(solution.files, recipe.start.newest))
    answer, failure = solution.answer if solution else None, ""
    try:
        with ExitStack() as stack:
            submission = stack.enter_context(
                graders.staged_again(recipe, answer, chunks, workspace)
            )
            if is_live:
                launcher = Launcher(
                    supervisor=supervisor,
                    marker=workspace.new_marker(),
                    stopped=stopped,
                    deadline=task.deadline,
                )
                live = stack.enter_context(LiveRoom.for_an_agent(submission.room, launcher))
                failure = _solve(live, solution, chunks, workspace) if solution else ""
                submission = _as_submitted(submission, live)
            result = graders.run(task, submission, chunks, workspace, supervisor, stopped)
    except ContainerError as error:
        ended = ProcessExit(failure=f"its container: {error}")
        result = GraderResult(ended, Capture(workspace.scrubber, 0), None, None)
    return result._replace(solution_failure=failure)


def _solve(live: LiveRoom, solution: Solution, chunks: Chunks, workspace: Workspace) -> str:
    """Run the solution in the agent's place. If it fails, this gives how."""
    if not solution.command:
        return ""
    with workspace.temporary_folder() as folder:
        stage(f"{folder}/files", solution.files, chunks)
        live.container.put({f"{folder}/files": _SOLUTION}, live.terms.user)
    output, env = Capture(workspace.scrubber, ceilings.MB), live.variables(solution.env)
    seconds = min(solution.seconds, live.container.launcher.deadline - time.monotonic())
    ended = live.run(solution.command, live.terms.user, output.feed, seconds, env)
    live.container.end_job()
    output.finish()
    how = "timed out" if ended.timed_out else ended.failure or exited(ended.exit_code)
    return "" if ended.exit_code == 0 else f"{how}: {output.last_line()}".removesuffix(": ")


def _as_submitted(submission: Submission, live: LiveRoom) -> Submission:
    if live.terms.patch:
        return submission._replace(patch=live.patch(submission.room).diff)
    return submission._replace(live=live)
