"""`verify`. It has a file to itself, so that those who audit it need read no other command."""

from pathlib import Path
from typing import Any

import click

import harness
from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    open_project,
    rebuild_option,
    runs_argument,
    say,
    say_all,
    set_up_option,
    supply_option,
    table,
    warn,
    whom_to_trust,
    withheld_option,
)


@click.command()
@runs_argument
@whom_to_trust
@withheld_option
@supply_option
@click.option(
    "--regrade", is_flag=True, help="Run the graders again. This executes the run's code."
)
@rebuild_option
@set_up_option
@click.option(
    "--unsigned", is_flag=True, help="Check a run of the Go okf harness, which has no seal."
)
@click.option("--corpus", type=PATH, metavar="FILE", help="With --unsigned: that run's corpus.")
@json_option
def verify(runs: tuple[Path, ...], **options: Any) -> None:
    """Check runs, folders of runs or archives, offline."""
    found = open_project().verify_all(*runs, on_verified=_show, **options)
    warn(found.warnings)
    code = Exit.DONE if found.ok else Exit.FAILED
    if len(found.runs) == 1:  # a lone run also has its fields at the top of the JSON
        finish(code, found.runs[0], runs=found.runs)
    finish(code, runs=found.runs)


def _show(found: "harness.Verification", runs_in_all: int) -> None:
    from harness.records.wording import in_brief

    if runs_in_all == 1:
        say_all(table([(f"{c.number:>2}.", c.name, c.result, c.detail) for c in found.checks]))
        if found.lineage:
            say(f"Its lock names {in_brief(found.lineage)}.")
    say(_one_line(found))
    warn(found.warnings)


def _one_line(found: "harness.Verification") -> str:
    if not found.ok:
        return f"FAILED  {found.run}: {found.failure}"
    report = found.report
    if isinstance(report, dict):
        return f"ok      {found.run}: unsigned, and consistent with its corpus"
    assert report is not None
    remarks = [f"partial ({report.reasons[0]})" if report.reasons else "complete"]
    if report.rescored_from:
        remarks.append(f"scored after the fact, from {report.rescored_from}")
    if unchecked := [check.name for check in found.checks if check.result == "not_checked"]:
        remarks.append(f"not fully checked: {', '.join(unchecked)}")
    return f"ok      {found.run}: verified, {'; '.join(remarks)}"
