"""Running a grader in a live container: the agent's own, or a new one with the agent's patch."""

from contextlib import ExitStack

from harness.base import ceilings
from harness.grading import swebench
from harness.grading.stated import stated_rewards
from harness.grading.submissions import GraderResult, GraderTask, Submission
from harness.records.lock import CALL_FOLDER
from harness.rooms.live import REWARDS, LiveRoom
from harness.rooms.live_patches import apply_command
from harness.rooms.staging import stage, write_new
from harness.rooms.workspace import Workspace
from harness.rules.run_files import Chunks
from harness.sandbox.capture import Capture
from harness.sandbox.live import Launcher
from harness.sandbox.processes import ProcessExit
from harness.sandbox.programs import SYSTEM_PATH
from harness.sandbox.steps import ContainerError

TESTS = "/tests"
# pytest looks for these in every folder above the tests.
_ABOVE_THE_TESTS = (
    *("/conftest.py", "/pytest.ini", "/.pytest.ini", "/pytest.toml", "/.pytest.toml"),
    *("/pyproject.toml", "/tox.ini", "/setup.cfg"),
)
_ANSWER, _PATCH = f"{CALL_FOLDER}/answer", f"{CALL_FOLDER}/patch.diff"
# A Harbor task may read its own output there.
_OUTPUT = f"{REWARDS}/test-stdout.txt"
# The first that exists counts.
_REWARD_FILES = (f"{REWARDS}/reward.json", f"{REWARDS}/reward.txt")


def grade_live(
    task: GraderTask,
    submission: Submission,
    chunks: Chunks,
    workspace: Workspace,
    launcher: Launcher,
) -> GraderResult:
    # The official parser reads the whole log, so more of that is kept.
    output = Capture(workspace.scrubber, ceilings.REPORT_BYTES if task.swebench else ceilings.MB)
    try:
        with ExitStack() as stack:
            if (live := submission.live) is None:
                live = stack.enter_context(LiveRoom.started(submission.room.around, launcher))
            live.container.set_network(on="grader" in live.around.terms.network)
            _bring_tests(live, task, submission, chunks, workspace)
            ended = _run(live, task, submission, output)
            has_reward = task.reward and not (ended.failure or ended.timed_out)
            rewards = live.container.read(_REWARD_FILES) if has_reward else {}
        tests = None
        if task.swebench and not (ended.failure or ended.timed_out):
            tests = swebench.required_tests(task.swebench, output.data(), workspace, launcher)
    except (ContainerError, swebench.PackageError) as error:
        return GraderResult(ProcessExit(failure=str(error)), output, None, None)
    scores = next(
        (stated_rewards(*found, workspace.scrubber.text) for found in rewards.items()), None
    )
    return GraderResult(ended, output, tests, scores)


def _bring_tests(
    live: LiveRoom, task: GraderTask, submission: Submission, chunks: Chunks, workspace: Workspace
) -> None:
    with workspace.temporary_folder() as folder:
        stage(f"{folder}/tests", task.hidden, chunks)
        write_new(f"{folder}/answer", [(submission.answer or "").encode()])
        write_new(f"{folder}/patch", [submission.patch])
        paths = {f"{folder}/tests": TESTS, f"{folder}/answer": _ANSWER, f"{folder}/patch": _PATCH}
        workdir = f"{live.around.room.rstrip('/')}/"
        # Where the agent was told to work, its files are its answer.
        cleared = [
            path
            for path in (TESTS, *_ABOVE_THE_TESTS)
            if not (workdir.startswith(f"{path}/") or (workdir == "/" and path != TESTS))
        ]
        removed = [*_REWARD_FILES, _OUTPUT]
        live.container.put(
            paths, task.user, removed=removed, cleared=cleared, open_folders=[REWARDS]
        )


def _run(live: LiveRoom, task: GraderTask, submission: Submission, output: Capture) -> ProcessExit:
    ended = ProcessExit(exit_code=0)
    if submission.live is None:
        live.start_services()
    if submission.patch:
        seconds = live.container.launcher.step_seconds
        ended = live.run(apply_command(_PATCH), task.user, output.feed, seconds)
    if ended.exit_code == 0:
        env = live.around.variables({"PATH": SYSTEM_PATH, "HARNESS_ANSWER": _ANSWER}, task.env)
        file = _OUTPUT if task.reward else None
        ended = live.run(task.command, task.user, output.feed, task.seconds, env, file)
        if file and not (ended.failure or live.container.launcher.stopped()):
            output.feed(live.container.read([file], ceilings.KEPT_BYTES).get(file, "").encode())
    output.finish()
    return ended
