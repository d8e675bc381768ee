"""`import git`: the fixes in a repository's history, as cases that are shown to be sound."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import tomlkit
from attrs import evolve, frozen

from harness.approval.locking import pin_valid_plan
from harness.approval.trying import Tries, note_as_sound
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.base.words import counted_noun
from harness.integrity.layout import Layout
from harness.pins.cases import CaseError
from harness.pins.checks.originals import use_of_the_original
from harness.pins.environments import Builder
from harness.pins.pinning import PinnedPlan
from harness.plans.plan_file import parse_plan
from harness.records.codec import without_defaults
from harness.records.corpus import Case, File, Repo
from harness.rooms.building import SetUpError
from harness.rooms.git import GitError, Item, Repository
from harness.tools.importers.commands import environment_for, grader_for
from harness.tools.importers.fixes import Fix, giveaway, named_fixes, recent_fixes
from harness.tools.importers.new_study import Dropped, Imported, NewStudy
from harness.tools.importers.soundness import UnsoundError, sound_grader

_INSTRUCTIONS = (
    "Make the change that follows to the repository in your working folder. "
    "Tests that you cannot see will check it."
)
_MENDS = {
    "repo": "if the tests can do without it, name it with --without",
    "expected.grader.command": "check --test, or install it with --setup",
}
# No study's name starts with a dot.
_DRAFT, _KEPT = ".draft.json", ".kept"


@frozen(kw_only=True)
class Request:
    """The arguments of the command."""

    repository: Path
    fixes: Sequence[str] = ()
    last: int | None = None
    test: str
    setup: Sequence[str] = ()
    inputs: Sequence[str] = ()
    junit: str | None = None
    without: Sequence[str] = ()
    seconds: float = 600.0


def import_git(study: NewStudy, request: Request, progress: Callable[[str], None]) -> Imported:
    if bool(request.fixes) == (request.last is not None):
        raise InputError("name the fixes with --fix, or take the latest with --last; use one")
    try:
        fixes = _fixes(request)
        with tempfile.TemporaryDirectory() as folder, closing(Tries()) as tries:
            return _Import(study, request, fixes, Path(folder), progress).run(tries)
    except GitError as error:
        raise InputError(f"{shown(request.repository)}: {error}") from error


def _fixes(request: Request) -> list[Fix]:
    repository = Repository(request.repository)
    if inner := repository.git("rev-parse", "--show-prefix").decode(errors="replace").strip():
        raise GitError(f"it is only the folder {inner} of a repository; name that repository")
    if request.last is None:
        return named_fixes(repository, request.fixes)
    if not (found := list(islice(recent_fixes(repository), request.last))):
        raise GitError("none of its commits changes both tests and source")
    return found


class _Import:
    def __init__(
        self,
        study: NewStudy,
        request: Request,
        fixes: Sequence[Fix],
        folder: Path,
        progress: Callable[[str], None],
    ) -> None:
        self._study, self._request, self._fixes = study, request, fixes
        self._folder, self._progress = folder, progress
        paths = {Item.of(line).path for line in fixes[0].repository.listing(fixes[0].commit)}
        self._environment = environment_for(request.setup, request.inputs, paths)
        self._environments = (
            {"default": self._environment} if without_defaults(self._environment) else {}
        )
        self._grader = grader_for(request.test, request.junit, request.seconds)
        is_short_enough = len({fix.commit[:7] for fix in fixes}) == len(fixes)
        self._ids = {
            fix.commit: f"fix-{fix.commit[: 7 if is_short_enough else 16]}" for fix in fixes
        }

    def run(self, tries: Tries) -> Imported:
        def judged(drafted: tuple[Fix, PinnedPlan | str]) -> tuple[Case, str] | str:
            fix, draft = drafted
            return draft if isinstance(draft, str) else _sound(study.layout, tries, draft, fix)

        study, cases, dropped, warnings = self._study, [], [], list[str]()
        isolated = study.isolation != "process"
        results = tries.each(
            judged, zip(self._fixes, self._drafts(), strict=True), isolated=isolated
        )
        for number, (fix, result) in enumerate(zip(self._fixes, results, strict=True), 1):
            which = f"{number} of {len(self._fixes)}, {fix.commit[:7]}"
            if isinstance(result, str):
                dropped.append(Dropped(fix.commit, result))
                self._progress(f"{which}: dropped")
                continue
            self._progress(f"{which}: kept; {result[1]}")
            cases.append(self._settled(result[0], fix))
            warnings += self._giveaways(fix)
        if not cases:
            reasons = "\n".join(f"{drop.source[:7]}: {drop.reason}" for drop in dropped)
            raise InputError(f"no commit gave a sound case, so nothing was written\n\n{reasons}")
        if study.why_not_isolated:
            warnings.append(f"the plan has no isolation: {study.why_not_isolated}")
        study.write(cases, self._folder / _KEPT, self._environments, _INSTRUCTIONS)
        return Imported(
            corpus=study.corpus,
            plan=study.plan,
            cases=tuple(case.id for case in cases),
            dropped=tuple(dropped),
            warnings=tuple(warnings),
        )

    def _drafts(self) -> Iterator[PinnedPlan | str]:
        """Each fix as a plan of its own, so that a fault in one drops no other; or that fault."""
        for fix in self._fixes:
            try:
                yield _why_no_fix(fix) or self._draft(fix)
            except SetUpError as error:
                if self._environment.inputs == ():  # every commit has this same one
                    raise
                yield str(error)
            except CaseError as error:
                yield f"{error.problem}; {_MENDS[error.key]}"
            except (InputError, GitError) as error:
                yield str(error)

    def _draft(self, fix: Fix) -> PinnedPlan:
        name, corpus = self._ids[fix.commit], self._folder / _DRAFT
        place = f"{self._study.name}/{name}"
        grader = evolve(
            self._grader,
            files=fix.export(self._wanted(fix.tests), self._folder, f"{place}/tests"),
            solution=fix.export(self._wanted(fix.solution), self._folder, f"{place}/solution"),
        )
        (self._folder / place).mkdir(parents=True, exist_ok=True)
        (self._folder / place / "question.md").write_text(f"{fix.message}\n", encoding="utf-8")
        case = {
            "id": name,
            "question_file": f"{place}/question.md",
            "repo": Repo(path=str(self._request.repository), commit=str(fix.parent)),
            "files": [File(path=path, remove=True) for path in self._request.without],
            "expected": {"grader": grader},
        }
        corpus.write_text(json.dumps(without_defaults(case)))
        limits = {"calls": 1, "seconds": 1, "seconds_per_call": 1}
        plan = {
            "run_id": "draft",
            "kind": "diagnostic",
            "corpus": str(corpus),
            "runtime": {"adapter": "baseline", "isolation": self._study.isolation},
            "environments": without_defaults(self._environments),
            "limits": limits | {"tokens": "unmetered", "usd": "unpriced"},
        }
        # The user typed the set-up, which is their consent.
        builder = Builder(agree=lambda _: None, progress=self._progress)
        file = parse_plan(self._study.plan, tomlkit.dumps(plan).encode())
        return pin_valid_plan(self._study.layout, file, builder)

    def _wanted(self, items: Iterable[Item]) -> list[Item]:
        unwanted = tuple(f"{os.path.normpath(path)}/" for path in self._request.without)
        return [item for item in items if not f"{item.path}/".startswith(unwanted)]

    def _settled(self, case: Case, fix: Fix) -> Case:
        """As the project's corpus holds it."""
        (self._folder / _KEPT).mkdir(exist_ok=True)
        (self._folder / self._study.name / case.id).rename(self._folder / _KEPT / case.id)
        path = os.path.relpath(self._request.repository, self._study.corpus.parent)
        return evolve(case, question="", repo=Repo(path=path, commit=str(fix.parent)))

    def _giveaways(self, fix: Fix) -> Iterator[str]:
        if hint := giveaway(fix.message, *fix.added_and_removed(), fix.sources):
            question = shown(self._study.files / self._ids[fix.commit] / "question.md")
            yield f"{question} may give the fix away, since it {hint}"


def _why_no_fix(fix: Fix) -> str | None:
    if fix.parent is None:
        return "it has no parent here; if the clone is shallow, fetch more of it"
    if not fix.tests:
        return "it changes no test"
    return None if fix.solution else "it changes only tests"


def _sound(layout: Layout, tries: Tries, draft: PinnedPlan, fix: Fix) -> tuple[Case, str] | str:
    """The case with what it shows, or why it is dropped."""
    case = draft.inputs.chosen[0]
    assert case.expected is not None
    if problem := use_of_the_original(draft, case):
        return problem
    try:
        grader = sound_grader(tries, draft, case, fix)
    except UnsoundError as error:
        return str(error)
    shown_by = "the tests" if grader.must_pass else "the command"
    shown_by = counted_noun(len(grader.fail_to_pass), "test") if grader.fail_to_pass else shown_by
    kept = evolve(case, expected=evolve(case.expected, grader=grader))
    note_as_sound(layout, draft, kept)
    return kept, f"{shown_by} went from failing to passing"
