"""The probes of the files that a call leaves: its outputs, and its scratch folder."""

from contextlib import suppress

from attrs import evolve

from harness.agents.base import Step
from harness.agents.evidence.files import Listings
from harness.base import ceilings
from harness.base.digests import sha256_chunks
from harness.base.globs import Globs
from harness.calls.context import CallContext
from harness.calls.endings import EndingError
from harness.calls.evidence import Evidence
from harness.calls.probes import Probe
from harness.records.codec import encode
from harness.records.lock import Tree
from harness.records.rows import Cause, Observation, Output, Scratch
from harness.rooms.folders import RoomError, RoomLimits
from harness.rooms.snapshots import Contents, kept_outputs
from harness.rules.calls.causes import THE_AGENTS_OWN


class Outputs(Probe):
    def __init__(self, context: CallContext, evidence: Evidence) -> None:
        super().__init__(context, evidence)
        self._before = context.spec.room
        if context.is_in_place:
            with suppress(RoomError, EndingError):
                unstored = Contents(context.scrubber, sha256_chunks, context.call.require_time)
                self._before = self._outputs(unstored)

    @classmethod
    def is_wanted(cls, context: CallContext, evidence: Evidence) -> bool:
        return bool(context.lock.keep.outputs)

    def keep(self, seen: Observation, contents: Contents) -> Observation:
        before = {path: entry.sha256 for path, entry in self._before.files.items()}
        outputs = {
            path: Output(
                sha256=kept.sha256,
                bytes=kept.bytes,
                cut=kept.cut,
                unchanged=not kept.cut and before.get(path) == kept.sha256,
            )
            for path, kept in self._outputs(contents).files.items()
        }
        return evolve(seen, outputs=outputs)

    def _outputs(self, contents: Contents) -> Tree:
        globs = Globs(self.context.lock.keep.outputs)
        return kept_outputs(self.context.around.room_here, globs, contents)


_TEAM_LIMITS = RoomLimits(ceilings.SCRATCH_FILES, ceilings.SCRATCH_BYTES, "the scratch folder")


class ScratchFolder(Probe):
    def __init__(self, context: CallContext, evidence: Evidence) -> None:
        super().__init__(context, evidence)
        lock, files = context.lock, context.spec.room.files
        self._first = {path: entry for path, entry in files.items() if lock.in_scratch(path)}
        self._artifact = lock.artifact_path(context.spec.call.arm)
        self._is_shared = lock.shares_scratch
        self._listings = Listings(self._artifact, self._first if self._is_shared else ())

    @classmethod
    def is_wanted(cls, context: CallContext, evidence: Evidence) -> bool:
        return bool(context.lock.scratch)

    def step(self, step: Step) -> None:
        self._listings.note(step)

    def keep(self, seen: Observation, contents: Contents) -> Observation:
        context, listed = self.context, self._listings.listed
        limits = _TEAM_LIMITS if self._is_shared else RoomLimits()
        folder = Globs([str(context.lock.scratch)])
        last = kept_outputs(context.around.room_here, folder, contents, limits)
        scratch = Scratch(
            first=context.put(encode(Tree(files=self._first))),
            last=context.put(encode(last)),
            listed=None,
        )
        if self.evidence.stream:  # or no listing can be seen
            scratch = evolve(scratch, listed=self._artifact in listed)
            if self._is_shared:
                scratch = evolve(scratch, listed_files=tuple(p for p in self._first if p in listed))
        return evolve(seen, scratch=scratch)

    def needs_room(self, cause: Cause) -> bool:
        """A turn that used up its limit is due to hand its folder on, as one that finished is."""
        return self._is_shared and cause in THE_AGENTS_OWN
