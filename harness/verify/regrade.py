"""`verify --regrade`: running each grader again from its snapshot. Nothing else here launches."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from attrs import evolve

from harness.freeze.pinboard import Pinboard
from harness.freeze.walls import pin_walls
from harness.judge.materials import UnavailableError
from harness.judge.ruling import Judge
from harness.judge.tally import counted_noun
from harness.records.corpus import Grader
from harness.records.lock import Lock
from harness.records.rows import Row
from harness.sandbox import programs, rooms
from harness.sandbox.grader import Examination, examine
from harness.sandbox.processes import Keepers
from harness.scrub import Scrubber
from harness.store import layout
from harness.store.folder import RunFolder
from harness.store.journal import read_lines
from harness.verify.results import Findings


def regrade(folder: RunFolder, judge: Judge, found: Findings) -> None:
    materials, board, regraded = judge.materials, Pinboard(), 0
    with (
        tempfile.TemporaryDirectory(dir=rooms.bare_temporary_folder()) as scratch,
        closing(Keepers()) as keepers,
    ):
        for row in read_lines(folder.file(layout.ROWS), Row):
            try:
                if not (row.grading and row.room and (grader := materials.case(row.case).grader)):
                    continue
                examination = _examination(judge, row.arm, grader, board)
                if board.complaints:
                    found.fail("verdicts", f"cannot regrade here: {board.complaints[0]}")
                    return
                with keepers.borrow() as keeper:
                    ended, _ = examine(
                        examination,
                        materials.tree(row.room),
                        materials.read,
                        keeper,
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
        for p in board.pins.values()
        if p.role == "grader" and p.sha256 != pinned.get(p.label)
    ]
    unpinned = f", with this machine's {', '.join(others)}, not the pinned one" if others else ""
    found.add("verdicts", f"{counted_noun(regraded, 'grader')} run again{unpinned}")


def _examination(judge: Judge, arm: str, grader: Grader, board: Pinboard) -> Examination:
    runtime, (name, *arguments) = judge.lock.arms[arm].runtime, grader.command
    program = None
    if runtime.isolation != "container" and ("/" not in name or name.startswith("/")):
        program = programs.find(name, Path("/"), programs.SYSTEM_PATH)
    if program:
        board.path("grader", Path(name).name, program, None)
    same_image = evolve(runtime, image=_image(judge.lock, runtime.image))
    return Examination(
        command=(str(program or name), *arguments),
        hidden=judge.materials.entries(grader.files),
        seconds=grader.seconds,
        walls=pin_walls(same_image, arm, "runtime", board, ()),
        readable=[str(path) for path in programs.needs(program)] if program else (),
    )


def _image(lock: Lock, name: str | None) -> str | None:
    return next((p.sha256 for p in lock.pins if p.role == "image" and p.version == name), None)
