"""`show` and `checkout`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    project,
    say,
    say_text,
    table,
    trust_options,
    warn,
    withheld_option,
)

if TYPE_CHECKING:
    from harness.analysis.verified import StoredRun
    from harness.integrity.policy import Trusted
    from harness.views.calls import GraderRun, ShownCall
    from harness.views.patches import Patch
    from harness.views.timelines import ToldTurn

_LAST_LINES = 60
_UNSEALED = "unsealed: the run is still open, so nothing here has been verified"


def _indented(text: str, by: str = "  ") -> Iterator[str]:
    """So that no line of an agent's can pass for one of ours."""
    return (f"{by}{line}".rstrip(" ") for line in text.rstrip("\n").split("\n"))


def _heading(shown: "ShownCall") -> Iterator[str]:
    from harness.views.calls import facts_of, marks_of

    row = shown.row
    numbers = {"repeat": row.repeat, "step": row.step, "submission": row.submission}
    numbers |= {"attempt": row.attempt} if row.attempt != (row.round or row.submission) else {}
    place = "".join(f", {name} {number}" for name, number in numbers.items() if number > 1)
    verdict = ", ".join(((shown.verdict or "unscored").replace("_", " "), *marks_of(row)))
    yield from table(
        [
            ("Call", f"{shown.call} of {shown.run_id}: {shown.case} in {shown.arm}{place}"),
            *([] if shown.sealed else [("Run", _UNSEALED)]),
            ("Verdict", verdict + (f", by the rule {shown.rule}" if shown.rule else "")),
            ("Why", shown.why),
            *facts_of(row),
        ]
    )


def _steps(shown: "ShownCall") -> Iterator[str]:
    from harness.views.trajectories import readable

    if not shown.steps:
        yield f"  {shown.no_steps or 'It took none.'}"
    for step in readable(shown.steps or ()):
        if step.kind in ("request", "gap"):
            yield from _indented(f"-- {step.title}")
            continue
        yield from _indented(
            step.title + ("" if step.kind == "command" else ":" * bool(step.texts))
        )
        for label, text in step.texts:
            yield from _indented(f"{label}: {text}" if label else text, "    | ")
        if step.result:
            yield f"    ({step.result})"


def _patch(patch: "Patch") -> Iterator[str]:
    for file in patch.files:
        if file.generated:
            yield from _indented(f"[generated, and {file.state}: {file.path}]")
            continue
        yield from _indented(file.diff)
        if file.note:
            yield from _indented(f"[{file.path}: {file.note}]")
    if any(file.generated for file in patch.files):
        yield "  Not shown: the diffs of generated files, which --json has."
    if not (patch.files or patch.notes):
        yield "  No file changed."
    for note in patch.notes:
        yield from _indented(note)


def _turn(turn: "ToldTurn") -> Iterator[str]:
    for text in (*(f"found {file}" for file in turn.found), *turn.changes):
        yield from _indented(text)
    for carried in turn.carried:
        yield from _indented(f"carried over {carried.text}")
        for line in carried.lines:
            yield from _indented(line, "    | ")
    if turn.note or not (turn.found or turn.changes):
        yield f"  {turn.note or 'It found nothing of another member, and changed nothing.'}"


def _grader(grader: "GraderRun") -> Iterator[str]:
    yield from _indented(f"{grader.summary}.")
    for name, outcome in grader.failed_tests.items():
        yield from _indented(f"{outcome}: {name}")
    if grader.output is None:
        yield "  The export withholds its output."
    elif lines := grader.output.rstrip().splitlines():
        if len(lines) > _LAST_LINES:
            yield f"  The last {_LAST_LINES} of {len(lines):,} lines; --json has them all:"
        yield from _indented("\n".join(lines[-_LAST_LINES:]), "    | ")


def _sections(run: "StoredRun", shown: "ShownCall") -> Iterator[tuple[str, Iterator[str]]]:
    row = shown.row
    if not run.lock.is_one_command:
        question = "The export withholds it." if shown.question is None else shown.question
        yield "Question", _indented(question)
        yield "Steps", _steps(shown)
    if shown.answer is not None:
        yield "Answer, cut" if row.answer_cut else "Answer", _indented(shown.answer)
    for title, text in (("Expected", shown.expected), ("The judge's reply", shown.judge)):
        if text:
            yield title, _indented(text)
    if shown.turn:
        yield "The scratch folder", _turn(shown.turn)
    if shown.patch:
        yield "Patch", _patch(shown.patch)
    if shown.grader:
        yield "Grader", _grader(shown.grader)
    for name, kept in row.logs.items():
        explains = shown.steps is None or (name == "stderr" and row.outcome != "completed")
        if explains and (lines := (run.text(kept.sha256) or "").splitlines()):
            yield f"The end of {name}", _indented("\n".join(lines[-_LAST_LINES:]), "    | ")


def _list_calls(run: "StoredRun") -> NoReturn:
    from harness.analysis.verified import VerifiedRun
    from harness.views.calls import marks_of

    listed = [
        {
            **{name: getattr(row, name) for name in ("call", "case", "arm", "verdict", "counted")},
            "marks": marks_of(row),
            "reason": row.reason,
        }
        for row in run.rows
    ]
    lines = [
        (
            *(row.call, row.case, row.arm),
            (row.verdict or "unscored") + ("" if row.counted else ", not counted"),
            "; ".join((*marks_of(row), *filter(None, [row.reason]))),
        )
        for row in run.rows
    ]
    for line in table([("Call", "Case", "Arm", "Verdict", ""), *lines]):
        say(line)
    sealed = isinstance(run, VerifiedRun)
    say("Add --call N to see one." if sealed else f"Add --call N to see one. It is {_UNSEALED}.")
    finish(Exit.DONE, run_id=run.lock.run_id, sealed=sealed, calls=listed)


@click.command()
@click.argument("run", type=PATH)
@click.option("--call", type=int, help="The number of the call. [default: list them]")
@click.option("--context", is_flag=True, help="Also print what the runtime injected.")
@trust_options
@withheld_option
@json_option
def show(
    run: Path, call: int | None, context: bool, trusted: "Trusted", allow_withheld: bool
) -> None:
    """Tell what happened in one call, and why it got its verdict."""
    from harness.analysis.verified import one_run
    from harness.views.calls import context_of, shown_call

    with one_run(run, trusted.policy(project(), allow_withheld=allow_withheld)) as stored:
        if call is None:
            _list_calls(stored)
        shown = shown_call(stored, stored.row(call))
        sections = list(_sections(stored, shown))
        injected = context_of(stored, shown.row) if context else None
    if context:
        sections.append(("Injected context", _indented(injected or "Its text was not kept.")))
    for line in _heading(shown):
        say(line)
    for title, lines in sections:
        say_text(["", title, *lines])
    finish(Exit.DONE, shown, **({"context": injected} if context else {}))


@click.command()
@click.argument("run", type=PATH)
@click.option("--call", type=int, required=True, help="The number of the call.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--tests", is_flag=True, help="Add the grader's own files, as it did.")
@trust_options
@withheld_option
@json_option
def checkout(
    run: Path, call: int, folder: Path, tests: bool, trusted: "Trusted", allow_withheld: bool
) -> None:
    """Restore a call's room as the agent left it. It runs none of the room's code."""
    from harness.analysis.verified import one_run
    from harness.base.paths import shown
    from harness.exports import checkout

    layout = project()
    with one_run(run, trusted.policy(layout, allow_withheld=allow_withheld)) as stored:
        row = stored.row(call)
        done = checkout.checkout(stored, row, folder, layout.environments, with_tests=tests)
    warn(done.warnings)
    say(f"Restored the room of call {call} in {shown(done.folder)}.")
    if done.environment:
        say(f"Its environment is in {shown(done.environment)}.")
    if done.test_command:
        say(f"The grader ran: cd {shlex.quote(shown(done.folder))} && {done.test_command}")
    if done.lacks_tests:
        say("It had files of its own, which a checkout with --tests adds.")
    finish(Exit.DONE, done)
