"""An agent's edit as a diff, whichever tool made it. The tools give no line numbers."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from attrs import evolve

from harness.analysis.work.diffs import hunks
from harness.records.trajectory import TrajectoryStep

# The tools' names for the same arguments.
_PATH = ("file_path", "filePath", "path", "notebook_path")
_OLD = ("old_string", "oldString", "old_str", "oldText", "old_text", "old")
_WHOLE_FILE = ("content", "file_text", "new_source")
_NEW = ("new_string", "newString", "new_str", "newText", "new_text", "new", *_WHOLE_FILE)
_BEGIN, _END = "*** Begin Patch\n", "*** End Patch"
_PATCHED_FILE = re.compile(r"^\*\*\* \w+ File: (.*)", re.MULTILINE)
_HUNK = re.compile(r"^@@ .*", re.MULTILINE)


class Edit(NamedTuple):
    path: str
    diff: str
    # The step, less only what the path and the diff show.
    rest: TrajectoryStep


def edit_in(step: TrajectoryStep) -> Edit | None:
    """None if the step is no edit, or does not hold its text."""
    given = step.arguments
    if step.command and (patch := _in_a_patch(step.command)):
        path, diff, around = patch
        return Edit(path, diff, evolve(step, command=around or None))
    for name, value in given.items():
        if isinstance(value, str) and (patch := _in_a_patch(value)):
            path, diff, around = patch
            rest = given | {name: around} if around else _without(given, name)
            return Edit(path, diff, evolve(step, arguments=rest))
    path_name = _first(given, _PATH)
    # An imported trajectory does not say which tools edit, but such a tool names a file.
    if step.kind != "edit" and not path_name:
        return None
    if isinstance(several := given.get("edits"), list):
        each = [_replacement(one) if isinstance(one, dict) else None for one in several]
        shown = ["edits"]
    else:
        each, shown = [_replacement(given)], [_first(given, _OLD), _first(given, _NEW)]
    if not (each and all(each)):
        return None
    rest = _without(given, path_name, *shown)
    return Edit(given.get(path_name, ""), "".join(filter(None, each)), evolve(step, arguments=rest))


def _in_a_patch(text: str) -> tuple[str, str, str] | None:
    """The files and the body of a patch as `apply_patch` takes it, and any text around it."""
    before, _, after = text.partition(_BEGIN)
    body, end, after = after.partition(f"\n{_END}")
    if not end:
        return None
    around = f"{before}…{after}" if (before + after).strip() else ""
    return ", ".join(_PATCHED_FILE.findall(body)), f"{body}\n", around


def _replacement(given: Mapping[str, Any]) -> str | None:
    if not (new := _first(given, _NEW)):
        return None
    # A part of a line is often all that is replaced, so a missing last newline means nothing.
    texts = given.get(_first(given, _OLD), ""), given[new]
    diff = hunks(*(text.removesuffix("\n") + "\n" if text else "" for text in texts))
    return _HUNK.sub("@@", diff)


def _first(given: Mapping[str, Any], names: tuple[str, ...]) -> str:
    """The first of the names that has a text. It is empty if none has."""
    return next((name for name in names if isinstance(given.get(name), str)), "")


def _without(given: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name not in names}
