"""Finding a repository's fixes, splitting each into tests and solution, and trying it.

The tests run twice with the solution and twice without. A test is "turned" if it fails or is absent
without the fix, and passes with it.
"""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from attrs import evolve, frozen

from harness.approval.grader_check import try_case
from harness.approval.tries import Tries
from harness.base.words import seconds_in_words, shortened
from harness.grading.base import GraderResult
from harness.pins.pinning import PinnedPlan
from harness.processes import programs
from harness.records.corpus import Case, File, Grader
from harness.records.rows import TestOutcomes
from harness.rooms.folders import write_new
from harness.rooms.git import EXECUTABLE, LINK, SUBMODULE, GitError, Item, Repository
from harness.rules.calls.suite_files import is_test
from harness.tools.importers.study import DropError

_PROSE = re.compile(r"^(?:docs?|\.github)/|\.(?:md|rst|txt|adoc)$|(?:^|/)[A-Z_-]+$")
# The mode that git gives a file which a commit removed.
_ABSENT = "000000"
# How many commits are listed at a time, since a history may be very long.
_PAGE = 200
_COMMENT = re.compile(r"\s*(?:#|//|/?\*|--|\"\"\")")
_KEYWORD = re.compile(r"^(?:return|raise|throw|if|elif|while|yield|const|let|var)\s+")
# Two things with an operator between them, or a call with an argument.
_EXPRESSION = re.compile(r"[\w)\]\"']\s*(?:[-+*/%<>=!&|]+|\b(?:is|in|or|and)\b)\s*\S|\w[(\[][^)\]]")
_LEAST_SECONDS = 60
# A grader gets this many times what it took here, since it may share the machine with other calls.
_SLACK = 6


def is_source(path: str) -> bool:
    return not (is_test(path) or _PROSE.search(path))


@frozen
class Fix:
    """A commit and what it changed. A merge is compared with its first parent."""

    repository: Repository
    commit: str
    parent: str | None
    changes: tuple[Item, ...]

    @classmethod
    def of(cls, repository: Repository, commit: str, parent: str | None) -> "Fix":
        if parent is None:
            return cls(repository, commit, None, ())
        asked = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none")
        fields = repository.git(*asked, parent, commit).split(b"\0")[:-1]
        changes = []
        for facts, path in zip(fields[::2], fields[1::2], strict=True):
            _old_mode, mode, _old_blob, blob, _status = facts.decode().split()
            changes.append(Item(mode, blob, 0, os.fsdecode(path)))
        return cls(repository, commit, parent, tuple(changes))

    @property
    def tests(self) -> list[Item]:
        return [item for item in self.changes if is_test(item.path)]

    @property
    def solution(self) -> list[Item]:
        return [item for item in self.changes if not is_test(item.path)]

    @property
    def sources(self) -> list[str]:
        return [item.path for item in self.changes if is_source(item.path)]

    @property
    def message(self) -> str:
        asked = ("log", "-1", "--no-show-signature", "--encoding=UTF-8", "--format=%B")
        return self.repository.git(*asked, self.commit, "--").decode(errors="replace").strip()

    def added_and_removed(self) -> tuple[list[str], list[str]]:
        """The lines of source that the fix added, and those that it removed."""
        paths = [f":(literal){path}" for path in self.sources]
        asked = ("diff-tree", "-r", "-U0", "--no-ext-diff", "--no-textconv", str(self.parent))
        patch = self.repository.git(*asked, self.commit, "--", *paths[:1000]) if paths else b""
        lines = patch.decode(errors="replace").splitlines()
        added = [line[1:] for line in lines if line.startswith("+") and line[:4] != "+++ "]
        removed = [line[1:] for line in lines if line.startswith("-") and line[:4] != "--- "]
        return added, removed

    def export(self, items: Sequence[Item], corpus_folder: Path, source: str) -> tuple[File, ...]:
        """Write the files as the fix left them, and return the entries that put them in a room."""
        present = [item for item in items if item.mode != _ABSENT]
        # Links come last, so that no file is written through one.
        for item in sorted(present, key=lambda item: item.mode == LINK):
            item.refuse_odd_path()
            if item.mode == SUBMODULE:
                raise GitError(f"it changes the submodule {item.path}")
            path = corpus_folder / source / item.path
            path.parent.mkdir(parents=True, exist_ok=True)
            content = self.repository.git("cat-file", "blob", item.name)
            if item.mode == LINK:
                path.symlink_to(os.fsdecode(content))
            else:
                write_new(str(path), [content], executable=item.mode == EXECUTABLE)
        entries = [File(path=".", source=source)] if present else []
        entries += (File(path=item.path, remove=True) for item in items if item.mode == _ABSENT)
        return tuple(entries)


def named_fixes(repository: Repository, names: Sequence[str]) -> list[Fix]:
    commits = dict.fromkeys(map(repository.commit_named, names))
    return [Fix.of(repository, *_history(repository, "-1", commit)[0]) for commit in commits]


def recent_fixes(repository: Repository) -> Iterator[Fix]:
    """The commits that change both tests and source, newest first. Merges are passed over."""
    head = repository.commit_named("HEAD")
    for skipped in count(0, _PAGE):
        page = _history(repository, "--no-merges", f"--skip={skipped}", f"-{_PAGE}", head)
        fixes = (Fix.of(repository, commit, parent) for commit, parent in page)
        yield from (fix for fix in fixes if fix.tests and fix.sources)
        if len(page) < _PAGE:
            return


def _history(repository: Repository, *arguments: str) -> list[tuple[str, str | None]]:
    """Each commit that `git rev-list` gives, with its first parent."""
    lines = repository.git("rev-list", "--parents", *arguments, "--").decode().splitlines()
    return [(commit, parents[0] if parents else None) for commit, *parents in map(str.split, lines)]


def giveaway(
    message: str, added: Sequence[str], removed: Sequence[str], paths: Sequence[str]
) -> str | None:
    """How a commit's message gives its fix away. It finds quotations, and no paraphrase.

    `added` and `removed` are the fix's lines of source, and `paths` its files.
    """
    code = [line.strip() for line in added if not _COMMENT.match(line)]
    said = _without_spaces(message)
    before, after = _without_spaces("".join(removed)), _without_spaces("".join(code))
    whole = [_KEYWORD.sub("", line).rstrip(";:{, ") for line in code]
    for piece in (*whole, *re.findall(r"`+([^`\n]+)`+", message)):
        bare = _without_spaces(piece)
        is_code = _EXPRESSION.search(piece) and re.search(r"[^\w\s.,'-]| - ", piece)
        if is_code and bare in said and bare in after and bare not in before:
            return f"quotes the fix: {shortened(piece)}"
    for path in paths:
        name = path.rpartition("/")[2]
        if "." in name and re.search(rf"(?<![\w.-]){re.escape(name)}(?!\w)", message):
            return f"names the file to change: {path}"
    return None


def _without_spaces(text: str) -> str:
    return "".join(text.split())


class _Run(NamedTuple):
    result: GraderResult

    @property
    def outcomes(self) -> TestOutcomes:
        return self.result.reported or {}

    @property
    def passed(self) -> frozenset[str]:
        return frozenset(name for name, how in self.outcomes.items() if how == "passed")

    @property
    def exit_code(self) -> int | None:
        ended = self.result.ended
        return None if ended.timed_out else ended.exit_code

    @property
    def has_a_failed_test(self) -> bool:
        return any(outcome in ("failed", "unfinished") for outcome in self.outcomes.values())

    def unsound(self, why: str) -> DropError:
        return DropError(self.result.with_output(why))


def with_grader(case: Case, grader: Grader) -> Case:
    assert case.expected is not None
    return evolve(case, expected=evolve(case.expected, grader=grader))


def sound_grader(tries: Tries, draft: PinnedPlan, case: Case, fix: Fix) -> Grader:
    """The grader to keep. It lists no test if only the command's exit status shows the fix."""
    assert case.grader is not None

    def run(grader: Grader, *, solved: bool) -> _Run:
        return _Run(try_case(tries, draft, with_grader(case, grader), solved=solved))

    after = [run(case.grader, solved=True)]
    grader = _with_time_limit(case.grader, after[0])
    before = [run(grader, solved=False)]
    _turned(before, after)  # a case that is already unsound is not worth two more runs
    after.append(run(grader, solved=True))
    before.append(run(grader, solved=False))
    turned = _turned(before, after)
    if not turned:
        return grader
    without_new_tests = evolve(grader, files=())
    old, own = _old_and_own(turned, before, fix, lambda: run(without_new_tests, solved=False))
    steady = frozenset.intersection(*(one.passed for one in (*before, *after))) | old
    unexplained = {one.exit_code for one in after if one.exit_code and not one.has_a_failed_test}
    if unexplained:
        grader = evolve(grader, command=_forgiving(_with_full_path(draft, grader), unexplained))
    return evolve(
        grader, must_pass=(*sorted(own), *sorted(steady)), fail_to_pass=tuple(sorted(own))
    )


def _old_and_own(
    turned: frozenset[str], before: list[_Run], fix: Fix, run_old_tests: Callable[[], _Run]
) -> tuple[frozenset[str], frozenset[str]]:
    """Split the turned tests into those that the project had, and those that the fix brought.

    An old test looks turned if a new one beside it cannot be compiled or imported without the fix.
    """
    unseen = turned.difference(*(run.outcomes for run in before))
    if not unseen:
        return frozenset(), turned
    old = unseen & run_old_tests().passed
    if own := turned - old - frozenset(_inside_the_solution(unseen, fix)):
        return old, own
    if not old:
        raise DropError("the only tests that it turns lie in its source, so no agent has them")
    return old, frozenset()  # it only changed old tests, and which ones cannot be told


def _inside_the_solution(tests: Iterable[str], fix: Fix) -> Iterable[str]:
    """The doctests, and Rust's tests in a source file. Another right fix would lack them."""
    added = set(re.findall(r"\bfn (\w+)\(\)", "\n".join(fix.added_and_removed()[0])))
    modules = {path.removesuffix(".py").replace("/", ".") for path in fix.sources}
    for name in tests:
        owner, _, own = name.partition("::")
        is_a_doctest = owner in modules or own.partition(" - ")[0] in fix.sources
        if is_a_doctest or (own.rpartition("::")[2] in added and " src/" in owner):
            yield name


def _with_time_limit(grader: Grader, first: _Run) -> Grader:
    """The grader with a limit that fits its first run, which had the fix."""
    ended = first.result.ended
    if ended.failure:
        raise first.unsound(f"the tests cannot start: {ended.failure}")
    if ended.timed_out:
        raise first.unsound(f"with the fix, the tests take over {seconds_in_words(grader.seconds)}")
    if (grader.junit or first.result.tests is not None) and not first.passed:
        raise first.unsound("with the fix, no test is reported as passed")
    seconds = max(_LEAST_SECONDS, math.ceil(_SLACK * (ended.seconds or 0)))
    return evolve(grader, seconds=float(min(grader.seconds, seconds)))


def _turned(before: list[_Run], after: list[_Run]) -> frozenset[str]:
    """The turned tests, which are none if the exit status alone shows the fix."""
    flaky = "the tests are flaky: a second run gave another result" if len(after) > 1 else None
    if after[-1].exit_code is None or after[-1].exit_code < 0:
        raise after[-1].unsound(flaky or "with the fix, the tests are killed by a signal")
    passed = frozenset.intersection(*(run.passed for run in after))
    if turned := passed.difference(*(run.passed for run in before)):
        return turned
    if failed := next((run for run in after if run.exit_code), None):
        why = "no test goes from failing to passing, and some fail even with the fix"
        if not passed:
            why = "the tests fail even with the fix"
        raise failed.unsound(flaky or why)
    if any(run.exit_code == 0 for run in before):
        raise DropError(flaky or "the tests pass without the fix")
    return frozenset()


def _forgiving(command: Sequence[str], exit_codes: Collection[int]) -> tuple[str, ...]:
    """Wrap a command that fails with the fix though no test does, so that `must_pass` decides."""
    allowed = "|".join(map(str, sorted({0, *exit_codes})))
    return "sh", "-c", f'"$@"; case $? in {allowed}) ;; *) exit 1;; esac', "sh", *command


def _with_full_path(draft: PinnedPlan, grader: Grader) -> list[str]:
    """A shell would not find a program that lies outside the system's folders by its name."""
    found = next(iter(draft.runtimes.values())).graders.found
    program = found.programs.get(grader.command[0])
    if program is None or all(map(programs.is_system, program.files)):
        return list(grader.command)
    return [*program.argv, *grader.command[1:]]
