"""`import`: making a corpus and a plan from a repository or a public benchmark."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

import harness
from harness.base.errors import InputError
from harness.base.paths import shown
from harness.base.words import counted_noun
from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    key_option,
    open_project,
    quoted,
    say,
    say_all,
    warn,
)

_BUILD_NEXT = "get the images with harness build"

_name_option = click.option(
    "--name", required=True, metavar="NAME", help="Of the corpus and the plan."
)
_agent_option = click.option("--agent", metavar="ADAPTER", help="The CLI that the plan names.")
_network_option = click.option(
    "--network",
    multiple=True,
    type=click.Choice(["agent", "grader"]),
    help="Give this one the network. It may be repeated.",
)


@click.group("import")
def imports() -> None:
    """Make a corpus and a plan from a repository or a public benchmark."""


@imports.command("git")
@click.argument("repository", metavar="REPO", type=PATH)
@click.argument("more_fixes", metavar="", nargs=-1)
@click.option("--fix", "fixes", metavar="COMMIT...", multiple=True, help="The fixes to take.")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help="Take the last N commits that change both tests and source.",
)
@click.option("--test", required=True, metavar="COMMAND", help="What runs the tests.")
@click.option("--setup", metavar="COMMAND", multiple=True, help="What installs all that they need.")
@_name_option
@click.option(
    "--input",
    "inputs",
    metavar="GLOB",
    multiple=True,
    help="A file that the set-up depends on, so that commits can share it.",
)
@click.option("--junit", metavar="FILE", help="The JUnit XML that the tests write, or its folder.")
@click.option(
    "--without", metavar="PATH", multiple=True, help="Leave this out of every room, as a submodule."
)
@click.option(
    "--seconds",
    type=click.FloatRange(min=1, max=86_400),
    default=600,
    show_default=True,
    metavar="N",
    help="The most that one run of the tests may take.",
)
@_agent_option
@key_option
@json_option
def git(
    repository: Path,
    more_fixes: tuple[str, ...],
    fixes: tuple[str, ...],
    key_file: Path | None,
    **options: Any,
) -> None:
    """Turn a repository's fixes into cases. It runs the repository's tests, and calls no model."""
    if more_fixes and not fixes:
        raise InputError(
            f"{more_fixes[0]!r} belongs to no option; put a command in quotes",
            code="stray-argument",
        )
    project = open_project(key_file=key_file)
    done = project.import_git(repository, fixes=(*fixes, *more_fixes), **options)
    _finish(done, "say how the arms differ, and run harness rehearse", lambda commit: commit[:7])


@imports.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=PATH)
@_name_option
@_network_option
@_agent_option
@key_option
@json_option
def harbor(folders: tuple[Path, ...], key_file: Path | None, **options: Any) -> None:
    """Turn Harbor tasks, or folders of them, into cases. It runs nothing of theirs."""
    _finish(open_project(key_file=key_file).import_harbor(*folders, **options), _BUILD_NEXT)


@imports.command()
@click.argument("file", type=PATH)
@_name_option
@click.option(
    "--fields",
    type=PATH,
    metavar="FILE",
    help="The image, eval_script, log_parser and eval_type of rows that lack them.",
)
@_network_option
@_agent_option
@key_option
@json_option
def swebench(file: Path, key_file: Path | None, **options: Any) -> None:
    """Turn SWE-bench instances, in JSON, JSON Lines or Parquet, into cases."""
    _finish(open_project(key_file=key_file).import_swebench(file, **options), _BUILD_NEXT)


def _finish(
    done: "harness.Imported", next_step: str, name_of: Callable[[str], str] = str
) -> NoReturn:
    for dropped in done.dropped:
        say_all(f"dropped {name_of(dropped.source)}: {dropped.reason}".splitlines())
    warn(done.warnings)
    say(f"wrote {shown(done.corpus)}, with {counted_noun(len(done.cases), 'case')}")
    say(f"wrote {shown(done.plan)}")
    say(f"Next: {next_step} {quoted(done.plan)}")
    finish(Exit.DONE, done)
