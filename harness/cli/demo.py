"""`demo`: real commands, each in a process of its own, under a throwaway key."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from harness.base.errors import EvidenceError, InputError
from harness.cli.common import PATH, Exit, finish, json_option, say

_PLAN, _RUN = "plans/example.toml", "runs/example-01"


def _walk_through(folder: Path | None) -> tuple[Path, list[dict[str, object]]]:
    if folder and folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; name a new folder")
    root = (folder or Path(tempfile.mkdtemp(prefix="harness-demo-"))).absolute()
    root.mkdir(parents=True, exist_ok=True)
    steps: list[dict[str, object]] = []
    with tempfile.TemporaryDirectory() as private:
        env = {**os.environ, "HARNESS_KEY": f"{private}/key", "XDG_STATE_HOME": private}

        def step(command: str, expected: Exit = Exit.DONE) -> None:
            say(f"$ harness {command}")
            done = subprocess.run(
                [sys.executable, "-m", "harness", *command.split()],
                cwd=root,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
            for line in (
                # A run's progress, which away from a terminal is a log for programs.
                *(line for line in done.stdout.splitlines() if not line.startswith('{"')),
                *([f"(exit {done.returncode})"] if done.returncode else []),
                "",
            ):
                say(line)
            steps.append({"command": f"harness {command}", "exit_code": done.returncode})
            if done.returncode != expected:
                raise EvidenceError(
                    f"`harness {command}` exited {done.returncode}, not {expected:d}"
                )

        def with_one_byte_changed(
            name: str, old: bytes, new: bytes, command: str, expected: Exit
        ) -> None:
            was, now = (text.decode().strip('\\"') for text in (old, new))
            say(f"# Change one byte of {name}: {was} becomes {now}.")
            original = (root / name).read_bytes()
            (root / name).write_bytes(original.replace(old, new, 1))
            step(command, expected)
            (root / name).write_bytes(original)
            say("# It was caught. Put the byte back.")

        for command in ("init", f"freeze {_PLAN}", f"approve {_PLAN} --yes"):
            step(command)
        with_one_byte_changed("corpus/primary.json", b"8080", b"8081", f"run {_PLAN}", Exit.BLOCKED)
        for command in (f"preflight {_PLAN}", f"run {_PLAN}", f"verify {_RUN}"):
            step(command)
        with_one_byte_changed(
            f"{_RUN}/rows.jsonl", b'\\"80\\"', b'\\"81\\"', f"verify {_RUN}", Exit.FAILED
        )
    say(f"# The project is in {root}. Its key is gone, and its run still verifies.")
    return root, steps


@click.command()
@click.argument("folder", type=PATH, required=False)
@json_option
def demo(folder: Path | None) -> None:
    """Walk through the whole flow in a new folder, for free."""
    where, steps = _walk_through(folder)
    finish(Exit.DONE, folder=where, steps=steps)
