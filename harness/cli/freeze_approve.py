"""`freeze` and `approve`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.base.ceilings import APPROVAL_DAYS
from harness.base.errors import InputError
from harness.cli.build import agree_option, builder
from harness.cli.common import (
    Exit,
    finish,
    get_consent,
    json_option,
    key_option,
    load_key,
    plan_argument,
    project,
    say,
    tell,
    wants_json,
    warn,
)

if TYPE_CHECKING:
    from harness.approval.approving import Proposal
    from harness.approval.locking import Frozen

_MOST_CHANGES = 40
DEFAULT_LIFETIME = f"{APPROVAL_DAYS}d"

yes_option = click.option("--yes", is_flag=True, help="Approve without asking.")
run_id_option = click.option(
    "--run-id", metavar="ID", help="Use this run id, and leave the plan's file as it is."
)


def show_frozen(frozen: "Frozen", write: Callable[[str], None]) -> None:
    from harness.base.paths import shown
    from harness.base.words import counted_noun, some

    write(f"Froze {frozen.run_id}, {counted_noun(frozen.trials, 'trial')}, in {shown(frozen.lock)}")
    write(f"Lock {frozen.sha256}")
    write(f"The run will store {some(frozen.stores)}")
    if frozen.leaves_out:
        write(f"It will not store {some(frozen.leaves_out)}")
    if frozen.changes is not None:
        write(
            "Changed since the last lock:"
            if frozen.changes
            else "Nothing changed since the last lock."
        )
        for difference in frozen.changes[:_MOST_CHANGES]:
            write(f"  {difference.change}")
        if (more := len(frozen.changes) - _MOST_CHANGES) > 0:
            write(f"  and {more} more")
    warn(frozen.warnings)


def screen_of(proposal: "Proposal", expires: str) -> list[tuple[str, str]]:
    return [*proposal.approval_screen, ("Approval", f"good for this one run, for {expires}")]


@click.command()
@plan_argument
@click.option(
    "--next",
    "next_id",
    is_flag=True,
    help="If the run id is used, write the next free one into the plan.",
)
@run_id_option
@agree_option
@json_option
def freeze(plan: Path, next_id: bool, run_id: str | None, yes: bool) -> None:
    """Pin everything that a plan depends on, in its lock."""
    from harness.approval import locking
    from harness.base.paths import shown

    frozen = locking.freeze(
        project(plan), plan, next_id=next_id, run_id=run_id, builder=builder(yes=yes)
    )
    show_frozen(frozen, say)
    say(f"Next: harness approve {shlex.quote(shown(plan))}")
    finish(Exit.DONE, frozen)


@click.command()
@plan_argument
@yes_option
@click.option(
    "--expires",
    default=DEFAULT_LIFETIME,
    show_default=True,
    metavar="TIME",
    help="As in 30m, 12h or 7d.",
)
@click.option("--extend", is_flag=True, help="Renew the approval of the plan's open run.")
@click.option("--calls", type=int, help="With --extend: the new total.")
@click.option("--seconds", type=float, help="With --extend: the new total.")
@click.option("--tokens", type=int, help="With --extend: the new total.")
@click.option("--usd", type=float, help="With --extend: the new total.")
@run_id_option
@key_option
@json_option
def approve(
    plan: Path,
    yes: bool,
    expires: str,
    extend: bool,
    run_id: str | None,
    key_file: Path | None,
    **raised: float | None,
) -> None:
    """Show what would run, and sign the lock for one run."""
    from harness.approval import approving
    from harness.base.paths import shown

    layout, lifetime = project(plan), approving.parse_lifetime(expires)
    if extend:
        proposal = approving.propose_extension(layout, plan, raised, run_id)
    elif any(value is not None for value in raised.values()):
        raise InputError("a limit can be raised only with --extend; before a run, edit the plan")
    else:
        proposal = approving.propose(layout, plan, run_id)
    get_consent(screen_of(proposal, expires), tell if wants_json() else say, yes=yes)
    approved = approving.grant(layout, plan, proposal, load_key(key_file), lifetime)
    warn(approved.warnings)
    say(f"Approved in {shown(approved.approval)}")
    named = approving.arguments_for(plan, approved.run_id)
    say(f"Next: harness run {named}" + (" --resume" if extend else ""))
    finish(Exit.DONE, approved, limits=proposal.limits)
