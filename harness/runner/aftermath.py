"""Once the agent and all its descendants have ended: keep what it left, then grade that."""

import time
from contextlib import suppress

from attrs import evolve

from harness.digests import sha256
from harness.judge.globs import Globs
from harness.records.codec import encode
from harness.records.lock import Tree
from harness.records.rows import Ending, Grading, Observation, Output, Scratch
from harness.runner.bench import Bench
from harness.runner.orders import Desk, Exam, Halt, Order
from harness.sandbox import rooms
from harness.sandbox.grader import Examination, examine
from harness.sandbox.processes import Keeper


class Aftermath:
    def __init__(self, bench: Bench, order: Order, desk: Desk, room: str) -> None:
        self._bench, self._order, self._desk, self._room = bench, order, desk, room
        self._lock = lock = bench.lock
        arm = lock.arms[order.call.arm]
        # An arm with no artifact is watched at the others' path, in case the agent writes there.
        artifacts = (other.artifact for other in (arm, *lock.arms.values()))
        self.artifact_path = next((artifact.path for artifact in artifacts if artifact), None)
        self._before = order.room
        if arm.runtime.room == "in-place" and lock.keep.outputs:
            with suppress(rooms.RoomError):
                only = Globs(lock.keep.outputs)
                self._before = rooms.snapshot(room, bench.scrubber, sha256, only=only)

    def complete(
        self, seen: Observation, listed: bool | None, keeper: Keeper, halt: Halt, deadline: float
    ) -> Observation:
        lock, exam = self._lock, self._order.exam
        try:
            if lock.keep.outputs:
                seen = evolve(seen, outputs=self._outputs())
            if lock.scratch:
                seen = evolve(seen, scratch=self._scratch(lock.scratch, seen, listed))
            if seen.ending.cause != "finished" or not (exam or lock.mode == "chain"):
                return seen
            room = rooms.snapshot(
                self._room, self._bench.scrubber, self._desk.put, secrets=lock.mode != "chain"
            )
        except rooms.RoomError as error:
            if seen.ending.cause != "finished":
                return seen
            return _failed(seen, Ending("room", self._bench.scrubber.text(str(error))))
        seen = evolve(seen, room=self._desk.put(encode(room)))
        return self._graded(seen, exam, room, keeper, halt, deadline) if exam else seen

    def _snapshot(self, globs: tuple[str, ...]) -> Tree:
        return rooms.snapshot(self._room, self._bench.scrubber, self._desk.put, only=Globs(globs))

    def _outputs(self) -> dict[str, Output]:
        before = {path: entry.sha256 for path, entry in self._before.files.items()}
        return {
            path: Output(
                sha256=kept.sha256,
                bytes=kept.bytes,
                cut=kept.cut,
                unchanged=not kept.cut and before.get(path) == kept.sha256,
            )
            for path, kept in self._snapshot(self._lock.keep.outputs).files.items()
        }

    def _scratch(self, folder: str, seen: Observation, listed: bool | None) -> Scratch:
        first = {p: entry for p, entry in self._before.files.items() if p.startswith(f"{folder}/")}
        last, path = self._snapshot((folder,)), self.artifact_path or ""
        was, now = (files[path].sha256 if path in files else None for files in (first, last.files))
        read = seen.reads.get(path)
        whole = bool(read and read.read == "confirmed" and read.sent is not False)
        return Scratch(
            first=self._desk.put(encode(Tree(files=first))),
            last=self._desk.put(encode(last)),
            artifact=self.artifact_path,
            present=was is not None,
            listed=listed,
            read_whole=None if listed is None else whole,
            written=was != now,
        )

    def _graded(
        self, seen: Observation, exam: Exam, room: Tree, keeper: Keeper, halt: Halt, deadline: float
    ) -> Observation:
        bench, call = self._bench, self._order.call
        kit = bench.kits[call.arm]
        seconds = min(exam.seconds, max(deadline - time.monotonic(), 0))
        ended, output = examine(
            Examination(
                command=(*kit.graders[exam.command[0]], *exam.command[1:]),
                hidden=exam.hidden,
                seconds=seconds,
                walls=kit.walls,
                readable=kit.grader_readable,
            ),
            room,
            self._desk.read,
            keeper,
            scratch=bench.scratch,
            marker=f"{bench.marker}-{call.call}-",
            scrubber=bench.scrubber,
            stopped=lambda: halt.ending,
        )
        if halt.ending:
            return _failed(seen, halt.ending)
        if ended.failure or ended.survivors:
            why = ended.failure or "the harness lost hold of its processes"
            return _failed(
                seen, Ending("grader", f"the grader {exam.command[0]} could not run: {why}")
            )
        if ended.timed_out and seconds < exam.seconds:
            return _failed(
                seen, Ending("budget", "the run's limit on seconds was reached in grading")
            )
        grading = Grading(
            exit_code=None if ended.timed_out else ended.exit_code,
            seconds=round(ended.seconds or 0, 6),
            output=output.keep(self._desk.put),
        )
        return evolve(seen, grading=grading)


def _failed(seen: Observation, ending: Ending) -> Observation:
    return evolve(seen, ending=evolve(ending, exit_code=seen.ending.exit_code))
