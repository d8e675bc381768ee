"""Once the agent and all its descendants have ended: keep what it left, then grade that."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from attrs import evolve

from harness.base import ceilings
from harness.base.digests import sha256_chunks
from harness.base.globs import Globs
from harness.grading.commands import Graders
from harness.grading.submissions import Submission
from harness.records.codec import encode
from harness.records.lock import Lock, Tree
from harness.records.rows import Ending, Observation, Output, Patch, Scratch
from harness.rooms.folders import RoomError, RoomLimits
from harness.rooms.live import ALL_UNKEPT, LiveRoom, Unkept
from harness.rooms.live_patches import PatchTooLargeError
from harness.rooms.making import Room
from harness.rooms.snapshots import Contents, Snapshot, kept_outputs
from harness.rules.calls.causes import GRADED_ALL_THE_SAME, OUTCOME, THE_AGENTS_OWN
from harness.rules.teams.hand_overs import in_scratch
from harness.runner.blame import graded
from harness.runner.endings import EndingError, with_ending
from harness.runner.in_progress import CallInProgress
from harness.sandbox.capture import captured
from harness.sandbox.steps import ContainerError

_LEFT_OUT_IN_A_ROW = 20
_TEAM_SCRATCH = RoomLimits(ceilings.SCRATCH_FILES, ceilings.SCRATCH_BYTES, "the scratch folder")


class CallResults:
    """`room` is None for a call that works in the project's own folder, at `path`."""

    def __init__(
        self, lock: Lock, call: CallInProgress, path: str, room: Room | None, live: LiveRoom | None
    ) -> None:
        self._lock, self._call, self._path, self._room = lock, call, path, room
        self._live, self._unkept = live, Unkept()
        self._scrubber = call.workspace.scrubber
        self._contents = Contents(self._scrubber, call.coordinator.put, call.require_time)
        self._before = call.spec.room
        if room is None and lock.keep.outputs:
            with suppress(RoomError, EndingError):
                unstored = Contents(self._scrubber, sha256_chunks, call.require_time)
                self._before = kept_outputs(path, Globs(lock.keep.outputs), unstored)

    def complete(
        self, seen: Observation, graders: Graders, *, listed: Collection[str] | None, ran: bool
    ) -> Observation:
        """`ran` says that the runtime started, and that nothing of it is left running.

        `listed` are the files of the scratch folder that it listed, where that can be seen.
        """
        lock, cause, submission = self._lock, seen.ending.cause, None
        finished = OUTCOME[cause] == "completed"
        spec = self._call.spec
        wants_room = spec.grader or spec.recipe.is_repository or lock.mode != "sample"
        is_kept = finished or (ran and cause in GRADED_ALL_THE_SAME)
        try:
            if self._live and ran:
                self._live.container.end_job()
                self._unkept = self._live.copy_changes(self._path)
            if lock.keep.outputs:
                seen = evolve(seen, outputs=self._outputs())
            if lock.scratch:
                seen = evolve(seen, scratch=self._scratch(lock.scratch, listed))
            if self._room and (wants_room or self._live) and is_kept:
                submission = self._submission(self._room, seen.answer)
                left_out = submission.tree.left_out[:_LEFT_OUT_IN_A_ROW]
                seen = evolve(seen, room=self._stored(submission), left_out=left_out)
                seen, submission = self._with_its_patch(seen, submission)
        except (RoomError, ContainerError) as error:
            submission = None
            unkept = Ending(
                "output" if isinstance(error, PatchTooLargeError) else "room",
                self._scrubber.text(str(error)),
            )
            # A turn that used up its limit is due to hand its folder on, as one that finished is.
            has_failed = finished or (lock.team and cause in THE_AGENTS_OWN)
            seen = with_ending(seen, self._call.interruption or unkept) if has_failed else seen
        except EndingError as overdue:
            seen = with_ending(seen, overdue.ending) if finished else seen
        if self._contents.secrets:
            seen = evolve(seen, scrubbed=(*(seen.scrubbed or ()), "files"))
        if submission is None or cause == "refusal":
            return seen
        return graded(seen, submission, graders, self._call)

    def _submission(self, room: Room, answer: str | None) -> Submission:
        snapshot = Snapshot(
            room.path, room.staged, self._contents, room.around.real_folder, RoomLimits()
        )
        try:
            tree = snapshot.take(room.chunks, room.ignored if room.has_ignore_rules else None)
        except RoomError:
            if self._live is None:
                raise
            tree, self._unkept = room.full_start, ALL_UNKEPT
        tree = evolve(tree, left_out=(*tree.left_out, *self._storable(self._unkept.left_out)))
        return Submission(room, tree, snapshot.newest, answer, self._live)

    def _storable(self, paths: Iterable[str]) -> Iterable[str]:
        return filter(self._contents.can_store, paths)

    def _stored(self, submission: Submission) -> str:
        coordinator, tree = self._call.coordinator, submission.room.as_stored(submission.tree)
        for digest in self._call.spec.inline.intersection(e.sha256 for e in tree.files.values()):
            coordinator.put(b"".join(coordinator.chunks(digest)))
        removed = dict.fromkeys((*tree.removed, *self._storable(self._unkept.removed)))
        return coordinator.put(encode(evolve(tree, removed=tuple(removed))))

    def _with_its_patch(
        self, seen: Observation, submission: Submission
    ) -> tuple[Observation, Submission]:
        """Where the work is a patch, that is graded as it is stored, and in a new container."""
        if not (self._live and self._live.terms.patch):
            return seen, submission
        work = self._live.patch(submission.room)
        diff = captured(work.diff, self._scrubber, 2 * ceilings.KEPT_BYTES)
        self._contents.secrets += diff.scrubbed
        files = {self._scrubber.text(path): state for path, state in work.files.items()}
        patch = Patch(diff=diff.keep(self._call.coordinator.put), files=files)
        return evolve(seen, patch=patch), submission._replace(live=None, patch=diff.data())

    def _outputs(self) -> dict[str, Output]:
        before = {path: entry.sha256 for path, entry in self._before.files.items()}
        outputs = kept_outputs(self._path, Globs(self._lock.keep.outputs), self._contents)
        return {
            path: Output(
                sha256=kept.sha256,
                bytes=kept.bytes,
                cut=kept.cut,
                unchanged=not kept.cut and before.get(path) == kept.sha256,
            )
            for path, kept in outputs.files.items()
        }

    def _scratch(self, folder: str, listed: Collection[str] | None) -> Scratch:
        lock, put = self._lock, self._call.coordinator.put
        first = {p: entry for p, entry in self._before.files.items() if in_scratch(lock, p)}
        limits = _TEAM_SCRATCH if lock.team else RoomLimits()
        last = kept_outputs(self._path, Globs([folder]), self._contents, limits)
        artifact = lock.artifact_path(self._call.spec.call.arm)
        return Scratch(
            first=put(encode(Tree(files=first))),
            last=put(encode(last)),
            listed=None if listed is None else artifact in listed,
            listed_files=tuple(path for path in first if path in listed)
            if lock.team and listed is not None
            else None,
        )
