"""Once the agent and all its descendants have ended: keep what it left, then grade that."""

import time
from contextlib import suppress

from attrs import evolve

from harness.digests import sha256
from harness.judge.globs import Globs
from harness.records.codec import encode
from harness.records.lock import Tree
from harness.records.rows import Ending, Grading, Observation, Output, Scratch
from harness.rooms.grading import Examination, examine
from harness.rooms.snapshots import RoomError, snapshot
from harness.runner.context import RunContext
from harness.runner.executor import CallControl, CallSpec, Coordinator, Exam
from harness.sandbox.processes import Supervisor


class CallResults:
    def __init__(
        self, context: RunContext, spec: CallSpec, coordinator: Coordinator, room: str
    ) -> None:
        self._context, self._spec, self._coordinator, self._room = context, spec, coordinator, room
        self._lock = lock = context.lock
        arm = lock.arms[spec.call.arm]
        # An arm with no artifact is watched at the others' path, in case the agent writes there.
        artifacts = (other.artifact for other in (arm, *lock.arms.values()))
        self.artifact_path = next((artifact.path for artifact in artifacts if artifact), None)
        self._before = spec.room
        if arm.runtime.room == "in-place" and lock.keep.outputs:
            with suppress(RoomError):
                only = Globs(lock.keep.outputs)
                self._before = snapshot(room, context.scrubber, sha256, only=only)

    def complete(
        self,
        seen: Observation,
        listed: bool | None,
        supervisor: Supervisor,
        control: CallControl,
        deadline: float,
    ) -> Observation:
        lock, exam = self._lock, self._spec.exam
        try:
            if lock.keep.outputs:
                seen = evolve(seen, outputs=self._outputs())
            if lock.scratch:
                seen = evolve(seen, scratch=self._scratch(lock.scratch, seen, listed))
            if seen.ending.cause != "finished" or not (exam or lock.mode == "chain"):
                return seen
            room = snapshot(
                self._room,
                self._context.scrubber,
                self._coordinator.put,
                secrets=lock.mode != "chain",
            )
        except RoomError as error:
            if seen.ending.cause != "finished":
                return seen
            return _failed(seen, Ending("room", self._context.scrubber.text(str(error))))
        seen = evolve(seen, room=self._coordinator.put(encode(room)))
        return self._graded(seen, exam, room, supervisor, control, deadline) if exam else seen

    def _snapshot(self, globs: tuple[str, ...]) -> Tree:
        return snapshot(
            self._room, self._context.scrubber, self._coordinator.put, only=Globs(globs)
        )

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
            first=self._coordinator.put(encode(Tree(files=first))),
            last=self._coordinator.put(encode(last)),
            artifact=self.artifact_path,
            present=was is not None,
            listed=listed,
            read_whole=None if listed is None else whole,
            written=was != now,
        )

    def _graded(
        self,
        seen: Observation,
        exam: Exam,
        room: Tree,
        supervisor: Supervisor,
        control: CallControl,
        deadline: float,
    ) -> Observation:
        context, call = self._context, self._spec.call
        pinned = context.runtimes[call.arm]
        seconds = min(exam.seconds, max(deadline - time.monotonic(), 0))
        ended, output = examine(
            Examination(
                command=(*pinned.graders[exam.command[0]], *exam.command[1:]),
                hidden=exam.hidden,
                seconds=seconds,
                isolation=pinned.isolation,
                readable=pinned.grader_readable,
            ),
            room,
            self._coordinator.read,
            supervisor,
            scratch=context.scratch,
            marker=f"{context.marker}-{call.call}-",
            scrubber=context.scrubber,
            stopped=lambda: control.ending,
        )
        if control.ending:
            return _failed(seen, control.ending)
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
            output=output.keep(self._coordinator.put),
        )
        return evolve(seen, grading=grading)


def _failed(seen: Observation, ending: Ending) -> Observation:
    return evolve(seen, ending=evolve(ending, exit_code=seen.ending.exit_code))
