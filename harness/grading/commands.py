"""Running a case's grader in a room, with its hidden files on top.

Whatever runs a grader sets it up here, so that the same room gets the same grade.
"""

import errno
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from glob import escape, glob
from pathlib import Path

from attrs import evolve, frozen

from harness.base import ceilings
from harness.grading.live import grade_live
from harness.grading.programs import GraderPrograms, grader_commands
from harness.grading.stated import stated_scores
from harness.grading.submissions import GraderResult, GraderTask, Submission
from harness.grading.suites.commands import SuiteCommand
from harness.grading.suites.reports import (
    FirstRevision,
    NamedReport,
    Place,
    Reports,
    Unasked,
)
from harness.records.corpus import Case
from harness.records.lock import Lock
from harness.records.rows import Patch, TestOutcomes
from harness.rooms.environments import Environments
from harness.rooms.folders import remove
from harness.rooms.making import Recipe
from harness.rooms.staging import lay_over, make_way, write_new
from harness.rooms.workspace import Workspace
from harness.rules.run_files import Chunks
from harness.rules.trees import newer_than
from harness.sandbox import programs
from harness.sandbox.capture import Capture
from harness.sandbox.engines import image_id
from harness.sandbox.isolation import Isolation, View, run_within
from harness.sandbox.live import Launcher
from harness.sandbox.processes import Job, ProcessExit, Supervisor

_NO_PROGRAM = (errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.ELOOP)
_AS_A_SHELL_WOULD = 127


def graders_for(
    lock: Lock,
    arm: str,
    cases: Iterable[Case],
    base: Path,
    cache: Path | None,
    hidden: Iterable[Path],
) -> "Graders":
    """For a run that is over: this machine's programs, in the very image that the lock pins."""
    runtime = lock.arms[arm].runtime
    images = (
        pin.sha256 for pin in lock.pins if pin.role == "image" and pin.version == runtime.image
    )
    environments = Environments(lock.environments, cache)
    pinned = evolve(runtime, image=runtime.image and next(images, None))
    found = GraderPrograms(runtime, grader_commands(cases, lock.starts, environments), base)
    return Graders(Isolation.find(pinned, hidden, environments.images), found, environments)


@frozen
class Graders:
    """The graders of one arm, under that arm's isolation."""

    isolation: Isolation
    found: GraderPrograms
    environments: Environments

    def problem(self, environment: str | None) -> str | None:
        """What this machine lacks for grading in one of the environments."""
        image = environment and self.environments.terms[environment].image
        if image and self.isolation.program and not image_id(self.isolation.program, image):
            return f"{self.isolation.program.name} has no image {image[:12]}"
        return self.isolation.problem or self.environments.problem(environment)

    @contextmanager
    def staged_again(
        self,
        recipe: Recipe,
        answer: str | None,
        chunks: Chunks,
        workspace: Workspace,
        patch: Patch | None = None,
    ) -> Iterator[Submission]:
        with workspace.temporary_folder() as folder:
            around = self.environments.around(
                recipe.environment, self.isolation, folder, os.environ
            )
            room = workspace.rooms.make(recipe, around, chunks)
            diff = b"".join(chunks(patch.diff.sha256)) if patch else b""
            yield Submission(room, room.staged.tree, room.staged.tree.newest, answer, patch=diff)

    def run(
        self,
        task: GraderTask,
        submission: Submission,
        chunks: Chunks,
        workspace: Workspace,
        supervisor: Supervisor,
        stopped: Callable[[], object] = bool,
    ) -> GraderResult:
        room, around, scrub = submission.room.path, submission.room.around, workspace.scrubber.text
        if around.terms.live:
            launcher = Launcher(
                supervisor=supervisor,
                marker=workspace.new_marker(),
                stopped=stopped,
                deadline=task.deadline,
            )
            return grade_live(task, submission, chunks, workspace, launcher)
        argv, readable = self._resolved(task, submission)
        output = Capture(workspace.scrubber, ceilings.MB)
        with workspace.temporary_folder() as home, workspace.temporary_folder() as hooks:
            self._prepare(task, submission, chunks)
            place = Place(room, around.room, hooks, scrub, task.hidden.files.keys())
            reports = _reports(task, argv, place)
            set_aside = _set_aside(task, submission, reports.command, place)
            write_new(f"{home}/answer", [(submission.answer or "").encode()])
            env = {"PATH": programs.SYSTEM_PATH, "HOME": home, "TMPDIR": home}
            env |= {"LANG": "C.UTF-8", "TZ": "UTC", "PYTHONHASHSEED": "0"}
            env = around.variables(env | {"HARNESS_ANSWER": f"{home}/answer"}, task.env)
            env |= {"HARNESS_SCORE": f"{home}/score"} if task.scored else {}
            job = Job(
                argv=reports.command.argv,
                env=reports.begin(env),
                cwd=room,
                seconds=task.seconds,
                marker=workspace.new_marker(),
                grace=0.0,
            )
            view = around.shown_in(View(readable=readable, writable=(home, hooks, room), room=room))
            sinks = output.feed, output.feed
            ended = run_within(around.isolation, view, supervisor, job, sinks, stopped)
            workspace.machine.look()  # while its files still take up their space
            if task.is_sound and ended.errno in _NO_PROGRAM and _is_in_the_room(argv[0]):
                output.feed(f"{argv[0]}: {ended.failure}\n".encode())
                ended = ProcessExit(exit_code=_AS_A_SHELL_WOULD, seconds=0)
            output.finish()
            reported = reports.outcomes()
            scores = stated_scores(home, "score", scrub) if task.scored else None
        tests = _that_count(reported, task, reports.command, ended)
        return GraderResult(ended, output, tests, scores, reported=reported, set_aside=set_aside)

    def _resolved(self, task: GraderTask, submission: Submission) -> tuple[list[str], list[str]]:
        name, *words = task.command
        installed, path = submission.room.around.program(name), posixpath.normpath(name)
        # If the case itself has the program, a file of that name beside the plan is another.
        is_supplied = "/" in name and (
            task.hidden.has(path) or submission.room.full_start.has(path)
        )
        in_room = bool(installed) or is_supplied
        return self.found.resolved([installed or name, *words], in_room=in_room)

    def _prepare(self, task: GraderTask, submission: Submission, chunks: Chunks) -> None:
        room, tree = os.path.realpath(submission.room.path), submission.tree
        submission.room.restore_environment()
        lay_over(room, newer_than(task.hidden, submission.newest), chunks, None)
        for path in task.hidden.files:
            folder, name = posixpath.split(path)
            if name.endswith(".py"):  # Python would run a planted `.pyc` in its place
                make_way(room, cache := posixpath.join(folder, "__pycache__/"))
                for compiled in glob(escape(f"{room}/{cache}{name[:-2]}") + "*"):
                    remove(compiled)
        if task.junit:
            make_way(room, task.junit)
        unseen = {f"{room}/{path}" for path in task.hidden.files if path not in tree.files}
        supplied = submission.room.full_start.links
        for path, target in tree.links.items():
            is_own = supplied.get(path) != target and not task.hidden.has(path)
            if is_own and os.path.islink(link := f"{room}/{path}"):
                real = os.path.realpath(link)
                if real in unseen or self._leads_out(Path(real), room):
                    make_way(room, path)

    def _leads_out(self, real: Path, room: str) -> bool:
        """A link may lead to a program, as a virtual environment's does, but to no other data."""
        is_the_calls = real.is_relative_to(os.path.dirname(room))
        if is_the_calls or self.isolation.runtime.isolation != "process":
            return False
        if any(real.is_relative_to(path) for path in self.isolation.hidden):
            return True
        is_program = real.parent.name == "bin" and os.access(real, os.X_OK)
        is_harmless = is_program or programs.is_system(real) or str(real) == os.devnull
        return os.path.exists(real) and not is_harmless


def _is_in_the_room(program: str) -> bool:
    return "/" in program and not program.startswith("/")


def _reports(task: GraderTask, argv: list[str], place: Place) -> Reports:
    states_its_own_score = task.scored and not (task.junit or task.must_pass)
    if not task.rule.needs_each_test or states_its_own_score:
        return FirstRevision(place, argv, task.junit)
    return NamedReport(place, argv, task.junit) if task.junit else Unasked(place, argv)


def _set_aside(
    task: GraderTask, submission: Submission, command: SuiteCommand, place: Place
) -> tuple[str, ...]:
    """A script of the case's may be there to examine the agent's tests, so it gets them."""
    if (own := task.own_tests) is None:
        return ()
    changes = own.changes(submission.room, submission.tree, task.hidden)
    if changes.weakened:  # the agent may have added a skip
        place.waive_nothing()
    if not (own.restores or task.must_pass or command.is_plain):
        return ()
    return changes.undo(submission.room, submission.newest)


def _that_count(
    reported: TestOutcomes | None, task: GraderTask, command: SuiteCommand, ended: ProcessExit
) -> TestOutcomes | None:
    if task.junit or task.must_pass or command.is_plain:
        return reported
    # A script may mean some tests to fail. Only tests that were cut short overrule its status.
    outcomes = set((reported or {}).values())
    is_its_own_verdict = ended.exit_code != 0 or "failed" in outcomes or outcomes <= {"waived"}
    return None if is_its_own_verdict else reported
