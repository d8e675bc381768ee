"""Putting a run's stored files where its plan looks for them."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit
from attrs import evolve

from harness.plans.named_paths import Key, as_option, path_values
from harness.records.lock import Entry, Pin, Tree
from harness.records.project import PinnedFile, ProjectFiles
from harness.replicate.new_project import NewProject, inside
from harness.report.verified import VerifiedRun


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
        lock = self._run.lock
        for pin in lock.pins:
            if (file := self._file_of(pin)) and pin.role != "plan":
                self._restore(pin, file)
        folder = posixpath.dirname(self.corpus or "corpus/")
        for source, files in lock.sources.items():
            tree = evolve(lock.source_shapes.get(source, Tree()), files=files)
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

    def _file_of(self, pin: Pin) -> PinnedFile | None:
        if pin.role == "corpus" and not self._files and pin.sha256:  # format 1 has only this
            stored = Tree(files={"": Entry(sha256=pin.sha256, bytes=0)})
            return PinnedFile(name="cases.json", stored=stored)
        return self._files.get(pin.label)

    def _restore(self, pin: Pin, file: PinnedFile) -> None:
        place = inside(self.plan_folder, file.path) if file.path else None
        is_corpus = pin.role == "corpus"
        place = place or self._moved.get(file.key)
        if place is None and file.stored and (file.key or is_corpus) and self._has(file.stored):
            place = self._project.free_path("corpus" if is_corpus else "files", file.name)
            self._moved |= {file.key: place} if file.key else {}
            self._point_the_plan_at(place, file, pin)
        self.corpus = place if is_corpus else self.corpus
        if file.stored:
            self._put(pin.label, place, file.stored)

    def _put(self, label: str, place: str | None, tree: Tree) -> None:
        if place and self._has(tree) and self._project.restore(place, tree):
            self.restored.add(label)

    def _has(self, tree: Tree) -> bool:
        return not any(entry.sha256 in self._run.withheld for entry in tree.files.values())

    def _point_the_plan_at(self, place: str, file: PinnedFile, pin: Pin) -> None:
        if (old := self.written_at(file)) is None:
            return
        new = posixpath.relpath(f"/{place}", f"/{self.plan_folder}")
        for table, last, prefix in list(self._places_of(old)):
            table[last] = prefix + new
        self.notes.append(f"{pin.label} lay outside the project, so the plan now names {place}")

    def _places_of(self, written: str) -> Iterator[tuple[Any, str | int, str]]:
        assert self.plan is not None
        for (*steps, last), word in path_values(self.plan.unwrap()):
            prefix, value = as_option(word)
            if value == written:
                yield reduce(getitem, steps, self.plan), last, prefix  # type: ignore[arg-type]
