"""`status`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli.common import PATH, Exit, finish, json_option, project, say, table, warn

if TYPE_CHECKING:
    from harness.tools.status import RunStatus, Status


def _project_lines(found: "Status") -> Iterator[str]:
    from harness.base.paths import shown

    plans = [
        (shown(plan.plan), plan.run_id or "", plan.state, plan.next_step) for plan in found.plans
    ]
    runs = [
        (shown(run.folder), f"{run.done:,} of {run.trials:,}", _state(run), run.next_step)
        for run in found.runs
    ]
    yield from (
        table([("Plan", "Run id", "State", "Next"), *plans]) if plans else ["There is no plan."]
    )
    yield ""
    yield from table([("Run", "Trials", "State", "Next"), *runs]) if runs else ["There is no run."]


def _state(run: "RunStatus") -> str:
    return f"{run.state}, {'sealed' if run.sealed else 'unsealed'}"


def _run_rows(run: "RunStatus") -> Iterator[tuple[str, str]]:
    from harness.base.words import counted_noun
    from harness.views.numbers import amount, dollars, seconds, spent_of

    spent, limits, flying = run.spent, run.limits, run.in_flight
    unchecked = "`verify` checks it" if run.sealed else "nothing here is verified or final"
    yield "Run", f"{run.run_id} is {_state(run)}; {unchecked}"
    yield "Description", run.description
    yield "Because", run.reason or ""
    yield "Trials", f"{run.done:,} of {run.trials:,} done"
    for arm, counts in run.verdicts.items():
        listed = (f"{n:,} {verdict.replace('_', ' ')}" for verdict, n in sorted(counts.items()))
        yield f"  {arm}", ", ".join(listed)
    yield "Failed calls", ", ".join(f"{n:,} {cause}" for cause, n in run.failures.items()) or "none"
    yield "Calls", f"{spent.calls + len(flying.calls):,} of {limits.calls:,}"
    if flying.calls:
        usd = f" and {dollars(flying.usd)}" if flying.usd else ""
        held = (
            f", holding {counted_noun(flying.tokens, 'token')}{usd} more" if flying.tokens else ""
        )
        label = "Under way" if run.state == "running" else "With no row"
        yield label, f"call {', '.join(map(str, flying.calls))}{held}"
    yield "Tokens", f"{spent_of(spent, 'tokens')} (the limit: {amount(limits.tokens)})"
    yield "Dollars", f"{spent_of(spent, 'usd')} (the limit: {dollars(limits.usd)})"
    yield "Time", f"{seconds(spent.seconds)} (the limit: {seconds(limits.seconds)})"
    if not run.sealed:
        known = run.seconds_to_go is not None
        pace = f"about {seconds(run.seconds_to_go)} at this pace" if known else "not yet known"
        allowed = seconds(max(limits.seconds - spent.seconds, 0))
        yield "Time left", f"{pace}; the limit leaves {allowed}"
    yield "Next", "" if run.state == "running" else run.next_step


@click.command()
@click.argument("run", type=PATH, required=False)
@json_option
def status(run: Path | None) -> None:
    """List the plans and runs with the next step for each, or follow one run."""
    from harness.tools.status import project_status, run_status

    if run:
        one = run_status(project(), run)
        for line in table([row for row in _run_rows(one) if row[1]]):
            say(line)
        finish(Exit.DONE, one)
    found = project_status(project())
    for line in _project_lines(found):
        say(line)
    warn(found.unreadable)
    finish(Exit.DONE, found)
