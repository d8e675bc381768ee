"""Putting a run's stored files where its plan looks for them."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit
from attrs import evolve

from harness.analysis.verified import VerifiedRun
from harness.plans.named_paths import Key, as_option, path_values
from harness.records.codec import without_defaults
from harness.records.lock import Arm, Entry, Tree
from harness.records.project import PinnedFile, ProjectFiles
from harness.tools.replicate.draft_plan import restored_artifact
from harness.tools.replicate.new_project import NewProject, inside


class Restoring:
    """`restored` has the label of each pin whose file is now in its place."""

    def __init__(self, run: VerifiedRun, files: ProjectFiles | None, project: NewProject) -> None:
        self._run, self._project = run, project
        self._files = files.files if files else {}
        self.plan_folder = (inside(files.plan_folder) if files else None) or "plans"
        self.restored: set[str] = set()
        self.notes: list[str] = []
        self.corpus: str | None = None
        self._moved: dict[Key | None, str] = {}
        self.plan = self._stored_plan()

    def restore_all(self) -> None:
        lock, files = self._run.lock, self._files
        if lock.version == 1:  # which stored nothing else of the project
            stored = Tree(files={"": Entry(sha256=lock.corpus_sha256, bytes=0)})
            files = {"corpus": PinnedFile(name="cases.json", stored=stored)}
        for label, file in files.items():
            if label not in self.restored and not label.startswith("plan "):
                self._restore(label, file)
        for name, arm in lock.arms.items() if self.plan else ():
            self._restore_donated(name, arm)
        folder = posixpath.dirname(self.corpus or "corpus/")
        for source, entries in lock.sources.items():
            tree = evolve(lock.source_shapes.get(source, Tree()), files=entries)
            self._put(f"source {source}", inside(folder, source), tree)

    def written_at(self, file: PinnedFile) -> str | None:
        """The path as the plan has it."""
        with suppress(LookupError, TypeError):
            word: Any = reduce(getitem, file.key or ("",), self.plan)  # type: ignore[arg-type]
            return as_option(str(word))[1]
        return None

    def _stored_plan(self) -> tomlkit.TOMLDocument | None:
        pin = self._run.lock.pin("plan")
        file = self._files.get(pin.label) if pin else None
        entry = file.stored.files.get("") if file and file.stored else None
        if not (pin and entry and (text := self._run.text(entry.sha256))):
            return None
        if entry.sha256 != pin.sha256:
            self.notes.append("a credential was taken out of the plan; replace each [redacted]")
        self.restored.add(pin.label)
        return tomlkit.parse(text.removeprefix("\ufeff"))

    def _restore(self, label: str, file: PinnedFile) -> None:
        place = inside(self.plan_folder, file.path) if file.path else None
        is_corpus = label == "corpus"
        place = place or self._moved.get(file.key)
        if place is None and file.stored and (file.key or is_corpus) and self._has(file.stored):
            place = self._project.free_path("corpus" if is_corpus else "files", file.name)
            self._moved |= {file.key: place} if file.key else {}
            self._point_the_plan_at(place, file, label)
        self.corpus = place if is_corpus else self.corpus
        if file.stored:
            self._put(label, place, file.stored)
        if file.left_out:
            self.restored.discard(label)

    def _restore_donated(self, name: str, arm: Arm) -> None:
        """The run holds the artifact, though not the run that it came from."""
        label = f"run behind arms.{name}.artifact"
        if (
            label not in self._files
            or not arm.artifact
            or arm.artifact.entry.sha256 in self._run.withheld
        ):
            return
        plan: Any = self.plan
        stated = restored_artifact(self._run.lock, arm.artifact, self._project, self.plan_folder)
        table = plan["arms"][name]["artifact"]
        for key in ("run", "call", "output"):
            del table[key]
        table.update(without_defaults(stated))
        self.restored.add(label)
        self.notes.append(
            f"the artifact of {name} came from another run; the plan now names a copy"
        )

    def _put(self, label: str, place: str | None, tree: Tree) -> None:
        if place and self._has(tree) and self._project.restore(place, tree):
            self.restored.add(label)

    def _has(self, tree: Tree) -> bool:
        return not any(entry.sha256 in self._run.withheld for entry in tree.files.values())

    def _point_the_plan_at(self, place: str, file: PinnedFile, label: str) -> None:
        if (old := self.written_at(file)) is None:
            return
        new = posixpath.relpath(f"/{place}", f"/{self.plan_folder}")
        for table, last, prefix in list(self._places_of(old)):
            table[last] = prefix + new
        self.notes.append(f"{label} lay outside the project, so the plan now names {place}")

    def _places_of(self, written: str) -> Iterator[tuple[Any, str | int, str]]:
        assert self.plan is not None
        for (*steps, last), word in path_values(self.plan.unwrap()):
            prefix, value = as_option(word)
            if value == written:
                yield reduce(getitem, steps, self.plan), last, prefix  # type: ignore[arg-type]
