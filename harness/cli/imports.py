"""`import`."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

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
from harness.errors import InputError


@click.group("import")
def imports() -> None:
    """Make a corpus and a plan from a repository."""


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
@click.option("--name", required=True, metavar="NAME", help="Of the corpus and the plan.")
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
@click.option("--agent", metavar="ADAPTER", help="The CLI that the plan names.")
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
    from harness.importers.git import Request, import_git
    from harness.importers.new_study import NewStudy
    from harness.paths import shown
    from harness.trust.keys import key_path
    from harness.words import counted_noun

    if more_fixes and not fixes:
        raise InputError(f"{more_fixes[0]!r} belongs to no option; put a command in quotes")
    request = Request(
        repository=Path(os.path.abspath(repository)), fixes=(*fixes, *more_fixes), **options
    )
    done = import_git(NewStudy(project(), key_path(key_file), name, agent), request, tell)
    for dropped in done.dropped:
        for line in f"dropped {dropped.source[:7]}: {dropped.reason}".splitlines():
            say(line)
    warn(done.warnings)
    say(f"wrote {shown(done.corpus)}, with {counted_noun(len(done.cases), 'case')}")
    say(f"wrote {shown(done.plan)}")
    say(f"Next: say how the arms differ, and run harness rehearse {shlex.quote(shown(done.plan))}")
    finish(Exit.DONE, done)
