"""Telling a grader that cannot work from one that rightly fails, with no solution to try."""

import re
from pathlib import PurePosixPath

from harness.records.corpus import Case
from harness.records.lock import Tree
from harness.rooms.submissions import GraderResult

# The first group of each names what is missing.
_MISSING = re.compile(
    r"No module named '?([\w.]+)|Cannot find (?:module|package) '([^']+)'|can't open file '([^']+)'"
    r"|([^\s:]+): (?:command )?not found|cannot open ([^\s:]+): No such file"
    r"|file or directory not found: ([^\s:]+)"
    r"|^(?:/\S*/)?(?:ba|z)?sh: (?:line \d+: )?([^\s:]+): No such",
    re.MULTILINE,
)
_SYNTAX_ERROR = re.compile(
    r'File "([^"]+)", line \d+\n(?:    .*\n){0,2}\w*(?:Syntax|Indentation)Error'
)
_BAD_USAGE = re.compile(r"^.*error: unrecognized arguments.*", re.MULTILINE)


def why_broken(case: Case, room: Tree, result: GraderResult) -> str | None:
    """What is missing is the agent's to make, if the question or the room has its name."""
    output = result.output.data().decode(errors="replace")
    known = set(re.findall(r"[\w-]+", " ".join((case.question, *room.paths))))
    for found in _MISSING.finditer(output):
        name = next(filter(None, found.groups()))
        stem = PurePosixPath(name).name.partition(".")[0]
        # A question may well name the test runner, which is not the agent's to make.
        is_runner = case.grader and re.search(
            rf"-m {re.escape(name)}\b", " ".join(case.grader.command)
        )
        if is_runner or stem not in known:
            return f"it lacks {name}"
    hidden = tuple(f"/{file.path}" for file in (case.grader.files if case.grader else ()))
    for found in _SYNTAX_ERROR.finditer(output):
        if f"/{found[1]}".endswith(hidden):
            return f"its own file {PurePosixPath(found[1]).name} has a syntax error"
    return usage[0].strip() if (usage := _BAD_USAGE.search(output)) else None
