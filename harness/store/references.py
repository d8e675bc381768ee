"""Which blobs a lock and its rows refer to, and as what."""

from collections.abc import Callable, Iterator

from harness.records.lock import Lock, Tree
from harness.records.rows import Row
from harness.records.statements import Withholdable

Reference = tuple[Withholdable, str]


def of_lock(lock: Lock) -> Iterator[Reference]:
    yield "corpus", lock.corpus_sha256
    yield from (("corpus", digest) for arms in lock.prompts.values() for digest in arms.values())
    yield from (("corpus", e.sha256) for files in lock.sources.values() for e in files.values())
    yield from (("corpus", a.artifact.entry.sha256) for a in lock.arms.values() if a.artifact)
    if (patch := lock.pin("patch")) and patch.sha256:
        yield "outputs", patch.sha256


def of_row(row: Row, tree: Callable[[str], Tree | None]) -> Iterator[Reference]:
    """`tree` gives None for one that is withheld or has been looked into already."""
    for kept in (*row.logs.values(), *([row.grading.output] if row.grading else ())):
        yield "transcripts", kept.sha256
    if row.series:
        yield "transcripts", row.series
    for kept in (*row.outputs.values(), *([row.patch.diff] if row.patch else ())):
        yield "outputs", kept.sha256
    if row.scratch:
        yield "outputs", row.scratch.first  # its files are the corpus's, or an earlier row's
    for digest in filter(None, (row.room, row.scratch.last if row.scratch else None)):
        yield "outputs", digest
        if listed := tree(digest):
            yield from (("outputs", entry.sha256) for entry in listed.files.values())
