"""What can be seen to have gone wrong in a call, in words that other calls may share."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from harness.base.words import shortened, without_colours
from harness.records.rows import Row
from harness.records.trajectory import TrajectoryStep

Kind = Literal["no_result", "limit", "command", "no_edit", "verdict", "test"]

# An error is looked for in so many of an output's last characters.
_TAIL = 4000
# As sh, bash and zsh say it. It counts whatever the exit status, which a pipe would hide.
_NOT_FOUND = re.compile(
    r"^(?:\S*sh(?::\d+)?: (?:-c: )?(?:line )?(?:\d+: )?)"
    r"(?:(\S+): (?:command )?not found|command not found: (\S+))\s*$",
    re.MULTILINE,
)
_ERROR = re.compile(
    r"No module named|Cannot find module|No such file|Permission denied|not found|not permitted"
    r"|Read-only file system|Could not resolve|timed out|(?:Error|Exception)\b"
    r"|\b(?i:error|fatal|panic)\b(?:\[\w+\])?:|\b(?i:invalid|unrecognized|unknown) (?:option|arg)"
)
_ASSERTION = re.compile(r"AssertionError|^E +assert |assertion .*failed")
_SHELL_PREFIX = re.compile(r"^(?:E +|\S*sh: (?:line )?(?:\d+: )?)")
_ENTERS_A_FOLDER = re.compile(r"^cd \S+ *(?:&&|;)")
# What differs from call to call, though the error is the same.
_FOLDERS = re.compile(r"(?<![\w.])/(?:[^\s/:'\"]+/)+")
_NUMBERS = re.compile(r"\b(?:0x[0-9a-f]+|\d+(?:\.\d+)*m?s?)\b")


class Symptom(NamedTuple):
    kind: Kind
    text: str


def of_ending(row: Row) -> Symptom | None:
    """The way in which a trial ended, unless it was simply right or wrong."""
    if row.outcome == "limit":
        return Symptom("limit", row.cause)
    if row.verdict == "operational_failure":
        return Symptom("no_result", _in_general(row.reason or row.cause, keep_numbers=True))
    if row.verdict in ("stale", "refusal", "ungradable"):
        return Symptom("verdict", row.verdict)
    return None


def of_steps(steps: Sequence[TrajectoryStep]) -> Iterator[tuple[Symptom, int]]:
    """Each error of a command or a tool, with the number of its step."""
    for number, step in enumerate(steps, 1):
        if error := error_of(step):
            yield Symptom("command", error), number


def error_of(step: TrajectoryStep) -> str | None:
    if step.kind not in ("tool", "edit"):
        return None
    if step.status == "declined":
        return f"{_program(step)} was denied"
    output = (step.output or "")[-_TAIL:]
    if "not found" in output and (missing := _NOT_FOUND.search(without_colours(output))):
        return f"{shortened(missing[1] or missing[2])}: command not found"
    if not (step.exit_code or step.status == "failed"):
        return None
    lines = _lines(output)
    if named := next((line for line in reversed(lines) if _ERROR.search(line)), None):
        return _in_general(named)
    # A silent failure, as of a grep that finds nothing, tells nothing.
    return _in_general(lines[-1]) if lines else None


def assertion_in(output: str) -> str | None:
    """The assertion that a grader's output names, if it names only one."""
    lines = (line for line in _lines(output[-10 * _TAIL :]) if _ASSERTION.search(line))
    found = {shortened(_SHELL_PREFIX.sub("", line)) for line in lines}
    return found.pop() if len(found) == 1 else None


def _lines(output: str) -> list[str]:
    return list(filter(None, map(str.strip, without_colours(output).splitlines())))


def _program(step: TrajectoryStep) -> str:
    words = _ENTERS_A_FOLDER.sub("", step.command or "").split(maxsplit=1)
    return shortened(words[0] if words else step.tool or "an action")


def _in_general(line: str, *, keep_numbers: bool = False) -> str:
    line = _FOLDERS.sub("…/", _SHELL_PREFIX.sub("", " ".join(line[:1000].split())))
    return shortened(line if keep_numbers else _NUMBERS.sub("N", line))
