"""`report` and `diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    project,
    runs_argument,
    say,
    say_text,
    trust_options,
    warn,
    withheld_option,
)

if TYPE_CHECKING:
    from harness.exports.reports import FailOn
    from harness.integrity.policy import Trusted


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
@trust_options
@withheld_option
@json_option
def report(
    runs: tuple[Path, ...],
    check: bool,
    fail_on: "FailOn | None",
    trusted: "Trusted",
    allow_withheld: bool,
    **options: Any,
) -> None:
    """Verify runs, then write their pages and statistics."""
    from harness.exports.reports import write_reports
    from harness.views.renderers import as_terminal

    layout = project()
    policy = trusted.policy(layout, allow_withheld=allow_withheld)
    reports = write_reports(runs, policy, default_folder=layout.reports, **options)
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
    from harness.analysis.diff import diff
    from harness.views.blocks import Details, Items
    from harness.views.renderers import as_terminal

    found = diff(first, second)
    kinds = (
        Details(f"{kind}:" if own else f"{kind}: the same", [Items([one.change for one in own])])
        for kind, own in found.items()
        if own is not None
    )
    say_text(as_terminal(kinds))
    finish(Exit.DONE, found, same=not any(found.values()))
