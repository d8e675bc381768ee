"""Running a case's grader on a copy of a room, with its hidden files on top.

Whatever runs a grader sets it up here, so that the same room gets the same grade.
"""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from attrs import evolve, frozen

from harness import ceilings
from harness.judge.run_files import Chunks, RunFiles
from harness.records.corpus import Case
from harness.records.lock import Entry, Lock, Tree
from harness.rooms.folders import remove
from harness.rooms.staging import overlay, stage
from harness.rooms.workspace import Workspace
from harness.sandbox import programs
from harness.sandbox.capture import Capture
from harness.sandbox.isolation import Isolation, View, run_within
from harness.sandbox.processes import Job, ProcessExit, Supervisor


@frozen(kw_only=True)
class GraderTask:
    command: tuple[str, ...]
    hidden: Mapping[str, Entry]
    seconds: float

    @classmethod
    def of(cls, run_files: RunFiles, case: str) -> "GraderTask | None":
        if (grader := run_files.case(case).grader) is None:
            return None
        return cls(
            command=grader.command, hidden=run_files.entries(grader.files), seconds=grader.seconds
        )


class GraderResult(NamedTuple):
    ended: ProcessExit
    # Its stdout and stderr together.
    output: Capture

    @property
    def passed(self) -> bool:
        return self.ended.exit_code == 0 and not self.ended.timed_out


def grader_commands(cases: Iterable[Case]) -> list[tuple[str, ...]]:
    return sorted({case.grader.command for case in cases if case.grader})


def graders_for(
    lock: Lock, arm: str, cases: Iterable[Case], hidden: Iterable[Path] = ()
) -> "Graders":
    """For a run that is over: this machine's programs, in the very image that the lock pins."""
    runtime = lock.arms[arm].runtime
    images = (
        pin.sha256 for pin in lock.pins if pin.role == "image" and pin.version == runtime.image
    )
    return Graders(
        Isolation.find(evolve(runtime, image=next(images, None)), hidden), grader_commands(cases)
    )


class Graders:
    """The graders of one arm, under that arm's isolation.

    `programs` has each that lies on this machine, or None if it is missing, and `arguments` each
    file of this machine that a command names. A relative path is a file of its case, and in a
    container every other path is the image's.
    """

    def __init__(self, isolation: Isolation, commands: Collection[Sequence[str]]) -> None:
        self.isolation = isolation
        self.programs: dict[str, programs.Program | None] = {}
        runtime, root = isolation.runtime, Path("/")
        on_this_machine = () if runtime.isolation == "container" else commands
        paths = {word for _, *words in on_this_machine for word in words if word.startswith("/")}
        self.arguments = {
            word: Path(word) for word in sorted(paths) if programs.is_input(Path(word))
        }
        for name in sorted({command[0] for command in on_this_machine}):
            if "/" not in name or name.startswith("/"):
                path = programs.find(name, root, programs.SYSTEM_PATH)
                self.programs[name] = (
                    programs.Program.at(path, root, programs.search_path(runtime)) if path else None
                )

    @property
    def files(self) -> set[Path]:
        launched = (path for program in self.programs.values() if program for path in program.files)
        return {*launched, *self.arguments.values()}

    def run(
        self,
        task: GraderTask,
        room: Tree,
        chunks: Chunks,
        workspace: Workspace,
        supervisor: Supervisor,
        stopped: Callable[[], object] = bool,
    ) -> GraderResult:
        name, *arguments = task.command
        program, output = self.programs.get(name), Capture(workspace.scrubber, ceilings.MB)
        folder = tempfile.mkdtemp(dir=workspace.scratch)
        copy, home = f"{folder}/room", f"{folder}/home"
        try:
            os.mkdir(home)
            stage(copy, overlay(room, task.hidden), chunks)
            job = Job(
                argv=[*(program.argv if program else [name]), *arguments],
                env={
                    "PATH": programs.SYSTEM_PATH,
                    "HOME": home,
                    "TMPDIR": home,
                    "LANG": "C.UTF-8",
                    "TZ": "UTC",
                },
                cwd=copy,
                seconds=task.seconds,
                marker=workspace.new_marker(),
                grace=0.0,
            )
            named = (self.arguments[word] for word in arguments if word in self.arguments)
            needed = {*(program.readable if program else ()), *named}
            readable = [str(path) for path in needed if path.exists()]
            view = View(readable=readable, writable=(home, copy))
            ended = run_within(
                self.isolation, view, supervisor, job, (output.feed, output.feed), stopped
            )
            workspace.machine.look()  # while the copy still takes up its space
        finally:
            remove(folder)
        output.finish()
        return GraderResult(ended, output)
