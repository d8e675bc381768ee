"""Which blobs a lock and its rows refer to, and as what."""

import posixpath
from collections.abc import Callable, Iterable, Iterator

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.records.lock import Lock, Tree
from harness.records.project import ProjectFiles
from harness.records.rows import Row
from harness.records.statements import Withholdable

# No kind means that the blob is never withheld.
Reference = tuple[Withholdable | None, str]
# By the role of a pin. Any other file is a script, unless it lies in the corpus's own folder.
_KINDS: dict[str, Withholdable] = {
    "plan": "plan",
    **dict.fromkeys(("corpus", "arm file", "artifact"), "corpus"),
}


def of_lock(lock: Lock, tree: Callable[[str], Tree | None]) -> Iterator[Reference]:
    """`tree` gives None for one that is withheld or has been looked into already."""
    # Each tree's base is that of another case, so every file is reached.
    for digest in dict.fromkeys(filter(None, (s.repository for s in lock.starts.values()))):
        yield "corpus", digest
        if listed := tree(digest):
            yield from (("corpus", entry.sha256) for entry in listed.files.values())
    yield "corpus", lock.corpus_sha256
    yield from (("corpus", digest) for arms in lock.prompts.values() for digest in arms.values())
    yield from (("corpus", e.sha256) for files in lock.sources.values() for e in files.values())
    yield from (("corpus", a.artifact.entry.sha256) for a in lock.arms.values() if a.artifact)
    own = (entry for arm in lock.arms.values() if arm.files for entry in arm.files.files.values())
    yield from (("corpus", entry.sha256) for entry in own)
    if (patch := lock.pin("patch")) and patch.sha256:
        yield "outputs", patch.sha256
    for other in filter(None, (lock.parent, lock.replicates)):
        yield from ((None, digest) for digest in other.blobs)


def of_project(lock: Lock, project: ProjectFiles | None) -> Iterator[Reference]:
    roles = {pin.label: pin.role for pin in lock.pins}
    files = project.files if project else {}
    beside = posixpath.dirname(files["corpus"].path or "") if "corpus" in files else ""
    for label, file in files.items():
        with_the_corpus = beside.strip("./") and (file.path or "").startswith(f"{beside}/")
        kind = _KINDS.get(roles.get(label, ""), "corpus" if with_the_corpus else "scripts")
        yield from ((kind, e.sha256) for e in (file.stored.files.values() if file.stored else ()))


def of_row(row: Row, tree: Callable[[str], Tree | None]) -> Iterator[Reference]:
    for kept in (*row.logs.values(), *([row.grading.output] if row.grading else ())):
        yield "transcripts", kept.sha256
    # These two can show the hidden tests and the expected answer.
    if row.grading and row.grading.tests:
        yield "corpus", row.grading.tests
    if row.judgement:
        yield "corpus", row.judgement.reply.sha256
    context = row.context.text if row.context else None
    for digest in filter(None, (row.series, row.trajectory, context)):
        yield "transcripts", digest
    for kept in (*row.outputs.values(), *([row.patch.diff] if row.patch else ())):
        yield "outputs", kept.sha256
    if row.scratch:
        yield "outputs", row.scratch.first  # its files are the corpus's, or an earlier row's
    for digest in filter(None, (row.room, row.scratch.last if row.scratch else None)):
        yield "outputs", digest
        if listed := tree(digest):
            yield from (("outputs", entry.sha256) for entry in listed.files.values())


class ReferenceCheck:
    """Finds references to blobs that a run does not have."""

    def __init__(self, has: Callable[[str], bool], tree: Callable[[str], Tree | None]) -> None:
        self._has, self._tree = has, tree
        self._trees: set[str] = set()

    def check_inputs(self, lock: Lock, project: ProjectFiles | None) -> None:
        self._check(of_lock(lock, self._new_tree), "the lock")
        self._check(of_project(lock, project), layout.PROJECT)

    def check_row(self, row: Row) -> None:
        left = row.logs, row.outputs, row.room, row.scratch, row.series, row.trajectory
        if any((*left, row.grading, row.judgement, row.context and row.context.text)):
            self._check(of_row(row, self._new_tree), f"the row of call {row.call}")

    def _check(self, referred: Iterable[Reference], owner: str) -> None:
        for _, digest in referred:
            if not self._has(digest):
                raise EvidenceError(f"{owner} names blobs/{digest}, which is missing or not sealed")

    def _new_tree(self, digest: str) -> Tree | None:
        if digest in self._trees:
            return None
        self._trees.add(digest)
        return self._tree(digest)
