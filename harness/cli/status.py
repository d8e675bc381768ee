"""`status`: where the plans and runs stand."""

from collections.abc import Iterator
from pathlib import Path

import click

import harness
from harness.base.paths import shown
from harness.base.words import counted_noun
from harness.cli.common import PATH, Exit, finish, json_option, open_project, say_all, table, warn


@click.command()
@click.argument("run", type=PATH, required=False)
@json_option
def status(run: Path | None) -> None:
    """List the plans and runs with the next step for each, or follow one run."""
    if run:
        one = open_project().run_status(run)
        say_all(table([(label, text) for label, text in _run_facts(one) if text]))
        finish(Exit.DONE, one)
    found = open_project().status()
    say_all(_project_lines(found))
    warn(found.unreadable)
    finish(Exit.DONE, found)


def _project_lines(found: "harness.Status") -> list[str]:
    plans = [
        (shown(plan.plan), plan.run_id or "", plan.state, plan.next_step) for plan in found.plans
    ]
    runs = [
        (shown(run.folder), f"{run.done:,} of {run.trials:,}", _state(run), run.next_step)
        for run in found.runs
    ]
    plan_lines, run_lines = ["There is no plan."], ["There is no run."]
    if plans:
        plan_lines = table([("Plan", "Run id", "State", "Next"), *plans])
    if runs:
        run_lines = table([("Run", "Trials", "State", "Next"), *runs])
    return [*plan_lines, "", *run_lines]


def _state(run: "harness.RunStatus") -> str:
    return f"{run.state}, {'sealed' if run.sealed else 'unsealed'}"


def _run_facts(run: "harness.RunStatus") -> Iterator[tuple[str, str | None]]:
    from harness.views.numbers import amount, dollars, seconds, spent_of

    spent, limits, in_flight = run.spent, run.limits, run.in_flight
    is_running = run.state == "running"
    caveat = "`verify` checks it" if run.sealed else "nothing here is verified or final"
    yield "Run", f"{run.run_id} is {_state(run)}; {caveat}"
    yield "Description", run.description
    yield "Because", run.reason
    yield "Trials", f"{run.done:,} of {run.trials:,} done"
    for arm, counts in run.verdicts.items():
        listed = (f"{n:,} {verdict.replace('_', ' ')}" for verdict, n in sorted(counts.items()))
        yield f"  {arm}", ", ".join(listed)
    yield "Failed calls", ", ".join(f"{n:,} {cause}" for cause, n in run.failures.items()) or "none"
    yield "Calls", f"{spent.calls + len(in_flight.calls):,} of {limits.calls:,}"
    if in_flight.calls:
        calls = f"call {', '.join(map(str, in_flight.calls))}"
        if in_flight.tokens:
            usd = f" and {dollars(in_flight.usd)}" if in_flight.usd else ""
            calls += f", holding {counted_noun(in_flight.tokens, 'token')}{usd} more"
        yield "Under way" if is_running else "With no row", calls
    yield "Tokens", f"{spent_of(spent, 'tokens')} (the limit: {amount(limits.tokens)})"
    yield "Dollars", f"{spent_of(spent, 'usd')} (the limit: {dollars(limits.usd)})"
    yield "Time", f"{seconds(spent.seconds)} (the limit: {seconds(limits.seconds)})"
    if not run.sealed:
        pace = "not yet known"
        if run.seconds_to_go is not None:
            pace = f"about {seconds(run.seconds_to_go)} at this pace"
        allowed = seconds(max(limits.seconds - spent.seconds, 0))
        yield "Time left", f"{pace}; the limit leaves {allowed}"
    if not is_running:
        yield "Next", run.next_step
