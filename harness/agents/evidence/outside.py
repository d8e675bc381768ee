"""Noticing a command that names a pinned file outside its room, such as the corpus.

It goes by the words of the command. A program that opens such a file by itself is not seen.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from attrs import frozen

_WORD = re.compile(r"""[^\s'"`;|&<>(){}=:,\\]++""")
_QUOTED = re.compile(r"""(?=["']([/~.][^"'\n]*+)["'])""")
_HOME = re.compile(r"^(?:~|\$HOME)(?=/|$)")
_LONGEST = 100_000


@frozen(kw_only=True)
class Outside:
    # Each path, with the name that a row gives it. A folder stands for all that it holds.
    watched: Mapping[str, str]
    # What the call is meant to use: its own folder and its programs.
    allowed: Sequence[str]
    room: str

    def named_in(self, command: str) -> set[str]:
        found = set()
        for path in self._paths(command[:_LONGEST]):
            if any(_within(path, folder) for folder in self.allowed):
                continue
            if reached := [place for place in self.watched if _within(path, place)]:
                found.add(self.watched[max(reached, key=len)])
        return found

    def _paths(self, command: str) -> Iterator[str]:
        folder, before = self.room, ""
        for word in (*_WORD.findall(command), "", *_QUOTED.findall(command)):
            path = _HOME.sub(lambda _: os.path.expanduser("~"), word)
            if before == "cd" or path.startswith("/") or ".." in path or folder != self.room:
                path = posixpath.normpath(posixpath.join(folder, path)).replace("//", "/")
                yield path
                if before == "cd":
                    folder = path
            before = word


def _within(path: str, place: str) -> bool:
    """`path` may hold wildcards."""
    if "*" not in path and "?" not in path:
        return f"{path}/".startswith(f"{place}/")
    parts, wanted = path.split("/"), place.split("/")
    return len(parts) >= len(wanted) and all(map(fnmatchcase, wanted, parts))
