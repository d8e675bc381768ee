"""What came before a run: the earlier runs of its plan or corpus, and the run that it repeats."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import evolve

from harness.digests import sha256_file
from harness.errors import EvidenceError, InputError
from harness.freeze.inputs import Inputs
from harness.paths import shown
from harness.records.formats import load_report
from harness.records.lock import EarlierRun, Lock, Parent
from harness.records.statements import LedgerEntry
from harness.store import layout as names
from harness.store import ledger
from harness.store.folder import RunFolder
from harness.store.layout import Layout
from harness.words import some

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
