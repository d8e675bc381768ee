"""Putting a run's stored files where its plan looks for them, in a new project.

They are a stranger's files. None may leave the project, or change whom it trusts.
"""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import tomlkit
from attrs import evolve

from harness.analysis.verified import VerifiedRun
from harness.base.digests import sha256
from harness.plans.plan_file import Key, as_option, path_values
from harness.records.codec import without_defaults
from harness.records.lock import Arm, Artifact, Entry, Tree
from harness.records.plan import ArtifactPlan
from harness.records.project import PinnedFile
from harness.rooms.folders import lay_over
from harness.rules.run_files import Chunks
from harness.rules.trees import moved, only

# The paths that no run may write.
_RESERVED = re.compile(
    r"\.|plans|corpus|(?:\.git|\.gitattributes|runs|reports)(?:/.*)?"
    r"|plans/(?:allowed_signers|tsa\.pem|[^/]*\.(?:lock\.json|approval\.\w+|original))(?:/.*)?",
    re.IGNORECASE | re.DOTALL,
)


def inside(*parts: str) -> str | None:
    """The joined path, or None if it leads out of the project's folder."""
    path = posixpath.normpath(posixpath.join(*parts))
    is_from_home = any(part.startswith("~/") for part in parts)
    return None if is_from_home or path.startswith("/") or path.partition("/")[0] == ".." else path


class NewProject:
    """The only way in which files get into the new folder. `written` lists the run's own."""

    def __init__(self, root: Path, chunks: Chunks) -> None:
        self.root, self._chunks = root, chunks
        self.written: list[str] = []

    def restore(self, path: str, tree: Tree) -> bool:
        """Write as much of the tree as is allowed, and say whether that was all of it."""
        whole = moved(tree, path)
        allowed = only(whole, lambda p: inside(p) == p and not _RESERVED.fullmatch(p))
        lay_over(str(self.root), allowed, self._chunks, None)
        if any(allowed.paths):
            self.written.append(path)
        return list(allowed.paths) == list(whole.paths)

    def add_plan(self, path: str, data: bytes) -> bool:
        if _RESERVED.fullmatch(path):
            return False
        self.write(path, data)
        self.written.insert(0, path)
        return True

    def add_roots(self, path: str, roots: Path) -> bool:
        """The time authority's roots are the user's own, and replace any that came with the run."""
        if _RESERVED.fullmatch(path) and path != "plans/tsa.pem":
            return False
        self.write(path, roots.read_bytes())
        return True

    def write(self, path: str, data: bytes) -> None:
        """Write a file whose path the harness chose or has checked."""
        tree = Tree(files={path: Entry(sha256=sha256(data), bytes=len(data))})
        lay_over(str(self.root), tree, lambda _: (data,), None)

    def free_path(self, folder: str, name: str) -> str:
        name = posixpath.basename(name).lstrip(".") or "file"
        paths = (f"{folder}/{n}/{name}" if n > 1 else f"{folder}/{name}" for n in count(1))
        return next(path for path in paths if not (self.root / path).exists())


class Restoring:
    """A run on its way into a new project.

    `restored` has the label of each pin whose file is in its place. `plan` is the stored one, and
    follows each file that has to move.
    """

    def __init__(self, run: VerifiedRun, root: Path) -> None:
        self.run, self.project = run, NewProject(root, run.run_files.chunks)
        self.stored = run.folder.project()
        self.files = self.stored.files if self.stored else {}
        stated_folder = inside(self.stored.plan_folder) if self.stored else None
        self.plan_folder = stated_folder or "plans"
        self.restored: set[str] = set()
        self.notes: list[str] = []
        self.corpus: str | None = None
        self._moved: dict[Key | None, str] = {}
        self.plan = self._stored_plan()

    @property
    def corpus_folder(self) -> str:
        return posixpath.dirname(self.corpus) if self.corpus else "corpus"

    def restore_all(self) -> None:
        lock, files = self.run.lock, self.files
        if lock.version == 1:  # format 1 stored nothing else of the project
            stored = Tree(files={"": Entry(sha256=lock.corpus_sha256, bytes=0)})
            files = {"corpus": PinnedFile(name="cases.json", stored=stored)}
        for label, file in files.items():
            if label not in self.restored and not label.startswith("plan "):
                self._restore(label, file)
        if self.plan:
            for name, arm in lock.arms.items():
                self._restore_donated(name, arm)
        for source, entries in lock.sources.items():
            tree = evolve(lock.source_shapes.get(source, Tree()), files=entries)
            self._put(f"source {source}", inside(self.corpus_folder, source), tree)

    def restore_artifact(self, artifact: Artifact) -> ArtifactPlan:
        """Write an arm's artifact as a file, and return the table that names it in a plan."""
        name = artifact.path.removeprefix(f"{self.run.lock.scratch}/")
        place = self.project.free_path("files", name)
        self.project.restore(place, Tree(files={"": artifact.entry}))
        return ArtifactPlan(
            name=name,
            source=self._from_the_plan(place),
            donor_run=artifact.donor_run,
            donor_case=artifact.donor_case,
            original_sha256=artifact.original_sha256,
            edits=artifact.edits,
        )

    def written_at(self, file: PinnedFile) -> str | None:
        """The file's path as the plan has it."""
        if file.key:
            with suppress(LookupError, TypeError):
                return as_option(str(self._in_plan(file.key)))[1]
        return None

    def _stored_plan(self) -> tomlkit.TOMLDocument | None:
        pin = self.run.lock.pin("plan")
        file = self.files.get(pin.label) if pin else None
        entry = file.stored.files.get("") if file and file.stored else None
        text = self.run.text(entry.sha256) if entry else None
        if not (pin and entry and text):
            return None
        if entry.sha256 != pin.sha256:
            self.notes.append("a credential was taken out of the plan; replace each [redacted]")
        self.restored.add(pin.label)
        return tomlkit.parse(text.removeprefix("\ufeff"))

    def _restore(self, label: str, file: PinnedFile) -> None:
        place = self._place_for(label, file)
        if label == "corpus":
            self.corpus = place
        if file.stored:
            self._put(label, place, file.stored)
        if file.left_out:
            self.restored.discard(label)

    def _place_for(self, label: str, file: PinnedFile) -> str | None:
        """A file that lay outside the project gets a place inside, and the plan follows it."""
        if file.path and (place := inside(self.plan_folder, file.path)):
            return place
        if file.key in self._moved:  # it has several pins
            return self._moved[file.key]
        is_corpus = label == "corpus"
        if not (file.stored and self._has(file.stored) and (file.key or is_corpus)):
            return None
        place = self.project.free_path("corpus" if is_corpus else "files", file.name)
        if file.key:
            self._moved[file.key] = place
        old = self.written_at(file)
        if old is not None:
            self._replace_in_plan(old, self._from_the_plan(place))
            self.notes.append(f"{label} lay outside the project, so the plan now names {place}")
        return place

    def _restore_donated(self, name: str, arm: Arm) -> None:
        """The run holds an artifact that another run made, though not that other run."""
        label, artifact = f"run behind arms.{name}.artifact", arm.artifact
        if label not in self.files or not artifact or artifact.entry.sha256 in self.run.withheld:
            return
        copy = self.restore_artifact(artifact)
        table = self._in_plan(("arms", name, "artifact"))
        for key in ("run", "call", "output"):
            del table[key]
        table.update(without_defaults(copy))
        self.restored.add(label)
        self.notes.append(
            f"the artifact of {name} came from another run; the plan now names a copy"
        )

    def _put(self, label: str, place: str | None, tree: Tree) -> None:
        if place and self._has(tree) and self.project.restore(place, tree):
            self.restored.add(label)

    def _has(self, tree: Tree) -> bool:
        return not any(entry.sha256 in self.run.withheld for entry in tree.files.values())

    def _from_the_plan(self, place: str) -> str:
        return posixpath.relpath(f"/{place}", f"/{self.plan_folder}")

    def _in_plan(self, key: Sequence[str | int]) -> Any:
        value: Any = self.plan
        for step in key:
            value = value[step]
        return value

    def _replace_in_plan(self, old: str, new: str) -> None:
        assert self.plan is not None
        for (*table, last), word in path_values(self.plan.unwrap()):
            option, path = as_option(word)
            if path == old:
                self._in_plan(table)[last] = option + new
