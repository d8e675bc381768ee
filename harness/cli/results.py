"""The commands that read results: `show`, `checkout`, `report` and `diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    open_project,
    runs_argument,
    say,
    say_text,
    warn,
    whom_to_trust,
    withheld_option,
)

if TYPE_CHECKING:
    from harness.exports.reports import FailOn


@click.command()
@click.argument("run", type=PATH)
@click.option("--call", type=int, help="The number of the call. [default: list them]")
@click.option("--context", is_flag=True, help="Also print what the runtime injected.")
@whom_to_trust
@withheld_option
@json_option
def show(run: Path, call: int | None, context: bool, **trust: Any) -> None:
    """Tell what happened in one call, and why it got its verdict."""
    from harness.views.renderers import as_terminal

    if call is None:
        listed = open_project().calls(run, **trust)
        say_text(as_terminal(listed.blocks()))
        finish(Exit.DONE, listed)
    view = open_project().view(run, call, context=context, **trust)
    say_text(as_terminal(view.blocks))
    asked_for = {"context": view.context} if context else {}
    finish(Exit.DONE, view.call, asked_for)


@click.command()
@click.argument("run", type=PATH)
@click.option("--call", type=int, required=True, help="The number of the call.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--tests", is_flag=True, help="Add the grader's own files, as it did.")
@whom_to_trust
@withheld_option
@json_option
def checkout(run: Path, call: int, folder: Path, **options: Any) -> None:
    """Restore a call's room as the agent left it. It runs none of the room's code."""
    from harness.views.renderers import as_terminal

    done = open_project().checkout(run, call, folder, **options)
    warn(done.warnings)
    say_text(as_terminal(done.blocks(call)))
    finish(Exit.DONE, done)


@click.command()
@runs_argument
@click.option(
    "--out", type=PATH, metavar="DIR", help="Where the pages go. [default: reports/RUN_ID]"
)
@click.option("--against", type=PATH, metavar="RUN", help="Another run to compare with, by case.")
@click.option(
    "--by", metavar="KEY", help="Break down by category, tier, split, model or a key of metadata."
)
@click.option("--render", is_flag=True, help="Draw HTML and SVG outputs in Chromium.")
@click.option("--check", is_flag=True, help="Exit 5 unless the plan's comparisons were met.")
@click.option(
    "--fail-on",
    type=click.Choice(["unmet", "worse"]),
    help="What fails the check: a requirement that is not met, or only a comparison that is worse. "
    "A partial run always fails it. [default: unmet]",
)
@whom_to_trust
@withheld_option
@json_option
def report(runs: tuple[Path, ...], check: bool, fail_on: "FailOn | None", **options: Any) -> None:
    """Verify runs, then write their pages and statistics."""
    from harness.views.renderers import as_terminal

    reports = open_project().report(*runs, **options)
    say_text(as_terminal(reports.blocks()))
    warn(reports.warnings())
    if check or fail_on:
        checked = reports.check(fail_on or "unmet")
        say(checked.message)
        finish(Exit.DONE if checked.passed else Exit.NOT_MET, reports)
    finish(Exit.DONE, reports)


@click.command()
@click.argument("first", metavar="A", type=PATH)
@click.argument("second", metavar="B", type=PATH)
@json_option
def diff(first: Path, second: Path) -> None:
    """List what differs between two locks or runs. It verifies neither."""
    from harness.views.blocks import Details, Items
    from harness.views.renderers import as_terminal

    found = open_project().diff(first, second)
    kinds = (
        Details(f"{kind}:" if own else f"{kind}: the same", [Items([one.change for one in own])])
        for kind, own in found.items()
        if own is not None
    )
    say_text(as_terminal(kinds))
    finish(Exit.DONE, found, same=not any(found.values()))
