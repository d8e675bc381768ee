"""`import git`: the fixes in a repository's history, as cases that are shown to be sound."""

import json
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import tomlkit
from attrs import evolve, frozen

from harness.approval.grader_check import note_as_sound
from harness.approval.locking import pin_valid_plan
from harness.approval.tries import Tries
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.base.words import counted_noun
from harness.pins.building import Builder
from harness.pins.cases import CaseError
from harness.pins.checks.cases import use_of_the_original
from harness.pins.pinning import PinnedPlan
from harness.plans.plan_file import parse_plan
from harness.records.codec import without_defaults
from harness.records.corpus import Case, File, Grader, Repo
from harness.records.plan import AUTO, EnvironmentPlan, Runtime
from harness.rooms.git import GitError, Item, Repository
from harness.sandbox.choosing import CONFINED, strongest
from harness.sandbox.kinds import find_sandbox
from harness.sandbox.set_up import SetUpError
from harness.tools.importers.fixes import (
    Fix,
    giveaway,
    named_fixes,
    recent_fixes,
    sound_grader,
    with_grader,
)
from harness.tools.importers.study import DropError, Imported, NewStudy

_INSTRUCTIONS = (
    "Make the change that follows to the repository in your working folder. "
    "Tests that you cannot see will check it."
)
_COMPARISON = """\
# Say here how the arms differ. These are examples:
#   files = { "AGENTS.md" = "../guides/short.md" }
#   mcp.notes = { command = ["../bin/notes-server"] }
#   instructions = "Run the tests before you finish."
[arms.control]

[arms.treatment]

[comparison]
control = "control"
treatment = "treatment"
require = "better"
"""
# By the key of a case that cannot be pinned: what this user, who wrote no case, can do.
_ADVICE = {
    "repo": "if the tests can do without it, name it with --without",
    "expected.grader.command": "check --test, or install it with --setup",
}
_NEEDS_A_SHELL = re.compile(r"[|&;<>()$`*?~\n]|^\s*(?:\w+=|cd\s)")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_PYTHON = r"(?:\S*/)?python[\d.]*"
_NEW_ENVIRONMENT = re.compile(
    rf"(?:{_PYTHON} -m venv|uv venv|virtualenv)(?: [-\w]+)* \S*HARNESS_ENV\S*"
)
_PACKAGES = r"(?: -[qU]+| --quiet| ['\"]?\w[\w.\[\],=<>!~-]*['\"]?)+"
_PIP = re.compile(rf"(?:(?:\S*/)?pip3?|uv pip|{_PYTHON} -m pip) install({_PACKAGES})")


@frozen(kw_only=True)
class Request:
    """`harness import git --help` explains each field."""

    repository: Path
    fixes: Sequence[str]
    last: int | None
    test: str
    setup: Sequence[str]
    inputs: Sequence[str]
    junit: str | None
    without: Sequence[str]
    seconds: float


def import_git(study: NewStudy, request: Request, progress: Callable[[str], None]) -> Imported:
    if bool(request.fixes) == (request.last is not None):
        raise InputError(
            "name the fixes with --fix, or take the latest with --last; use one", code="fix-or-last"
        )
    try:
        fixes = _fixes(request)
        with closing(Tries()) as tries:
            return _Import(study, request, fixes, tries, progress).run()
    except GitError as error:
        raise InputError(f"{shown(request.repository)}: {error}", code="bad-repository") from error


def _fixes(request: Request) -> list[Fix]:
    repository = Repository(request.repository)
    if inner := repository.git("rev-parse", "--show-prefix").decode(errors="replace").strip():
        raise GitError(f"it is only the folder {inner} of a repository; name that repository")
    if request.last is None:
        return named_fixes(repository, request.fixes)
    fixes = list(islice(recent_fixes(repository), request.last))
    if not fixes:
        raise GitError("none of its commits changes both tests and source")
    return fixes


class _Candidate(NamedTuple):
    """A fix on its way to a case. It gets a `draft`, then a sound `case`, or else a `fault`."""

    fix: Fix
    draft: PinnedPlan | None = None
    case: Case | None = None
    fault: str = ""


class _Import:
    def __init__(
        self,
        study: NewStudy,
        request: Request,
        fixes: Sequence[Fix],
        tries: Tries,
        progress: Callable[[str], None],
    ) -> None:
        self._study, self._request, self._fixes = study, request, fixes
        self._tries, self._progress = tries, progress
        paths = {Item.of(line).path for line in fixes[0].repository.listing(fixes[0].commit)}
        self._environment = environment_for(request.setup, request.inputs, paths)
        if without_defaults(self._environment):
            study.environments["default"] = self._environment
        self._grader = grader_for(request.test, request.junit, request.seconds)
        self._runtime, self._why_not_isolated = _sandbox_for_tests()
        are_distinct = len({fix.commit[:7] for fix in fixes}) == len(fixes)
        self._id_length = 7 if are_distinct else 16

    def run(self) -> Imported:
        study, warnings = self._study, []
        drafted = map(self._drafted, self._fixes)
        isolated = find_sandbox(self._runtime).has_own_loopback
        tried = self._tries.each(self._tried, drafted, isolated=isolated)
        for number, (fix, _, case, fault) in enumerate(tried, 1):
            which = f"{number} of {len(self._fixes)}, {fix.commit[:7]}"
            if case is None:
                self._progress(f"{which}: dropped")
                study.drop(fix.commit, fault)
                continue
            self._progress(f"{which}: kept; {_what_turned(case)} went from failing to passing")
            # In the project's corpus, the repository's path is relative and the question a file.
            path = os.path.relpath(self._request.repository, study.corpus.parent)
            kept = evolve(case, question="", repo=Repo(path=path, commit=str(fix.parent)))
            study.keep(kept, f"{study.name}/{case.id}")
            if hint := giveaway(fix.message, *fix.added_and_removed(), fix.sources):
                question = shown(study.files / case.id / "question.md")
                warnings.append(f"{question} may give the fix away, since it {hint}")
        if not study.cases:
            reasons = "\n".join(f"{drop.source[:7]}: {drop.reason}" for drop in study.dropped)
            raise InputError(
                f"no commit gave a sound case, so nothing was written\n\n{reasons}",
                code="nothing-imported",
            )
        if self._why_not_isolated:
            warnings.append(f"the plan cannot run as it is, since {self._why_not_isolated}")
        tables = study.environment_tables() + _COMPARISON
        plan = study.plan_text(_INSTRUCTIONS, AUTO, arms=2, repeats=3, middle=tables)
        return study.write(plan, warnings)

    def _drafted(self, fix: Fix) -> _Candidate:
        """Each fix is pinned as a plan of its own, so that a fault in one drops no other."""
        try:
            _refuse_unless_a_fix(fix)
            return _Candidate(fix, draft=self._pinned(self._staged_corpus(fix)))
        except SetUpError as error:
            if self._environment.inputs == ():  # every commit has this same set-up
                raise
            return _Candidate(fix, fault=str(error))
        except CaseError as error:
            return _Candidate(fix, fault=f"{error.problem}; {_ADVICE[error.key]}")
        except (DropError, InputError, GitError) as error:
            return _Candidate(fix, fault=str(error))

    def _staged_corpus(self, fix: Fix) -> Path:
        """Write the fix's question, tests and solution, and a corpus with its one case."""
        name, staging = f"fix-{fix.commit[: self._id_length]}", self._study.staging
        place = f"{self._study.name}/{name}"
        grader = evolve(
            self._grader,
            files=fix.export(self._wanted(fix.tests), staging, f"{place}/tests"),
            solution=fix.export(self._wanted(fix.solution), staging, f"{place}/solution"),
        )
        (staging / place).mkdir(parents=True, exist_ok=True)
        (staging / place / "question.md").write_text(f"{fix.message}\n", encoding="utf-8")
        case = {
            "id": name,
            "question_file": f"{place}/question.md",
            "repo": Repo(path=str(self._request.repository), commit=str(fix.parent)),
            "files": [File(path=path, remove=True) for path in self._request.without],
            "expected": {"grader": grader},
        }
        corpus = staging / ".draft.json"  # no study's name starts with a dot
        corpus.write_text(json.dumps(without_defaults(case)))
        return corpus

    def _wanted(self, items: Iterable[Item]) -> list[Item]:
        unwanted = tuple(f"{os.path.normpath(path)}/" for path in self._request.without)
        return [item for item in items if not f"{item.path}/".startswith(unwanted)]

    def _pinned(self, corpus: Path) -> PinnedPlan:
        limits = {"calls": 1, "seconds": 1, "seconds_per_call": 1}
        plan = {
            "run_id": "draft",
            "kind": "diagnostic",
            "corpus": str(corpus),
            "runtime": without_defaults(self._runtime),
            "environments": without_defaults(self._study.environments),
            "limits": limits | {"tokens": "unmetered", "usd": "unpriced"},
        }
        # The user typed the set-up, which is their consent.
        builder = Builder(agree=lambda _: None, progress=self._progress)
        file = parse_plan(self._study.plan, tomlkit.dumps(plan).encode())
        return pin_valid_plan(self._study.layout, file, builder)

    def _tried(self, candidate: _Candidate) -> _Candidate:
        fix, draft = candidate.fix, candidate.draft
        if draft is None:
            return candidate
        case = draft.inputs.chosen[0]
        if problem := use_of_the_original(draft, case):
            return _Candidate(fix, fault=problem)
        try:
            case = with_grader(case, sound_grader(self._tries, draft, case, fix))
        except DropError as error:
            return _Candidate(fix, fault=str(error))
        note_as_sound(self._study.layout, draft, case)
        return _Candidate(fix, case=case)


def _sandbox_for_tests() -> tuple[Runtime, str | None]:
    """The one that `freeze` will choose for a CLI. If there is none, also the reason."""
    try:
        isolation, reach = strongest(CONFINED)
    except InputError as error:
        return Runtime(adapter="baseline", isolation="process"), str(error)
    return Runtime(adapter="baseline", isolation=isolation, reach=reach), None


def _refuse_unless_a_fix(fix: Fix) -> None:
    if fix.parent is None:
        raise DropError("it has no parent here; if the clone is shallow, fetch more of it")
    if not fix.tests:
        raise DropError("it changes no test")
    if not fix.solution:
        raise DropError("it changes only tests")


def _what_turned(case: Case) -> str:
    assert case.grader is not None
    if case.grader.fail_to_pass:
        return counted_noun(len(case.grader.fail_to_pass), "test")
    return "the tests" if case.grader.must_pass else "the command"


def grader_for(test: str, junit: str | None, seconds: float) -> Grader:
    """The grader that runs the command that the user typed, with a shell only if it needs one."""
    try:
        words = shlex.split(test)
    except ValueError as error:
        problem = f"--test {test!r}: {error}; mend its quotes"
        raise InputError(problem, code="bad-test-command") from error
    if not words:
        raise InputError(
            "--test is empty; give the command that runs the tests", code="bad-test-command"
        )
    if _NEEDS_A_SHELL.search(_QUOTED.sub("", test)):
        words = ["sh", "-c", test]
    elif words[0].startswith("../"):  # it lies outside the room, so it is meant from here
        words[0] = str(Path(words[0]).absolute())
    return Grader(command=tuple(words), junit=junit, seconds=seconds)


def environment_for(
    setup: Sequence[str], inputs: Sequence[str], paths: Collection[str]
) -> EnvironmentPlan:
    """The environment that runs the user's set-up. `paths` are those of a recent commit."""
    env = {}
    if any(path.endswith(".py") for path in paths):
        # So that the tests import the room's code, with no install of the project.
        has_src = "src/__init__.py" not in paths and any(p.startswith("src/") for p in paths)
        env["PYTHONPATH"] = "$HARNESS_ROOM/src:$HARNESS_ROOM" if has_src else "$HARNESS_ROOM"
    depends_on = tuple(inputs) or None  # None stands for every file
    if setup and not inputs and _only_installs_by_name(setup, paths):
        depends_on = ()
    return EnvironmentPlan(setup=tuple(setup), inputs=depends_on, env=env)


def _only_installs_by_name(setup: Sequence[str], paths: Collection[str]) -> bool:
    for command in (part.strip() for line in setup for part in line.split("&&")):
        if _NEW_ENVIRONMENT.fullmatch(command):
            continue
        packages = _PIP.fullmatch(command)
        if not packages or any(word in paths for word in packages[1].split()):
            return False
    return True
