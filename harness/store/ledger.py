"""`runs/ledger.jsonl`: every run id that was used, and every attempt that was blocked."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from harness.base.errors import EvidenceError
from harness.integrity.layout import Layout
from harness.records.codec import decode, encode
from harness.records.statements import LedgerEntry


def append_line(path: Path, line: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = file.seek(0, os.SEEK_END)
        torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write((b"\n" if torn else b"") + line + b"\n")
        file.flush()
        os.fsync(file.fileno())


def note(layout: Layout, entry: LedgerEntry) -> None:
    append_line(layout.ledger, encode(entry))


def started(path: Path) -> dict[str, LedgerEntry]:
    entries = {}
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(EvidenceError):  # a torn line is written again when its run resumes
                entry = decode(LedgerEntry, line, path.name)
                if entry.event == "started":
                    entries[entry.run_id] = entry
    return entries


def own_files(layout: Layout) -> list[Path]:
    """Globs for what the harness has written. A project may have runs/ or reports/ of its own."""
    ids = ["exec-*", *(name for name in started(layout.ledger) if not name.startswith("exec-"))]
    in_plans = ("allowed_signers", "*.lock.json", "*.approval.json", "*.approval.tsr")
    in_runs = (*ids, "*.reviews.jsonl", ".draft-*", ".gitattributes", layout.ledger.name)
    return [
        *(layout.plans / name for name in in_plans),
        *(layout.runs / name for name in in_runs),
        *(layout.reports / name for name in ids),
    ]


def used_ids(layout: Layout) -> set[str]:
    return {*started(layout.ledger), *(path.name for path in layout.runs.glob("*"))}
