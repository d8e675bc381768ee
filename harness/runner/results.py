"""Once the agent and all its descendants have ended: keep what it left, then grade that."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from attrs import evolve, frozen

from harness.digests import sha256
from harness.judge.causes import OUTCOME
from harness.judge.globs import Globs
from harness.records.codec import encode
from harness.records.lock import Lock, Tree
from harness.records.rows import Ending, Grading, Observation, Output, Scratch
from harness.rooms.grading import Graders
from harness.rooms.snapshots import RoomError, Snapshots
from harness.rooms.workspace import Workspace
from harness.runner.endings import with_ending
from harness.runner.executor import CallControl, CallSpec, Coordinator
from harness.sandbox.processes import Supervisor

# How long a call may go on storing its files after it was stopped, or the run's time ran out.
_GRACE_SECONDS = 2.0


class _OverdueError(Exception):
    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.detail)
        self.ending = ending


@frozen
class CallInProgress:
    """What each step of one call needs."""

    spec: CallSpec
    coordinator: Coordinator
    control: CallControl
    workspace: Workspace
    supervisor: Supervisor
    began: float

    @property
    def deadline(self) -> float:
        """The end of the run's time."""
        return self.began + self.spec.seconds_left

    @classmethod
    @contextmanager
    def begin(
        cls, spec: CallSpec, coordinator: Coordinator, control: CallControl, workspace: Workspace
    ) -> Iterator["CallInProgress"]:
        began = time.monotonic()
        with workspace.supervisors.borrow() as supervisor:
            control.stops(supervisor.stop)
            try:
                yield cls(spec, coordinator, control, workspace, supervisor, began)
            finally:
                control.stops(None)

    def require_time(self) -> None:
        if time.monotonic() > min(self.control.stopped_at, self.deadline) + _GRACE_SECONDS:
            late = Ending("budget", "the run's limit on seconds was reached in storing the room")
            raise _OverdueError(self.control.ending or late)


class CallResults:
    def __init__(self, lock: Lock, call: CallInProgress, room: str) -> None:
        self._lock, self._call = lock, call
        self._scrubber = call.workspace.scrubber
        self._snapshots = Snapshots(room, self._scrubber, call.coordinator.put, call.require_time)
        self._before = call.spec.room
        if lock.arms[call.spec.call.arm].runtime.room == "in-place" and lock.keep.outputs:
            with suppress(RoomError, _OverdueError):
                unstored = Snapshots(room, self._scrubber, _digest_only, call.require_time)
                self._before = unstored.take(Globs(lock.keep.outputs))

    def complete(self, seen: Observation, graders: Graders, *, listed: bool | None) -> Observation:
        lock, put, room = self._lock, self._call.coordinator.put, None
        finished = OUTCOME[seen.ending.cause] == "completed"
        try:
            if lock.keep.outputs:
                seen = evolve(seen, outputs=self._outputs())
            if lock.scratch:
                seen = evolve(seen, scratch=self._scratch(lock.scratch, listed))
            if finished and (self._call.spec.grader or lock.mode == "chain"):
                room = self._snapshots.take()
                seen = evolve(seen, room=put(encode(room)))
        except RoomError as error:
            seen = (
                with_ending(seen, Ending("room", self._scrubber.text(str(error))))
                if finished
                else seen
            )
        except _OverdueError as overdue:
            seen = with_ending(seen, overdue.ending) if finished else seen
        if self._snapshots.scrubbed:
            seen = evolve(seen, scrubbed=(*(seen.scrubbed or ()), "files"))
        return (
            graded(seen, room, graders, self._call)
            if room and seen.ending.cause == "finished"
            else seen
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
            for path, kept in self._snapshots.take(Globs(self._lock.keep.outputs)).files.items()
        }

    def _scratch(self, folder: str, listed: bool | None) -> Scratch:
        first = {p: entry for p, entry in self._before.files.items() if p.startswith(f"{folder}/")}
        last, put = self._snapshots.take(Globs([folder])), self._call.coordinator.put
        return Scratch(first=put(encode(Tree(files=first))), last=put(encode(last)), listed=listed)


def graded(seen: Observation, room: Tree, graders: Graders, call: CallInProgress) -> Observation:
    """With the result of the case's grader on the room, if the case has one."""
    if (task := call.spec.grader) is None:
        return seen
    seconds = min(task.seconds, max(call.deadline - time.monotonic(), 0))
    result, output = graders.run(
        evolve(task, seconds=seconds),
        room,
        call.coordinator.chunks,
        call.workspace,
        call.supervisor,
        lambda: call.control.ending,
    )
    if call.control.ending:
        return with_ending(seen, call.control.ending)
    if result.failure or result.survivors:
        why = result.failure or "the harness lost hold of its processes"
        return with_ending(
            seen, Ending("grader", f"the grader {task.command[0]} could not run: {why}")
        )
    if result.timed_out and seconds < task.seconds:
        return with_ending(
            seen, Ending("budget", "the run's limit on seconds was reached in grading")
        )
    grading = Grading(
        exit_code=None if result.timed_out else result.exit_code,
        seconds=round(result.seconds or 0, 6),
        output=output.keep(call.coordinator.put),
    )
    return evolve(seen, grading=grading)


def _digest_only(data: bytes | Iterable[bytes]) -> str:
    return sha256(data if isinstance(data, bytes) else b"".join(data))
