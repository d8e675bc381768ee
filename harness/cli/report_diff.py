"""`report` and `diff`."""

from pathlib import Path
from typing import Any

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    project,
    runs_argument,
    say,
    signers_option,
    withheld_option,
)
from harness.errors import InputError


@click.command()
@runs_argument
@click.option(
    "--out", type=PATH, metavar="DIR", help="Where the pages go. [default: reports/RUN_ID]"
)
@click.option("--against", type=PATH, metavar="RUN", help="The run to assess comparability with.")
@click.option("--render", is_flag=True, help="Draw HTML and SVG outputs in Chromium.")
@click.option(
    "--check", is_flag=True, help="Exit 5 unless the comparison frozen in the plan was met."
)
@signers_option
@withheld_option
@json_option
def report(
    runs: tuple[Path, ...], check: bool, signers: Path | None, allow_withheld: bool, **options: Any
) -> None:
    """Verify runs, then write their pages and statistics."""
    from harness.paths import shown
    from harness.report import pages
    from harness.verify.policy import policy_for

    layout = project()
    policy = policy_for(layout, signers, allow_withheld=allow_withheld)
    reports, index = pages.write_reports(runs, policy, default_folder=layout.reports, **options)
    for one in reports:
        say(f"{one.run_id}: {one.headline}")
        say(f"  {shown(one.folder / 'SUMMARY.md')}  {shown(one.folder / 'report.html')}")
    if index:
        say(f"Index: {shown(index)}")
    compared = [one.met for one in reports if one.met is not None]
    if check and not compared:
        raise InputError(
            "--check: no comparison was frozen; add [comparison] to the plan before its run"
        )
    if check:
        say(
            "The frozen comparison was met."
            if all(compared)
            else "The frozen comparison was NOT met."
        )
    finish(Exit.NOT_MET if check and not all(compared) else Exit.DONE, runs=reports, index=index)


@click.command()
@click.argument("first", metavar="A", type=PATH)
@click.argument("second", metavar="B", type=PATH)
@json_option
def diff(first: Path, second: Path) -> None:
    """List what differs between two locks or runs. It verifies neither."""
    from harness.report.comparing import compare, load_side

    found = compare(load_side(first), load_side(second))
    for kind, differences in found.items():
        if differences is not None:
            say(f"{kind}:" if differences else f"{kind}: the same")
        for difference in differences or ():
            say(f"  {difference.change}")
    finish(Exit.DONE, found, same=not any(found.values()))
