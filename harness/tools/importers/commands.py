"""From the commands that a user types, the grader and the environment that run them."""

import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from harness.base.errors import InputError
from harness.records.corpus import Grader
from harness.records.plan import EnvironmentPlan

_NEEDS_A_SHELL = re.compile(r"[|&;<>()$`*?~\n]|^\s*(?:\w+=|cd\s)")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_PYTHON = r"(?:\S*/)?python[\d.]*"
_NEW_ENVIRONMENT = re.compile(
    rf"(?:{_PYTHON} -m venv|uv venv|virtualenv)(?: [-\w]+)* \S*HARNESS_ENV\S*"
)
_PACKAGES = r"(?: -[qU]+| --quiet| ['\"]?\w[\w.\[\],=<>!~-]*['\"]?)+"
_PIP = re.compile(rf"(?:(?:\S*/)?pip3?|uv pip|{_PYTHON} -m pip) install({_PACKAGES})")


def grader_for(test: str, junit: str | None, seconds: float) -> Grader:
    try:
        words = shlex.split(test)
    except ValueError as error:
        raise InputError(f"--test {test!r}: {error}; mend its quotes") from error
    if not words:
        raise InputError("--test is empty; give the command that runs the tests")
    is_plain = not _NEEDS_A_SHELL.search(_QUOTED.sub("", test))
    command = tuple(words) if is_plain else ("sh", "-c", test)
    if is_plain and words[0].startswith("../"):
        command = (str(Path(words[0]).absolute()), *words[1:])
    return Grader(command=command, junit=junit, seconds=seconds)


def forgiving(command: Sequence[str], exit_codes: Collection[int]) -> tuple[str, ...]:
    """For a command that fails even with the fix, though no test does. `must_pass` decides."""
    allowed = "|".join(map(str, sorted({0, *exit_codes})))
    return "sh", "-c", f'"$@"; case $? in {allowed}) ;; *) exit 1;; esac', "sh", *command


def environment_for(
    setup: Sequence[str], inputs: Sequence[str], paths: Collection[str]
) -> EnvironmentPlan:
    """`paths` are those of a recent commit."""
    env = {}
    if any(path.endswith(".py") for path in paths):
        # So that the tests import the room's code, with no install of the project.
        has_src = "src/__init__.py" not in paths and any(p.startswith("src/") for p in paths)
        env["PYTHONPATH"] = "$HARNESS_ROOM/src:$HARNESS_ROOM" if has_src else "$HARNESS_ROOM"
    known = tuple(inputs) or (_inputs_of(setup, paths) if setup else None)
    return EnvironmentPlan(setup=tuple(setup), inputs=known, env=env)


def _inputs_of(setup: Sequence[str], paths: Collection[str]) -> tuple[str, ...] | None:
    """Installing packages by name depends on no file. Anything else may depend on any."""
    for command in (part.strip() for line in setup for part in line.split("&&")):
        if not _NEW_ENVIRONMENT.fullmatch(command):
            packages = _PIP.fullmatch(command)
            if not packages or any(word in paths for word in packages[1].split()):
                return None
    return ()
