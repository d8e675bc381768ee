"""Getting started: `init`, `key`, `import`, `completion` and `demo`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import click
from click.shell_completion import get_completion_class

import harness
from harness.base.errors import EvidenceError, InputError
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
    say_verbatim,
    set_up_option,
    table,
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
def init(template: str | None) -> None:
    """Start a project here, with an example and a signing key."""
    done = open_project().init(template=template)
    say_all(f"wrote {shown(path)}" for path in done.made)
    say_all(f"kept  {shown(path)}" for path in done.kept)
    say(f"This project trusts your key, {done.fingerprint}.")
    if done.key.resolve().is_relative_to(Path.cwd()):
        warn([f"the key {shown(done.key)} lies inside the project; never commit it"])
    if done.plan and template in (None, "example"):
        say(f"Next: harness run {quoted(done.plan)} --approve")
    elif done.plan:
        say(f"Next: harness rehearse {quoted(done.plan)}")
    finish(Exit.DONE, done)


@click.command()
@key_option
@json_option
def key() -> None:
    """Print your line for plans/allowed_signers."""
    signer = open_project().signer()
    say(signer.line)
    finish(Exit.DONE, signer)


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
    """Make a study of a repository or a benchmark, or a run of other results."""


@imports.command("git")
@click.argument("repository", metavar="REPO", type=PATH)
@click.argument("more_fixes", metavar="", nargs=-1)
@click.option("--fix", "fixes", metavar="COMMIT...", multiple=True, help="The fixes to take.")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help="Go back through the history until N cases are kept. [default: 100]",
)
@click.option(
    "--since", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="Take no older commit."
)
@click.option("--append", is_flag=True, help="Add to the corpus and the plan of this name.")
@click.option("--name", metavar="NAME", help="Of the corpus and the plan. [default: the folder's]")
@click.option("--test", metavar="COMMAND", help="What runs the tests. [default: worked out]")
@click.option(
    "--setup",
    metavar="COMMAND",
    multiple=True,
    help="What installs all that they need, or '' for nothing. [default: worked out]",
)
@click.option(
    "--input",
    "inputs",
    metavar="GLOB",
    multiple=True,
    help="A file that the set-up depends on, so that commits can share it.",
)
@click.option("--junit", metavar="FILE", help="The JUnit XML that the tests write, or its folder.")
@click.option("--without", metavar="PATH", multiple=True, help="Leave this out of every room.")
@click.option(
    "--seconds",
    type=click.FloatRange(min=1, max=86_400),
    default=600,
    show_default=True,
    metavar="N",
    help="The most that one run of the tests may take.",
)
@_agent_option
@set_up_option
@key_option
@json_option
def git(
    repository: Path,
    more_fixes: tuple[str, ...],
    fixes: tuple[str, ...],
    since: datetime | None,
    setup: tuple[str, ...],
    **options: Any,
) -> None:
    """Turn a repository's fixes into cases. It runs the repository's tests, and calls no model."""
    if more_fixes and not fixes:
        raise InputError(
            f"{more_fixes[0]!r} belongs to no option; put a command in quotes",
            code="stray-argument",
        )
    options |= {"since": since.date() if since else None, "setup": setup or None}
    done = open_project().import_git(repository, fixes=(*fixes, *more_fixes), **options)
    if options["append"]:
        _finish_import(done, "harness freeze --next", lambda commit: commit[:7], "new case")
    _finish_import(
        done, "say how the arms differ, and run harness rehearse", lambda commit: commit[:7]
    )


@imports.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=PATH)
@_name_option
@_network_option
@_agent_option
@key_option
@json_option
def harbor(folders: tuple[Path, ...], **options: Any) -> None:
    """Turn Harbor tasks, or folders of them, into cases. It runs nothing of theirs."""
    _finish_import(open_project().import_harbor(*folders, **options), _BUILD_NEXT)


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
def swebench(file: Path, **options: Any) -> None:
    """Turn SWE-bench instances, in JSON, JSON Lines or Parquet, into cases."""
    _finish_import(open_project().import_swebench(file, **options), _BUILD_NEXT)


@imports.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option("--name", required=True, metavar="NAME", help="Of the run.")
@click.option(
    "--description", default="", metavar="TEXT", help="The question that the report answers."
)
@click.option("--part", metavar="NAME", help="The reward or the scorer that counts.")
@click.option("--pass-at", type=float, metavar="SCORE", help="What a pass needs. By default 1.")
@click.option(
    "--match",
    type=click.Choice(["checksum", "name"]),
    default="checksum",
    help="With name, tasks of one name are one case even where their checksums differ.",
)
@key_option
@json_option
def results(paths: tuple[Path, ...], **options: Any) -> None:
    """Make a sealed run of Harbor jobs, Inspect logs or tables of results."""
    from harness.records.wording import IMPORTED

    done = open_project().import_results(*paths, **options)
    rows = [
        (name, arm.expected, arm.operational_failure + arm.missing, _mean(done.means[name]))
        for name, arm in done.report.arms.items()
    ]
    say_all(table([("arm", "trials", "no result", "mean"), *rows]))
    warn(done.warnings)
    say(IMPORTED)
    say(f"Next: harness report {quoted(done.folder)}")
    was_cut_short = not done.sealed or any(arm.missing for arm in done.report.arms.values())
    finish(Exit.PARTIAL if was_cut_short else Exit.DONE, done, run_id=done.report.run_id)


def _mean(mean: float | None) -> str:
    return "unknown" if mean is None else f"{mean:.4f}"


def _finish_import(
    done: "harness.Imported",
    next_step: str,
    name_of: Callable[[str], str] = str,
    noun: str = "case",
) -> NoReturn:
    for dropped in done.dropped:
        say_all(f"dropped {name_of(dropped.source)}: {dropped.reason}".splitlines())
    warn(done.warnings)
    say(f"wrote {shown(done.corpus)}, with {counted_noun(len(done.cases), noun)}")
    say(f"wrote {shown(done.plan)}")
    say(f"Next: {next_step} {quoted(done.plan)}")
    finish(Exit.DONE, done)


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
    say_verbatim(script)
    finish(Exit.DONE, script=script)


@click.command()
@click.argument("folder", type=PATH, required=False)
@json_option
def demo(folder: Path | None) -> None:
    """Walk through the whole flow in a new folder, for free."""
    import tempfile  # here, since every new shell waits for `completion`

    folder = folder or Path(tempfile.mkdtemp(prefix="harness-demo-"))
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{shown(folder)} is not empty; name a new folder", code="folder-in-use")
    folder.mkdir(parents=True, exist_ok=True)
    plan, run = "plans/example.toml", "runs/example-01"
    with tempfile.TemporaryDirectory() as private:
        session = _DemoSession(folder, private)
        session.run("init")
        _unisolate_if_need_be(folder / plan)
        session.run(f"freeze {plan}")
        session.run(f"approve {plan} --yes")
        with session.one_byte_changed("corpus/primary.json", b"8080", b"8081"):
            session.run(f"run {plan}", Exit.BLOCKED)
        session.run(f"preflight {plan}")
        session.run(f"run {plan}")
        session.run(f"verify {run}")
        with session.one_byte_changed(f"{run}/rows.jsonl", b'\\"80\\"', b'\\"81\\"'):
            session.run(f"verify {run}", Exit.FAILED)
    say(f"# The project is in {folder}. Its key is gone, and its run still verifies.")
    finish(Exit.DONE, folder=folder, steps=session.steps)


def _unisolate_if_need_be(plan: Path) -> None:
    """The demo's agent is the harness's own script, so a machine with no sandbox may run it."""
    from harness.sandbox.choosing import CONFINED, strongest

    try:
        strongest(CONFINED)
    except InputError:
        say('# No sandbox works here, so the plan gets isolation = "process".\n')
        plan.write_text(plan.read_text().replace("[runtime]", '[runtime]\nisolation = "process"'))


class _DemoSession:
    """Runs real commands, each in a process of its own, under a throwaway key in `private`."""

    def __init__(self, root: Path, private: str) -> None:
        self.steps: list[dict[str, object]] = []
        self._root = root
        self._env = {**os.environ, "HARNESS_KEY": f"{private}/key", "XDG_STATE_HOME": private}

    def run(self, command: str, expected: Exit = Exit.DONE) -> None:
        import subprocess

        say(f"$ harness {command}")
        done = subprocess.run(
            [sys.executable, "-m", "harness", *command.split()],
            cwd=self._root,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        # Away from a terminal a run logs its progress as JSON, which is for programs.
        say_all(line for line in done.stdout.splitlines() if not line.startswith('{"'))
        if done.returncode:
            say(f"(exit {done.returncode})")
        say()
        self.steps.append({"command": f"harness {command}", "exit_code": done.returncode})
        if done.returncode != expected:
            raise EvidenceError(
                f"`harness {command}` exited {done.returncode}, not {expected:d}",
                code="demo-failed",
            )

    @contextmanager
    def one_byte_changed(self, name: str, old: bytes, new: bytes) -> Iterator[None]:
        before, after = (text.decode().strip('\\"') for text in (old, new))
        say(f"# Change one byte of {name}: {before} becomes {after}.")
        path = self._root / name
        original = path.read_bytes()
        path.write_bytes(original.replace(old, new, 1))
        yield
        path.write_bytes(original)
        say("# It was caught. Put the byte back.")
