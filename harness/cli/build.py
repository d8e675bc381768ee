"""`build`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli.common import (
    Exit,
    finish,
    get_consent,
    json_option,
    plan_argument,
    project,
    say,
    tell,
)

if TYPE_CHECKING:
    from harness.pins.environments import Builder

agree_option = click.option("--yes", is_flag=True, help="Run the plan's set-up without asking.")


def builder(*, yes: bool) -> "Builder":
    from harness.pins.environments import Builder

    agree = partial(get_consent, write=tell, yes=yes, question="Run this set-up?")
    return Builder(agree=agree, progress=tell)


@click.command()
@plan_argument
@agree_option
@json_option
def build(plan: Path, yes: bool) -> None:
    """Build the plan's environments and pull its images, where this machine lacks them."""
    from harness.approval import locking
    from harness.base.words import counted_noun, megabytes

    done = locking.build(project(plan), plan, builder(yes=yes))
    say(f"The plan has {counted_noun(done.environments, 'environment')}. Built now: {done.built}.")
    if done.image_bytes:
        say(f"Its images take up to {megabytes(done.image_bytes)} of disk.")
    finish(Exit.DONE, done)
