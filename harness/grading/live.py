"""Running a grader in a live container: the agent's own, or a new one with the agent's patch."""

from collections.abc import Iterator
from contextlib import contextmanager

from attrs import frozen

from harness.base import ceilings
from harness.base.words import exited
from harness.grading import swebench
from harness.grading.base import Grader, GraderResult, GraderTask, Solution, Submission
from harness.grading.stated import stated_rewards
from harness.processes.capture import Capture
from harness.processes.jobs import Job, ProcessExit
from harness.processes.programs import SYSTEM_PATH
from harness.records.lock import CALL_FOLDER
from harness.rooms.folders import stage, write_new
from harness.rooms.making import Recipe
from harness.sandbox.base import Access, SandboxError
from harness.sandbox.containers.live.patches import apply_command
from harness.sandbox.containers.live.session import REWARDS, LiveSession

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
_SOLUTION = "/solution"


@frozen(kw_only=True)
class LiveGrader(Grader):
    @classmethod
    def takes(cls, task: GraderTask) -> bool:
        return task.environment is not None and task.environment.live is not None

    def collect(self, submission: Submission) -> GraderResult:
        terms, scrubber = self.task.terms, self.workspace.scrubber
        # The official parser reads the whole log, so more of that is kept.
        output = Capture(scrubber, ceilings.REPORT_BYTES if terms.swebench else ceilings.MB)
        tests, rewards = None, {}
        try:
            with self._session(submission) as session:
                ended = self._run(session, submission, output)
                has_result = not (ended.failure or ended.timed_out)
                if terms.reward and has_result:
                    rewards = session.container.read(_REWARD_FILES)
            if terms.swebench and has_result:
                log = output.data()
                tests = swebench.required_tests(terms.swebench, log, self.workspace, self.launcher)
        except (SandboxError, swebench.PackageError) as error:
            return GraderResult(ProcessExit(failure=str(error)), output)
        texts = {name: data.decode(errors="replace") for name, data in rewards.items()}
        stated = (stated_rewards(name, text, scrubber.text) for name, text in texts.items())
        return GraderResult(ended, output, tests, next(stated, None))

    def without_an_agent(self, recipe: Recipe, solution: Solution | None) -> GraderResult:
        """The solution's command runs in the agent's place."""
        failure = ""
        try:
            with (
                self.staged(recipe, solution.answer if solution else None) as submission,
                submission.site.open(Access(), self.launcher) as session,
            ):
                assert isinstance(session, LiveSession)
                session.furnish(submission.room)
                if solution and solution.command:
                    failure = self._solve(session, solution)
                diff = session.patch(submission.room)
                patch = diff.text if diff else None
                result = self.collect(submission._replace(session=session, patch=patch))
        except SandboxError as error:
            ended = ProcessExit(failure=f"its container: {error}")
            result = GraderResult(ended, Capture(self.workspace.scrubber, 0))
        return result._replace(solution_failure=failure)

    def _solve(self, session: LiveSession, solution: Solution) -> str:
        """Run a solution, and say how it failed if it did."""
        session.put(solution.files, _SOLUTION, self.chunks)
        output = Capture(self.workspace.scrubber, ceilings.MB)
        seconds = min(solution.seconds, self.launcher.seconds_left)
        job = Job(argv=solution.command, env=session.variables(solution.env), seconds=seconds)
        ended = session.run_as(session.terms.user, job, output.feed)
        output.finish()
        if ended.exit_code == 0:
            return ""
        how = "timed out" if ended.timed_out else ended.failure or exited(ended.exit_code)
        return f"{how}: {output.last_line()}".removesuffix(": ")

    @contextmanager
    def _session(self, submission: Submission) -> Iterator[LiveSession]:
        """A container with the tests in it: the agent's own, or a new one for a patch."""
        if isinstance(submission.session, LiveSession) and submission.patch is None:
            self._prepare(submission.session, submission)
            yield submission.session
            return
        with submission.site.open(Access(), self.launcher) as session:
            assert isinstance(session, LiveSession)
            self._prepare(session, submission)
            session.start_services()
            yield session

    def _prepare(self, session: LiveSession, submission: Submission) -> None:
        session.connect_for("grader")
        workdir = f"{session.around.room.rstrip('/')}/"
        # Where the agent was told to work, its files are its answer.
        cleared = [] if workdir == "/" else list(_ABOVE_THE_TESTS)
        if not workdir.startswith(f"{TESTS}/"):
            cleared.append(TESTS)
        with self.workspace.temporary_folder() as folder:
            stage(f"{folder}/tests", self.task.hidden, self.chunks)
            write_new(f"{folder}/answer", [(submission.answer or "").encode()])
            write_new(f"{folder}/patch", [submission.patch or b""])
            session.container.put(
                {f"{folder}/tests": TESTS, f"{folder}/answer": _ANSWER, f"{folder}/patch": _PATCH},
                self.task.terms.user,
                removed=[*_REWARD_FILES, _OUTPUT],
                cleared=cleared,
                open_folders=[REWARDS],
            )

    def _run(self, session: LiveSession, submission: Submission, output: Capture) -> ProcessExit:
        terms, ended = self.task.terms, ProcessExit(exit_code=0)
        if submission.patch:
            seconds = self.launcher.step_seconds
            job = Job(argv=apply_command(_PATCH), env=session.variables(), seconds=seconds)
            ended = session.run_as(terms.user, job, output.feed)
        if ended.exit_code == 0:
            base = {"PATH": SYSTEM_PATH, "HARNESS_ANSWER": _ANSWER}
            env = session.around.variables(base, terms.env)
            job = Job(argv=terms.command, env=env, seconds=self.seconds)
            ended = session.run_as(terms.user, job, output.feed, _OUTPUT if terms.reward else None)
            if terms.reward and not (ended.failure or self.launcher.stopped()):
                written = session.container.read([_OUTPUT], ceilings.KEPT_BYTES)
                output.feed(written.get(_OUTPUT, b""))
        output.finish()
        return ended
