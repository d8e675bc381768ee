"""`replicate`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    key_option,
    project,
    say,
    trust_options,
    withheld_option,
)

if TYPE_CHECKING:
    from harness.integrity.policy import Trusted
    from harness.tools.replicate.needs import Needed


def _lines(needed: "Needed") -> Iterator[str]:
    from harness.base.paths import shown

    known_as = ", ".join(filter(None, (needed.name, needed.version)))
    yield f"{needed.pin}: {known_as}" if known_as else needed.pin
    yield f"  sha256 {needed.sha256}"
    if needed.path:
        yield f"  the plan looks for it at {needed.path}"
    if needed.found:
        yield f"  this machine has it: {shown(needed.found)}"
    elif needed.install:
        yield f"  install it in the new project with: {needed.install}"


@click.command()
@click.argument("run", type=PATH)
@click.option("--into", type=PATH, metavar="DIR", required=True, help="The new project's folder.")
@click.option("--as", "run_id", metavar="ID", help="The new run's id. [default: ID-replica-1]")
@trust_options
@withheld_option
@key_option
@json_option
def replicate(
    run: Path,
    into: Path,
    run_id: str | None,
    trusted: "Trusted",
    allow_withheld: bool,
    key_file: Path | None,
) -> None:
    """Make a new project that repeats a run or an archive. It runs nothing."""
    from harness.base.paths import shown
    from harness.base.words import some
    from harness.integrity.keys import key_path
    from harness.tools.replicate import replicating

    policy = trusted.policy(project(), allow_withheld=allow_withheld)
    done = replicating.replicate(run, policy, into, key_path(key_file), run_id)
    say(f"{done.original} verifies." + (f" It ran on {done.platform}." if done.platform else ""))
    say(f"Restored in {shown(done.folder)}: {some(done.restored)}")
    for title, has_it in (("Still needed:", False), ("Needed, and already here:", True)):
        if listed := [needed for needed in done.needed if bool(needed.found) == has_it]:
            say(title)
        for line in (line for needed in listed for line in _lines(needed)):
            say(f"  {line}")
    for note in done.notes:
        say(f"Note: {note}.")
    if done.plan:
        say("These files are someone else's code, which a run executes. Read them first.")
        plan = done.plan.relative_to(done.folder)
        words = "harness", "-C", shown(done.folder), "run", str(plan), "--approve"
        say(f"Next: {shlex.join(words)}")
    finish(Exit.DONE, done)
