"""What a plan takes from other runs or from beside itself: artifacts and golden contexts."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness import ceilings
from harness.digests import sha256
from harness.errors import EvidenceError
from harness.freeze.inputs import Inputs
from harness.freeze.pins import PinSet
from harness.paths import read_limited
from harness.plans.corpus import room_path
from harness.plans.plan_file import PlanFile
from harness.records.lock import Arm, Artifact, Entry, Golden, Lock
from harness.records.plan import ArtifactPlan
from harness.records.rows import Row
from harness.store import layout
from harness.store.folder import RunFolder
from harness.trust.signers import Signers


class Donors:
    def __init__(self, file: PlanFile, inputs: Inputs, pin_set: PinSet, signers: Path) -> None:
        self._file, self._inputs, self._pin_set, self._signers = file, inputs, pin_set, signers

    def artifact(self, arm: str, scratch: str | None) -> Artifact | None:
        if (stated := self._file.arm(arm).artifact) is None:
            return None
        place = f"arms.{arm}.artifact"
        name = room_path(stated.name, f"{self._file.name}: {place}.name")
        from_run = (stated.run, stated.call, stated.output)
        if name == "." or not (all(from_run) or (stated.source and not any(from_run))):
            raise self._file.error(place, "give a name, and a source or else run, call and output")
        run, case, original, data = stated.donor_run, stated.donor_case, stated.original_sha256, b""
        if stated.run:
            run, case, data = self._output(stated, place)
            original = sha256(data)
        if stated.source:
            path = self._path(stated.source)
            self._pin_set.path("artifact", f"in {arm}", path, f"{self._file.name}: {place}.source")
            data = read_limited(path, ceilings.KEPT_BYTES)
        if original not in (None, sha256(data)) and not stated.edits:
            raise self._file.error(place, "the file differs from its original; say how in `edits`")
        if case in self._inputs.prompts:
            raise self._file.error(
                place, f"the donor case {case!r} is also a recipient; leave it out with `cases`"
            )
        return Artifact(
            path=posixpath.join(scratch or "", name),
            entry=Entry(sha256=self._inputs.keep(data), bytes=len(data)),  # never executable
            donor_run=run,
            donor_case=case,
            original_sha256=original or (None if stated.edits else sha256(data)),
            edits=stated.edits,
        )

    def goldens(self, arms: Mapping[str, Arm]) -> tuple[Golden, ...]:
        source = self._file.plan.checks.context
        if source in ("recorded", "first-call"):
            return ()
        _, theirs, rows = self._sealed(source, "checks.context", "with the golden contexts")
        found: dict[tuple[str, str | None, str | None], Golden] = {}
        for row in rows:
            if row.context and row.counted and not row.context_differs and row.arm in arms:
                key = row.arm, row.model.requested, row.context.instructions
                golden = Golden(
                    arm=key[0], model=key[1], instructions=key[2], parts=row.context.parts
                )
                found.setdefault(key, golden)
        for name, arm in arms.items():
            for model in arm.runtime.every_model:
                has_record = any(key[:2] == (name, model) for key in found)
                if not has_record or theirs.arms[name].runtime_sha256 != arm.runtime_sha256:
                    raise self._file.error(
                        "checks.context",
                        f"{source} has no golden record for the arm {name} with this runtime and "
                        f'{model}; name a run that has one, or use "first-call"',
                    )
        return tuple(found.values())

    def _output(self, stated: ArtifactPlan, place: str) -> tuple[str, str, bytes]:
        folder, lock, rows = self._sealed(str(stated.run), f"{place}.run", f"behind {place}")
        row = next((row for row in rows if row.call == stated.call), None)
        kept = row.outputs.get(str(stated.output)) if row else None
        if row is None or kept is None or kept.cut:
            raise self._file.error(
                place,
                f"call {stated.call} of {lock.run_id} kept no whole output {stated.output!r}; "
                "look in its rows.jsonl for one that did",
            )
        return lock.run_id, row.case, folder.blobs.read(kept.sha256)

    def _sealed(self, path: str, place: str, name: str) -> tuple[RunFolder, Lock, Iterator[Row]]:
        folder = RunFolder(self._path(path))
        self._pin_set.path("run", name, folder.path / layout.SEAL, None)
        if not folder.path.is_dir():
            mend = 'use "recorded", "first-call" or' if place == "checks.context" else "give"
            raise self._file.error(place, f"{path!r} is no run; {mend} the path of a sealed run")
        try:
            folder.check_seal(Signers.load(self._signers))
            lock = folder.lock()
            return folder, lock, folder.rows(lock)
        except EvidenceError as error:
            raise self._file.error(place, f"{path} does not verify: {error}") from error

    def _path(self, path: str) -> Path:
        return Path(os.path.abspath(self._file.base / path))
