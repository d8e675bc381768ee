"""Which blobs a lock and its rows refer to, and as what."""

import posixpath
from collections.abc import Callable, Iterable, Iterator

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.records.lock import Lock, Tree
from harness.records.project import ProjectFiles
from harness.records.rows import Observation, Row
from harness.records.statements import Withholdable

# No kind means that the blob is never withheld.
Reference = tuple[Withholdable | None, str]
# By the role of a pin. Any other file is a script, unless it lies in the corpus's own folder.
_KINDS: dict[str, Withholdable] = {
    "plan": "plan",
    "corpus": "corpus",
    "arm file": "corpus",
    "artifact": "corpus",
}
# Gives a stored tree, or None for one that is withheld or has been looked into already.
Trees = Callable[[str], Tree | None]


def of_lock(lock: Lock, tree: Trees) -> Iterator[Reference]:
    for digest in _corpus_of(lock, tree):
        yield "corpus", digest
    patch = lock.pin("patch")
    if patch and patch.sha256:
        yield "outputs", patch.sha256
    for other in lock.other_runs:
        for digest in other.blobs:
            yield None, digest


def _corpus_of(lock: Lock, tree: Trees) -> Iterator[str]:
    # Each tree's base is that of another case, so every file is reached.
    for digest in dict.fromkeys(start.repository for start in lock.starts.values()):
        if digest:
            yield digest
            yield from _files_in(tree(digest))
    yield lock.corpus_sha256
    for by_arm in lock.prompts.values():
        yield from by_arm.values()
    for files in lock.sources.values():
        yield from (entry.sha256 for entry in files.values())
    for arm in lock.arms.values():
        if arm.artifact:
            yield arm.artifact.entry.sha256
        yield from _files_in(arm.files)


def of_project(lock: Lock, project: ProjectFiles | None) -> Iterator[Reference]:
    if project is None:
        return
    roles = {pin.label: pin.role for pin in lock.pins}
    corpus = project.files.get("corpus")
    corpus_folder = posixpath.dirname(corpus.path or "") if corpus else ""
    has_its_own_folder = bool(corpus_folder.strip("./"))
    for label, file in project.files.items():
        is_beside = has_its_own_folder and (file.path or "").startswith(f"{corpus_folder}/")
        kind = _KINDS.get(roles.get(label, ""), "corpus" if is_beside else "scripts")
        for digest in _files_in(file.stored):
            yield kind, digest


def of_row(row: Observation, tree: Trees) -> Iterator[Reference]:
    for log in row.logs.values():
        yield "transcripts", log.sha256
    if row.grading:
        yield "transcripts", row.grading.output.sha256
    # These two can show the hidden tests and the expected answer.
    if row.grading and row.grading.tests:
        yield "corpus", row.grading.tests
    if row.judgement:
        yield "corpus", row.judgement.reply.sha256
    for digest in (row.series, row.trajectory, row.context.text if row.context else None):
        if digest:
            yield "transcripts", digest
    for digest in _outputs_of(row, tree):
        yield "outputs", digest


def _outputs_of(row: Observation, tree: Trees) -> Iterator[str]:
    for output in row.outputs.values():
        yield output.sha256
    if row.patch:
        yield row.patch.diff.sha256
    if row.scratch:
        yield row.scratch.first  # its files are the corpus's, or an earlier row's
    for digest in (row.room, row.scratch.last if row.scratch else None):
        if digest:
            yield digest
            yield from _files_in(tree(digest))


def _files_in(tree: Tree | None) -> list[str]:
    return [entry.sha256 for entry in tree.files.values()] if tree else []


class ReferenceCheck:
    """Finds references to blobs that a run does not have."""

    def __init__(self, has: Callable[[str], bool], tree: Trees) -> None:
        self._has, self._tree = has, tree
        self._trees: set[str] = set()

    def check_inputs(self, lock: Lock, project: ProjectFiles | None) -> None:
        self._check(of_lock(lock, self._new_tree), "the lock")
        self._check(of_project(lock, project), layout.PROJECT)

    def check_row(self, row: Row) -> None:
        self.check_evidence(row, f"the row of call {row.call}")

    def check_evidence(self, seen: Observation, owner: str) -> None:
        self._check(of_row(seen, self._new_tree), owner)

    def _check(self, referred: Iterable[Reference], owner: str) -> None:
        for _, digest in referred:
            if not self._has(digest):
                raise EvidenceError(
                    f"{owner} names blobs/{digest}, which is missing or not sealed",
                    code="blob-not-sealed",
                )

    def _new_tree(self, digest: str) -> Tree | None:
        if digest in self._trees:
            return None
        self._trees.add(digest)
        return self._tree(digest)
