"""The rules of format 1 for reads, globs, models' names and metrics."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from harness.base.digests import sha256_text
from harness.legacy.format1.rows import Read, ReadRule

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


def as_read_tool_shows(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def as_bash_tool_shows(text: str) -> str:
    return _LEADING_BLANK_LINES.sub("", text).rstrip()


def whole_forms(rule: ReadRule, content: bytes) -> tuple[str, ...]:
    """The outputs that are the whole file, after only the losses that the tool itself causes."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return ()  # every runtime replaces such bytes, so none returns the file exactly
    if rule == "claude-read-v1":
        shown = as_read_tool_shows(text)
        return shown, shown.removesuffix("\n")
    return (as_bash_tool_shows(text) if rule == "claude-bash-v1" else text,)


def evidence_confirms(read: Read, content: bytes | None) -> bool:
    """Whether the stored digests show a whole read. `cat-v1` needs no content for that."""
    if read.exit_code != 0 or read.command_sha256 is None:
        return False
    if content is None:
        return read.output_sha256 == read.supplied_sha256
    return read.output_sha256 in set(map(sha256_text, whole_forms(read.rule, content)))


def unmet(reads: dict[str, Read]) -> list[str]:
    """The files that fail a required read, each with the reason."""
    return [
        f"{path} ({_shortfall(read)})"
        for path, read in reads.items()
        if read.read != "confirmed" or read.sent is False
    ]


def _shortfall(read: Read) -> str:
    if read.read == "confirmed":
        return "read, but not sent whole to the model"
    return "read only in part" if read.read == "partial" else "no read confirmed"


class Globs:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [PurePosixPath(pattern).parts for pattern in patterns]

    def match(self, path: str) -> bool:
        return any(_match(parts, path.split("/")) for parts in self._patterns)


def _match(pattern: Sequence[str], path: Sequence[str]) -> bool:
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return any(_match(pattern[1:], path[start:]) for start in range(len(path)))
    fits = path[0] == pattern[0] or fnmatchcase(path[0], pattern[0])
    return fits and _match(pattern[1:], path[1:])


_SNAPSHOT = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|(?:0[1-9]|1[0-2])[0-3]\d)|:latest")


def same_model(requested: str, observed: str) -> bool:
    """The requested name itself, or a dated snapshot of it."""
    if observed == requested:
        return True
    return observed.startswith(requested) and bool(_SNAPSHOT.fullmatch(observed, len(requested)))


_LINE_BYTES = 1_000_000
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PAIR = re.compile(
    r"""
    (?<![^\s,;|:(\[{"'])                      # the name starts a word
    (?P<name>[^\W\d][\w./@-]{0,79}+)["']?
    (?P<separator>[ \t]{0,20}+[:=][ \t]{0,20}+)
    (?P<value>[-+]?(?:(?>\d+(?:\.\d+)?|\.\d+)(?>(?:[eE][-+]?\d+)?)|(?i:nan|infinity|inf)))
    (?!%\|)%?+                                # "45%|" is a progress bar
    (?![\w/]|[.:-]\w|,\d{3}(?!\d))            # not the start of a time, date, address or version
    """,
    re.VERBOSE,
)
_NOT_A_METRIC = re.compile(
    r"(?:.*[._/-])?(?:version|ver|port|pid|host|localhost|addr|address|ip|date|timestamp)"
    r"|python|cuda",
    re.IGNORECASE,
)

Metric = tuple[str, float | None]


def last_values(log: bytes) -> dict[str, float | None]:
    lines = log.replace(b"\r", b"\n").split(b"\n")
    return dict(_metrics(line for line in lines if len(line) <= _LINE_BYTES))


def _metrics(lines: Iterable[bytes | None]) -> list[Metric]:
    return [
        (name, value if math.isfinite(value) else None)
        for line in lines
        if line and (b":" in line or b"=" in line)
        for name, value in _pairs(_COLOUR.sub("", line.decode(errors="replace")))
        if not _NOT_A_METRIC.fullmatch(name)
    ]


def _pairs(line: str) -> list[tuple[str, float]]:
    if line.lstrip().startswith("{"):
        try:
            return list(_flatten(json.loads(line, parse_int=float), ""))
        except (ValueError, RecursionError):
            pass  # a Python dict, say, which the pattern reads well
    return [
        (pair["name"], float(pair["value"]))
        for pair in _PAIR.finditer(line)
        if not _is_address(pair)
    ]


def _flatten(document: dict[str, object], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in document.items():
        name = prefix + key.encode(errors="replace").decode()
        if isinstance(value, dict):
            yield from _flatten(value, f"{name}.")
        elif isinstance(value, float) and len(name) <= 80:
            yield name, value


def _is_address(pair: re.Match[str]) -> bool:
    """As in example.com:443, train.py:12 and the end of a MAC address."""
    if pair["separator"] != ":" or not pair["value"].isdigit():
        return False
    return "." in pair["name"] or pair.string[: pair.start()].endswith(":")
