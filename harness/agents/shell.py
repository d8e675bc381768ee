"""Telling from a command's words what it ran. Whatever is in doubt is not recognised."""

import posixpath
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from attrs import Factory, define

# Nothing longer is a plain read, and the bound keeps parsing cheap.
_LONGEST = 16_000
_PIECE = r"""[\w@%+=:,./\-]|[^\x00-\x7f]|'[^']*'|"(?>(?:[^"\\$`]|\\[^\n])*)"|\\[^\n]"""
# zsh expands a leading "=", even after empty quotes.
_WORD = re.compile(rf"""(?!(?:''|"")*=)(?>(?:{_PIECE})+)""")
_COMMAND = re.compile(rf"[ \t\n]*+{_WORD.pattern}(?>(?:[ \t]++{_WORD.pattern})*)[ \t\n]*+")
_PIECES = re.compile(_PIECE)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r"""\\([$`"\\])""")
_SHELL = re.compile(r"(?:/.*/)?(?:bash|sh|zsh)")
_CAT = ("cat", "/bin/cat", "/usr/bin/cat")
# A word that may expand. What a substitution runs is not looked into.
_LOOSE_WORD = (
    r"""(?>(?:[^\s;&|<>()'"`\\]|'[^']*+'|"(?>(?:[^"\\]|\\.)*)"|\\.|`[^`]*+`"""
    r"|(?<=\$)\([^()]*+\))+)"
)
_TOKEN = re.compile(
    r"(?>(?:[ \t]|\\\n)*)(?:(?P<comment>#[^\n]*+)|(?P<operator>&&|\|\||\|&?|[;\n])"
    rf"|(?P<redirection>(?:\d*+[<>]&?|\d*+>>|&>>?)[ \t]*+{_LOOSE_WORD})|(?P<word>{_LOOSE_WORD}))",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# After one of these, the words no longer say what runs, or which program a name means.
_IN_DOUBT = re.compile(
    r"if|for|while|until|case|select|function|\{|!|exit|exec|return|trap|alias|eval|hash|kill"
)
_PATH_CHANGES = re.compile(r"""PATH=(?!["']?\$\{?PATH\b)""")
_SAFE_REDIRECTION = re.compile(r".*(?:&\d|/dev/null)")
# Each runs the rest of its words, after so many of its own.
_WRAPPERS = {"env": 0, "time": 0, "command": 0, "nice": 0, "nohup": 0, "timeout": 1}


def simple_command(command: str) -> list[str] | None:
    """The words of the one program that runs, inside at most one `bash -lc` kind of wrapper."""
    return _words(unwrapped(command))


def unwrapped(command: str) -> str:
    match _words(command):
        case [shell, "-c" | "-lc", script] if _SHELL.fullmatch(shell):
            return script
    return command


def programs_run(command: str, *, succeeded: bool) -> dict[str, bool]:
    """The programs that a command line must have started, given how it ended.

    Each is false if it stands before a `||`, which is there to hide its failure.
    """
    if len(command) > _LONGEST:
        return {}
    lists, is_whole = _lists(unwrapped(command))
    ran: dict[str, bool] = {}
    for pipelines in lists if succeeded else lists[:1]:
        is_last = succeeded and is_whole and pipelines is lists[-1]
        # `a || b && c` that ends well has run c, and perhaps not b.
        last_or = max((n for n, one in enumerate(pipelines) if one.after == "||"), default=-1)
        for place, (_, stages) in enumerate(pipelines):
            ended_well = is_last and place > last_or
            if place > 0 and not ended_well:
                continue
            for stage in stages:
                if stage.program and (stage.starts or (ended_well and stage is stages[-1])):
                    ran[stage.program] = ran.get(stage.program, False) or place > last_or
    return ran


@define
class _Stage:
    """One command of a pipeline."""

    words: list[str] = Factory(list)
    # It has no redirection that could fail before it starts.
    starts: bool = True

    @property
    def program(self) -> str | None:
        rest = self.words
        while rest and (_ASSIGNMENT.match(rest[0]) or rest[0] in _WRAPPERS):
            rest = rest[1 + _WRAPPERS.get(rest[0], 0) :]
        return next(iter(_words(rest[0]) or ()), None) if rest else None


class _Pipeline(NamedTuple):
    # The `&&` or `||` that it follows, unless it is the first of its list.
    after: str
    stages: list[_Stage]


def _lists(script: str) -> tuple[list[list[_Pipeline]], bool]:
    """What `;` and newlines separate, up to the first thing in doubt; and whether that is all."""
    stage = _Stage()
    lists = [[_Pipeline("", [stage])]]
    place, script = 0, script.rstrip()
    while place < len(script):
        token = _TOKEN.match(script, place)
        word = (token and token["word"]) or ""
        is_doubtful = _IN_DOUBT.fullmatch(word) and not stage.program
        if token is None or is_doubtful or _PATH_CHANGES.match(word):
            stage.words.clear()
            return lists, False
        place, operator = token.end(), token["operator"]
        if word:
            stage.words.append(word)
        if token["redirection"] and not _SAFE_REDIRECTION.fullmatch(token["redirection"]):
            stage.starts = False
        if operator and stage.words:
            stage = _Stage()
            if operator in ("|", "|&"):
                lists[-1][-1].stages.append(stage)
            elif operator in ("&&", "||"):
                lists[-1].append(_Pipeline(operator, [stage]))
            else:
                lists.append([_Pipeline("", [stage])])
    return [pipelines for pipelines in lists if pipelines[0].stages[0].words], True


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
