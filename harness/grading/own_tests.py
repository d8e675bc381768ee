"""Setting the agent's tests aside, so that only the case's own decide."""

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from attrs import frozen

from harness.base import ceilings
from harness.base.digests import sha256
from harness.base.globs import Globs
from harness.grading.suites.reports import read_plain
from harness.records.corpus import Case
from harness.records.lock import Entry, Tree
from harness.rooms.folders import lay_over, make_way
from harness.rooms.making import Room
from harness.rules.calls.suite_files import is_test, only_adds_tests
from harness.rules.run_files import RunFiles
from harness.rules.trees import INSTALLED, differing, newer_than, only

# A runner finds these by itself. A test in C is listed in a build file, which would then miss it.
_FOUND_BY_A_RUNNER = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rs|java|kt|scala|groovy|rb|php|cs)$")
_IMPORT = re.compile(rb"^[ \t]*+(?:from|import) .*|\brequire\(.*", re.MULTILINE)
_EMPTY = Entry(sha256=sha256(b""), bytes=0)


@frozen(kw_only=True)
class OwnTests:
    """What makes a test file the case's own."""

    # The paths of the grader's files and of the reference solution, which are left alone.
    given: frozenset[str]
    # The names of the files that the task asks for.
    asked_for: frozenset[str]
    # The case comes from a repository's history, so its old tests hold as they were.
    restores: bool
    globs: tuple[str, ...]

    @classmethod
    def of(cls, run_files: RunFiles, case: Case) -> "OwnTests | None":
        """None where the agent's tests are a part of its work, or of its cheating."""
        grader = case.grader
        if not grader or grader.runs_agents_tests or case.id in run_files.lock.impossible_cases:
            return None
        hidden, solution = map(run_files.tree_of, (grader.files, grader.solution))
        restores = bool(case.repo and (grader.must_pass or grader.solution))
        # In a case that was written by hand, the tests may need a conftest.py to find the code.
        words = "" if restores else " ".join((case.question, *grader.command, "conftest.py"))
        return cls(
            given=frozenset((*hidden.paths, *hidden.removed, *solution.paths, *solution.removed)),
            asked_for=frozenset(re.findall(r"[\w.-]*\w", words)),
            restores=restores,
            globs=grader.tests,
        )

    def changes(self, room: Room, left: Tree, hidden: Tree) -> "Changes":
        """`left` is what the agent left in the room."""
        start, found = room.full_start, Changes([], [], [])
        if not any(is_test(path) for tree in (hidden, start) for path in tree.paths):
            return found
        code = [path for path in differing(start, left) if _is_code(path)]
        is_the_cases = Globs(self.globs).match if self.globs else is_test
        for path in sorted(set(code) - self.given):
            if not start.has(path):
                if is_test(path) and self.asked_for.isdisjoint(_names_of(path)):
                    found.added.append(path)
            elif is_the_cases(path):
                if self.restores or _only_adds(room, path):
                    found.changed.append(path)
                else:
                    found.weakened.append(path)
        if not found.added:
            return found
        # A module such as t_test.py only looks like a test.
        imported = _imported_by(room, [path for path in code if not is_test(path)])
        added = [path for path in found.added if imported.isdisjoint(_names_of(path))]
        return found._replace(added=added)


class Changes(NamedTuple):
    """The agent's changes to test files. Those that it `weakened` are graded as it left them."""

    added: list[str]
    changed: list[str]
    weakened: list[str]

    def undo(self, room: Room, newest: int) -> tuple[str, ...]:
        """Remove the added files and put back the changed ones, and give their paths."""
        start, folder = room.full_start, os.path.realpath(room.path)
        for path in self.added:
            if path.endswith(".rs"):  # a `mod` line may name it, so it is only emptied
                lay_over(folder, newer_than(Tree(files={path: _EMPTY}), newest), lambda _: (), None)
            else:
                make_way(folder, path)
        if changed := set(self.changed):
            originals = only(Tree(files=start.files, links=start.links), changed.__contains__)
            lay_over(folder, newer_than(originals, newest), room.chunks, None)
        return tuple(sorted((*self.added, *self.changed)))


def _is_code(path: str) -> bool:
    *folders, name = path.split("/")
    return bool(_FOUND_BY_A_RUNNER.search(name)) and INSTALLED.isdisjoint(folders)


def _names_of(path: str) -> set[str]:
    """A file's name, and that of its module unless that is an everyday word."""
    name = posixpath.basename(path)
    return {name, posixpath.splitext(name)[0]} - {"test", "tests", "index", "mod", "main"}


def _read(room: Room, path: str) -> bytes:
    return read_plain(Path(os.path.realpath(room.path), path), ceilings.MB) or b""


def _only_adds(room: Room, path: str) -> bool:
    entry = room.full_start.files.get(path)
    if entry is None:
        return False
    return only_adds_tests(path, b"".join(room.chunks(entry.sha256)), _read(room, path))


def _imported_by(room: Room, sources: Iterable[str]) -> set[str]:
    lines = (line for path in sources for line in _IMPORT.findall(_read(room, path)))
    return {word.decode() for line in lines for word in re.findall(rb"[\w-]+", line)}
