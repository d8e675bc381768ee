"""The probe of the files that a plan keeps with `keep.outputs`."""

from contextlib import suppress

from attrs import evolve

from harness.base.digests import sha256_chunks
from harness.base.globs import Globs
from harness.calls.context import CallContext
from harness.calls.endings import EndingError
from harness.calls.evidence import Evidence
from harness.calls.probes.base import Probe
from harness.records.lock import Tree
from harness.records.rows import Observation, Output
from harness.rooms.folders import RoomError
from harness.rooms.snapshots import Contents, kept_outputs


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
