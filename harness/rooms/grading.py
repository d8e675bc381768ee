"""Running a case's grader on a copy of a room, with its hidden files on top."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence

from attrs import frozen

from harness import ceilings
from harness.records.lock import Entry, Tree
from harness.rooms.folders import remove
from harness.rooms.staging import overlay, stage
from harness.sandbox import programs
from harness.sandbox.capture import Capture
from harness.sandbox.isolation import Isolation, View, run_within
from harness.sandbox.processes import Job, ProcessExit, Supervisor
from harness.scrub import Scrubber


@frozen(kw_only=True)
class Examination:
    command: Sequence[str]
    hidden: Mapping[str, Entry]
    seconds: float
    isolation: Isolation
    readable: Sequence[str] = ()


def examine(
    examination: Examination,
    room: Tree,
    read: Callable[[str], bytes],
    supervisor: Supervisor,
    *,
    scratch: str,
    marker: str,
    scrubber: Scrubber,
    stopped: Callable[[], object] = bool,
) -> tuple[ProcessExit, Capture]:
    """How the grader ended, and its stdout and stderr together."""
    output = Capture(scrubber, ceilings.MB)
    folder = tempfile.mkdtemp(dir=scratch)
    copy, home = f"{folder}/room", f"{folder}/home"
    try:
        os.mkdir(home)
        stage(copy, overlay(room, examination.hidden), read)
        env = {"PATH": programs.SYSTEM_PATH, "HOME": home, "TMPDIR": home}
        job = Job(
            argv=examination.command,
            env=env | {"LANG": "C.UTF-8", "TZ": "UTC"},
            cwd=copy,
            seconds=examination.seconds,
            marker=marker,
            grace=0.0,
        )
        view = View(readable=examination.readable, writable=(home, copy))
        ended = run_within(
            examination.isolation, view, supervisor, job, (output.feed, output.feed), stopped
        )
    finally:
        remove(folder)
    output.finish()
    return ended, output
