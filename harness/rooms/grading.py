"""Running a case's grader on a copy of a room, with its hidden files on top.

Whatever runs a grader sets it up here, so that the same room gets the same grade.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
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


def grader_names(cases: Iterable[Case]) -> list[str]:
    return sorted({case.grader.command[0] for case in cases if case.grader})


def graders_for(
    lock: Lock, arm: str, cases: Iterable[Case], hidden: Iterable[Path] = ()
) -> "Graders":
    """For a run that is over: this machine's programs, in the very image that the lock pins."""
    runtime = lock.arms[arm].runtime
    images = (
        pin.sha256 for pin in lock.pins if pin.role == "image" and pin.version == runtime.image
    )
    return Graders(
        Isolation.find(evolve(runtime, image=next(images, None)), hidden), grader_names(cases)
    )


class Graders:
    """The graders of one arm, under that arm's isolation.

    `programs` has each that lies on this machine, or None if it is missing. A relative path is a
    file of its case, and in a container every program is the image's.
    """

    def __init__(self, isolation: Isolation, names: Iterable[str]) -> None:
        self.isolation = isolation
        self.programs: dict[str, programs.Program | None] = {}
        runtime, root = isolation.runtime, Path("/")
        for name in names:
            if runtime.isolation != "container" and ("/" not in name or name.startswith("/")):
                path = programs.find(name, root, programs.SYSTEM_PATH)
                self.programs[name] = (
                    programs.Program.at(path, root, programs.search_path(runtime)) if path else None
                )

    @property
    def files(self) -> set[Path]:
        return {path for program in self.programs.values() if program for path in program.files}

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
            readable = [
                str(path) for path in (program.readable if program else ()) if path.exists()
            ]
            view = View(readable=readable, writable=(home, copy))
            ended = run_within(
                self.isolation, view, supervisor, job, (output.feed, output.feed), stopped
            )
            workspace.machine.look()  # while the copy still takes up its space
        finally:
            remove(folder)
        output.finish()
        return GraderResult(ended, output)
