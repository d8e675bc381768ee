"""`report` and `diff`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.base.errors import InputError
from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    project,
    runs_argument,
    say,
    table,
    trust_options,
    warn,
    withheld_option,
)

if TYPE_CHECKING:
    from harness.analysis.figures import Analysis
    from harness.integrity.policy import Trusted
    from harness.views.pages import Reported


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
    fail_on: str | None,
    trusted: "Trusted",
    allow_withheld: bool,
    **options: Any,
) -> None:
    """Verify runs, then write their pages and statistics."""
    from harness.base.paths import shown
    from harness.views import pages

    layout = project()
    policy = trusted.policy(layout, allow_withheld=allow_withheld)
    reports, index = pages.write_reports(runs, policy, default_folder=layout.reports, **options)
    for one in reports:
        say(f"{one.run_id}: {one.headline}")
        _show_what_was_asked_for(one.statistics)
        say(f"  {shown(one.folder / 'SUMMARY.md')}  {shown(one.folder / 'report.html')}")
    if index:
        say(f"Index: {shown(index)}")
    passes = not (check or fail_on) or _check(reports, only_worse=fail_on == "worse")
    finish(Exit.DONE if passes else Exit.NOT_MET, runs=reports, index=index)


def _show_what_was_asked_for(analysis: "Analysis") -> None:
    from harness.views.history import repetition
    from harness.views.tables import further_tables

    if analysis.replicates:
        say(f"  {repetition(analysis.replicates)}")
    for one in further_tables(analysis):
        if one.name in ("breakdown", "against"):
            for line in (*table([one.headings, *one.rows]), one.note):
                say(f"  {line}")
    if (
        (other := analysis.against)
        and not other.arms
        and any(a.scored for a in analysis.arms.values())
    ):
        warn([f"{other.run_id} has no arm of the same name with the same scored cases to compare"])


def _check(reports: Sequence["Reported"], *, only_worse: bool) -> bool:
    if not (compared := [one for one in reports if one.met is not None]):
        raise InputError(
            "--check: no comparison was frozen; add [comparison] to the plan before its run"
        )
    if not only_worse:
        met = all(one.met for one in compared)
        several = sum(len(one.statistics.comparisons) for one in compared) > 1
        subject = ("Every" if met else "At least one") if several else "The"
        say(f"{subject} frozen comparison was {'met' if met else 'NOT met'}.")
        return met
    if any(one.statistics.is_worse for one in compared):
        say("The check FAILED: a frozen comparison is worse.")
    elif not all(one.complete for one in reports):
        say("The check FAILED: a partial run cannot show that nothing is worse.")
    else:
        say("The check passed: no frozen comparison is shown to be worse.")
        return True
    return False


@click.command()
@click.argument("first", metavar="A", type=PATH)
@click.argument("second", metavar="B", type=PATH)
@json_option
def diff(first: Path, second: Path) -> None:
    """List what differs between two locks or runs. It verifies neither."""
    from harness.analysis.comparing import compare, load_side

    found = compare(load_side(first), load_side(second))
    for kind, differences in found.items():
        if differences is not None:
            say(f"{kind}:" if differences else f"{kind}: the same")
        for difference in differences or ():
            say(f"  {difference.change}")
    finish(Exit.DONE, found, same=not any(found.values()))
