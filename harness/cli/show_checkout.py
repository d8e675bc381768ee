"""`show` and `checkout`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    project,
    say_text,
    trust_options,
    warn,
    withheld_option,
)

if TYPE_CHECKING:
    from harness.integrity.policy import Trusted


@click.command()
@click.argument("run", type=PATH)
@click.option("--call", type=int, help="The number of the call. [default: list them]")
@click.option("--context", is_flag=True, help="Also print what the runtime injected.")
@trust_options
@withheld_option
@json_option
def show(
    run: Path, call: int | None, context: bool, trusted: "Trusted", allow_withheld: bool
) -> None:
    """Tell what happened in one call, and why it got its verdict."""
    from harness.views.renderers import as_terminal
    from harness.views.show import list_calls, show_call

    policy = trusted.policy(project(), allow_withheld=allow_withheld)
    if call is None:
        listed = list_calls(run, policy)
        say_text(as_terminal(listed.blocks()))
        finish(Exit.DONE, listed)
    view = show_call(run, policy, call, with_context=context)
    say_text(as_terminal(view.blocks))
    asked_for = {"context": view.context} if context else {}
    finish(Exit.DONE, view.call, asked_for)


@click.command()
@click.argument("run", type=PATH)
@click.option("--call", type=int, required=True, help="The number of the call.")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--tests", is_flag=True, help="Add the grader's own files, as it did.")
@trust_options
@withheld_option
@json_option
def checkout(
    run: Path, call: int, folder: Path, tests: bool, trusted: "Trusted", allow_withheld: bool
) -> None:
    """Restore a call's room as the agent left it. It runs none of the room's code."""
    from harness.exports.checkout import check_out
    from harness.views.renderers import as_terminal

    layout = project()
    policy = trusted.policy(layout, allow_withheld=allow_withheld)
    done = check_out(run, policy, call, folder, layout.environments, with_tests=tests)
    warn(done.warnings)
    say_text(as_terminal(done.blocks(call)))
    finish(Exit.DONE, done)
