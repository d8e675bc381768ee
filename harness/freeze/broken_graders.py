"""Telling a grader that cannot work from one that rightly fails, with no solution to try."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from harness.judge.run_files import RunFiles
from harness.records.corpus import Case
from harness.rooms.submissions import GraderResult
from harness.words import without_colours

# The first group of each names what is missing.
_MISSING = re.compile(
    r"No module named '?([\w.]+)|Cannot find (?:module|package) '([^']+)'|can't open file '([^']+)'"
    r"|(?<![^\s:])([\w./+-]++): command not found|sh: (?:(?:line )?\d+: )?([\w./+-]++): not found"
    r"|cannot open ([^\s:]++): No such file"
    r"|file or directory not found: ([^\s:]+)"
    r"|^(?:/\S*/)?(?:ba|z)?sh: (?:line \d+: )?([^\s:]+): No such",
    re.MULTILINE,
)
_SYNTAX_ERROR = re.compile(
    r'File "([^"]+)", line \d+\n(?:    .*\n){0,2}\w*(?:Syntax|Indentation)Error'
)
_BAD_USAGE = re.compile(
    r"^(?:.*pytest|.*unittest|__main__\.py): error: unrecognized arguments.*", re.MULTILINE
)
# A task may well name one of these, but it is never the agent's to make.
_RUNNERS = frozenset({"pytest", "unittest", "coverage", "tox", "nox", "jest", "vitest", "uvx"})
_SOURCE_FILE = re.compile(r"\w\.(?:py|[cm]?[jt]s)\b")
_MOST_BYTES_SEARCHED = 100_000


def why_broken(
    case: Case, run_files: RunFiles, result: GraderResult, *, only_if_sure: bool = False
) -> str | None:
    """What is missing is the agent's to make, if anything that the agent is given has its name."""
    output = without_colours(result.output.data().decode(errors="replace"))
    runner, is_live = missing_runner(output), run_files.lock.live_of(case.id) is not None
    # In a container of its own, the task may be to install what is missing.
    if runner and not (is_live and runner in case.question):
        return f"it lacks {runner}"
    if missing := _missing(output):
        given = " ".join(_given(case, run_files))
        known = set(re.findall(r"[\w-]+", given))
        unknown = [name for name, stem in missing.items() if stem not in known]
        if only_if_sure:
            unknown = [name for name in unknown if not _may_be_made(name, output, given)]
        if unknown and not (only_if_sure and is_live):
            return f"it lacks {unknown[0]}"
    hidden = tuple(f"/{file.path}" for file in (case.grader.files if case.grader else ()))
    for found in _SYNTAX_ERROR.finditer(output):
        if f"/{found[1]}".endswith(hidden):
            return f"its own file {PurePosixPath(found[1]).name} has a syntax error"
    return usage[0].strip() if (usage := _BAD_USAGE.search(output)) else None


def _may_be_made(name: str, output: str, given: str) -> bool:
    """A path may be. So may a module, unless the agent was told of another file to work on."""
    is_a_program = re.search(rf"{re.escape(name)}: (?:command )?not found", output)
    return "/" in name or not (is_a_program or _SOURCE_FILE.search(given))


def missing_runner(output: str) -> str | None:
    """One that a path names may be in an environment that the agent is to make."""
    return next((name for name in _missing(output) if name in _RUNNERS), None)


def _missing(output: str) -> dict[str, str]:
    """Each as the output names it, with its bare name."""
    names = (next(filter(None, found.groups())) for found in _MISSING.finditer(output))
    return {name: PurePosixPath(name).name.partition(".")[0] for name in names}


def _given(case: Case, run_files: RunFiles) -> Iterator[str]:
    for arm, prompt in run_files.lock.prompts[case.id].items():
        yield run_files.read(prompt).decode(errors="replace")
        yield from run_files.first_room(case.id, arm).paths
        for file in run_files.supplied(case.id, arm).values():
            if file.entry.bytes < _MOST_BYTES_SEARCHED:
                yield run_files.read(file.entry.sha256).decode(errors="replace")
