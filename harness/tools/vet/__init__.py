"""`vet`: finding unfair cases by their text. It runs nothing, and uses no model."""

from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from harness.base.errors import InputError
from harness.base.paths import shown
from harness.integrity.layout import Layout
from harness.pins.cases import Inputs, corpus_path, load_cases
from harness.pins.changes import CaseChanges, hunks_in
from harness.pins.collecting import PinSet
from harness.pins.commits import pin_commits
from harness.plans.plan_file import PlanFile, load_plan
from harness.plans.tables import records_in
from harness.plans.written import refuse
from harness.tools.vet.giveaways import Giveaways
from harness.tools.vet.needs import needs_of
from harness.tools.vet.subject import Subject

_ROW = ("instance_id", "problem_statement", "patch", "test_patch")
_OF_ROWS = {".json", ".jsonl", ".gz", ".parquet"}


@frozen(kw_only=True)
class Findings:
    """What the tests need and nothing supplies, and how the question gives the fix away."""

    needs: tuple[str, ...]
    gives_away: tuple[str, ...]


@frozen(kw_only=True)
class Vetted:
    cases: dict[str, Findings]
    # The cases that lack a reference solution or hidden tests, of which nothing is known.
    unchecked: tuple[str, ...]

    @property
    def unfair(self) -> dict[str, Findings]:
        return {name: one for name, one in self.cases.items() if one.needs or one.gives_away}

    @property
    def ok(self) -> bool:
        return not self.unfair


def vet(layout: Layout, path: Path) -> Vetted:
    """`path` is a plan, or a file of SWE-bench rows."""
    subjects = _of_rows(path) if path.suffix in _OF_ROWS else _of_plan(layout, load_plan(path))
    cases, unchecked = {}, []
    for name, question, subject in subjects:
        if subject.solution and subject.tests:
            cases[name] = findings_of(subject, question)
        else:
            unchecked.append(name)
    return Vetted(cases=cases, unchecked=tuple(unchecked))


def findings_of(subject: Subject, question: str) -> Findings:
    needs = tuple(map(str, needs_of(subject, question)))
    return Findings(needs=needs, gives_away=tuple(Giveaways(subject).within(question)))


def read_cases(layout: Layout, file: PlanFile) -> Inputs:
    """The plan's cases and their commits. No environment is built, and no agent is needed."""
    inputs, pin_set = Inputs(corpus_path(file)), PinSet(None, layout.own_folders)
    load_cases(inputs, pin_set, file)
    refuse(pin_set.problems)
    pin_commits(inputs, pin_set)
    return inputs


def _of_plan(layout: Layout, file: PlanFile) -> Iterator[tuple[str, str, Subject]]:
    inputs = read_cases(layout, file)
    for case in inputs.chosen:
        subject = Subject.of(CaseChanges(inputs.trees_of, inputs.trees, case))
        yield case.id, f"{file.plan.instructions}\n\n{case.question}", subject


def _of_rows(path: Path) -> Iterator[tuple[str, str, Subject]]:
    name = shown(path)
    for place, row, _ in records_in(path):
        if lacking := [key for key in _ROW if not isinstance(row.get(key), str)]:
            raise InputError(
                f"{name}: {place} has no {lacking[0]}; give a plan, or a file of SWE-bench rows",
                code="not-a-plan",
            )
        subject = Subject(list(hunks_in(row["patch"])), list(hunks_in(row["test_patch"])))
        yield row["instance_id"], row["problem_statement"], subject
