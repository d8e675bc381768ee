"""`run` and `seal`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from harness.base.errors import InputError
from harness.cli.build import builder
from harness.cli.common import (
    PATH,
    Exit,
    finish,
    get_consent,
    json_option,
    key_option,
    load_key,
    plan_argument,
    project,
    say,
    table,
    tell,
    wants_json,
    warn,
)
from harness.cli.freeze_approve import (
    DEFAULT_LIFETIME,
    run_id_option,
    screen_of,
    show_frozen,
    yes_option,
)

if TYPE_CHECKING:
    from harness.runner.session import RunResult


def show_result(result: "RunResult") -> None:
    from harness.analysis.savings import savings
    from harness.base.paths import shown
    from harness.base.words import counted_noun
    from harness.records.rows import Verdict
    from harness.views.warnings import report_warnings

    report, spent, verdicts = result.report, result.report.spent, get_args(Verdict)
    seen = [
        v
        for v in (*verdicts, "missing", "spared", "cheated", "needs_review")
        if v == "correct" or any(getattr(a, v) for a in report.arms.values())
    ]
    rows = [
        (name, arm.expected, *(getattr(arm, v) for v in seen)) for name, arm in report.arms.items()
    ]
    for line in table([("arm", "trials", *seen), *rows]):
        say(line)
    for name, arm in report.arms.items():
        if unscored := arm.observed - sum(getattr(arm, verdict) for verdict in verdicts):
            say(f"{name}: {counted_noun(unscored, 'trial')} unscored, as the case expects nothing")
        if arm.near_misses:
            say(
                f"{name}: {counted_noun(arm.near_misses, 'wrong answer')} contained "
                "the expected one; see near_miss in the rows"
            )
    warn((*report_warnings(report), *result.warnings))
    tokens = "unknown tokens" if spent.tokens is None else counted_noun(spent.tokens, "token")
    assumed = (
        f" ({spent.unknown.tokens:,} charged for unknown usage)" if spent.unknown.tokens else ""
    )
    usd = "" if spent.usd is None else f", ${spent.usd:.4g}"
    if report.rescored_from:
        say(
            f"Replayed {counted_noun(spent.calls, 'call')} in {spent.seconds:.1f} s. No agent was "
            "launched." + (f" The judge spent {tokens}{assumed}{usd}." if spent.tokens else "")
        )
    else:
        say(
            f"Spent {counted_noun(spent.calls, 'call')}, {spent.seconds:.1f} s, "
            f"{tokens}{assumed}{usd}."
        )
    if (saved := savings(report)) and not report.rescored_from:
        say(str(saved))
    say(
        f"{report.run_id} is partial: {report.reasons[0]}"
        if report.reasons
        else f"{report.run_id} is complete."
    )
    if result.sealed:
        say(f"Sealed. Check it with: harness verify {shlex.quote(shown(result.folder))}")
        return
    *to_go_on, to_close = result.next_steps
    write = tell if wants_json() else say
    for lead, step in zip(("To go on:", "and then:"), to_go_on, strict=False):
        write(f"{lead} {step}")
    write(f"To close it as it stands: {to_close}")


@click.command()
@plan_argument
@click.option("--approve", is_flag=True, help="Freeze the plan and ask for approval first.")
@yes_option
@click.option(
    "--resume", is_flag=True, help="Continue the plan's open run, by that run's own lock."
)
@run_id_option
@click.option("--cluster", metavar="ADDRESS", help="Send the calls to this Dask scheduler.")
@key_option
@json_option
def run(
    plan: Path,
    approve: bool,
    yes: bool,
    resume: bool,
    run_id: str | None,
    cluster: str | None,
    key_file: Path | None,
) -> None:
    """Preflight, use up the approval, run and seal."""
    from harness.approval import approving, locking
    from harness.cli.progress import progress
    from harness.runner import session

    if approve and resume:
        raise InputError(
            "--approve starts a new run; for an open one, use `harness approve --extend`"
        )
    layout, key = project(plan), load_key(key_file)
    if approve:
        show_frozen(locking.freeze(layout, plan, run_id=run_id, builder=builder(yes=yes)), tell)
        proposal = approving.propose(layout, plan)
        get_consent(screen_of(proposal, DEFAULT_LIFETIME), tell, yes=yes)
        approving.grant(layout, plan, proposal, key, approving.parse_lifetime(DEFAULT_LIFETIME))
    with progress() as observer:
        options = session.Options(observer=observer, progress=tell, cluster=cluster)
        result = session.run_plan(layout, plan, key, options, resume=resume, run_id=run_id)
    show_result(result)
    finish(
        Exit.DONE if result.complete else Exit.PARTIAL,
        result,
        run_id=result.report.run_id,
        status=result.report.status,
    )


@click.command()
@click.argument("run", type=PATH)
@click.option(
    "--roots", type=PATH, metavar="FILE", help="The time authority's root. [default: the plan's]"
)
@key_option
@json_option
def seal(run: Path, roots: Path | None, key_file: Path | None) -> None:
    """Close an open run as it stands, or date a seal that has no token."""
    from harness.runner import session

    result = session.seal_run(project(), run.absolute(), load_key(key_file), roots)
    show_result(result)
    finish(Exit.DONE, result, run_id=result.report.run_id, status=result.report.status)
