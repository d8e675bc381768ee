"""Searching the places on this machine that an agent can read, and listing what is found."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from attrs import evolve

from harness.base import ceilings
from harness.base.digests import file_chunks
from harness.base.walking import ignore, walk
from harness.pins.cases import Inputs
from harness.pins.changes import CaseChanges
from harness.pins.collecting import PinSet
from harness.pins.leaks.needles import (
    LARGEST_SEARCHED,
    Answer,
    Holds,
    Search,
    answers_of,
    corpus_answers,
    is_in_the_start,
)
from harness.processes import programs
from harness.records.corpus import Case
from harness.records.lock import Leak, LeakPlace
from harness.rooms.environments import Built
from harness.rules.trees import Starts

# A file's path as a lock would show it, and its content.
Readable = tuple[str, bytes]

_PACKAGE = re.compile(r".*/(?:node_modules/(?:@[^/]+/)?|(?:site|dist)-packages/)[^/]+(?=/)")
_FOLDERS_OF_PACKAGES = ("python3*/site-packages", "python3*/dist-packages", "node_modules")
_SYSTEM_LIBRARIES = (Path("/usr/lib"), Path("/usr/local/lib"))
_SHOWN_TO_THE_AGENT = ("tool", "server", "server file")


class Answers:
    """What some cases keep from the agent. Nothing is read until there is a file to search."""

    def __init__(
        self,
        starts: Starts,
        commits: Mapping[str, str],
        corpus: Callable[[], Iterable[bytes]],
        cases: Sequence[Case],
    ) -> None:
        """`commits` has the digest of each case's commit, and `corpus` gives that file's bytes."""
        self._starts, self._corpus = starts, corpus
        self._cases = {case.id: case for case in cases}
        self._changes: Callable[[Case], CaseChanges] = partial(CaseChanges, starts, commits)

    @classmethod
    def of(cls, inputs: Inputs, cases: Sequence[Case]) -> "Answers":
        return cls(inputs.trees_of, inputs.trees, partial(file_chunks, inputs.path), cases)

    @cached_property
    def search(self) -> Search:
        cases = list(self._cases.values())
        start_of_file = next(iter(self._corpus()), b"")[: ceilings.MB]
        answers = [one for case in cases if case.grader for one in answers_of(self._changes(case))]
        return Search([*answers, *corpus_answers(start_of_file, cases)])

    def leaks(
        self, files: Iterable[Readable], place: LeakPlace, of: str, *, removes: bool
    ) -> list[Leak]:
        """What is to be removed is the whole of an installed package, which may hold more."""
        found: dict[tuple[str, Holds], dict[str, None]] = defaultdict(dict)
        for path, data in files:
            if not self.search.answers:
                break
            for answer in self.search.answers_in(path, data):
                whole = _package_of(path, answer.path) if removes else path
                # To search a starting tree is slow, and one answer is enough to remove a package.
                if (removes and (whole, answer.holds) in found) or not self._is_supplied(answer):
                    found[whole, answer.holds] |= dict.fromkeys(answer.cases)
        return [
            Leak(holds=holds, cases=tuple(cases), place=place, of=of, path=path, is_removed=removes)
            for (path, holds), cases in found.items()
        ]

    def _is_supplied(self, answer: Answer) -> bool:
        cases = (self._cases[name] for name in answer.cases)
        return any(is_in_the_start(answer, self._changes(case)) for case in cases)


def in_build(answers: Answers, key: str, built: Built, *, removes: bool) -> list[Leak]:
    """The leaks in what a set-up built, in its own folder or in the room."""
    trees = {"env": built.manifest.env, "room": built.manifest.left}
    paths = [f"{part}/{path}" for part, tree in trees.items() for path in tree.files]
    files = _read((path, built.folder / path) for path in paths if not path.endswith(".pyc"))
    return answers.leaks(files, "environment", key, removes=removes)


def in_an_agent(inputs: Inputs, arm: str, built: Built) -> list[Leak]:
    """The leaks in an arm's own environment. The agent may need those files, so they stay."""
    found = in_build(Answers.of(inputs, inputs.chosen), arm, built, removes=False)
    return [evolve(leak, place="arm") for leak in found]


def with_bytecode(built: Built, leaks: Iterable[Leak]) -> list[str]:
    """The paths to remove from a build: those of the leaks, and what Python compiled of them."""
    removed = [leak.path for leak in leaks if leak.is_removed]
    modules = (Path(path) for path in removed if path.endswith(".py"))
    caches = tuple(f"{path.parent}/__pycache__/{path.stem}." for path in modules)
    compiled = (f"env/{path}" for path in built.manifest.env.files)
    return [*removed, *(path for path in compiled if path.startswith(caches))]


def in_arms(inputs: Inputs, pin_set: PinSet) -> list[Leak]:
    """The leaks in the arms' files, and in their tools and servers."""
    answers, leaks = Answers.of(inputs, inputs.chosen), []
    for arm, tree in inputs.arm_files.items():
        small = (one for one in tree.files.items() if one[1].bytes <= LARGEST_SEARCHED)
        files = ((path, inputs.read(entry.sha256)) for path, entry in small)
        leaks += answers.leaks(files, "arm", arm, removes=False)
    for label, path in pin_set.paths.items():
        if pin_set.pins[label].role in _SHOWN_TO_THE_AGENT:
            leaks += answers.leaks(
                _read(_files_under(path, path.name)), "arm", label, removes=False
            )
    return leaks


def on_this_machine(
    inputs: Inputs, shown: Iterable[str], *, removes: bool
) -> dict[Path, list[Leak]]:
    """By its folder: the leaks in each installed package that has the name of a case's project.

    `shown` has the folders that a sandbox shows besides those of the system.
    """
    cases: dict[str, list[Case]] = defaultdict(list)
    for case in inputs.chosen:
        for name in _package_names(inputs, case):
            cases[name].append(case)
    if not cases:
        return {}
    libraries = {*_SYSTEM_LIBRARIES, *programs.needs(programs.PYTHON), *map(Path, shown)}
    holders = {
        one.resolve()
        for top in libraries
        for glob in _FOLDERS_OF_PACKAGES
        for one in top.glob(glob)
    }
    found = {}
    for holder in sorted(one for one in holders if os.access(one, os.R_OK)):
        for name in sorted(cases.keys() & set(os.listdir(holder))):
            files = _read(_files_under(holder / name, f"{holder.name}/{name}"))
            answers = Answers.of(inputs, cases[name])
            if leaks := answers.leaks(files, "machine", name, removes=removes):
                found[holder / name] = leaks
    return found


def _package_names(inputs: Inputs, case: Case) -> set[str]:
    if not (case.repo and case.grader):
        return set()
    paths = inputs.trees_of.tree_of(case.grader.solution).files
    tops = (re.sub(r"^(?:src|lib)/", "", path).partition("/")[0] for path in paths)
    return {inputs.resolve(case.repo.path).name, *tops}


def _package_of(path: str, own_path: str) -> str:
    """The folder of the installed package that holds a copy of the file at `own_path`."""
    own = re.sub(r"^(?:src|lib)/", "", own_path)
    if "/" in own and path.endswith(f"/{own}"):  # it may be vendored in another package
        return path.removesuffix(own) + own.partition("/")[0]
    package = _PACKAGE.match(f"/{path}")
    return package[0][1:] if package else path


def _files_under(top: Path, shown_as: str) -> Iterator[tuple[str, Path]]:
    if not top.is_dir():
        yield shown_as, top
        return
    for path, entry in walk(top, lambda *_: True, ignore):
        yield f"{shown_as}/{path}", Path(entry.path)


def _read(files: Iterable[tuple[str, Path]]) -> Iterator[Readable]:
    for name, path in files:
        if path.is_file() and os.access(path, os.R_OK) and path.stat().st_size <= LARGEST_SEARCHED:
            yield name, path.read_bytes()
