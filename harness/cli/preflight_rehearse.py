"""`preflight` and `rehearse`."""

from pathlib import Path

import click

from harness.cli.build import agree_option, builder
from harness.cli.common import (
    Exit,
    finish,
    json_option,
    key_option,
    load_key,
    plan_argument,
    project,
    say,
    table,
    warn,
)


@click.command()
@plan_argument
@key_option
@json_option
def preflight(plan: Path, key_file: Path | None) -> None:
    """Check every pin and the approval, for free. Exit 3 if a run would be blocked."""
    from harness.approval import preflight

    checked = preflight.preview(project(plan), plan, load_key(key_file))
    warn(checked.warnings)
    say("These differ from the lock:" if checked.differences else "Every pin holds.")
    for difference in checked.differences:
        say(f"  {difference}")
    for problem in checked.problems:
        say(f"Problem: {problem}")
    say(f"{'Usable' if checked.approval_usable else 'No usable'} approval: {checked.approval}")
    say(f"{checked.run_id} is {'ready to run' if checked.ok else 'blocked'}.")
    finish(Exit.DONE if checked.ok else Exit.BLOCKED, checked)


@click.command()
@plan_argument
@agree_option
@json_option
def rehearse(plan: Path, yes: bool) -> None:
    """Try the real runtime against a scripted model, for free. Exit 4 on a fault."""
    from harness.tools.rehearse import rehearsal

    done = rehearsal.rehearse(project(plan), plan, builder(yes=yes))
    warn(done.warnings)
    lines = table([("ok" if f.ok else "FAULT", f.subject, f.detail) for f in done.findings])
    for line, finding in zip(lines, done.findings, strict=True):
        say(line)
        for printed in finding.output.splitlines():
            say(f"    | {printed}")
    say(
        f"The rehearsal {'passed' if done.ok else 'failed'}. "
        "No real model took part, and this is not a run."
    )
    finish(Exit.DONE if done.ok else Exit.PARTIAL, done)
