"""Storing what the agent left, once it and all its descendants have ended."""

from collections.abc import Sequence

from attrs import evolve

from harness.base import ceilings
from harness.calls.context import CallContext
from harness.calls.endings import with_ending
from harness.calls.probes import Probe, with_left_out, with_scrubbed
from harness.gateway.errors import EndingError
from harness.grading.base import Submission
from harness.processes.capture import captured
from harness.records.codec import encode
from harness.records.rows import Ending, Observation, Patch
from harness.rooms.folders import RoomError, RoomLimits
from harness.rooms.making import Room
from harness.rooms.snapshots import Contents, Snapshot
from harness.rules.calls.causes import GRADED_ALL_THE_SAME, OUTCOME
from harness.rules.trees import difference
from harness.sandbox.base import ALL_UNKEPT, SandboxError, Session, Unkept


class Storing:
    """`room` is None for a call that works in the project's own folder."""

    def __init__(self, context: CallContext, session: Session, room: Room | None) -> None:
        self._context, self._session, self._room = context, session, room
        self._contents = Contents(context.scrubber, context.put, context.call.require_time)
        self._unkept = Unkept()

    def store(
        self, seen: Observation, probes: Sequence[Probe], *, ran: bool
    ) -> tuple[Observation, Submission | None]:
        """`ran` says that the agent started, and that nothing of it is left running."""
        cause, submission = seen.ending.cause, None
        is_completed = OUTCOME[cause] == "completed"
        try:
            if ran:
                self._unkept = self._session.bring_back()
            for probe in probes:
                seen = probe.keep(seen, self._contents)
            has_work = is_completed or (ran and cause in GRADED_ALL_THE_SAME)
            if self._room and has_work and (self._needs_the_room() or self._context.lock.keep.room):
                whole, is_exact = self._snapshot(self._room, seen.answer)
                seen = evolve(seen, room=self._stored(whole), room_is_exact=is_exact)
                seen = with_left_out(seen, whole.tree)
                seen, submission = self._with_its_artifacts(*self._with_its_patch(seen, whole))
        except (RoomError, SandboxError) as error:
            if is_completed or any(probe.needs_room(cause) for probe in probes):
                seen = with_ending(seen, self._context.call.interruption or self._failure(error))
        except EndingError as overdue:
            if is_completed:
                seen = with_ending(seen, overdue.ending)
        if self._contents.secrets:
            seen = with_scrubbed(seen, "files")
        return seen, submission

    def _needs_the_room(self) -> bool:
        context, spec = self._context, self._context.spec
        is_work = spec.grader or spec.recipe.is_repository or context.around.is_a_copy
        return bool(is_work) or context.lock.mode != "sample"  # a later call starts from it

    def _failure(self, error: RoomError | SandboxError) -> Ending:
        cause = error.cause if isinstance(error, SandboxError) else "room"
        return Ending(cause, self._context.scrubber.text(str(error)))

    def _snapshot(self, room: Room, answer: str | None) -> tuple[Submission, bool]:
        """The room as it is stored, and whether that is exactly as it was left."""
        snapshot = Snapshot(
            room.path, room.staged, self._contents, room.around.real_folder, RoomLimits()
        )
        try:
            tree = snapshot.take(room.chunks, room.ignored if room.has_ignore_rules else None)
        except RoomError:
            if self._needs_the_room() and not room.around.is_a_copy:
                raise
            tree, self._unkept = room.full_start, ALL_UNKEPT  # no grade rests on it
        left_out = filter(self._contents.can_store, self._unkept.left_out)
        tree = evolve(tree, left_out=(*tree.left_out, *left_out))
        stored = Submission(self._context.site, room, tree, snapshot.newest, answer, self._session)
        return stored, snapshot.is_exact and not tree.left_out

    def _stored(self, submission: Submission) -> str:
        context, room = self._context, submission.room
        if self._needs_the_room():
            tree = room.as_stored(submission.tree)
        else:  # most such rooms are as they began, and then share one small blob
            tree = difference(room.full_start, submission.tree)
        for digest in context.spec.inline.intersection(e.sha256 for e in tree.files.values()):
            context.put(context.content(digest))
        removed = (*tree.removed, *filter(self._contents.can_store, self._unkept.removed))
        return context.put(encode(evolve(tree, removed=tuple(dict.fromkeys(removed)))))

    def _with_its_patch(
        self, seen: Observation, submission: Submission
    ) -> tuple[Observation, Submission]:
        """Where the work is a patch, that is graded as it is stored."""
        if (work := self._session.patch(submission.room)) is None:
            return seen, submission
        scrubber = self._context.scrubber
        diff = captured(work.text, scrubber, 2 * ceilings.KEPT_BYTES)
        self._contents.secrets += diff.scrubbed
        files = {scrubber.text(path): state for path, state in work.files.items()}
        patch = Patch(diff=diff.keep(self._context.put), files=files)
        return evolve(seen, patch=patch), submission._replace(patch=diff.data())

    def _with_its_artifacts(
        self, seen: Observation, submission: Submission
    ) -> tuple[Observation, Submission]:
        if (tree := self._session.artifacts(self._contents)) is None:
            return seen, submission
        stored = self._context.put(encode(tree))
        return evolve(seen, artifacts=stored), submission._replace(artifacts=tree)
