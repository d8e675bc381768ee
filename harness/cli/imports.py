"""`import`."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from harness.base.errors import InputError
from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    key_option,
    project,
    say,
    tell,
    warn,
)

if TYPE_CHECKING:
    from harness.tools.importers.new_study import Imported, NewStudy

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
    name: str,
    agent: str | None,
    key_file: Path | None,
    **options: Any,
) -> None:
    """Turn a repository's fixes into cases. It runs the repository's tests, and calls no model."""
    from harness.tools.importers.git import Request, import_git

    if more_fixes and not fixes:
        raise InputError(f"{more_fixes[0]!r} belongs to no option; put a command in quotes")
    request = Request(
        repository=Path(os.path.abspath(repository)), fixes=(*fixes, *more_fixes), **options
    )
    done = import_git(_study(key_file, name, agent), request, tell)
    _finish(done, "say how the arms differ, and run harness rehearse", lambda commit: commit[:7])


@imports.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=PATH)
@_name_option
@_network_option
@_agent_option
@key_option
@json_option
def harbor(
    folders: tuple[Path, ...],
    name: str,
    network: tuple[str, ...],
    agent: str | None,
    key_file: Path | None,
) -> None:
    """Turn Harbor tasks, or folders of them, into cases. It runs nothing of theirs."""
    from harness.tools.importers.benchmarks import network_for
    from harness.tools.importers.harbor import import_harbor

    _finish(import_harbor(_study(key_file, name, agent), folders, network_for(network)))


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
def swebench(
    file: Path,
    name: str,
    fields: Path | None,
    network: tuple[str, ...],
    agent: str | None,
    key_file: Path | None,
) -> None:
    """Turn SWE-bench instances, in JSON, JSON Lines or Parquet, into cases."""
    from harness.tools.importers.benchmarks import network_for
    from harness.tools.importers.swebench import import_swebench

    _finish(import_swebench(_study(key_file, name, agent), file, fields, network_for(network)))


def _study(key_file: Path | None, name: str, agent: str | None) -> "NewStudy":
    from harness.integrity.keys import key_path
    from harness.tools.importers.new_study import NewStudy

    return NewStudy(project(), key_path(key_file), name, agent)


def _finish(
    done: "Imported",
    step: str = "get the images with harness build",
    named: Callable[[str], str] = str,
) -> NoReturn:
    from harness.base.paths import shown
    from harness.base.words import counted_noun

    for dropped in done.dropped:
        for line in f"dropped {named(dropped.source)}: {dropped.reason}".splitlines():
            say(line)
    warn(done.warnings)
    say(f"wrote {shown(done.corpus)}, with {counted_noun(len(done.cases), 'case')}")
    say(f"wrote {shown(done.plan)}")
    say(f"Next: {step} {shlex.quote(shown(done.plan))}")
    finish(Exit.DONE, done)
