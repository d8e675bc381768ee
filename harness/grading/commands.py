"""Running a case's command in the room, with its hidden files on top."""

import errno
import os
import posixpath
from glob import escape, glob
from pathlib import Path

from attrs import frozen

from harness.base import ceilings
from harness.grading.base import Grader, GraderResult, GraderTask, Submission
from harness.grading.stated import stated_scores
from harness.grading.suites.reports import (
    FirstRevision,
    NamedReport,
    Place,
    Reports,
    SuiteCommand,
    Unasked,
)
from harness.processes import programs
from harness.processes.capture import Capture
from harness.processes.jobs import Job, ProcessExit
from harness.records.rows import TestOutcomes
from harness.rooms.environments import Surroundings
from harness.rooms.folders import make_way, remove, write_new
from harness.rules.trees import newer_than
from harness.sandbox.base import Access

_NO_PROGRAM = (errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.ELOOP)
_AS_A_SHELL_WOULD = 127


@frozen(kw_only=True)
class CommandGrader(Grader):
    @classmethod
    def takes(cls, task: GraderTask) -> bool:
        return True

    def collect(self, submission: Submission) -> GraderResult:
        task, workspace, around = self.task, self.workspace, submission.site.around
        scrub, output = workspace.scrubber.text, Capture(workspace.scrubber, ceilings.MB)
        argv, readable = self._command(submission)
        submission.room.restore_environment()
        with (
            workspace.temporary_folder() as home,
            workspace.temporary_folder() as hooks,
            submission.site.open(
                Access(readable=readable, writable=(home, hooks)), self.launcher
            ) as session,
        ):
            session.put(newer_than(task.hidden, submission.newest), around.room, self.chunks)
            self._remove_traps(submission)
            place = Place(around.room_here, around.room, hooks, scrub, task.hidden.files.keys())
            reports = _reports(task, argv, place)
            set_aside = _set_aside(task, submission, reports.command, place)
            write_new(f"{home}/answer", [(submission.answer or "").encode()])
            env = reports.begin(self._variables(around, home))
            job = Job(argv=reports.command.argv, env=env, seconds=self.seconds, grace=0.0)
            ended = session.run(job, output.feed)
            workspace.machine.look()  # while the grader's files still take up their space
            is_in_the_room = "/" in argv[0] and not argv[0].startswith("/")
            if task.is_sound and is_in_the_room and ended.errno in _NO_PROGRAM:
                output.feed(f"{argv[0]}: {ended.failure}\n".encode())
                ended = ProcessExit(exit_code=_AS_A_SHELL_WOULD, seconds=0)
            output.finish()
            reported = reports.outcomes()
            scores = stated_scores(home, "score", scrub) if task.terms.scored else None
        tests = _tests_that_count(reported, task, reports.command, ended)
        return GraderResult(ended, output, tests, scores, reported=reported, set_aside=set_aside)

    def _command(self, submission: Submission) -> tuple[list[str], list[str]]:
        """The words to launch, and what a sandbox must show for them."""
        name, *words = self.task.terms.command
        installed, path = submission.site.around.program(name), posixpath.normpath(name)
        # If the case itself has the program, a file of that name beside the plan is another.
        is_supplied = self.task.hidden.has(path) or submission.room.full_start.has(path)
        in_room = bool(installed) or ("/" in name and is_supplied)
        return self.programs.resolved([installed or name, *words], self.sandbox, in_room=in_room)

    def _variables(self, around: Surroundings, home: str) -> dict[str, str]:
        base = around.base_variables(home, tmp=home)
        base |= {"PYTHONHASHSEED": "0", "HARNESS_ANSWER": f"{home}/answer"}
        env = around.variables(base, self.task.terms.env)
        if self.task.terms.scored:
            env["HARNESS_SCORE"] = f"{home}/score"
        return env

    def _remove_traps(self, submission: Submission) -> None:
        """Remove what the agent could have left to fool the grader, or to reach the answers."""
        room, tree = os.path.realpath(submission.room.path), submission.tree
        hidden, supplied = self.task.hidden, submission.room.full_start.links
        for path in hidden.files:
            folder, name = posixpath.split(path)
            if name.endswith(".py"):  # Python would run a planted `.pyc` in its place
                cache = posixpath.join(folder, "__pycache__/")
                make_way(room, cache)
                for compiled in glob(escape(f"{room}/{cache}{name[:-2]}") + "*"):
                    remove(compiled)
        if self.task.terms.junit:
            make_way(room, posixpath.normpath(self.task.terms.junit))
        unseen = {f"{room}/{path}" for path in hidden.files if path not in tree.files}
        for path, target in tree.links.items():
            is_the_agents = supplied.get(path) != target and not hidden.has(path)
            if is_the_agents and os.path.islink(f"{room}/{path}"):
                real = os.path.realpath(f"{room}/{path}")
                if real in unseen or self._leads_out(Path(real), room):
                    make_way(room, path)

    def _leads_out(self, real: Path, room: str) -> bool:
        """A link may lead to a program, as a virtual environment's does, but to no other data."""
        if not self.sandbox.runtime.sees_machine or real.is_relative_to(os.path.dirname(room)):
            return False
        if any(real.is_relative_to(path) for path in self.sandbox.hidden):
            return True
        is_program = real.parent.name == "bin" and os.access(real, os.X_OK)
        is_harmless = is_program or programs.is_system(real) or str(real) == os.devnull
        return os.path.exists(real) and not is_harmless


def _names_tests(task: GraderTask) -> bool:
    return bool(task.terms.junit or task.terms.must_pass)


def _reports(task: GraderTask, argv: list[str], place: Place) -> Reports:
    report = posixpath.normpath(task.terms.junit) if task.terms.junit else None
    if not task.rule.needs_each_test or (task.terms.scored and not _names_tests(task)):
        return FirstRevision(place, argv, report)
    return NamedReport(place, argv, report) if report else Unasked(place, argv)


def _set_aside(
    task: GraderTask, submission: Submission, command: SuiteCommand, place: Place
) -> tuple[str, ...]:
    """Undo the agent's changes to the tests, and give the paths of those files."""
    if task.own_tests is None:
        return ()
    changes = task.own_tests.changes(submission.room, submission.tree, task.hidden)
    if changes.weakened:  # the agent may have added a skip
        place.waive_nothing()
    if not (task.own_tests.restores or task.terms.must_pass or command.is_plain):
        return ()  # a script of the case's may be there to examine the agent's tests
    return changes.undo(submission.room, submission.newest)


def _tests_that_count(
    reported: TestOutcomes | None, task: GraderTask, command: SuiteCommand, ended: ProcessExit
) -> TestOutcomes | None:
    if _names_tests(task) or command.is_plain:
        return reported
    # A script may mean some tests to fail. Only tests that were cut short overrule its status.
    outcomes = set((reported or {}).values())
    is_its_own_verdict = ended.exit_code != 0 or "failed" in outcomes or outcomes <= {"waived"}
    return None if is_its_own_verdict else reported
