"""Which blobs a lock and its rows refer to, as what, and under which name."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.records.lock import Lock, Tree
from harness.records.project import ProjectFiles
from harness.records.rows import Observation, Row
from harness.records.statements import Withholdable


class Reference(NamedTuple):
    # None for a part of another run's records.
    kind: Withholdable | None
    digest: str
    # The path by which a user knows the file. What a call left is named within that call.
    name: str


# By the role of a pin. Any other file is a script, unless it lies in the corpus's own folder.
_KINDS: dict[str, Withholdable] = {
    "plan": "plan",
    "corpus": "corpus",
    "arm file": "corpus",
    "artifact": "corpus",
    "grader": "corpus",  # it may hold the hidden tests
}
# Gives a stored tree, or None for one that is withheld or has been looked into already.
Trees = Callable[[str], Tree | None]


def of_lock(lock: Lock, tree: Trees) -> Iterator[Reference]:
    for digest, name in _corpus_of(lock, tree):
        yield Reference("corpus", digest, name)
    for run in lock.reused_runs:
        yield Reference("corpus", run.corpus, f"{run.run_id}/corpus")
    patch = lock.pin("patch")
    if patch and patch.sha256:
        yield Reference("outputs", patch.sha256, "uncommitted.patch")
    for other in lock.other_runs:
        names = layout.SEAL, layout.LOCK, layout.ROWS, layout.REPORT
        for digest, name in zip(other.blobs, names, strict=True):
            yield Reference(None, digest, f"{other.run_id}/{name}")


def _corpus_of(lock: Lock, tree: Trees) -> Iterator[tuple[str, str]]:
    # Each tree's base is that of another case, so every file is reached.
    commits = {start.repository: case for case, start in lock.starts.items()}
    for digest, case in commits.items():
        if digest:
            yield digest, f"cases/{case}/files"
            yield from _files_in(tree(digest))
    yield lock.corpus_sha256, "corpus"
    for case, by_arm in lock.prompts.items():
        yield from ((digest, f"cases/{case}/prompt") for digest in by_arm.values())
    for source, files in lock.sources.items():
        yield from _files_in(Tree(files=files), source)
    for arm in lock.arms.values():
        if arm.artifact:
            yield arm.artifact.entry.sha256, arm.artifact.path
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
        for digest, inner in _files_in(file.stored):
            yield Reference(kind, digest, file.path_of(inner))


def of_row(row: Observation, tree: Trees) -> Iterator[Reference]:
    for stream, log in row.logs.items():
        yield Reference("transcripts", log.sha256, stream)
    if row.grading:
        yield Reference("transcripts", row.grading.output.sha256, "grader")
    # These can show the hidden tests and the expected answer.
    if row.grading and row.grading.tests:
        yield Reference("corpus", row.grading.tests, "tests")
    if row.grading and row.grading.files:
        yield Reference("corpus", row.grading.files, "verifier's files")
        written = _files_in(tree(row.grading.files), "verifier")
        yield from (Reference("corpus", *file) for file in written)
    if row.stated and row.stated.output:  # it may quote the expected answer
        yield Reference("corpus", row.stated.output.sha256, "grader")
    if row.stated and row.stated.tests:
        yield Reference("corpus", row.stated.tests, "tests")
    if row.judgement:
        yield Reference("corpus", row.judgement.reply.sha256, "judge")
    context = row.context.text if row.context else None
    for digest, name in ((row.series, "series"), (row.trajectory, "steps"), (context, "context")):
        if digest:
            yield Reference("transcripts", digest, name)
    for digest, name in _outputs_of(row, tree):
        yield Reference("outputs", digest, name)


def _outputs_of(row: Observation, tree: Trees) -> Iterator[tuple[str, str]]:
    for path, output in row.outputs.items():
        yield output.sha256, f"room/{path}"
    if row.patch:
        yield row.patch.diff.sha256, "patch"
    if row.artifacts:
        yield row.artifacts, "artifacts' files"
        yield from _files_in(tree(row.artifacts), "artifacts")
    if row.scratch:
        yield row.scratch.first, "scratch"  # its files are the corpus's, or an earlier row's
    for digest in (row.room, row.scratch.last if row.scratch else None):
        if digest:
            yield digest, "files"
            yield from _files_in(tree(digest), "room")


def _files_in(tree: Tree | None, folder: str = "") -> Iterator[tuple[str, str]]:
    """Each file's digest and path. The path "" stands for a lone file."""
    for path, entry in tree.files.items() if tree else ():
        yield entry.sha256, f"{folder}/{path}" if folder and path else folder or path


def each_once(tree: Trees) -> Trees:
    """Many rows may leave the same room, whose files need to be reached only once."""
    seen: set[str] = set()

    def unless_seen(digest: str) -> Tree | None:
        if digest in seen:
            return None
        seen.add(digest)
        return tree(digest)

    return unless_seen


class ReferenceCheck:
    """Finds references to blobs that a run does not have."""

    def __init__(self, has: Callable[[str], bool], tree: Trees) -> None:
        self._has, self._new_tree = has, each_once(tree)

    def check_inputs(self, lock: Lock, project: ProjectFiles | None) -> None:
        self._check(of_lock(lock, self._new_tree), "the lock")
        self._check(of_project(lock, project), layout.PROJECT)

    def check_row(self, row: Row) -> None:
        self.check_evidence(row, f"the row of call {row.call}")

    def check_evidence(self, seen: Observation, owner: str) -> None:
        self._check(of_row(seen, self._new_tree), owner)

    def _check(self, referred: Iterable[Reference], owner: str) -> None:
        for _, digest, _ in referred:
            if not self._has(digest):
                raise EvidenceError(
                    f"{owner} names blobs/{digest}, which is missing or not sealed",
                    code="blob-not-sealed",
                )
