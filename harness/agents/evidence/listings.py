"""Which files of the scratch folder an agent's listings showed."""

import posixpath
import re
from collections.abc import Collection

from harness.agents.base import Step

_LISTS = re.compile(r"\b(?:ls|find|tree|rg --files)\b")
_LISTS_OR_ENTERS = re.compile(r"\b(?:ls|find|tree|rg --files|cd)\b([^;&|>\n]*)")
_DRAWS_A_TREE = re.compile(r"\btree\b")


class Listings:
    def __init__(self, artifact: str | None, team_files: Collection[str]) -> None:
        self.listed: set[str] = set()
        self._artifact = None if artifact in team_files else artifact
        self._team_files = team_files

    def note(self, step: Step) -> None:
        command, output = step.command or "", step.output
        if not (self._artifact or self._team_files) or step.by_subagent or not output:
            return
        if step.lists or _LISTS.search(command):
            if (
                self._artifact
                and step.exit_code == 0
                and posixpath.basename(self._artifact) in output
            ):
                self.listed.add(self._artifact)
            # A later command on the same line may have failed.
            self.listed.update(p for p in self._team_files if _shows(command, output, p))


def _shows(command: str, output: str, path: str) -> bool:
    """A member may have a file of the same name, so the listing must be of this one's folder."""
    folder, name = posixpath.split(path)
    if not _names(output, name):
        return False
    last = posixpath.basename(folder)
    # The output of a tool that lists, or of `tree`, begins with its folder.
    is_outline = not command or _DRAWS_A_TREE.search(command)
    return (
        _names(output, f"{last}/{name}")
        or any(_names(words, last) for words in _LISTS_OR_ENTERS.findall(command))
        or _names(output, last if is_outline else f"{last}:")
    )


def _names(text: str, name: str) -> bool:
    return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text))
