"""One call, as `show` and the report's page tell it."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from attrs import evolve, frozen

from harness.analysis.reasons import why
from harness.analysis.verified import HALTED, StoredRun, VerifiedRun
from harness.base.words import counted_noun
from harness.records.codec import decode
from harness.records.corpus import Case
from harness.records.rows import Row, TestOutcomes, Verdict
from harness.records.trajectory import TrajectoryStep
from harness.rules.grades.command import required_tests
from harness.rules.run_files import UnavailableError
from harness.views import numbers
from harness.views.patches import Patch, patch_of
from harness.views.timelines import ToldTurn, told_turn, turns_of
from harness.views.trajectories import NoStepsError, steps_of

WITHHELD = "The export withholds it."


@frozen(kw_only=True)
class GraderRun:
    """A text is None where it is withheld, and `exit_code` after a time-out."""

    command: str | None
    exit_code: int | None
    seconds: float
    output: str | None
    # Each test that counts and did not pass, with its outcome.
    failed_tests: dict[str, str]

    @property
    def summary(self) -> str:
        ended = "timed out" if self.exit_code is None else f"exited {self.exit_code}"
        return f"{self.command or 'It'} {ended} after {numbers.seconds(self.seconds)}"


@frozen(kw_only=True)
class ShownCall:
    """`row` has all that is stored. `no_steps` says why `steps` is None."""

    run_id: str
    # False in an open run, where nothing has been verified.
    sealed: bool
    call: int
    case: str
    arm: str
    verdict: Verdict | None
    # The revision that decided, and why it did so.
    rule: str | None
    why: str
    # The whole prompt. It is None where it is withheld.
    question: str | None
    expected: str | None
    steps: tuple[TrajectoryStep, ...] | None
    no_steps: str | None
    answer: str | None
    patch: Patch | None
    grader: GraderRun | None
    judge: str | None
    turn: ToldTurn | None
    row: Row


def shown_call(run: StoredRun, row: Row, turn: ToldTurn | None = None) -> ShownCall:
    """`turn` is its turn in its team, where the caller has worked that out already."""
    steps, no_steps, case = None, None, case_of(run, row)
    try:
        steps = steps_of(run, row)
    except NoStepsError as error:
        no_steps = str(error)
    return ShownCall(
        run_id=run.lock.run_id,
        sealed=isinstance(run, VerifiedRun),
        call=row.call,
        case=row.case,
        arm=row.arm,
        verdict=row.verdict,
        rule=row.grader_revision,
        why=why(run, row),
        question=run.prompt(row),
        expected=expected_of(run, row),
        steps=steps,
        no_steps=no_steps,
        answer=None if run.lock.is_one_command and row.logs else row.answer,
        patch=patch_of(run, row),
        grader=_grader(run, row, case),
        judge=_or_withheld(run.text(row.judgement.reply.sha256)) if row.judgement else None,
        turn=(turn or told_turn(run, row, turns_of(run, row))) if row.team else None,
        row=row,
    )


def case_of(run: StoredRun, row: Row) -> Case | None:
    with suppress(UnavailableError):
        return run.run_files.case(row.case)
    return None


def without_private_parts(run: StoredRun, shown: ShownCall) -> ShownCall:
    """For a page, which gets passed on. It lacks what an export would withhold."""
    if shown.row.cause in HALTED:
        note = "It was halted, so what it did may be private. Only `show` has that."
        return evolve(shown, steps=None, no_steps=note, answer=None, patch=None, grader=None)
    if run.is_private(shown.row):
        note = "They were made with the operator's own configuration, so only `show` has them."
        return evolve(shown, steps=None, no_steps=note)
    return shown


def _or_withheld(text: str | None) -> str:
    return WITHHELD if text is None else text


def expected_of(run: StoredRun, row: Row) -> str | None:
    if (case := case_of(run, row)) is None:
        return WITHHELD
    if (expected := case.expected) is None:
        return None
    pattern = expected.pattern and f"a match of {expected.pattern}"
    return ", or ".join(filter(None, (expected.answer, *expected.aliases, pattern))) or None


def _grader(run: StoredRun, row: Row, case: Case | None) -> GraderRun | None:
    if (grading := row.grading) is None:
        return None
    grader, failed = case and case.grader, {}
    if grader and (listed := run.text(grading.tests)):
        outcomes = decode(TestOutcomes, listed.encode(), f"blobs/{grading.tests}")
        found = required_tests(grader, outcomes)
        failed = {name: outcome for name, outcome in found.items() if outcome != "passed"}
    return GraderRun(
        command=shlex.join(grader.command) if grader else None,
        exit_code=grading.exit_code,
        seconds=grading.seconds,
        output=run.text(grading.output.sha256),
        failed_tests=failed,
    )


def marks_of(row: Row) -> list[str]:
    marks = {"cheated": row.cheated, "changed a test": row.tests_changed}
    return [mark for mark, holds in (marks | {"needs review": row.needs_review}).items() if holds]


def facts_of(row: Row) -> list[tuple[str, str]]:
    """Those that always matter, and then those that this call has."""
    usage, model, judging = row.usage, row.model, row.judge_usage
    scratch = row.scratch if row.scratch and row.scratch.artifact else None
    costs = {
        "Cost": usage.usd if usage else None,
        "The judge's cost": judging.usd if judging else None,
        "Assumed cost": row.charged.assumed_usd or None,
        "The CLI's estimate": row.usd_estimate,
    }
    facts: dict[str, object] = {
        "Team": row.team,
        "Round": row.round,
        "Time": numbers.seconds(row.seconds),
        "Model": model.observed or (model.requested and f"{model.requested}, as requested"),
        "Tokens": f"{usage.input_tokens:,} in, {usage.output_tokens:,} out" if usage else "unknown",
        **{name: numbers.dollars(usd) for name, usd in costs.items() if usd is not None},
        "The judge": row.judgement and row.judgement.model,
        "The judge's tokens": judging and f"{judging.tokens:,}",
        "Score": None if row.score in (None, 0, 1) else f"{row.score:.4g}",
        "Tests set aside": ", ".join(row.grading.set_aside if row.grading else ()) or None,
        "Tools used": ", ".join(row.tools_used) or None,
        "Denied": counted_noun(row.denied, "action") if row.denied else None,
        "Injected context": row.context and row.context.bytes and f"{row.context.bytes:,} bytes",
        "Context differs in": ", ".join(row.context_differs or ()) or None,
        "Named outside its room": ", ".join(row.named_outside or ()) or None,
        "A secret was scrubbed from": ", ".join(row.scrubbed or ()) or None,
        "Worker": row.worker,
        "Artifact present": scratch and scratch.present,
        "Artifact listed": scratch and scratch.listed,
        "Artifact read whole": scratch and scratch.read_whole,
        "Artifact written": scratch and scratch.written,
    }
    known = [(name, numbers.word(value)) for name, value in facts.items() if value is not None]
    flags = [(f"Flag {name}", numbers.word(value)) for name, value in row.flags.items()]
    metrics = [(name, numbers.metric(value)) for name, value in (row.metrics or {}).items()]
    return [*known, *_treatments(row), *flags, *metrics]


def _treatments(row: Row) -> Iterator[tuple[str, str]]:
    for one in row.treatments:
        if row.arm in one.arms or one.offered:
            offered = {True: "offered", False: "not offered", None: "unknown"}[one.offered]
            used = {True: ", used", False: ", not used", None: ""}[one.used]
            name = PurePosixPath(one.name).parent.name if one.kind == "skill" else one.name
            yield f"The {one.kind} {name}", offered + " in part" * one.in_part + used


def context_of(run: StoredRun, row: Row) -> str | None:
    """The injected context as an outline, with its long texts as they were written."""
    if not (row.context and row.context.text):
        return None
    stored = _or_withheld(run.text(row.context.text))
    try:
        return "\n".join(_outline(json.loads(stored), ""))
    except (ValueError, RecursionError):  # it is withheld, or was too long to keep whole
        return stored


def _outline(value: Any, indent: str) -> Iterator[str]:
    if isinstance(value, list):
        for inner in value:
            yield from _outline(inner, indent)
    elif isinstance(value, dict):
        for key, inner in value.items():
            lines = list(_outline(inner, f"{indent}  "))
            is_short = len(lines) == 1 and not isinstance(inner, dict)
            yield from (
                [f"{indent}{key}: {lines[0].strip()}"] if is_short else (f"{indent}{key}:", *lines)
            )
    elif value is not None:
        text = value if isinstance(value, str) else json.dumps(value)
        yield from (indent + line for line in text.split("\n"))
