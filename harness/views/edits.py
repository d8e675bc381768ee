"""An agent's edit as a diff, whichever tool made it. The tools give no line numbers."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from harness.analysis.work.diffs import hunks
from harness.records.trajectory import TrajectoryStep

# The tools' names for the same arguments.
_PATH = ("file_path", "filePath", "path", "notebook_path")
_OLD = ("old_string", "oldString", "old_str", "oldText", "old_text", "old")
_NEW = ("new_string", "newString", "new_str", "newText", "new_text", "new")
_WHOLE = ("content", "file_text", "new_source")
_PATCH = re.compile(r"^\*\*\* Begin Patch\n(.*?)^\*\*\* End Patch", re.MULTILINE | re.DOTALL)
_PATCHED_FILE = re.compile(r"^\*\*\* \w+ File: (.*)", re.MULTILINE)
_HUNK = re.compile(r"^@@ .*", re.MULTILINE)


class Edit(NamedTuple):
    path: str
    diff: str
    # The arguments that the path and the diff do not show.
    others: dict[str, Any]


def edit_in(step: TrajectoryStep) -> Edit | None:
    """None if the step is no edit, or does not hold its text."""
    if step.kind != "edit":
        return None
    given = dict(step.arguments)
    if step.command and (patch := _in_a_patch(step.command)):
        return Edit(*patch, given)
    for name, value in given.items():
        if isinstance(value, str) and (patch := _in_a_patch(value)):
            return Edit(*patch, _without(given, name))
    path = _text(given, _PATH) or ""
    several = given.get("edits")
    each = several if isinstance(several, list) else [given]
    diffs = [_replacement(one) if isinstance(one, dict) else None for one in each]
    if not diffs or None in diffs:
        return None
    others = _without(given, "edits", "type", *_PATH, *_OLD, *_NEW, *_WHOLE)
    return Edit(path, "".join(filter(None, diffs)), others)


def _in_a_patch(text: str) -> tuple[str, str] | None:
    """The files and the body of a patch in the form that `apply_patch` takes."""
    start = text.find("*** Begin Patch\n")
    found = _PATCH.match(text[start:]) if start >= 0 else None
    return (", ".join(_PATCHED_FILE.findall(found[1])), found[1]) if found else None


def _replacement(given: Mapping[str, Any]) -> str | None:
    new = _text(given, (*_NEW, *_WHOLE))
    if new is None:
        return None
    old = _text(given, _OLD) or ""
    # A part of a line is often all that is replaced, so a missing last newline means nothing.
    diff = hunks(*(f"{text.removesuffix(chr(10))}\n" if text else "" for text in (old, new)))
    return _HUNK.sub("@@", diff)


def _text(given: Mapping[str, Any], names: tuple[str, ...]) -> str | None:
    return next((given[name] for name in names if isinstance(given.get(name), str)), None)


def _without(given: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name not in names}
