"""Recognising one simple shell command. Whatever a shell could expand or chain is refused."""

import posixpath
import re
from collections.abc import Collection, Sequence

# Nothing longer is a plain read, and the bound keeps parsing cheap.
_LONGEST = 16_000
_PIECE = r"""[\w@%+=:,./\-\x80-\U0010ffff]|'[^']*'|"(?:[^"\\$`]|\\[^\n])*+"|\\[^\n]"""
# zsh expands a leading "=", even after empty quotes.
_WORD = re.compile(rf"""(?!(?:''|"")*=)(?:{_PIECE})++""")
_COMMAND = re.compile(rf"[ \t\n]*+{_WORD.pattern}(?:[ \t]++{_WORD.pattern})*+[ \t\n]*+")
_PIECES = re.compile(_PIECE)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r"""\\([$`"\\])""")
_SHELL = re.compile(r"(?:/.*/)?(?:bash|sh|zsh)")
_CAT = ("cat", "/bin/cat", "/usr/bin/cat")


def simple_command(command: str) -> list[str] | None:
    """The words of the one program that runs, inside at most one `bash -lc` kind of wrapper."""
    match _words(command):
        case [shell, "-c" | "-lc", script] if _SHELL.fullmatch(shell):
            return _words(script)
        case words:
            return words


def cat_operand(words: Sequence[str]) -> str | None:
    """The file of a `cat` that has exactly one and no option."""
    match words:
        case [program, "--", path] if program in _CAT and path != "-":
            return path
        case [program, path] if program in _CAT and not path.startswith("-"):
            return path
    return None


def path_in_room(path: str, rooms: Collection[str], folders: Collection[str]) -> str | None:
    """A path relative to the room, which `rooms` spells in each way that it can be reached.

    `..` may leave only one of the supplied `folders`, since any other name could be a link.
    """
    if path.rpartition("/")[2] in ("", ".", ".."):
        return None
    for room in rooms:
        place = posixpath.normpath("/" if path.startswith("/") else room)
        for part in path.split("/"):
            if part == ".." and posixpath.relpath(place, room) not in folders:
                break
            place = posixpath.normpath(posixpath.join(place, part))
        else:
            if place.startswith(f"{room}/"):
                return place[len(room) + 1 :]
    return None


def _words(command: str) -> list[str] | None:
    if len(command) > _LONGEST or "\0" in command or not _COMMAND.fullmatch(command):
        return None
    return [_PIECES.sub(_unquote, word) for word in _WORD.findall(command)]


def _unquote(match: re.Match[str]) -> str:
    piece = match[0]
    if piece[0] == '"':
        return _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", piece[1:-1])
    return piece[1:-1] if piece[0] == "'" else piece[-1]
