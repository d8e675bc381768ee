"""`init` and `key`."""

import shlex
from pathlib import Path

import click

from harness.cli.common import (
    Exit,
    finish,
    json_option,
    key_option,
    load_key,
    project,
    say,
    warn,
)


@click.command()
@click.option(
    "--template",
    metavar="NAME",
    help="example (the default), diagnostic, agents-md, skill, mcp, cli-upgrade, "
    "relay, coding, seeded-artifact, team, dataset or judge.",
)
@key_option
@json_option
def init(template: str | None, key_file: Path | None) -> None:
    """Start a project here, with an example and a signing key."""
    from harness.base.paths import shown
    from harness.integrity.keys import key_path
    from harness.tools import templates

    layout = project()
    done = templates.initialise(layout, key_path(key_file), template)
    for path in done.made:
        say(f"wrote {shown(path)}")
    for path in done.kept:
        say(f"kept  {shown(path)}")
    say(f"This project trusts your key, {done.fingerprint}.")
    if done.key.resolve().is_relative_to(layout.root):
        warn([f"the key {shown(done.key)} lies inside the project; never commit it"])
    if done.plan:
        plan = shlex.quote(shown(done.plan))
        say(
            f"Next: harness rehearse {plan}"
            if template not in (None, "example")
            else f"Next: harness run {plan} --approve"
        )
    finish(Exit.DONE, done)


@click.command()
@key_option
@json_option
def key(key_file: Path | None) -> None:
    """Print your line for plans/allowed_signers."""
    from harness.integrity.keys import Key, key_path

    if key_file is None:  # an approver need not have a project of their own
        Key.create_if_missing(key_path(None))
    own = load_key(key_file)
    say(own.signer_line())
    finish(Exit.DONE, line=own.signer_line(), fingerprint=own.fingerprint)
