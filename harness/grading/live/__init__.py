"""Running a grader in a live container: the agent's own, or a new one that is given its work."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from attrs import evolve, frozen

from harness.base import ceilings
from harness.base.digests import file_chunks, sha256_file
from harness.base.words import exited
from harness.grading import swebench
from harness.grading.base import Grader, GraderResult, GraderTask, Solution, Submission, work_of
from harness.grading.live.written import Written, written_by_verifier
from harness.grading.stated import stated_rewards
from harness.processes.capture import Capture
from harness.processes.jobs import Job, ProcessExit
from harness.processes.programs import SYSTEM_PATH
from harness.records.lock import CALL_FOLDER, Environment, Tree
from harness.rooms.environments import Surroundings
from harness.rooms.folders import stage, write_new
from harness.rooms.making import Recipe
from harness.rooms.snapshots import Contents
from harness.rules.run_files import Chunks
from harness.sandbox.base import Access, SandboxError
from harness.sandbox.containers.live.artifacts import hand_over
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


class _Blobs(NamedTuple):
    """Holds the artifacts of a try that no run stores, besides the run's own files."""

    folder: str
    of_the_run: Chunks

    def put(self, data: bytes | Iterable[bytes]) -> str:
        draft = Path(self.folder, "draft")
        write_new(str(draft), [data] if isinstance(data, bytes) else data)
        return draft.replace(draft.with_name(sha256_file(draft))).name

    def chunks(self, digest: str) -> Iterable[bytes]:
        path = Path(self.folder, digest)
        return file_chunks(path) if path.exists() else self.of_the_run(digest)


@frozen(kw_only=True)
class LiveGrader(Grader):
    @classmethod
    def takes(cls, task: GraderTask) -> bool:
        return task.environment is not None and task.environment.live is not None

    def collect(self, submission: Submission) -> GraderResult:
        terms, scrubber = self.task.terms, self.workspace.scrubber
        # The official parser reads the whole log, so more of that is kept.
        output = Capture(scrubber, ceilings.REPORT_BYTES if terms.swebench else ceilings.MB)
        tests, rewards, written = None, {}, Written({}, ())
        try:
            with self._session(submission) as session:
                ended = self._run(session, submission, output)
                has_result = not (ended.failure or ended.timed_out)
                if terms.reward and has_result:
                    rewards = session.container.read(_REWARD_FILES)
                if terms.reward and not (ended.failure or self.launcher.stopped()):
                    written = written_by_verifier(session, self.workspace)
                    tests = written.tests
            if terms.swebench and has_result:
                log = output.data()
                tests = swebench.required_tests(terms.swebench, log, self.workspace, self.launcher)
        except (SandboxError, swebench.PackageError) as error:
            return GraderResult(ProcessExit(failure=str(error)), output)
        texts = {name: data.decode(errors="replace") for name, data in rewards.items()}
        stated = (stated_rewards(name, text, scrubber.text) for name, text in texts.items())
        result = GraderResult(ended, output, tests, next(stated, None))
        return result._replace(files=written.files, files_left_out=written.left_out)

    def without_an_agent(self, recipe: Recipe, solution: Solution | None) -> GraderResult:
        """The solution's command runs in the agent's place."""
        failure = ""
        try:
            with (
                self.workspace.temporary_folder() as folder,
                self.staged(recipe, work_of(solution)) as submission,
                submission.site.open(Access(), self.launcher) as session,
            ):
                assert isinstance(session, LiveSession)
                session.furnish(submission.room)
                if solution and solution.command:
                    failure = self._solve(session, solution)
                diff, blobs = session.patch(submission.room), _Blobs(folder, self.chunks)
                submission = submission._replace(
                    session=session,
                    patch=diff.text if diff else None,
                    artifacts=session.artifacts(Contents(self.workspace.scrubber, blobs.put)),
                )
                result = evolve(self, chunks=blobs.chunks).collect(submission)
        except SandboxError as error:
            ended = ProcessExit(failure=f"its container: {error}")
            result = GraderResult(ended, Capture(self.workspace.scrubber, 0))
        return result._replace(solution_failure=failure)

    def _solve(self, session: LiveSession, solution: Solution) -> str:
        """Run a solution, and say how it failed if it did."""
        session.put(solution.files, _SOLUTION, self.chunks)
        output = Capture(self.workspace.scrubber, ceilings.MB)
        seconds = min(solution.seconds, self.launcher.seconds_left)
        env = session.variables(solution.env) | session.way_out()
        job = Job(argv=solution.command, env=env, seconds=seconds)
        ended = session.run_as(session.terms.user, job, output.feed)
        output.finish()
        if ended.exit_code == 0:
            return ""
        how = "timed out" if ended.timed_out else ended.failure or exited(ended.exit_code)
        return f"{how}: {output.last_line()}".removesuffix(": ")

    @contextmanager
    def _session(self, submission: Submission) -> Iterator[LiveSession]:
        """A container with the tests in it: the agent's own, a verifier's, or one for a patch."""
        if verifier := submission.site.around.terms.verifier:
            with self._verifier(verifier, submission) as session:
                yield session
            return
        if isinstance(submission.session, LiveSession) and submission.patch is None:
            self._prepare(submission.session, submission)
            yield submission.session
            return
        with submission.site.open(Access(), self.launcher) as session:
            assert isinstance(session, LiveSession)
            self._prepare(session, submission)
            session.start_services()
            yield session

    @contextmanager
    def _verifier(self, terms: Environment, submission: Submission) -> Iterator[LiveSession]:
        if submission.artifacts is None:
            raise SandboxError("the run has no artifacts of this call")
        if isinstance(submission.session, LiveSession):
            submission.session.container.end()  # so that nothing of the agent's runs on
        with self.workspace.temporary_folder() as folder:
            site = self.sandbox.site(Surroundings.of(folder, terms), os.environ)
            with site.open(Access(), self.launcher) as session:
                assert isinstance(session, LiveSession)
                session.connect_for("grader")
                session.start_services()
                user = self.task.terms.user
                hand_over(submission.artifacts, self.chunks, session.container, user, folder)
                self._prepare(session, submission)
                yield session

    def _prepare(self, session: LiveSession, submission: Submission) -> None:
        session.connect_for("grader")
        workdir = f"{session.around.room.rstrip('/')}/"
        # Where the agent was told to work, its files are its answer.
        cleared = [] if workdir == "/" else list(_ABOVE_THE_TESTS)
        if not workdir.startswith(f"{TESTS}/"):
            cleared.append(TESTS)
        if self.task.environment and self.task.environment.verifier:
            cleared = []  # it holds nothing of the agent's but what the task asked for
        hidden = Tree() if session.around.terms.has_tests else self.task.hidden
        with self.workspace.temporary_folder() as folder:
            stage(f"{folder}/tests", hidden, self.chunks)
            write_new(f"{folder}/answer", [(submission.answer or "").encode()])
            write_new(f"{folder}/patch", [submission.patch or b""])
            session.container.put(
                {f"{folder}/tests": TESTS, f"{folder}/answer": _ANSWER, f"{folder}/patch": _PATCH},
                self.task.terms.user,
                removed=[*_REWARD_FILES, _OUTPUT],
                cleared=cleared,
                open_folders=[REWARDS],
            )
        session.container.step("note", {"folders": [REWARDS]})

    def _run(self, session: LiveSession, submission: Submission, output: Capture) -> ProcessExit:
        terms, ended = self.task.terms, ProcessExit(exit_code=0)
        if submission.patch:
            seconds = self.launcher.step_seconds
            job = Job(argv=apply_command(_PATCH), env=session.variables(), seconds=seconds)
            ended = session.run_as(terms.user, job, output.feed)
        if ended.exit_code == 0:
            base = {"PATH": SYSTEM_PATH, "HARNESS_ANSWER": _ANSWER}
            env = session.around.variables(base, terms.env) | session.way_out()
            job = Job(argv=terms.command, env=env, seconds=self.seconds)
            ended = session.run_as(terms.user, job, output.feed, _OUTPUT if terms.reward else None)
            if terms.reward and not (ended.failure or self.launcher.stopped()):
                written = session.container.read([_OUTPUT], ceilings.KEPT_BYTES)
                output.feed(written.get(_OUTPUT, b""))
        output.finish()
        return ended
