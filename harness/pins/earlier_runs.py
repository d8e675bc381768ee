"""What a plan takes from other runs or from beside itself: artifacts and golden contexts."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import evolve

from harness.base import ceilings
from harness.base.digests import sha256, sha256_file
from harness.base.errors import EvidenceError, InputError
from harness.base.paths import read_limited, shown
from harness.base.words import some
from harness.integrity import layout
from harness.integrity import layout as names
from harness.integrity.folder import RunFolder
from harness.integrity.layout import Layout
from harness.integrity.signers import Signers
from harness.pins.cases import Inputs
from harness.pins.collecting import PinSet
from harness.plans.corpus import room_path
from harness.plans.plan_file import PlanFile
from harness.records.formats import load_report
from harness.records.lock import Arm, Artifact, EarlierRun, Entry, Golden, Lock, Parent
from harness.records.plan import ArtifactPlan
from harness.records.rows import Row
from harness.records.statements import LedgerEntry
from harness.store import ledger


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


# What came before a run: the earlier runs of its plan or corpus, and the run that it repeats.


_Same = tuple[Literal["plan", "corpus"], ...]


def earlier_runs(layout: Layout, lock: Lock) -> tuple[EarlierRun, ...]:
    return tuple(_as_it_ended(layout, entry, same) for entry, same in _related(layout, lock))


def unlisted_runs(layout: Layout, lock: Lock) -> Iterator[str]:
    """Only a warning, since people approve several plans of one corpus and then run them all."""
    if lock.lineage is not None:
        named = {lock.run_id, *(earlier.run_id for earlier in lock.lineage)}
        if since := [e.run_id for e, _ in _related(layout, lock) if e.run_id not in named]:
            yield (
                f"the lock was frozen before {some(since)} began, of the same plan or corpus, so "
                "its lineage lacks that"
            )


def _related(layout: Layout, lock: Lock) -> Iterator[tuple[LedgerEntry, _Same]]:
    plan, corpus = lock.pin("plan"), lock.pin("corpus")
    for entry in ledger.started(layout.ledger).values():
        same: _Same = ("plan",) if plan and plan.name == entry.plan else ()
        if corpus and corpus.sha256 == (entry.corpus or _corpus_of(layout, entry)):
            same += ("corpus",)
        if same:
            yield entry, same


def _corpus_of(layout: Layout, entry: LedgerEntry) -> str | None:
    """Release one did not put it in the ledger."""
    with suppress(EvidenceError, OSError):
        pin = RunFolder(layout.runs / entry.run_id).lock().pin("corpus")
        return pin.sha256 if pin else None
    return None


def _as_it_ended(layout: Layout, entry: LedgerEntry, same: _Same) -> EarlierRun:
    folder = RunFolder(layout.runs / entry.run_id)
    found = EarlierRun(run_id=entry.run_id, started=entry.time, same=same, ended="gone")
    if folder.is_open:
        return evolve(found, ended="open")
    with suppress(EvidenceError, OSError):
        report = load_report(folder.read(names.REPORT), names.REPORT)
        seal = sha256_file(folder.file(names.SEAL))
        return evolve(found, ended=report.status, seal=seal, rescored_from=report.rescored_from)
    return found


def stored_copy(folder: RunFolder, inputs: Inputs) -> Parent:
    """Four files of another run, which the new run stores so that it stands alone."""
    seal = folder.seal()
    for name in (names.LOCK, names.ROWS, names.REPORT):
        if sha256_file(folder.file(name)) != seal.subjects.get(name):
            raise EvidenceError(f"{name} is not the one that was sealed")
        inputs.blobs[seal.subjects[name]] = folder.path / name
    return Parent(
        run_id=seal.predicate.run_id,
        seal=inputs.keep(seal.raw),
        lock=seal.subjects[names.LOCK],
        rows=seal.subjects[names.ROWS],
        report=seal.subjects[names.REPORT],
    )


def original_of(layout: Layout, plan: Path, inputs: Inputs) -> Parent | None:
    if not (folder := RunFolder(layout.original_of(plan))).path.is_dir():
        return None
    try:
        folder.file(names.SEAL)
        return stored_copy(folder, inputs)
    except EvidenceError as error:
        raise InputError(
            f"{shown(folder.path)}: {error}; replicate the run again, or remove this "
            "folder if the plan repeats no run"
        ) from error
