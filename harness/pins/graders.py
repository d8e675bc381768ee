"""Pinning what isolates an arm, and what its graders run."""

import os
import posixpath
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from attrs import evolve

from harness.agents import agent_named
from harness.base.errors import InputError
from harness.base.words import suggestion
from harness.grading import swebench
from harness.grading.graders import Graders
from harness.grading.programs import GraderPrograms
from harness.pins.cases import CaseError, Inputs
from harness.pins.collecting import PinSet
from harness.plans.corpus import check_pattern
from harness.plans.plan_file import PlanFile
from harness.records.corpus import Case, Expected, Grader, GradingTerms
from harness.records.lock import Lock, Pin
from harness.records.plan import ModelJudge
from harness.rules.grades import AnswerRule, is_judged, role_for
from harness.rules.revisions import answer_rules, revision, revision_for
from harness.rules.run_files import RunFiles
from harness.sandbox.base import Sandbox

_MADE_BY_AGENTS = (".venv", "venv", "node_modules", "build", "target")


def pin_sandbox(sandbox: Sandbox, name: str, place: str, pin_set: PinSet) -> None:
    if not sandbox.is_isolated:
        return
    if sandbox.program and (tag := sandbox.runtime.image):
        pin_set.add(Pin(role="image", name=f"of {name}", sha256=sandbox.image, version=tag))
    pin_set.path("isolation", f"of {name}", sandbox.program, place)
    for problem in sandbox.problems():
        pin_set.note(f"{place}.{problem.place}", problem.message)


def pin_graders(graders: GraderPrograms, pin_set: PinSet) -> None:
    """A pin has the program's name alone, since a lock holds no path of this machine."""
    for name, program in graders.programs.items():
        pin = pin_set.path("grader", Path(name).name, program.path if program else None, None)
        if program and program.shebang:
            pin_set.path("grader", f"{pin.name}'s interpreter", program.interpreter, None)
    for path in graders.arguments.values():
        pin_set.path("grader", f"argument {path.name}", path, None)
    for packages in graders.packages:
        name = f"packages of {packages.parent.name}"
        pin_set.path("grader", name, packages, None, with_parts=False)


def pin_swebench(roles: Container[str], pin_set: PinSet) -> None:
    """The official package, if a case is graded by its parsers."""
    if "swebench" not in roles:
        return
    if (folder := swebench.package()) is None:
        pin_set.note(None, swebench.LACKING)
        return
    pin = pin_set.path("grader package", "swebench", folder, None, with_parts=False)
    pin_set.replace(evolve(pin, version=swebench.installed()))


def refuse_missing_graders(lock: Lock, inputs: Inputs, graders: Graders) -> None:
    run_files, found = RunFiles(lock, inputs.cases, inputs.chunks), graders.found
    for case in inputs.chosen:
        if (
            case.grader
            and not lock.live_of(case.id)
            and not _is_set_up(case, case.grader, lock, graders)
            and (problem := _missing(case, case.grader, run_files, lock, found))
        ):
            raise CaseError(inputs.where(case), "expected.grader.command", *problem)


def _is_set_up(case: Case, grader: Grader, lock: Lock, graders: Graders) -> bool:
    """Whether the case's environment brings its grader's program."""
    return graders.environments.brings(lock.start_of(case.id).environment, grader.command[0])


def _missing(
    case: Case, grader: Grader, run_files: RunFiles, lock: Lock, found: GraderPrograms
) -> tuple[str, str] | None:
    """The problem, and its mend."""
    name, *words = grader.command
    for word in words:
        if word.startswith("../") and word not in found.arguments:
            return f"there is no file {word} from the plan's folder", "check the path"
    if "/" in name and not name.startswith(("/", "../", "~")):
        path = posixpath.normpath(name)
        trees = (
            *map(run_files.tree_of, (grader.files, grader.solution)),
            *(run_files.first_room(case.id, arm) for arm in lock.arms),
        )
        top = path.partition("/")[0]
        is_to_be_made = top in _MADE_BY_AGENTS or top in case.question
        if is_to_be_made or any(tree.has(path) or top in tree.links for tree in trees):
            return None
        if name not in found.programs:
            return (
                f"{name} is no file of the case, and none in the plan's folder",
                "if the agent is to make it, name it in the question or "
                f'use ["sh", "-c", "{name}"]',
            )
    if name not in found.programs:
        return None  # it is the image's
    if (program := found.programs[name]) is None:
        return f"the program {name!r} cannot be found", "install it, or give its path"
    if program.shebang and not (program.interpreter and program.interpreter.is_file()):
        return f"{name} needs {program.shebang[0]!r}, which cannot be found", "install it"
    if not (program.shebang or os.access(program.path, os.X_OK)):
        return f"{name} is not executable", "run `chmod +x` on it"
    return None


# Which rule grades each case, and whether it can.


_IMPOSSIBLE = "conflicting"
_THE_JUDGES_OWN = {"model", "messages", "system", "input", "instructions", "stream", "store"}


def grading_of(file: PlanFile, match: str | None = None) -> GradingTerms:
    """`match` takes the place of the default."""
    terms = file.plan.grading
    terms = evolve(terms, match=terms.match or match)
    if terms.extract:
        check_pattern(terms.extract, f"{file.name}: grading.extract")
    if file.plan.grading.match:
        _refuse_unknown_match(file.plan.grading.match, f"{file.name}: grading.match")
    return terms


def grading_rules(cases: Iterable[Case], terms: GradingTerms) -> dict[str, str]:
    roles = {role_for(case.expected_under(terms)) for case in cases}
    return {role: revision_for(role) for role in sorted(filter(None, roles))}


def judged_cases(cases: Iterable[Case], terms: GradingTerms) -> set[str]:
    return {case.id for case in cases if is_judged(case.expected_under(terms))}


def judge_of(file: PlanFile) -> ModelJudge | None:
    """With its provider and its API filled in."""
    if (judge := file.plan.judge) is None:
        return None
    for key in judge.parameters.keys() & _THE_JUDGES_OWN:
        raise file.error(f"judge.parameters.{key}", "could not be sent as it is pinned; remove it")
    if (provider := judge.provider or file.plan.provider) is None:
        raise file.error("judge.provider", "is missing, and the plan has no [provider]; add one")
    by_address = urlsplit(provider.url).hostname == "api.anthropic.com"
    by_runtime = (
        not judge.provider and agent_named(file.plan.runtime.adapter).facts.api == "messages"
    )
    api = judge.api or ("messages" if by_address or by_runtime else "chat")
    return evolve(judge, provider=provider, api=api)


def impossible_cases(cases: Iterable[Case], splits: tuple[str, ...] | None) -> tuple[str, ...]:
    """With no splits named, a `conflicting` question that has no tests is an ordinary one."""
    if splits is None:
        return tuple(case.id for case in cases if case.split == _IMPOSSIBLE and case.grader)
    return tuple(case.id for case in cases if case.split in splits)


def refuse_unknown_matches(inputs: Inputs) -> None:
    for case in inputs.chosen:
        if case.expected and case.expected.match:
            _refuse_unknown_match(case.expected.match, f"{inputs.where(case)}: expected.match")


def refuse_ungradable(lock: Lock, inputs: Inputs) -> None:
    for case in inputs.chosen:
        for problem in _problems(lock, case.expected or Expected()):
            raise InputError(f"{inputs.where(case)}: expected: {problem}")


def _problems(lock: Lock, own: Expected) -> Iterator[str]:
    expected = own.under(lock.grading)
    if (role := role_for(expected)) is None:
        return
    if own.tolerance and not role.startswith("number"):
        yield '`tolerance` needs match = "number"'
    if expected.grader:
        if own.match or own.extract:
            yield "a grader is given the whole answer; remove `match` and `extract`"
        return
    if is_judged(expected) and lock.judge is None:
        yield 'match = "judge" needs a [judge] in the plan, with its model and rubric'
    if problem := revision(lock.rules[role], AnswerRule)().problem(expected):
        yield problem


def _refuse_unknown_match(match: str, where: str) -> None:
    if match not in (known := answer_rules()):
        raise InputError(f"{where}: there is no rule {match!r:.60}; {suggestion(match, known)}")
