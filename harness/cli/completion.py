"""`completion`."""

import click
from click.shell_completion import get_completion_class

from harness.cli.common import Exit, finish, json_option, say_text


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@json_option
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and paths.

    \b
    In ~/.bashrc:                  eval "$(harness completion bash)"
    In ~/.zshrc, after compinit:   eval "$(harness completion zsh)"
    In ~/.config/fish/config.fish: harness completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer is not None
    script = completer(ctx.find_root().command, {}, "harness", "_HARNESS_COMPLETE").source()
    say_text(script.split("\n"))
    finish(Exit.DONE, script=script)
