"""`rescore`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    get_consent,
    json_option,
    key_option,
    load_key,
    project,
    say,
    tell,
    trust_options,
)
from harness.cli.freeze_approve import yes_option
from harness.cli.run_seal import show_result

_MOST_CHANGES = 40


@click.command()
@click.argument("run", type=PATH)
@click.option(
    "--corpus",
    type=PATH,
    metavar="FILE",
    help="The corpus to grade by. [default: that of --plan, or else the run's own]",
)
@click.option(
    "--plan", type=PATH, metavar="FILE", help="The run's plan, with other flags or another corpus."
)
@click.option("--as", "run_id", metavar="ID", help="The new run's id. [default: ID-rescored-1]")
@yes_option
@trust_options
@key_option
@json_option
def rescore(run: Path, yes: bool, key_file: Path | None, **choices: Any) -> None:
    """Grade a sealed run again, as a new run. No agent is launched."""
    from harness.cli.progress import progress
    from harness.runner.session import Options
    from harness.tools.rescore import rescoring

    agree = partial(get_consent, write=tell, yes=yes)
    with progress() as observer:
        done = rescoring.rescore(
            project(), run, load_key(key_file), Options(observer=observer), agree=agree, **choices
        )
    count = len(done.changes)
    say(f"Scored after the fact, from {done.parent}. Verdicts that changed: {count or 'none'}.")
    for change in done.changes[:_MOST_CHANGES]:
        say(f"  {change}")
    if count > _MOST_CHANGES:
        say(f"  and {count - _MOST_CHANGES} more, which the report lists")
    show_result(done)
    finish(
        Exit.DONE if done.complete else Exit.PARTIAL,
        done,
        run_id=done.report.run_id,
        status=done.report.status,
    )
