"""`verify --regrade`: running each grader again from its snapshot. Nothing else here launches."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from attrs import evolve

from harness.freeze.isolation import pin_isolation
from harness.freeze.pins import PinSet
from harness.judge.ruling import Judge
from harness.judge.run_files import UnavailableError
from harness.records.corpus import Grader
from harness.records.lock import Lock
from harness.records.rows import Row
from harness.rooms.folders import bare_temporary_folder
from harness.rooms.grading import Examination, examine
from harness.sandbox import programs
from harness.sandbox.processes import Supervisors
from harness.scrub import Scrubber
from harness.store import layout
from harness.store.folder import RunFolder
from harness.store.journal import read_lines
from harness.verify.results import Findings
from harness.words import counted_noun


def regrade(folder: RunFolder, judge: Judge, found: Findings) -> None:
    run_files, pin_set, regraded = judge.run_files, PinSet(), 0
    with (
        tempfile.TemporaryDirectory(dir=bare_temporary_folder()) as scratch,
        closing(Supervisors()) as supervisors,
    ):
        for row in read_lines(folder.file(layout.ROWS), Row):
            try:
                if not (row.grading and row.room and (grader := run_files.case(row.case).grader)):
                    continue
                examination = _examination(judge, row.arm, grader, pin_set)
                if pin_set.problems:
                    found.fail("verdicts", f"cannot regrade here: {pin_set.problems[0]}")
                    return
                with supervisors.borrow() as supervisor:
                    ended, _ = examine(
                        examination,
                        run_files.tree(row.room),
                        run_files.read,
                        supervisor,
                        scratch=scratch,
                        marker=f"{os.urandom(8).hex()}-",
                        scrubber=Scrubber(),
                    )
            except UnavailableError as error:
                found.note("verdicts", "not_checked", f"graders cannot run without {error}")
                continue
            regraded += 1
            if ended.failure:
                found.fail("verdicts", f"call {row.call}: the grader cannot start: {ended.failure}")
            elif (ended.exit_code == 0 and not ended.timed_out) != (row.grading.exit_code == 0):
                was, now = (
                    ("passed", "fails") if row.grading.exit_code == 0 else ("failed", "passes")
                )
                found.fail(
                    "verdicts", f"call {row.call}: its grader {was} in the run, but {now} now"
                )
    pinned = {pin.label: pin.sha256 for pin in judge.lock.pins}
    others = [
        p.name
        for p in pin_set.pins.values()
        if p.role == "grader" and p.sha256 != pinned.get(p.label)
    ]
    unpinned = f", with this machine's {', '.join(others)}, not the pinned one" if others else ""
    found.add("verdicts", f"{counted_noun(regraded, 'grader')} run again{unpinned}")


def _examination(judge: Judge, arm: str, grader: Grader, pin_set: PinSet) -> Examination:
    runtime, (name, *arguments) = judge.lock.arms[arm].runtime, grader.command
    program = None
    if runtime.isolation != "container" and ("/" not in name or name.startswith("/")):
        program = programs.find(name, Path("/"), programs.SYSTEM_PATH)
    if program:
        pin_set.path("grader", Path(name).name, program, None)
    same_image = evolve(runtime, image=_image(judge.lock, runtime.image))
    return Examination(
        command=(str(program or name), *arguments),
        hidden=judge.run_files.entries(grader.files),
        seconds=grader.seconds,
        isolation=pin_isolation(same_image, arm, "runtime", pin_set, ()),
        readable=[str(path) for path in programs.needs(program)] if program else (),
    )


def _image(lock: Lock, name: str | None) -> str | None:
    return next((p.sha256 for p in lock.pins if p.role == "image" and p.version == name), None)
